"""Training children on every device, and scoring them on images that they never trained on."""

import itertools
import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import jax
import numpy as np

from aajax.data.batches.balance import balanced_order, describe_classes
from aajax.data.batches.stream import channel_statistics
from aajax.data.dataset import Split
from aajax.distributed.devices import Cluster, copy_to_each, spread_over
from aajax.distributed.hosts import arrays_from_leader, from_every_host, on_leader
from aajax.ops.augment import augment
from aajax.ops.pixel_format import full_range
from aajax.policy.table import Policy
from aajax.search.children.rounds import OnProgress, compilation_key, pad_policy, split_into_rounds
from aajax.search.children.setup import PlacedData, Setup, SplitName
from aajax.search.children.steps import ChildSteps, plan_packing
from aajax.search.config import SearchConfig
from aajax.search.space import SearchSpace
from aajax.train.classifier import build_arch, check_model
from aajax.train.metrics import Score, jackknife_parts, score_of
from aajax.train.sizing import Sizing
from aajax.train.step import TrainState, TrainStep, Variables, with_prior_bias
from aajax.transforms.preprocessing import Preprocessing, require_fit

_STEPS_BETWEEN_REPORTS = 20


class StepTiming(NamedTuple):
    """Seconds for one step of the children that train together, and for scoring them."""

    step: float
    scoring: float


