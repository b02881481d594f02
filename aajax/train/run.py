"""`train`: from its options to a trained model."""

from dataclasses import replace
from functools import cache
from typing import Any

import flax.linen as nn

from aajax.data.batches.stream import fingerprint
from aajax.data.dataset import Dataset
from aajax.data.names import safe_name
from aajax.data.splits.manifest import Manifest
from aajax.data.target import load_target
from aajax.distributed.devices import Cluster
from aajax.distributed.forecast import forecast
from aajax.distributed.hardware import find_cluster
from aajax.distributed.hosts import on_leader
from aajax.distributed.tpus import tpu_named
from aajax.errors import InputError
from aajax.options import takes
from aajax.policy.load import POLICY_NAMES
from aajax.policy.table import Policy
from aajax.runs.config import override
from aajax.runs.progress import Progress, as_progress
from aajax.runs.reading import DataReader, columns_of, for_defaults
from aajax.runs.run import Request, Run, open_run
from aajax.runs.workdir import Fingerprint
from aajax.train.config import RECIPES, TrainConfig
from aajax.train.finishing import finish
from aajax.train.loop import Trainer
from aajax.train.memory import sized_to_memory
from aajax.train.mirroring import may_flip
from aajax.train.options import TrainOptions
from aajax.train.own_recipe import config_for
from aajax.train.plan import TrainPlan, policy_digest, splits_for_training
from aajax.train.programs import train_programs
from aajax.train.recipes import forced_by_few_images, training_request, with_whole_images
from aajax.train.trained import TrainedModel, load_model
from aajax.train.weights import load_weights
from aajax.train.workdir import TrainRecord, TrainWorkdir
from aajax.transforms import Transform
from aajax.transforms.file import as_loaded, load_policy_or_recipe
from aajax.transforms.preprocessing import Augmentation, interpolation_for, policies_of

TO_SAVE_MEMORY = (
    "lower `micro_batch`; below one BatchNorm group, lower `group_size` or `image_size`"
)
_FROM_SCRATCH = {
    "recipe": 'from scratch, for your own data; `recipe="imagenet"` gives the paper\'s',
    "advice": 'with few photos, `weights="timm/resnet18.a1_in1k"` learns far more, and sooner',
}

TrainRun = Run[TrainWorkdir, TrainRecord, TrainPlan]


@takes(TrainOptions)
def train(options: TrainOptions) -> TrainedModel | Any:
    """Trains or fine-tunes an image classifier. The same call resumes a run that was stopped.

    An argument that is None comes from the recipe, which the data and the model choose. A run with
    a module or an operation of your own resumes only if you give `workdir`.

    Args:
        data: a folder of class folders, a table of labels such as a CSV file, a Hugging Face
            dataset on disk, an .npz file, a dataset's name, an `(images, labels)` pair, or a dict
            of such pairs by split.

    Returns:
        The `TrainedModel`. With `compile_only`, the compiler's estimates of `memory` and `seconds`.

    Example:
        >>> from aajax.train import train
        >>> model = train("stripes.npz", arch="small", epochs=2, batch_size=32, progress=False)
        >>> model.step, model.metrics["validation"]["count"]
        (6, 61)
    """
    cluster = find_cluster(options)
    progress = as_progress(options.progress, cluster.host)
    run = open_training(options, cluster, progress)
    plan, workdir = run.setup, run.workdir
    if options.tpu and options.compile_only:
        _announce(plan, options, progress)
        tpu = tpu_named(options.tpu)
        return forecast(train_programs(plan), tpu, TO_SAVE_MEMORY, progress.table)

    if not options.micro_batch and workdir.saved_step() < plan.train_step.total_steps:
        plan = sized_to_memory(plan, progress)
    _announce(plan, options, progress)
    # Otherwise an unreadable file would be found only at the end of the run.
    for split in () if run.stored else filter(None, (plan.dataset.validation, plan.dataset.test)):
        split.store.check(split.rows)
    with run.start(progress):
        if not (run.stored and workdir.has_manifest()):
            on_leader(lambda: workdir.write_manifest(_manifest_of(plan)))()
        if not run.stored:
            workdir.write_policy(plan.policy, progress)
        Trainer(plan, workdir, progress).run(options.tensorboard)
        model = load_model(workdir.path, arch=_module_in(options))
        trained_on = [plan.dataset.train, *([plan.target.photos] if plan.target else [])]
        return finish(model, plan, trained_on, progress)


