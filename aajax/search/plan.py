"""A search's settings made concrete for its data and cluster. It needs no workdir."""

import math
import time
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import flax.linen as nn
import jax
import jax.numpy as jnp

from aajax.data.batches.reduced import SearchData
from aajax.data.batches.stream import channel_statistics
from aajax.data.dataset import Split
from aajax.distributed.devices import Cluster
from aajax.distributed.forecast import flops_of
from aajax.distributed.hosts import on_leader
from aajax.policy.table import Policy
from aajax.search.child_steps import ChildSteps, plan_packing
from aajax.search.children import Children, StepTiming
from aajax.search.config import SearchConfig
from aajax.search.rounds import pad_policy
from aajax.search.space import SearchSpace
from aajax.train.classifier import build_arch, check_model
from aajax.train.optimizer import OptimizerConfig
from aajax.train.scores import describe_classes
from aajax.train.step import TrainStep, with_prior_bias
from aajax.train.weights import Weights
from aajax.transforms.preprocessing import Preprocessing, require_fit


def now() -> float:
    return time.monotonic()


@dataclass(frozen=True, eq=False)
class SearchPlan:
    """Refuses a child that cannot take the images. Nothing runs until `children` is used.

    Attributes:
        available: all devices of the run. Those beyond `samples_per_update` get no child.
        children_per_device: overrides the choice of how many children a device trains at once.
        module: the user's own child, if `config.child_arch` stands for one.
        weights: those that `config.weights` stands for.
        deadline: when, by `now()`, a reward should be prepared if its budget is to hold.
    """

    config: SearchConfig
    data: SearchData
    available: Cluster
    children_per_device: int | None = None
    module: nn.Module | None = None
    weights: Weights | None = None
    deadline: float = math.inf

    def __post_init__(self) -> None:
        self.require_fit(self.config.operations)
        check_model(self.train_step, self.image_shape, len(self.data.class_names))

    def require_fit(self, operations: Iterable[str]) -> None:
        """Refuses operations that these images cannot take."""
        require_fit(operations, self.data.scale.dtype, self.config.bands)

    @property
    def image_shape(self) -> tuple[int, ...]:
        """That of a child's input. A fine-tune crops it from larger training images."""
        return self.data.validation.images.shape[1:]

    @property
    def cluster(self) -> Cluster:
        """The devices that get children."""
        return self.available.at_most(self.config.samples_per_update)

    @cached_property
    def train_step(self) -> TrainStep:
        """That of a full-length child."""
        config, count = self.config, len(self.data.train.labels)
        classes, tuned = len(self.data.class_names), None
        if weights := self.weights:
            model = weights.build(classes, self.cluster.compute_dtype)
            inputs, tuned = weights.inputs, weights.tuned(config.tune)
            baseline = Preprocessing(inputs.mean, inputs.std, crop_size=self.image_shape[0])
        else:
            model = build_arch(config.child_arch, classes, self.cluster, self.module)
            baseline = Preprocessing(*channel_statistics(Split.from_arrays(*self.data.train)))
        baseline = replace(
            baseline, flip=config.flip, pad=config.pad, cutout=config.cutout, bands=config.bands
        )
        optimizer = replace(config.child, batch_size=min(config.child.batch_size, count))
        return TrainStep(model, baseline, optimizer, count // optimizer.batch_size, tuned)

    @cached_property
    def step_flops(self) -> float:
        """A training step is taken as three forward passes."""
        step, shape = self.train_step, self.image_shape
        images = jax.ShapeDtypeStruct((step.optimizer.batch_size, *shape), jnp.float32)
        forward = partial(step.model.apply, train=False)
        return 3 * max(flops_of(forward, step.state_shapes(shape).variables, images), 1)

    def steps_for(self, optimizer: OptimizerConfig) -> ChildSteps:
        """The programs of children that train in this way."""
        if optimizer == self.config.child:
            return self.steps
        return self._steps(replace(optimizer, batch_size=self.train_step.optimizer.batch_size))

    @cached_property
    def steps(self) -> ChildSteps:
        """The programs of full-length children."""
        return self._steps(self.train_step.optimizer)

    @cached_property
    def children(self) -> Children:
        """Full-length children. The first use puts the data on the devices."""
        children = Children(self.steps, self.data, self.cluster, self.config.balance)
        if not self.weights:
            return children
        like = self.train_step.state_shapes(self.image_shape).variables
        start = with_prior_bias(self.weights.with_new_head(like), self.data.train.labels)
        return children.warm_start(self.steps, start)

    @cached_property
    def sample_policy(self) -> Policy:
        """A random policy that compiles as those of the search do."""
        table = SearchSpace(self.config.operations).random(0, 1)
        return pad_policy(table, self.config)

    @cached_property
    def timing(self) -> StepTiming:
        """Measured on the leader, so that every host makes the same decisions from it."""
        own = self.children.measure_timing(self.sample_policy)
        return StepTiming(*on_leader(lambda: own)())

    @property
    def slots(self) -> int:
        """How many children a round trains."""
        return self.steps.packing.children * len(self.cluster.devices)

    def rounds_for(self, children: int) -> int:
        """How many rounds that many trials take. A round never spans two updates."""
        updates, rest = divmod(children, size := self.config.samples_per_update)
        return updates * math.ceil(size / self.slots) + math.ceil(rest / self.slots)

    def seconds_for(self, rounds: int, epochs: int | None = None) -> float:
        """An estimate for rounds of children of that length; by default, full-length ones."""
        steps = (epochs or self.config.child.epochs) * self.train_step.steps_per_epoch
        return rounds * self.timing.seconds_for(steps) if rounds else 0.0

    def describe(self) -> dict[str, str]:
        data, packing, samples = self.data, self.steps.packing, self.config.samples_per_update
        count, (height, width, channels) = len(data.train.labels), self.image_shape
        capacity = self.rounds_for(samples) * packing.children * len(self.available.devices)
        balanced = ", on batches that draw all classes alike" * self.config.balance
        return {
            **({"weights": self.weights.describe(self.config.tune)} if self.weights else {}),
            "data": f"{count:,} training, {len(data.validation.labels):,} validation and "
            f"{len(data.test.labels):,} test images, {height}x{width}x{channels}",
            **({"note": " ".join(data.notes)} if data.notes else {}),
            "classes": describe_classes(data.class_names, data.train.labels),
            "baseline": self.train_step.preprocessing.describe(),
            "children": self.config.describe_child() + balanced,
            "devices": f"{self.cluster.describe()}, {packing.children} child(ren) each, "
            f"{packing.steps} step(s) a dispatch, utilization {samples / capacity:.0%}",
        }

    def _steps(self, optimizer: OptimizerConfig) -> ChildSteps:
        step, cluster = replace(self.train_step, optimizer=optimizer), self.cluster
        samples, children = self.config.samples_per_update, self.children_per_device
        flops = 0 if cluster.is_cpu or cluster.is_gpu else self.step_flops  # only a TPU's needs it
        packing = plan_packing(cluster, samples, flops, step.total_steps, children)
        return ChildSteps(step, self.image_shape, packing, cluster.local_devices)