@dataclass(frozen=True, eq=False)
class Children:
    """Trains children as `config` says. It refuses a child that cannot take the images.

    The children that train at once, one in each slot of each device, are called a round. Each
    host trains its own part of a round. Nothing runs before `fit` or `timing`.

    Attributes:
        start: weights that every child starts from, in place of random or pretrained ones.
    """

    config: SearchConfig
    setup: Setup
    start: Variables | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        self.require_fit(self.config.operations)
        check_model(self.train_step, self.setup.image_shape, len(self.setup.data.class_names))

    def fit(
        self, policies: Sequence[Policy], seeds: Sequence[int], on_progress: OnProgress
    ) -> "TrainedRound":
        """Trains one round. A child depends only on its policy and its seed."""
        policy = self._own([pad_policy(each, self.config) for each in policies])
        own_seeds = self._own(np.array(seeds, np.uint32))
        state, keys = self._first_state(own_seeds)
        at_once, total = self.steps.packing.steps, self.train_step.total_steps
        earlier = None
        for number, rows in enumerate(self._dispatches(np.asarray(own_seeds)), 1):
            state, losses = self.steps.advance(self.placed.train, state, keys, policy, rows)
            if number % max(_STEPS_BETWEEN_REPORTS // at_once, 1) == 0:
                jax.block_until_ready(earlier)  # not the latest, so the devices always have work
                earlier = losses
                on_progress(number * at_once / total)
        return TrainedRound(self, state, len(policies))

    def rounds(self, policies: Sequence[Policy]) -> list[list[int]]:
        """Returns the indices of the policies for each call of `fit`."""
        return split_into_rounds([pad_policy(each, self.config) for each in policies], self.slots)

    def require_fit(self, operations: Iterable[str]) -> None:
        """Refuses operations that these images cannot take."""
        require_fit(operations, self.setup.data.scale.dtype, self.config.bands)

    @property
    def cluster(self) -> Cluster:
        """The devices that get children."""
        return self.setup.cluster.at_most(self.config.samples_per_update)

    @property
    def has_verdict(self) -> bool:
        """Whether a verdict trains children. A target with few labels has no test images."""
        return bool(self.config.verdict_seeds and len(self.setup.data.test.labels))

    @property
    def slots(self) -> int:
        """How many children a round trains."""
        return self.steps.packing.children * len(self.cluster.devices)

    @property
    def placed(self) -> PlacedData:
        return self.setup.placed_on(self.cluster.local_devices)

    @cached_property
    def train_step(self) -> TrainStep:
        config, setup = self.config, self.setup
        count, classes, tuned = len(setup.data.train.labels), len(setup.data.class_names), None
        if weights := setup.weights:
            model = weights.build(classes, self.cluster.compute_dtype)
            inputs, tuned = weights.inputs, weights.tuned(config.tune)
            baseline = Preprocessing(inputs.mean, inputs.std, crop_size=setup.image_shape[0])
        else:
            model = build_arch(config.child_arch, classes, self.cluster, setup.module)
            baseline = Preprocessing(*channel_statistics(Split.from_arrays(*setup.data.train)))
        baseline = replace(
            baseline, flip=config.flip, pad=config.pad, cutout=config.cutout, bands=config.bands
        )
        optimizer = replace(config.child, batch_size=min(config.child.batch_size, count))
        return TrainStep(model, baseline, optimizer, count // optimizer.batch_size, tuned)

    @cached_property
    def steps(self) -> ChildSteps:
        step, cluster, children = self.train_step, self.cluster, self.setup.children_per_device
        flops = 0 if cluster.is_cpu or cluster.is_gpu else self.step_flops  # only a TPU's needs it
        samples = self.config.samples_per_update
        packing = plan_packing(cluster, samples, flops, step.total_steps, children)
        return ChildSteps(step, self.setup.image_shape, packing, cluster.local_devices)

    @cached_property
    def step_flops(self) -> float:
        return self.train_step.flops(self.setup.image_shape)

    @cached_property
    def sample_policy(self) -> Policy:
        """A random policy that compiles as those of the search do."""
        return self.config.policy(SearchSpace(self.config.operations).random(0, 1))

    @cached_property
    def timing(self) -> StepTiming:
        """It compiles, and times about a second of steps. Every host gets the leader's figures."""
        steps, (batches, _) = self.steps, self.placed.scored("validation")
        policy = self._own([pad_policy(self.sample_policy, self.config)])
        state, keys = self._first_state(seeds := self._own([np.uint32(0)]))
        rows = next(self._dispatches(np.asarray(seeds)))

        def dispatch() -> jax.Array:
            nonlocal state
            state, losses = steps.advance(self.placed.train, state, keys, policy, rows)
            return losses

        total = self.train_step.total_steps
        step = _seconds_for(total // steps.packing.steps, dispatch) / total
        scoring = _seconds_for(len(batches), lambda: steps.logits(batches[0], state))
        return StepTiming(*on_leader(lambda: (step, scoring))())

    def rounds_for(self, trials: int) -> int:
        """Returns how many rounds that many trials take. A round never spans two updates."""
        updates, rest = divmod(trials, size := self.config.samples_per_update)
        return updates * math.ceil(size / self.slots) + math.ceil(rest / self.slots)

    def seconds_for(self, rounds: float, epochs: int | None = None) -> float:
        """Estimates the time of rounds of children of that length; by default, of their own."""
        steps = (epochs or self.config.child.epochs) * self.train_step.steps_per_epoch
        return rounds * (self.timing.step * steps + self.timing.scoring) if rounds else 0.0

    def compilations_for(self, policies: Sequence[Policy]) -> int:
        return len({compilation_key(pad_policy(each, self.config)) for each in policies})

    def describe(self) -> dict[str, str]:
        """Returns the lines of the plan."""
        config, setup, data, packing = self.config, self.setup, self.setup.data, self.steps.packing
        splits = {"training": data.train, "validation": data.validation}
        splits |= (
            {"target": data.target, "target test": data.test}
            if data.target
            else {"test": data.test}
        )
        sizes = (
            f"{len(each.labels):,} {name}" for name, each in splits.items() if len(each.labels)
        )
        samples = config.samples_per_update
        capacity = self.rounds_for(samples) * packing.children * len(setup.cluster.devices)
        balanced = ", on batches that draw all classes alike" * config.balance
        return {
            **({"weights": setup.weights.describe(config.tune)} if setup.weights else {}),
            "data": f"{', '.join(sizes)} images, {'x'.join(map(str, setup.image_shape))}",
            **({"note": " ".join(data.notes)} if data.notes else {}),
            "classes": describe_classes(data.class_names, data.train.labels),
            "baseline": self.train_step.preprocessing.describe(),
            "children": config.describe_child() + balanced,
            **({"for": _describe_model(setup.model)} if setup.model else {}),
            "devices": f"{self.cluster.describe()}, {packing.children} child(ren) each, "
            f"{packing.steps} step(s) a dispatch, utilization {samples / capacity:.0%}",
        }

    def _first_state(self, seeds: jax.Array) -> tuple[TrainState, jax.Array]:
        if self._first_weights is None:
            return self.steps.start(None, seeds)
        return self.steps.warm_start(self._first_weights, seeds)

    @cached_property
    def _first_weights(self) -> Variables | None:
        weights, setup = self.start, self.setup
        if weights is None and setup.weights:
            like = self.train_step.state_shapes(setup.image_shape).variables
            weights = with_prior_bias(setup.weights.with_new_head(like), setup.data.train.labels)
        return None if weights is None else copy_to_each(weights, self.steps.devices)

    def _own(self, each: Sequence[Any] | np.ndarray) -> Any:
        """Puts this host's part of one value a child on its devices. Spare slots get the last."""
        slots = np.minimum(np.arange(self.slots), len(each) - 1)
        own = slots.reshape(self.cluster.hosts, len(self.steps.devices), -1)[self.cluster.host]
        stacked = jax.tree.map(lambda *leaves: np.stack(leaves)[own], *each)
        return spread_over(stacked, self.steps.devices)

    def _dispatches(self, seeds: np.ndarray) -> Iterator[np.ndarray]:
        """Yields the rows to train on, shaped (devices, children a device, steps, batch)."""
        train_step, labels = self.train_step, self.setup.data.train.labels
        steps, size = train_step.steps_per_epoch, train_step.optimizer.batch_size

        def batches(seed: int) -> Iterator[np.ndarray]:
            shuffler = np.random.RandomState(seed)
            while True:
                if self.config.balance:
                    order = balanced_order(labels, shuffler)
                else:
                    order = shuffler.permutation(len(labels))
                yield from order[: steps * size].reshape(-1, size)

        streams, at_once = list(map(batches, seeds.flat)), self.steps.packing.steps
        for _ in range(train_step.total_steps // at_once):
            rows = [list(itertools.islice(stream, at_once)) for stream in streams]
            yield np.array(rows, np.int32).reshape(*seeds.shape, at_once, size)


@dataclass(frozen=True, eq=False)
class TrainedRound:
    """The `count` children of one round. `state` has this host's part of them, on its devices."""

    children: Children
    state: TrainState
    count: int

    def scores(self, split: SplitName) -> list[Score | None]:
        """Returns each child's score on that split, or None if it diverged."""
        batches, labels = self.children.placed.scored(split)
        groups = self.children.setup.data.test_groups
        parts = jackknife_parts(len(labels), groups) if split == "test" else None
        return [score_of(each, labels, parts) for each in self._logits(batches, len(labels))]

    def weights(self) -> Variables:
        """Returns those of the first child, on every host."""
        own = jax.tree.map(lambda leaf: np.asarray(leaf)[0, 0], self.state.variables)
        return arrays_from_leader(lambda: own, own) if self.children.cluster.hosts > 1 else own

    def probe(self, rows: np.ndarray, policy: Policy | None, seed: int) -> tuple[np.ndarray, float]:
        """Shows the first child some validation images after a policy has changed them.

        Returns:
            Its logits, and the mean change of a pixel.
        """
        changed = images = self.children.setup.data.validation.images[rows]
        if policy:
            key, bands = jax.random.key(seed), self.children.config.bands
            span = full_range(images.dtype)
            changed = np.asarray(augment(images, policy, key, bands=bands, value_range=span))
        change = np.abs(changed.astype(np.float32) - images).mean(dtype=np.float64)
        return self._logits(self.children.placed.batches(changed), len(rows))[0], float(change)

    def _logits(self, batches: list[jax.Array], images: int) -> np.ndarray:
        each = jax.device_get([self.children.steps.logits(batch, self.state) for batch in batches])
        own = np.concatenate(np.concatenate(each, axis=2)[:, :, :images])
        return from_every_host(own)[: self.count]


def _describe_model(model: Sizing) -> str:
    size = f" at {model.image_size}x{model.image_size}" if model.image_size else ""
    return f"{model.arch}{size}, which train chooses here. To fit the time, a child is smaller"


def _seconds_for(total: int, call: Callable[[], Any]) -> float:
    """Returns the time of `total` calls, estimated from as many as fit in a second."""
    result = jax.block_until_ready(call())  # compiles
    start, calls = time.perf_counter(), 0
    while calls < total and time.perf_counter() - start < 1:
        earlier, result, calls = result, call(), calls + 1
        jax.block_until_ready(earlier)
    jax.block_until_ready(result)
    return (time.perf_counter() - start) * total / calls
