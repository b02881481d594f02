"""A training run made concrete for its data and cluster. It needs no workdir and runs nothing."""

import hashlib
import math
import textwrap
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import flax.linen as nn
import jax
import numpy as np

from aajax.data.batches.balance import describe_classes, is_uneven
from aajax.data.batches.held import held_for_training
from aajax.data.batches.stream import Batches, channel_statistics, train_batches
from aajax.data.dataset import Dataset, Split
from aajax.data.splits.cuts import hold_out
from aajax.data.target import Target
from aajax.distributed.devices import Cluster
from aajax.errors import InputError
from aajax.runs.config import is_custom
from aajax.train.classifier import Classifier, check_model
from aajax.train.config import FINE_GRAINED, ModelInputs, TrainConfig
from aajax.train.data_parallel import DataParallelStep, Layout, plan_layout
from aajax.train.metrics import METRIC_NAMES, ScoreName
from aajax.train.own_recipe import check_recipe, loaded_size, statistics_of
from aajax.train.step import TrainState, TrainStep, with_prior_bias
from aajax.train.weights import Weights
from aajax.transforms import Transform
from aajax.transforms.preprocessing import Augmentation, policies_of, require_fit

MAX_EVALUATIONS = 20
MAX_FINE_TUNE_EVALUATIONS = 8  # a fine-tune is short, so more would take much of its time
ENOUGH_TO_VALIDATE = 20  # images a class; with fewer, a fine-tune had better train on them all

_TABLE_INDENT = " " * 17  # where `Progress.table` begins the text of a row


def splits_for_training(
    dataset: Dataset, with_validation: bool, fine_tunes: bool = False, near_copies: bool = True
) -> Dataset:
    """Cuts validation images if there is no test split, or if they choose the best weights.

    With `with_validation`, all but the test images are trained on, even if none is left to score.
    """
    if not with_validation:
        has_enough = len(dataset.train) >= ENOUGH_TO_VALIDATE * len(dataset.class_names)
        tuned = dataset.name in FINE_GRAINED or (fine_tunes and has_enough)
        names = ["validation"] if tuned or not dataset.test else []
        return hold_out(dataset, names, near_copies=near_copies)
    dataset = hold_out(dataset, [], near_copies=near_copies)
    train = dataset.train + dataset.validation if dataset.validation else dataset.train
    return replace(dataset, train=train, validation=None)


def policy_digest(policy: Augmentation) -> str:
    """A hash of what the policy does, so that moving its file does not change the run."""
    if policy is None:
        return "none"
    if isinstance(policy, Transform):
        # It prints without its defaults, so a new argument of a transform changes no hash.
        text = " ".join([repr(policy), *map(policy_digest, policies_of(policy))])
        return hashlib.sha256(text.encode()).hexdigest()[:16]
    meaning = policy.scale, policy.bins, policy.draws, policy.sub_policies
    own = [(op.low, op.high, op.signed) for op in policy.custom]
    sampling = policy.sampling.changed().items()
    return hashlib.sha256(repr((*meaning, *own, *sampling)).encode()).hexdigest()[:16]


