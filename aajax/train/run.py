"""`train`: from its arguments to a trained model."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import flax.linen as nn

from aajax.data.batches.crops import CROPS
from aajax.data.batches.stream import fingerprint
from aajax.data.dataset import Dataset
from aajax.data.decoding.scale import PixelScale
from aajax.data.load import Data
from aajax.data.names import safe_name
from aajax.data.splits.manifest import Manifest
from aajax.distributed.forecast import forecast
from aajax.distributed.hardware import find_cluster
from aajax.distributed.hosts import on_leader
from aajax.distributed.tpus import tpu_named
from aajax.files import PathLike
from aajax.ops.warps import INTERPOLATIONS
from aajax.policy.load import POLICY_NAMES, load_policy
from aajax.policy.operations import Operation
from aajax.policy.table import Policy
from aajax.runs.arguments import check_arguments, dataset_as_stored, dataset_for
from aajax.runs.config import override
from aajax.runs.progress import Progress, as_progress
from aajax.runs.workdir import Fingerprint
from aajax.train.config import TUNES, TrainConfig
from aajax.train.loop import Trainer
from aajax.train.memory import sized_to_memory
from aajax.train.optimizer import SCHEDULES
from aajax.train.plan import TrainPlan, policy_digest, splits_for_training
from aajax.train.programs import train_programs
from aajax.train.recipes import RECIPES, training_request
from aajax.train.trained import TrainedModel, load_model
from aajax.train.weights import load_weights
from aajax.train.workdir import StoredTraining, TrainWorkdir
from aajax.transforms.preprocessing import interpolation_for

TO_SAVE_MEMORY = (
    "lower `micro_batch`; below one BatchNorm group, lower `group_size` or `image_size`"
)
_FROM_SCRATCH = {
    "recipe": 'from scratch, for your own data; `recipe="imagenet"` gives the paper\'s',
    "advice": 'with few photos, `weights="timm/resnet18.a1_in1k"` learns far more, and sooner',
}


def train(
    data: Data,
    *,
    policy: Policy | PathLike | None = None,
    weights: PathLike | None = None,
    tune: str | None = None,
    arch: str | nn.Module | None = None,
    recipe: str | None = None,
    epochs: int | None = None,
    batch_size: int | None = None,
    learning_rate: float | None = None,
    weight_decay: float | None = None,
    schedule: str | None = None,
    image_size: int | None = None,
    flip: bool | None = None,
    pad: int | None = None,
    cutout: int | None = None,
    erase: float | None = None,
    mixup: float | None = None,
    cutmix: float | None = None,
    label_smoothing: float | None = None,
    policy_interpolation: str | None = None,
    preprocessing: str | None = None,
    balance: bool | None = None,
    with_validation: bool = False,
    group_size: int | None = None,
    micro_batch: int | None = None,
    seed: int | None = None,
    custom: Iterable[Operation] = (),
    workdir: PathLike | None = None,
    tensorboard: bool = False,
    data_dir: PathLike | None = None,
    skip_unreadable: bool = False,
    bands: int | None = None,
    file_column: str | None = None,
    label_column: str | Sequence[str] | None = None,
    group_column: str | None = None,
    split_column: str | None = None,
    label_separator: str | None = None,
    multi_label: bool | None = None,
    tpu: str | None = None,
    simulate: bool = False,
    compile_only: bool = False,
    coordinator: str | None = None,
    num_processes: int | None = None,
    process_id: int | None = None,
    progress: Progress | bool = True,
) -> TrainedModel | Any:
    """Trains or fine-tunes an image classifier. The same call resumes a run that was stopped.

    An argument that is None comes from the recipe, which the data and the model choose.

    Args:
        data: a folder of class folders, a table of labels such as a CSV file, a Hugging Face
            dataset on disk, an .npz file, a dataset's name, an `(images, labels)` pair, or a dict
            of such pairs by split.
        policy: a `Policy`, a policy's name, a file, a search's workdir, or "none". By default it
            is the published policy for the paper's datasets, and none for your own.
        weights: a pretrained model to fine-tune: a Hugging Face name such as
            "timm/resnet18.a1_in1k", a safetensors file or folder, or a training run's workdir.
        tune: which of its layers train beside the new head: "head" for none, "last" or "all".
        arch: a name such as "wrn-28-10", or a Flax module. The module is called as
            `module(images, train=...)` on standardized images, and returns logits.
        recipe: the name of one of the paper's datasets, to train as the paper does on it.
        epochs: how long to train. Raise it to extend a run whose schedule is not a cosine.
        batch_size: from scratch, the recipe's learning rate is scaled in proportion.
        learning_rate: its peak value.
        weight_decay: added to the gradient, times the weights. A fine-tune uses AdamW's.
        schedule: "cosine", "steps" or "exponential".
        image_size: makes the images this many pixels square.
        flip: whether to mirror half of the training images.
        pad: pads by this many pixels, then crops at random.
        cutout: covers a random square with this side.
        erase: the chance that a random rectangle of an image is filled with noise, such as 0.25.
        mixup: Mixup's alpha, such as 0.8. It blends two images and their labels.
        cutmix: CutMix's alpha, such as 1. It pastes part of another image. With `mixup` too, each
            image gets one of the two.
        label_smoothing: the share of each label's weight that is spread over all classes.
        policy_interpolation: how the policy's warps sample an image: "nearest", "bilinear" or
            "bicubic". By default it is bilinear for timm's policies, and nearest for the others.
        preprocessing: how to cut training images from larger ones: "inception", "resnet", "mild"
            or "none".
        balance: whether to draw every class equally often. By default it is on for your own data
            if one class has twice the training images of another.
        with_validation: whether to train on the validation images too.
        group_size: the images that BatchNorm normalizes together.
        micro_batch: the most images on a device at once. Lower it to save memory. On a GPU, by
            default it follows from the memory.
        seed: 0 by default. The same seed gives the same model.
        custom: your own operations, if a policy file names them.
        workdir: the run's folder. By default it is under runs/. A run with a module or an operation
            of your own resumes only if you give it.
        tensorboard: whether to write metrics for TensorBoard too.
        data_dir: where tensorflow-datasets keeps its data.
        skip_unreadable: whether to leave out the images that are missing or unreadable.
        bands: how many channels the images have that are not alpha. With 4, the fourth is a band
            such as near infrared; with 3, it is alpha. By default the data tells.
        file_column: a table's column of paths or images. By default its headers tell.
        label_column: its column of labels, or a list of columns of 0 and 1.
        group_column: its column of groups, such as patients, which no split divides; or "none".
        split_column: its column that says train, validation or test; or "none".
        label_separator: what stands between several labels in one cell.
        multi_label: whether an image can have several labels. By default the cells tell.
        tpu: the type of TPU that this must run on, such as "v3-8".
        simulate: whether to run on as many CPU devices as that TPU has.
        compile_only: whether only to compile for that TPU.
        coordinator: HOST:PORT of process 0, for several hosts outside Cloud TPU and Slurm.
        num_processes: how many hosts there are.
        process_id: this host's number, from 0.
        progress: whether to print the plan and the progress.

    Returns:
        The `TrainedModel`. With `compile_only`, the compiler's estimates of `memory` and `seconds`.

    Example:
        >>> from aajax.train import train
        >>> model = train("stripes.npz", arch="small", epochs=2, batch_size=32, progress=False)
        >>> model.step, model.metrics["validation"]["count"]
        (6, 61)
    """
    arguments = check_arguments(
        locals(),
        recipe=RECIPES,
        schedule=SCHEDULES,
        preprocessing=CROPS,
        tune=TUNES,
        policy_interpolation=INTERPOLATIONS,
    )
    cluster = find_cluster(arguments)
    progress = as_progress(progress, cluster.host)
    module = arch if isinstance(arch, nn.Module) else None
    loaded = dataset_for(arguments)
    dataset = splits_for_training(loaded, with_validation, fine_tunes=weights is not None)
    start = None if weights is None else load_weights(weights, dataset, arch, progress)
    seen = start.seen if start else None
    dataset = seen.for_fine_tuning(dataset) if seen else dataset
    request = training_request(arguments, dataset, start)
    policy, policy_name = _load(request.config.policy if policy is None else policy, custom)
    warps = policy_interpolation or interpolation_for(policy)
    settings = {"policy": policy_digest(policy), "policy_interpolation": warps}
    request = replace(request, config=override(request.config, settings))

    def announce(plan: TrainPlan) -> None:
        progress.say(
            f"{'Fine-tuning' if start else 'Training'} {plan.config.arch} on {dataset.name}"
        )
        if not (start or recipe or dataset.name in RECIPES):
            progress.table(_FROM_SCRATCH)
        progress.table(plan.describe(policy_name))

    if tpu and compile_only:
        announce(
            plan := TrainPlan.of(request.config, dataset, policy, cluster, module, None, start)
        )
        return forecast(train_programs(plan), tpu_named(tpu), TO_SAVE_MEMORY, progress.table)

    if start:  # before the run is looked for, because a rate that the user chose identifies it
        config, keeps_rate = request.config, learning_rate is not None
        optimizer = start.with_fitting_rates(
            config.optimizer, config.tune, dataset, config.image_size, keeps_rate
        )
        request = replace(request, config=replace(config, optimizer=optimizer))
    data_hash = fingerprint(dataset)

    @cache
    def as_stored(scale: PixelScale, bands: int | None) -> tuple[Dataset, Dataset, Fingerprint]:
        """The data as a stored run reads it: as loaded, in its splits, and their hashes."""
        if (again := dataset_as_stored(loaded, arguments, scale, bands)) is loaded:
            return loaded, dataset, data_hash
        splits = splits_for_training(again, with_validation, fine_tunes=weights is not None)
        splits = seen.for_fine_tuning(splits) if seen else splits
        return again, splits, fingerprint(splits)

    def has_same_data(folder: TrainWorkdir, run: StoredTraining, _: object) -> bool:
        # Without a manifest, the fingerprint is too weak to overrule another dataset's name.
        name = folder.path.name
        is_named_for_other = name.startswith("train-") and f"-{dataset.name}-" not in name
        if is_named_for_other and dataset.train.store.shape is None and not folder.has_manifest():
            return False
        return not folder.data_changes(run, *as_stored(run.inputs.scale, run.settings.bands)[1:])

    if workdir is None:
        name = _folder_name(request.config, dataset, policy_name)
        has_code = bool(policy and policy.custom)
        folder = TrainWorkdir.find(name, request, has_same_data, has_code=has_code)
    else:
        folder = TrainWorkdir(workdir)
    request, stored = folder.resume(request), folder.resumable()
    if stored:
        loaded, dataset, data_hash = as_stored(stored.inputs.scale, stored.settings.bands)
    if stored and (changes := folder.data_changes(stored, dataset, data_hash)):
        may_have_lost_files = skip_unreadable and folder.has_manifest()
        if may_have_lost_files and loaded.scale != stored.inputs.scale:  # The brightest is gone.
            loaded = dataset_for({"bands": loaded.bands} | arguments, stored.inputs.scale)
        if may_have_lost_files and (restored := folder.read_manifest().restore(loaded)):
            dataset, data_hash = restored, stored.data
        else:
            folder.refuse_changed_data(changes)

    if stored and dataset.scale != stored.inputs.scale:
        folder.refuse_changed_data(["the range of its pixel values"])

    # A resumed run keeps its statistics, which another version of a JPEG decoder could shift.
    inputs = stored.inputs if stored else None
    plan = TrainPlan.of(request.config, dataset, policy, cluster, module, inputs, start)
    if not micro_batch and (not stored or folder.saved_step() < plan.train_step.total_steps):
        plan = sized_to_memory(plan, progress)
    announce(plan)
    _check_length(plan, folder, stored)
    if not stored:  # found only at the end of the run, an unreadable file would delay the result
        for split in filter(None, (dataset.validation, dataset.test)):
            split.store.check(split.rows)

    chosen = tuple(sorted(request.chosen))
    run = StoredTraining(settings=plan.config, chosen=chosen, data=data_hash, inputs=plan.inputs)
    with folder.open(run, request.free, progress):
        if not (stored and folder.has_manifest()):
            on_leader(lambda: folder.write_manifest(Manifest.of(dataset, seen)))()
        if not stored:
            folder.write_policy(policy, progress)
        Trainer(plan, folder, progress).run(tensorboard)
        return load_model(folder.path, arch=module)


def _load(policy: Policy | PathLike, custom: Iterable[Operation]) -> tuple[Policy | None, str]:
    """The policy, and what the plan calls it."""
    if isinstance(policy, Policy):
        return policy, f"your own, of {len(policy.sub_policies):,} sub-policies"
    if str(policy).lower() == "none":
        return None, "none"
    return load_policy(policy, custom=custom), os.fspath(policy)


def _folder_name(config: TrainConfig, dataset: Dataset, policy_name: str) -> str:
    kind = policy_name.lower() if policy_name.lower() in ("none", *POLICY_NAMES) else "own"
    return f"train-{dataset.name}-{safe_name(config.arch)}-{kind}-seed{config.seed}"


def _check_length(plan: TrainPlan, workdir: TrainWorkdir, stored: StoredTraining | None) -> None:
    """A run may be shortened only to an epoch after its last checkpoint."""
    old, new = stored.settings.optimizer.epochs if stored else 0, plan.config.optimizer.epochs
    if new < old and plan.train_step.total_steps <= workdir.saved_step():
        workdir.refuse_changes({"optimizer.epochs": (old, new)})
