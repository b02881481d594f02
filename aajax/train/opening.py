"""`open_training`: from the options of `train` to its settings, data and workdir."""

from dataclasses import replace
from functools import cache
from typing import Any

import flax.linen as nn

from aajax.data.batches.stream import fingerprint
from aajax.data.dataset import Dataset
from aajax.data.names import safe_name
from aajax.data.target import load_target
from aajax.distributed.devices import Cluster
from aajax.errors import InputError
from aajax.policy.load import POLICY_NAMES
from aajax.policy.table import Policy
from aajax.runs.config import override
from aajax.runs.progress import Progress
from aajax.runs.reading import DataReader, columns_of, for_defaults
from aajax.runs.run import Request, Run, open_run
from aajax.runs.workdir import Fingerprint
from aajax.train.assumed import IN_PIXELS, Assumed
from aajax.train.budget import FITTED
from aajax.train.config import RECIPES, TrainConfig
from aajax.train.mirroring import may_flip
from aajax.train.options import TrainOptions
from aajax.train.own_recipe import config_for, size_of
from aajax.train.plan import TrainPlan, policy_digest, splits_for_training
from aajax.train.recipes import (
    forced_by_few_images,
    free_settings,
    training_request,
    with_whole_images,
)
from aajax.train.sizing import Sizing, fine_tune, from_scratch
from aajax.train.weights import Weights, load_weights
from aajax.train.workdir import TrainRecord, TrainWorkdir
from aajax.train.worth_guessing import target_to_train_on
from aajax.transforms import Transform
from aajax.transforms.file import as_loaded, load_policy_or_recipe
from aajax.transforms.preprocessing import Augmentation, interpolation_for, policies_of

TrainRun = Run[TrainWorkdir, TrainRecord, TrainPlan]


