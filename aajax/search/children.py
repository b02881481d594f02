"""Training child models, one to a device, and scoring them on images they never trained on."""

import time
from collections.abc import Callable, Sequence
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np

from aajax.cluster.devices import copy_to_each
from aajax.data.dataset import Examples
from aajax.data.reduced import SearchData
from aajax.policy.table import Policy
from aajax.train.scores import Hits, count_hits, logits_of
from aajax.train.step import Learner, TrainState

SCORING_BATCH = 250


class Children:
    """Holds the data on every device, and the one compiled step that serves every policy.

    The step is called from Python: inside `lax.scan`, a CPU's convolutions are many times slower.
    """

    def __init__(self, learner: Learner, data: SearchData, devices: Sequence[Any]) -> None:
        self._learner, self.devices = learner, devices
        self._train_size = len(data.train.labels)
        self._train = copy_to_each(data.train, devices)
        self._held_out = {
            "validation": self._scoring_batches(data.validation),
            "test": self._scoring_batches(data.test),
        }

        def start(seed: jax.Array) -> tuple[TrainState, jax.Array]:
            init_key, key = jax.random.split(jax.random.key(seed))
            return learner.init(init_key, data.train.images.shape[1:]), key

        def step(
            state: TrainState, key: jax.Array, policy: Policy, train: Any, rows: jax.Array
        ) -> TrainState:
            images, labels = train.images[rows][None], train.labels[rows][None]
            one_group = jnp.zeros(1, jnp.int32)
            return learner.update(
                state, learner.learn(state, images, labels, one_group, policy, key)
            )

        def score(state: TrainState, batch: Any) -> Hits:
            logits = logits_of(learner.model, learner.preprocessing, state.evaluated, batch.images)
            return count_hits(logits, batch.labels)

        self._start = jax.pmap(start, devices=devices)
        self._step = jax.pmap(step, devices=devices, donate_argnums=0)
        self._score = jax.pmap(score, devices=devices)
        self._place = jax.pmap(lambda policy: policy, devices=devices)

    def train(
        self,
        policies: Sequence[Policy],
        seeds: Sequence[int],
        split: Literal["validation", "test"],
        on_progress: Callable[[float], None] = lambda share: None,
    ) -> list[float | None]:
        """The accuracy on `split` of a child for each policy and seed; None if it diverged.

        Takes at most one policy a device; spare devices repeat the last. A child depends on its
        policy and seed alone.
        """
        slots = [min(device, len(policies) - 1) for device in range(len(self.devices))]
        seeds, policy = (
            [seeds[slot] for slot in slots],
            self._stack([policies[slot] for slot in slots]),
        )
        state, keys = self._start(np.array(seeds, np.uint32))
        shufflers = [np.random.RandomState(seed) for seed in seeds]
        epochs = self._learner.optimisation.epochs
        for epoch in range(epochs):
            for rows in self._batches_of_rows(shufflers):
                state = self._step(state, keys, policy, self._train, rows)
            jax.block_until_ready(state.step)
            on_progress((epoch + 1) / epochs)
        each = jax.device_get([self._score(state, batch) for batch in self._held_out[split]])
        hits = Hits(*np.sum(each, axis=0))
        return [
            None if hits.not_finite[child] else float(hits.top1[child] / hits.examples[child])
            for child in range(len(policies))
        ]

    def estimate_seconds(self, policy: Policy) -> float:
        """How long `train` takes, from about two seconds of steps. Compiles what it needs."""
        count = len(self.devices)
        policy = self._stack([policy] * count)
        state, keys = self._start(np.zeros(count, np.uint32))
        rows = self._batches_of_rows([np.random.RandomState(0)] * count)[0]

        def step() -> TrainState:
            nonlocal state
            state = self._step(state, keys, policy, self._train, rows)
            return state

        batches = self._held_out["validation"]
        training = _seconds_a_call(step, 1.5) * self._learner.total_steps
        return training + _seconds_a_call(lambda: self._score(state, batches[0]), 0.2) * len(
            batches
        )

    def _stack(self, policies: Sequence[Policy]) -> Policy:
        return self._place(jax.tree.map(lambda *leaves: np.stack(leaves), *policies))

    def _batches_of_rows(self, shufflers: Sequence[np.random.RandomState]) -> np.ndarray:
        """One epoch's examples for each child, shaped (steps, children, batch)."""
        steps, batch = self._learner.steps_per_epoch, self._learner.optimisation.batch_size
        orders = [each.permutation(self._train_size)[: steps * batch] for each in shufflers]
        return np.array(orders, np.int32).reshape(len(shufflers), steps, batch).swapaxes(0, 1)

    def _scoring_batches(self, examples: Examples) -> list[Examples]:
        """Batches of one shape, so that one compilation scores every split."""
        padding = -len(examples.labels) % SCORING_BATCH
        images = np.pad(examples.images, [(0, padding), (0, 0), (0, 0), (0, 0)])
        labels = np.pad(examples.labels, (0, padding), constant_values=-1)
        count = len(labels) // SCORING_BATCH
        batches = list(map(Examples, np.split(images, count), np.split(labels, count)))
        return copy_to_each(batches, self.devices)


def _seconds_a_call(call: Callable[[], Any], over_seconds: float) -> float:
    jax.block_until_ready(call())  # compiles
    start, calls = time.perf_counter(), 0
    while time.perf_counter() - start < over_seconds:
        result, calls = call(), calls + 1
        if calls & (calls - 1) == 0:  # wait seldom: training does not wait between steps either
            jax.block_until_ready(result)
    jax.block_until_ready(result)
    return (time.perf_counter() - start) / calls
