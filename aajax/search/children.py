"""Training child models on every device, and scoring them on images they never trained on."""

import copy
import itertools
import math
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal, NamedTuple, Self

import jax
import numpy as np

from aajax.data.batches.balance import balanced_order
from aajax.data.batches.reduced import SearchData
from aajax.distributed.devices import Cluster, copy_to_each, spread_over
from aajax.distributed.hosts import from_every_host
from aajax.policy.table import Policy
from aajax.search.child_steps import ChildSteps
from aajax.search.scoring import Score, jackknife_parts, score_of
from aajax.train.step import TrainState, Variables

SplitName = Literal["train", "validation", "test"]

_STEPS_A_REPORT = 20
_SCORED_FOR_FIT = 1000  # training images


class StepTiming(NamedTuple):
    """Seconds for one step of the children that train together, and for scoring them."""

    step: float
    scoring: float

    def seconds_for(self, steps: int) -> float:
        return self.step * steps + self.scoring


class Children:
    """Holds the data on every device of this host. Each host trains its own part of a round."""

    def __init__(
        self, steps: ChildSteps, data: SearchData, cluster: Cluster, balance: bool = False
    ) -> None:
        self._steps, self._cluster, self._balance = steps, cluster, balance
        self._initial_weights: Variables | None = None
        self._labels = data.train.labels
        self._train = copy_to_each(data.train, steps.devices)
        stride = math.ceil(len(self._labels) / _SCORED_FOR_FIT)
        self._scored = {
            name: (self._scoring_batches(images), labels)
            for name, (images, labels) in (
                ("train", (each[::stride] for each in data.train)),
                ("validation", data.validation),
                ("test", data.test),
            )
        }
        self._test_parts = jackknife_parts(len(data.test.labels), data.test_groups)

    def warm_start(self, steps: ChildSteps, weights: Variables) -> Self:
        """Children with the same data that train by `steps`, all starting from `weights`."""
        other = copy.copy(self)
        other._steps, other._initial_weights = steps, copy_to_each(weights, steps.devices)
        return other

    @property
    def slots(self) -> int:
        """How many children train at once. Training them is called a round."""
        return self._steps.packing.children * len(self._cluster.devices)

    def train(
        self,
        policies: Sequence[Policy],
        seeds: Sequence[int],
        split: SplitName,
        on_progress: Callable[[float], None] = lambda share: None,
    ) -> list[Score | None]:
        """The score on `split` of a child for each policy and seed; None if it diverged.

        It takes at most `slots` policies, and spare slots repeat the last. A child depends only on
        its policy and its seed.
        """
        return self.score(self.fit(policies, seeds, on_progress), split)[: len(policies)]

    def fit(
        self, policies: Sequence[Policy], seeds: Sequence[int], on_progress: Callable[[float], None]
    ) -> TrainState:
        """The first half of `train`: this host's children, on its devices."""
        policy, own_seeds = self._own(policies), self._own(np.array(seeds, np.uint32))
        state, keys = self._start(own_seeds)
        at_once, total = self._steps.packing.steps, self._steps.train_step.total_steps
        earlier = None
        for number, rows in enumerate(self._dispatches(np.asarray(own_seeds)), 1):
            state, losses = self._steps.advance(self._train, state, keys, policy, rows)
            if number % max(_STEPS_A_REPORT // at_once, 1) == 0:
                jax.block_until_ready(earlier)  # not the latest, so the devices always have work
                earlier = losses
                on_progress(number * at_once / total)
        return state

    def score(self, state: TrainState, split: SplitName) -> list[Score | None]:
        """The second half of `train`: a score for every slot of every host."""
        batches, labels = self._scored[split]
        parts = self._test_parts if split == "test" else None
        logits = self._logits(state, batches, len(labels))
        return [score_of(each, labels, parts) for each in logits]

    def logits(self, state: TrainState, images: np.ndarray) -> np.ndarray:
        """Those of every slot of every host, for any images."""
        return self._logits(state, self._scoring_batches(images), len(images))

    def measure_timing(self, policy: Policy) -> StepTiming:
        """Times about a second of steps, after compiling what they need."""
        steps, (batches, _) = self._steps, self._scored["validation"]
        policy, seeds = self._own([policy]), self._own([np.uint32(0)])
        state, keys = self._start(seeds)
        rows = next(self._dispatches(np.asarray(seeds)))

        def dispatch() -> jax.Array:
            nonlocal state
            state, losses = steps.advance(self._train, state, keys, policy, rows)
            return losses

        total = steps.train_step.total_steps
        step = _seconds_for(total // steps.packing.steps, dispatch) / total
        scoring = _seconds_for(len(batches), lambda: steps.logits(batches[0], state))
        return StepTiming(step, scoring)

    def _logits(self, state: TrainState, batches: list[jax.Array], count: int) -> np.ndarray:
        logits = jax.device_get([self._steps.logits(batch, state) for batch in batches])
        return from_every_host(np.concatenate(np.concatenate(logits, axis=2)[:, :, :count]))

    def _start(self, seeds: jax.Array) -> tuple[TrainState, jax.Array]:
        if self._initial_weights is None:
            return self._steps.start(None, seeds)
        return self._steps.warm_start(self._initial_weights, seeds)

    def _own(self, each: Sequence[Any] | np.ndarray) -> Any:
        """This host's part of one value a child, on its devices."""
        slots = np.minimum(np.arange(self.slots), len(each) - 1)
        own = slots.reshape(self._cluster.hosts, len(self._steps.devices), -1)[self._cluster.host]
        stacked = jax.tree.map(lambda *leaves: np.stack(leaves)[own], *each)
        return spread_over(stacked, self._steps.devices)

    def _dispatches(self, seeds: np.ndarray) -> Iterator[np.ndarray]:
        """The rows to train on, shaped (devices, children a device, steps, batch)."""
        train_step = self._steps.train_step
        steps, size = train_step.steps_per_epoch, train_step.optimizer.batch_size

        def batches(seed: int) -> Iterator[np.ndarray]:
            shuffler = np.random.RandomState(seed)
            while True:
                if self._balance:
                    order = balanced_order(self._labels, shuffler)
                else:
                    order = shuffler.permutation(len(self._labels))
                yield from order[: steps * size].reshape(-1, size)

        streams, at_once = list(map(batches, seeds.flat)), self._steps.packing.steps
        for _ in range(train_step.total_steps // at_once):
            rows = [list(itertools.islice(stream, at_once)) for stream in streams]
            yield np.array(rows, np.int32).reshape(*seeds.shape, at_once, size)

    def _scoring_batches(self, images: np.ndarray) -> list[jax.Array]:
        """Batches of one shape, so that one compilation scores every split."""
        size = self._steps.scoring_batch
        images = np.pad(images, [(0, -len(images) % size), *[(0, 0)] * 3])
        batches = np.split(images, len(images) // size)
        return [copy_to_each(batch, self._steps.devices) for batch in batches]


def _seconds_for(total: int, call: Callable[[], Any]) -> float:
    """The time of `total` calls, estimated from as many as fit in a second."""
    result = jax.block_until_ready(call())  # compiles
    start, calls = time.perf_counter(), 0
    while calls < total and time.perf_counter() - start < 1:
        earlier, result, calls = result, call(), calls + 1
        jax.block_until_ready(earlier)
    jax.block_until_ready(result)
    return (time.perf_counter() - start) * total / calls