@dataclass(frozen=True, eq=False)
class TrainPlan:
    """`cluster` has the devices that work, and `idle` counts those that get no BatchNorm group.

    `sizing_is_ours` says that the model and the length were chosen for the machine.
    """

    config: TrainConfig
    dataset: Dataset
    policy: Augmentation
    inputs: ModelInputs
    classifier: Classifier
    layout: Layout
    cluster: Cluster
    idle: int
    weights: Weights | None = None
    policy_name: str = ""
    target: Target | None = None
    sizing_is_ours: bool = False
    _held: dict[int | None, Split] = field(default_factory=dict, repr=False)  # `replace` keeps it

    @classmethod
    def of(
        cls,
        config: TrainConfig,
        dataset: Dataset,
        policy: Augmentation,
        cluster: Cluster,
        module: nn.Module | None = None,
        inputs: ModelInputs | None = None,
        weights: Weights | None = None,
    ) -> Self:
        """Refuses what cannot work. Without `inputs`, it measures them on the training images."""
        batch_size = config.optimizer.batch_size
        if batch_size > len(dataset.train):
            raise InputError(
                f"a batch of {batch_size:,} is more than the {len(dataset.train):,} training "
                "images; lower `batch_size`"
            )
        if (config.mixup or config.cutmix) and config.group_size == 1:
            raise InputError(
                "`mixup` and `cutmix` mix two images of a BatchNorm group, and these groups have "
                "one; raise `group_size` or `batch_size`"
            )
        if config.policy_ramp and not policies_of(policy):
            lack = "the recipe has none" if policy else "this run has none; give `policy`"
            raise InputError(f"`policy_ramp` grows a policy, and {lack}")
        for each in policies_of(policy):
            require_fit(each.operations, dataset.scale.dtype, config.bands)
        layout = plan_layout(batch_size, config.group_size, cluster, config.micro_batch)
        inputs = inputs or _measure_inputs(config, dataset, weights, policy)
        used = cluster.at_most(layout.devices)
        classifier = Classifier.of(config, inputs, cluster, module)
        idle = len(cluster.devices) - layout.devices
        plan = cls(config, dataset, policy, inputs, classifier, layout, used, idle, weights)
        if isinstance(policy, Transform):
            check_recipe(policy, config, inputs, classifier.preprocessing)
        check_model(plan.train_step, inputs.image_shape, len(inputs.class_names))
        return plan

    def resized(self, size: int) -> Self:
        config = replace(self.config, image_size=size)
        inputs = replace(self.inputs, image_shape=(size, size, self.inputs.image_shape[2]))
        classifier = replace(self.classifier, image_shape=inputs.image_shape)
        return replace(self, config=config, inputs=inputs, classifier=classifier)

    def shortened(self, epochs: int) -> Self:
        """The schedule keeps its shape."""
        old = self.config.optimizer
        share = epochs / old.epochs
        drops = tuple(math.ceil(share * epoch) for epoch in old.drop_epochs)
        warmup = old.warmup_epochs * min(share, 1)
        new = replace(old, epochs=epochs, drop_epochs=drops, warmup_epochs=warmup)
        return replace(self, config=replace(self.config, optimizer=new))

    def first_state(self) -> TrainState:
        step, labels = self.parallel_step, self.dataset.train.labels
        if self.weights:
            like = self.train_step.state_shapes(self.inputs.image_shape).variables
            return step.start(with_prior_bias(self.weights.with_new_head(like), labels))
        if self.sets_prior_bias:
            return step.start(with_prior_bias(jax.device_get(step.start().variables), labels))
        return step.start()

    @property
    def train_images(self) -> Split:
        """With a target, each round reads its own mix of images, so none are held in memory."""
        config, size = self.config, self.loaded_size
        if not self.target and size not in self._held:
            self._held.clear()
            self._held[size] = held_for_training(self.dataset, size, config.crop, config.whole_from)
        return self._held.get(size, self.dataset.train)

    @cached_property
    def train_step(self) -> TrainStep:
        classifier, optimizer = self.classifier, self.config.optimizer
        steps_per_epoch = len(self.dataset.train) // optimizer.batch_size
        tuned = self.weights.tuned(self.config.tune) if self.weights else None
        model, preprocessing = classifier.model, classifier.preprocessing
        ramp = self.config.policy_ramp
        return TrainStep(model, preprocessing, optimizer, steps_per_epoch, tuned, ramp)

    @property
    def loaded_size(self) -> int | None:
        """The side of the training images that the host prepares. None keeps their size."""
        if isinstance(self.policy, Transform):
            return loaded_size(self.policy, self.config)
        return self.config.image_size

    def batches(self, images: Split, first: int, step: int, balance: bool) -> Batches:
        """Returns this host's part of each batch from `step` on, of images used since `first`."""
        config = self.config
        return train_batches(
            images,
            config.optimizer.batch_size,
            seed=config.seed + first,
            start_step=step - first,
            image_size=self.loaded_size,
            crop=config.crop,
            shard=(self.cluster.host, self.cluster.hosts),
            balance=balance,
            whole_from=config.whole_from,
        )

    @cached_property
    def parallel_step(self) -> DataParallelStep:
        shape, seed = self.inputs.image_shape, self.config.seed
        return DataParallelStep(
            self.train_step, shape, self.policy, seed, self.layout, self.cluster
        )

    @cached_property
    def metric(self) -> ScoreName:
        """The score that progress shows, and by which the best weights are chosen."""
        if self.dataset.multi_label:
            return "map"
        splits = filter(None, (self.dataset.train, self.dataset.validation))
        return "balanced" if any(is_uneven(split.labels) for split in splits) else "top1"

    @property
    def sets_prior_bias(self) -> bool:
        """Whether a run from scratch starts its head at the labels' log-odds."""
        return self.dataset.multi_label and not is_custom(self.config.arch)

    def epochs_between_scores(self, epochs: int) -> int:
        """In a run of that length."""
        return math.ceil(epochs / (MAX_FINE_TUNE_EVALUATIONS if self.weights else MAX_EVALUATIONS))

    def scored_at(self, step: int) -> dict[str, Split]:
        """The splits to score after a step: the first held-out one now and then, all at the end."""
        epochs = self.epochs_between_scores(self.config.optimizer.epochs)
        splits = [item for item in self.dataset.splits.items() if item[0] != "train"]
        if step == self.train_step.total_steps:
            return dict(splits)
        return dict(splits[:1]) if step % (epochs * self.train_step.steps_per_epoch) == 0 else {}

    def describe(self) -> dict[str, str]:
        config, dataset, layout = self.config, self.dataset, self.layout
        sizes = ", ".join(f"{len(split):,} {name}" for name, split in dataset.splits.items())
        height, width, _ = self.inputs.image_shape
        bands = f", in {config.bands} bands" if config.bands else ""
        devices = f"{self.cluster.describe()}, {np.dtype(self.cluster.compute_dtype)}"
        devices += f", {layout.groups * layout.group_size} images each at a time"
        if self.idle:
            devices += (
                f"; {self.idle} more are idle, because the BatchNorm groups do not divide among "
                "them (see `batch_size` and `group_size`)"
            )
        parts = layout.accumulation_steps
        groups = "" if self.weights else f", in BatchNorm groups of {config.group_size}"
        best = f"the best by validation {METRIC_NAMES[self.metric]}"
        kept = best if config.keep_best else "the last"
        sampling = "balanced, so small classes are drawn as often as large ones (see `balance`)"
        tuning = self.weights and {"weights": self.weights.describe(config.tune), "model": kept}
        notes = dataset.notes + (self.target.notes if self.target else ())
        return {
            **(tuning or {}),
            "data": f"{sizes} images, at {height}x{width}{bands}",
            **({"target": _describe_target(self.target)} if self.target else {}),
            **({"note": " ".join(notes)} if notes else {}),
            "classes": describe_classes(dataset.class_names, dataset.train.labels),
            **({"sampling": sampling} if config.balance else {}),
            **self._describe_augmentation(),
            "length": f"{config.optimizer.epochs:,} epoch(s), {self.train_step.total_steps:,} "
            f"steps of {config.optimizer.batch_size:,} images{groups}",
            "optimizer": config.optimizer.describe(),
            "devices": devices,
            "accumulation": f"gradients of {parts} micro-batches" if parts > 1 else "none",
        }

    def _describe_augmentation(self) -> dict[str, str]:
        config, policy, size = self.config, self.policy, self.loaded_size
        crop = "" if config.crop == "none" else f"{config.crop} crop, "
        crop = "stretched to a square, " * (config.whole_from == 1) + crop
        rows = {"baseline": crop + self.classifier.preprocessing.describe()}
        if isinstance(policy, Transform):
            square = f"the central square at {size}x{size}, " * (size != config.image_size)
            has_own = statistics_of(policy, [len(self.inputs.mean)])
            ending = ", whose normalize evaluation uses too" if has_own else ", standardize"
            rows["baseline"] = f"{crop}{square}the recipe{ending}"
            rows["policy"] = f"{self.policy_name}\n{textwrap.indent(repr(policy), _TABLE_INDENT)}"
        else:
            is_interpolated = policy and config.policy_interpolation != "nearest"
            warps = f", with {config.policy_interpolation} warps" if is_interpolated else ""
            rows["policy"] = self.policy_name + warps
        if config.policy_ramp:
            steps = math.ceil(config.policy_ramp * self.train_step.total_steps)
            rows["strength"] = f"rises from 0 to 1 over the first {steps:,} steps"
        return rows