def open_training(given: TrainOptions, cluster: Cluster, progress: Progress) -> TrainRun:
    """Decides every setting, and finds the run that these options continue. It writes nothing."""
    search = None if isinstance(given.policy, Policy | Transform) else given.policy
    remembered = columns_of([given.weights, search])
    reader = DataReader(given.data, given, remembered, given.compile_only)
    assumed = Assumed.of(given, reader.dataset)
    options = assumed.with_model(given)

    @cache
    def splits_of(loaded: Dataset, near_copies: bool, fine_tunes: bool) -> Dataset:
        return splits_for_training(loaded, options.with_validation, fine_tunes, near_copies)

    @cache
    def final(loaded: Dataset, near_copies: bool, start: Weights | None) -> Dataset:
        splits = splits_of(loaded, near_copies, bool(start))
        return start.seen.for_fine_tuning(splits, near_copies) if start and start.seen else splits

    cut = for_defaults(lambda *how: splits_of(*how, bool(options.weights)), reader.dataset)
    weights, hashes_of = load_weights(options, cut, options.arch, progress), cache(fingerprint)
    dataset = for_defaults(lambda *how: final(*how, weights), reader.dataset)
    target = load_target(options, dataset)
    asked = training_request(given, dataset, weights)
    policy, policy_name = _policy_and_name(options, asked.config)
    sizing = _sizing(options, dataset, weights, policy, cluster)
    is_plain = bool(sizing and not weights)
    size = options.image_size or (sizing.image_size if sizing else asked.config.image_size)
    if target and weights and size and not options.compile_only:
        target = target_to_train_on(target, dataset, weights, size, progress)
    if not isinstance(policy, Transform):
        options = assumed.with_preprocessing(options, dataset, size, is_plain)
    request = training_request(options, dataset, weights, target, sizing)
    config = _fitted(request.config, options, dataset, weights, policy, progress)
    kind = policy_name.lower() if policy_name.lower() in ("none", *POLICY_NAMES) else "own"
    name = f"train-{dataset.name}-{safe_name(config.arch)}-{kind}-seed{config.seed}"
    has_code = any(each.custom for each in policies_of(policy))
    request = replace(request, name=name, config=config, has_code=has_code)
    from_search = request.chosen - training_request(given, dataset, weights, target, sizing).chosen

    def ask(stored: TrainRecord | None) -> Request[TrainConfig]:
        """A stored run keeps what its machine and its budget decided."""
        if not stored:
            return request
        old = stored.settings
        decided = from_search & IN_PIXELS if old.follows_search else from_search
        decided |= FITTED.difference(options.settings()) if old.budget else set()
        kept = forced_by_few_images(old, dataset) | (from_search & IN_PIXELS)
        # Where the length is free and not given, it is that of the stored model's recipe.
        is_unsized = is_plain and old.arch == asked.config.arch
        length = (asked.config if is_unsized else config).optimizer.epochs
        return replace(
            request,
            config=override(config, {"optimizer.epochs": length}),
            chosen=request.chosen - decided,
            free=free_settings(old),
            kept=kept | {"budget"} if options.workdir else kept,
        )

    def as_stored(
        workdir: TrainWorkdir, stored: TrainRecord, start: Weights | None
    ) -> tuple[Dataset, Fingerprint]:
        loaded = reader.as_stored(stored.inputs.scale, stored.settings.bands)
        hashes = hashes_of(data := final(loaded, stored.settings.near_copies, start))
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
        start = weights if request.config.weights else None
        if stored:
            data, hashes = as_stored(workdir, stored, start)
        else:
            data = final(reader.dataset, True, start)
            hashes = {} if options.compile_only else hashes_of(data)
        # A run keeps its statistics, which another version of a JPEG decoder could shift.
        inputs, module = stored.inputs if stored else None, module_in(options)
        plan = TrainPlan.of(request.config, data, policy, cluster, module, inputs, start)
        record = TrainRecord(
            settings=request.config,
            chosen=tuple(sorted(request.chosen)),
            data=hashes,
            table=reader.table,
            inputs=plan.inputs,
        )
        return record, replace(
            plan, policy_name=policy_name, target=target, sizing_is_ours=is_plain
        )

    run = open_run(TrainWorkdir, options.workdir, ask, set_up, is_new=options.compile_only)
    _check_length(run)
    return run


def _sizing(
    options: TrainOptions,
    dataset: Dataset,
    weights: Weights | None,
    policy: Augmentation,
    cluster: Cluster,
) -> Sizing | None:
    """The paper's recipes, and those of a model or a TPU that the user names, are never sized."""
    budget: Any = options.budget
    if options.tpu:
        return None
    if weights:
        tune = options.tune or weights.usual_tune
        return None if options.image_size else fine_tune(weights, tune, cluster, budget)
    if options.arch or options.recipe or dataset.name in RECIPES:
        return None
    shape = size_of(policy) if isinstance(policy, Transform) else None
    return from_scratch(dataset, cluster, budget, options.image_size or (shape and max(shape)))


def _fitted(
    config: TrainConfig,
    options: TrainOptions,
    dataset: Dataset,
    weights: Weights | None,
    policy: Augmentation,
    progress: Progress,
) -> TrainConfig:
    """Returns the config with the settings that follow from the policy and from the images."""
    warps = options.policy_interpolation or interpolation_for(policy)
    settings = {"policy": policy_digest(policy), "policy_interpolation": warps}
    config = override(config, settings | {"near_copies": True, "follows_search": True})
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
    return config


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


def module_in(options: TrainOptions) -> nn.Module | None:
    return options.arch if isinstance(options.arch, nn.Module) else None


def _check_length(run: TrainRun) -> None:
    """A run may be shortened only to an epoch after its last checkpoint."""
    if run.stored:
        old, new = run.stored.settings.optimizer.epochs, run.record.settings.optimizer.epochs
        if new < old and run.setup.train_step.total_steps <= run.workdir.saved_step():
            run.workdir.refuse_changes({"optimizer.epochs": (old, new)})
