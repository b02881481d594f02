"""Training child models on every device, and scoring them on images they never trained on."""

import copy
import itertools
import math
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal, NamedTuple, Self

import jax
import numpy as np

from aajax.data.dataset import Examples
from aajax.data.reduced import SearchData
from aajax.distributed.devices import Cluster, copy_to_each, spread_over
from aajax.distributed.hosts import from_every_host
from aajax.policy.table import Policy
from aajax.search.child_programs import SCORING_BATCH, ChildPrograms
from aajax.train.step import TrainState, Variables

SplitName = Literal["train", "validation", "test"]

_STEPS_A_REPORT = 20
_SCORED_FOR_FIT = 1000  # training images


class Score(NamedTuple):
    """`likelihood` is the geometric mean of the probabilities given to the right labels."""

    accuracy: float
    likelihood: float


class Pace(NamedTuple):
    """Seconds for a step of a round's children, and for scoring them."""

    step: float
    scoring: float

    def of_a_round(self, programs: ChildPrograms) -> float:
        return self.step * programs.learner.total_steps + self.scoring


class Children:
    """Holds the data on every device of this host. Each host trains its own part of a round."""

    def __init__(self, programs: ChildPrograms, data: SearchData, cluster: Cluster) -> None:
        self._programs, self._cluster = programs, cluster
        self._inherited: Variables | None = None
        self._train_size = len(data.train.labels)
        self._train = copy_to_each(data.train, programs.devices)
        stride = math.ceil(self._train_size / _SCORED_FOR_FIT)
        self._scored = {
            "train": self._scoring_batches(Examples(*(each[::stride] for each in data.train))),
            "validation": self._scoring_batches(data.validation),
            "test": self._scoring_batches(data.test),
        }

    def inheriting(self, programs: ChildPrograms, weights: Variables) -> Self:
        """Children that share these ones' data. All of them start from `weights`."""
        other = copy.copy(self)
        other._programs, other._inherited = programs, copy_to_each(weights, programs.devices)
        return other

    @property
    def slots(self) -> int:
        """How many children a round trains."""
        return self._programs.packing.children * len(self._cluster.devices)

    def train(
        self,
        policies: Sequence[Policy],
        seeds: Sequence[int],
        split: SplitName,
        on_progress: Callable[[float], None] = lambda share: None,
    ) -> list[float | None]:
        """The score on `split` of a child for each policy and seed; None if it diverged.

        That is its accuracy, or after a fine-tune its likelihood, since few answers have changed
        by then. Takes at most `slots` policies; spare slots repeat the last. A child depends on
        its policy and seed alone.
        """
        scores = self.score(self.fit(policies, seeds, on_progress), split)[: len(policies)]
        if self._inherited is None:
            return [score.accuracy if score else None for score in scores]
        return [score.likelihood if score else None for score in scores]

    def fit(
        self, policies: Sequence[Policy], seeds: Sequence[int], on_progress: Callable[[float], None]
    ) -> TrainState:
        """The first half of `train`: this host's children, on its devices."""
        policy, own_seeds = self._own(policies), self._own(np.array(seeds, np.uint32))
        state, keys = self._start(own_seeds)
        at_once, total = self._programs.packing.steps, self._programs.learner.total_steps
        earlier = None
        for number, rows in enumerate(self._dispatches(np.asarray(own_seeds)), 1):
            state, losses = self._programs.steps(self._train, state, keys, policy, rows)
            if number % max(_STEPS_A_REPORT // at_once, 1) == 0:
                jax.block_until_ready(earlier)  # not the latest, so the devices always have work
                earlier = losses
                on_progress(number * at_once / total)
        return state

    def score(self, state: TrainState, split: SplitName) -> list[Score | None]:
        """The second half: a score for every slot of every host."""
        batches = jax.device_get([self._programs.score(b, state) for b in self._scored[split]])
        totals = jax.tree.map(lambda *parts: np.ravel(sum(parts)), *batches)
        hits, logs = jax.tree.map(from_every_host, totals)
        each = zip(hits.top1 / hits.examples, logs / hits.examples, hits.not_finite, strict=True)
        return [None if bad else Score(float(right), math.exp(log)) for right, log, bad in each]

    def pace(self, policy: Policy) -> Pace:
        """From about a second of steps. Compiles what it needs."""
        programs, batches = self._programs, self._scored["validation"]
        policy, seeds = self._own([policy]), self._own([np.uint32(0)])
        state, keys = self._start(seeds)
        rows = next(self._dispatches(np.asarray(seeds)))

        def dispatch() -> jax.Array:
            nonlocal state
            state, losses = programs.steps(self._train, state, keys, policy, rows)
            return losses

        total = programs.learner.total_steps
        step = _seconds_for(total // programs.packing.steps, dispatch) / total
        return Pace(step, _seconds_for(len(batches), lambda: programs.score(batches[0], state)))

    def _start(self, seeds: jax.Array) -> tuple[TrainState, jax.Array]:
        if self._inherited is None:
            return self._programs.start(None, seeds)
        return self._programs.inherit(self._inherited, seeds)

    def _own(self, each: Sequence[Any] | np.ndarray) -> Any:
        """This host's part of one value a child, on its devices."""
        slots = np.minimum(np.arange(self.slots), len(each) - 1)
        own = slots.reshape(self._cluster.hosts, len(self._programs.devices), -1)[
            self._cluster.host
        ]
        stacked = jax.tree.map(lambda *leaves: np.stack(leaves)[own], *each)
        return spread_over(stacked, self._programs.devices)

    def _dispatches(self, seeds: np.ndarray) -> Iterator[np.ndarray]:
        """The rows to train on, shaped (devices, children a device, steps, batch)."""
        learner = self._programs.learner
        steps, size = learner.steps_per_epoch, learner.optimisation.batch_size

        def batches(seed: int) -> Iterator[np.ndarray]:
            shuffler = np.random.RandomState(seed)
            while True:
                yield from shuffler.permutation(self._train_size)[: steps * size].reshape(-1, size)

        streams, at_once = list(map(batches, seeds.flat)), self._programs.packing.steps
        for _ in range(learner.total_steps // at_once):
            rows = [list(itertools.islice(stream, at_once)) for stream in streams]
            yield np.array(rows, np.int32).reshape(*seeds.shape, at_once, size)

    def _scoring_batches(self, examples: Examples) -> list[Examples]:
        """Batches of one shape, so that one compilation scores every split."""
        padding = -len(examples.labels) % SCORING_BATCH
        images = np.pad(examples.images, [(0, padding), (0, 0), (0, 0), (0, 0)])
        labels = np.pad(examples.labels, (0, padding), constant_values=-1)
        count = len(labels) // SCORING_BATCH
        batches = list(map(Examples, np.split(images, count), np.split(labels, count)))
        return copy_to_each(batches, self._programs.devices)


def _seconds_for(total: int, call: Callable[[], Any]) -> float:
    """For `total` calls, of which it makes as many as fit in a second."""
    result = jax.block_until_ready(call())  # compiles
    start, calls = time.perf_counter(), 0
    while calls < total and time.perf_counter() - start < 1:
        earlier, result, calls = result, call(), calls + 1
        jax.block_until_ready(earlier)
    jax.block_until_ready(result)
    return (time.perf_counter() - start) * total / calls