def _describe_target(target: Target) -> str:
    parts = {"with your labels": target.labeled, "with guessed labels": target.unlabeled}
    counts = " and ".join(f"{len(photos):,} {how}" for how, photos in parts.items() if photos)
    return f"trains on its photos too, {counts}. This run's scores are not of the target"


def _measure_inputs(
    config: TrainConfig, dataset: Dataset, weights: Weights | None, policy: Augmentation
) -> ModelInputs:
    size = (config.image_size, config.image_size) if config.image_size else dataset.image_shape
    if size is None or (config.crop != "none" and not config.image_size):
        raise InputError("this preprocessing needs `image_size`")
    statistics = config.statistics
    # A recipe's own statistics are those of 8-bit photos.
    fits = statistics and len(statistics[0]) == dataset.channels and not dataset.scale.limits
    from_scratch = [1, 3] if dataset.channels == 1 else [dataset.channels]  # gray may become RGB
    channels = [len(weights.inputs.mean)] if weights else from_scratch
    if isinstance(policy, Transform) and (own := statistics_of(policy, channels)):
        statistics = own
    elif not statistics or not (weights or fits):
        statistics = channel_statistics(dataset.train)
    card = weights.card if weights else None
    shape = *size, dataset.channels
    return ModelInputs(
        shape, *statistics, dataset.class_names, card, dataset.multi_label, dataset.scale
    )