def open_training(options: TrainOptions, cluster: Cluster, progress: Progress) -> TrainRun:
    """Decides every setting, and finds the run that these options continue. It writes nothing."""
    search = None if isinstance(options.policy, Policy | Transform) else options.policy
    remembered = columns_of([options.weights, search])
    reader = DataReader(options.data, options, remembered, options.compile_only)

    @cache
    def splits_of(loaded: Dataset, near_copies: bool) -> Dataset:
        fine_tunes = bool(options.weights)
        return splits_for_training(loaded, options.with_validation, fine_tunes, near_copies)

    @cache
    def final(loaded: Dataset, near_copies: bool) -> Dataset:
        splits = splits_of(loaded, near_copies)
        seen = weights.seen if weights else None
        return seen.for_fine_tuning(splits, near_copies) if seen else splits

    weights = load_weights(options, for_defaults(splits_of, reader.dataset), options.arch, progress)
    dataset, hashes_of = for_defaults(final, reader.dataset), cache(fingerprint)
    target = load_target(options, dataset)
    request = training_request(options, dataset, weights, target)
    policy, policy_name = _policy_and_name(options, request.config)
    warps = options.policy_interpolation or interpolation_for(policy)
    settings = {"policy": policy_digest(policy), "policy_interpolation": warps, "near_copies": True}
    config = override(request.config, settings)
    if isinstance(policy, Transform):
        config = config_for(policy, config, options, dataset)
    if config.image_size and (weights or not (options.recipe or dataset.name in RECIPES)):
        config = with_whole_images(config, dataset)
    if weights and not options.compile_only:
        if options.flip is None and not isinstance(policy, Transform):
            size = config.image_size or weights.inputs.size
            config = replace(config, flip=may_flip(weights, dataset, size, progress))
        keeps_rate = options.learning_rate is not None
        sizes = config.tune, dataset, config.image_size
        optimizer = weights.with_fitting_rates(config.optimizer, *sizes, keeps_rate)
        config = replace(config, optimizer=optimizer)
    kind = policy_name.lower() if policy_name.lower() in ("none", *POLICY_NAMES) else "own"
    name = f"train-{dataset.name}-{safe_name(config.arch)}-{kind}-seed{config.seed}"
    has_code = any(each.custom for each in policies_of(policy))
    request = replace(request, name=name, config=config, has_code=has_code)

    def ask(stored: TrainRecord | None) -> Request[TrainConfig]:
        if not stored or weights:
            return request
        return replace(request, kept=forced_by_few_images(stored.settings, dataset))

    def as_stored(workdir: TrainWorkdir, stored: TrainRecord) -> tuple[Dataset, Fingerprint]:
        loaded = reader.as_stored(stored.inputs.scale, stored.settings.bands)
        hashes = hashes_of(data := final(loaded, stored.settings.near_copies))
        changes = workdir.data_changes(stored, data, hashes, is_named=bool(options.workdir))
        is_meant = options.workdir or workdir.path.name.startswith(f"{name}-")
        may_lack_files = changes and is_meant and options.skip_unreadable and workdir.has_manifest()
        if may_lack_files and (restored := workdir.read_manifest().restore(loaded)):
            return restored, stored.data
        workdir.refuse_changed_data(changes)
        return data, hashes

    def set_up(
        request: Request[TrainConfig], workdir: TrainWorkdir, stored: TrainRecord | None
    ) -> tuple[TrainRecord, TrainPlan]:
        if stored:
            data, hashes = as_stored(workdir, stored)
        else:
            data = final(reader.dataset, True)
            hashes = {} if options.compile_only else hashes_of(data)
        # A run keeps its statistics, which another version of a JPEG decoder could shift.
        inputs, module = stored.inputs if stored else None, _module_in(options)
        plan = TrainPlan.of(request.config, data, policy, cluster, module, inputs, weights)
        record = TrainRecord(
            settings=request.config,
            chosen=tuple(sorted(request.chosen)),
            data=hashes,
            table=reader.table,
            inputs=plan.inputs,
        )
        return record, replace(plan, policy_name=policy_name, target=target)

    run = open_run(TrainWorkdir, options.workdir, ask, set_up, is_new=options.compile_only)
    _check_length(run)
    return run


def _manifest_of(plan: TrainPlan) -> Manifest:
    """Labeled target photos count as trained on. The others may be labeled and scored later."""
    seen = plan.weights.seen if plan.weights else None
    if plan.target and (labeled := plan.target.labeled_as_given):
        alone = replace(plan.dataset, train=labeled, validation=None, test=None, as_loaded=None)
        seen = Manifest.of(alone, seen)
    return Manifest.of(plan.dataset, seen)


def _policy_and_name(options: TrainOptions, recipe: TrainConfig) -> tuple[Augmentation, str]:
    if isinstance(policy := options.policy, Policy):
        return policy, f"your own, of {len(policy.sub_policies):,} sub-policies"
    if isinstance(policy, Transform):
        try:
            return as_loaded(policy), "your own recipe"
        except InputError as error:
            raise InputError(f"the workdir must store the recipe, and cannot: {error}") from None
    if str(source := recipe.policy if policy is None else policy).lower() == "none":
        return None, "none"
    return load_policy_or_recipe(source, custom=options.custom or ()), recipe.policy


def _module_in(options: TrainOptions) -> nn.Module | None:
    return options.arch if isinstance(options.arch, nn.Module) else None


def _check_length(run: TrainRun) -> None:
    """A run may be shortened only to an epoch after its last checkpoint."""
    if run.stored:
        old, new = run.stored.settings.optimizer.epochs, run.record.settings.optimizer.epochs
        if new < old and run.setup.train_step.total_steps <= run.workdir.saved_step():
            run.workdir.refuse_changes({"optimizer.epochs": (old, new)})


def _announce(plan: TrainPlan, options: TrainOptions, progress: Progress) -> None:
    verb = "Fine-tuning" if plan.weights else "Training"
    progress.say(f"{verb} {plan.config.arch} on {plan.dataset.name}")
    if not (plan.weights or options.recipe or plan.dataset.name in RECIPES):
        progress.table(_FROM_SCRATCH)
    progress.table(plan.describe())
