"""One optimiser step over a whole batch, spread over devices and over turns of accumulation."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from aajax.data.dataset import Examples
from aajax.policy.table import Policy
from aajax.train.step import Learner, Lesson, TrainState


@dataclass(frozen=True)
class Layout:
    """A batch as turns x devices x groups x group size. Only the last affects the result."""

    turns: int
    devices: int
    groups: int
    group_size: int


def plan_layout(batch_size: int, group_size: int, devices: int, micro_batch: int) -> Layout:
    """As many devices as share the groups evenly, each with as many at once as it may hold."""
    groups = batch_size // group_size
    devices = _largest_divisor(groups, devices)
    at_once = _largest_divisor(groups // devices, max(micro_batch // group_size, 1))
    return Layout(groups // devices // at_once, devices, at_once, group_size)


class DataParallelStep:
    """Turns are called from Python: in `lax.scan` a CPU's convolutions are many times slower."""

    def __init__(
        self,
        learner: Learner,
        policy: Policy | None,
        key: jax.Array,
        layout: Layout,
        devices: Sequence[Any],
    ) -> None:
        self._shape = layout.turns, layout.devices, layout.groups, layout.group_size
        devices = devices[: layout.devices]

        def learn(state: TrainState, batch: Any, groups: jax.Array) -> Lesson:
            return learner.learn(state, batch.images, batch.labels, groups, policy, key)

        def add(total: Lesson, lesson: Lesson) -> Lesson:
            return jax.tree.map(jnp.add, total, lesson)

        def update(state: TrainState, total: Lesson) -> tuple[TrainState, jax.Array]:
            lesson = jax.tree.map(lambda x: jax.lax.pmean(x, "devices") / layout.turns, total)
            return learner.update(state, lesson), lesson.loss

        self._place = jax.pmap(
            lambda state, _: state, "devices", in_axes=(None, 0), out_axes=None, devices=devices
        )
        self._learn = jax.pmap(learn, in_axes=(None, 0, 0), devices=devices)
        self._add = jax.pmap(add, devices=devices, donate_argnums=0)
        self._update = jax.pmap(
            update, "devices", in_axes=(None, 0), out_axes=None, devices=devices, donate_argnums=0
        )

    def place(self, state: TrainState) -> TrainState:
        """A state from the host as the step would return it, so that the step compiles once."""
        return self._place(state, np.zeros(self._shape[1]))

    def __call__(self, state: TrainState, batch: Examples) -> tuple[TrainState, jax.Array]:
        """The next state, which takes the old one's memory, and the batch's mean loss."""
        turns = [array.reshape(*self._shape, *array.shape[1:]) for array in batch]
        groups = np.arange(np.prod(self._shape[:3]), dtype=np.int32).reshape(self._shape[:3])
        total = None
        for images, labels, numbers in zip(*turns, groups, strict=True):
            lesson = self._learn(state, Examples(images, labels), numbers)
            if total is not None:
                # Every queued turn holds a set of gradients, so stay only one ahead of the devices.
                lesson = self._add(jax.block_until_ready(total), lesson)
            total = lesson
        return self._update(state, total)


def _largest_divisor(number: int, limit: int) -> int:
    return max(divisor for divisor in range(1, limit + 1) if number % divisor == 0)
