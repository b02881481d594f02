"""One optimiser step over a whole batch, spread over devices and over turns of accumulation."""

import math
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from aajax.data.dataset import Examples
from aajax.distributed.compiling import Program, bytes_of, shapes_of
from aajax.distributed.devices import Cluster
from aajax.errors import InputError
from aajax.policy.table import Policy
from aajax.train.step import Learner, Lesson, TrainState


@dataclass(frozen=True)
class Layout:
    """A batch as turns x devices x groups x group size. Only the last affects the result."""

    turns: int
    devices: int
    groups: int
    group_size: int


def plan_layout(batch_size: int, group_size: int, cluster: Cluster, micro_batch: int) -> Layout:
    """As many devices as share the groups evenly, each with as many at once as it may hold."""
    groups, available = batch_size // group_size, len(cluster.devices)
    if cluster.hosts > 1 and groups % available:
        larger = math.ceil(groups / available) * available * group_size
        raise InputError(
            f"a batch of {batch_size:,} is {groups} BatchNorm group(s) of {group_size}, which "
            f"{available} devices cannot share; use --batch-size={larger} or a smaller --group-size"
        )
    devices = _largest_divisor(groups, available)
    at_once = _largest_divisor(groups // devices, max(micro_batch // group_size, 1))
    return Layout(groups // devices // at_once, devices, at_once, group_size)


class DataParallelStep:
    """Turns are called from Python: in `lax.scan` a CPU's convolutions are many times slower."""

    def __init__(
        self,
        learner: Learner,
        image_shape: tuple[int, ...],
        policy: Policy | None,
        seed: int,
        layout: Layout,
        cluster: Cluster,
    ) -> None:
        self._learner, self._image_shape, self._policy = learner, image_shape, policy
        self._layout, self._cluster = layout, cluster.at_most(layout.devices)
        init_key, key = jax.random.split(jax.random.key(seed))

        def start(_: jax.Array) -> TrainState:
            return learner.init(init_key, image_shape)

        def learn(state: TrainState, batch: Any, groups: jax.Array) -> Lesson:
            return learner.learn(state, batch.images, batch.labels, groups, policy, key)

        def add(total: Lesson, lesson: Lesson) -> Lesson:
            return jax.tree.map(jnp.add, total, lesson)

        def update(state: TrainState, total: Lesson) -> tuple[TrainState, jax.Array]:
            lesson = jax.tree.map(lambda x: jax.lax.pmean(x, "devices") / layout.turns, total)
            return learner.update(state, lesson), lesson.loss

        def pmap(function: Any, **options: Any) -> Any:
            return jax.pmap(function, "devices", devices=self._cluster.devices, **options)

        self._start = pmap(start, out_axes=None)
        self._place = pmap(lambda state, _: state, in_axes=(None, 0), out_axes=None)
        self._learn = pmap(learn, in_axes=(None, 0, 0))
        self._add = pmap(add, donate_argnums=0)
        self._update = pmap(update, in_axes=(None, 0), out_axes=None, donate_argnums=0)

    def start(self) -> TrainState:
        return self._start(np.zeros(len(self._cluster.local_devices), np.int32))

    def place(self, state: TrainState) -> TrainState:
        """A state from the host as the step would return it, so that the step compiles once."""
        return self._place(state, np.zeros(len(self._cluster.local_devices), np.int32))

    def __call__(self, state: TrainState, batch: Examples) -> tuple[TrainState, jax.Array]:
        """From this host's part of a batch, the next state and the whole batch's mean loss.

        The new state takes the old one's memory.
        """
        layout, cluster = self._layout, self._cluster
        shape = layout.turns, len(cluster.local_devices), layout.groups
        turns = [array.reshape(*shape, layout.group_size, *array.shape[1:]) for array in batch]
        groups = np.arange(cluster.hosts * math.prod(shape), dtype=np.int32).reshape(-1, *shape)
        total = None
        for images, labels, numbers in zip(*turns, groups[cluster.host], strict=True):
            lesson = self._learn(state, Examples(images, labels), numbers)
            if total is not None:
                # Every queued turn holds a set of gradients, so stay only one ahead of the devices.
                lesson = self._add(jax.block_until_ready(total), lesson)
            total = lesson
        return self._update(state, total)

    def programs(self) -> dict[str, Program]:
        """What a whole run asks of this step."""
        learner, layout = self._learner, self._layout
        state, steps = learner.state_shapes(self._image_shape), learner.total_steps
        loss: Any = jax.ShapeDtypeStruct((), jnp.float32)
        lesson = Lesson(loss, state.variables["params"], state.variables["batch_stats"])
        lessons = shapes_of(lesson, layout.devices)
        shape = layout.devices, layout.groups, layout.group_size
        images: Any = jax.ShapeDtypeStruct((*shape, *self._image_shape), jnp.uint8)
        labels: Any = jax.ShapeDtypeStruct(shape, jnp.int32)
        turn = state, Examples(images, labels), jax.ShapeDtypeStruct(shape[:2], jnp.int32)
        # The step does not take the optimiser's state, nor the sum of earlier turns.
        waiting = bytes_of((state.opt_state, state.average)) + bytes_of(lesson) * (layout.turns > 1)
        programs = {
            "step": Program(self._learn, turn, steps * layout.turns, bystanders=waiting),
            "augmentation": learner.augmentation(
                images.shape[1:], self._policy, self._cluster.devices
            ),
            "update": Program(self._update, (state, lessons), steps),
            "start": Program(self._start, (jax.ShapeDtypeStruct(shape[:1], jnp.int32),), 1),
        }
        if layout.turns > 1:
            calls = steps * (layout.turns - 1)
            programs["accumulation"] = Program(
                self._add, (lessons, lessons), calls, bystanders=bytes_of(state)
            )
        return programs


def _largest_divisor(number: int, limit: int) -> int:
    return max(divisor for divisor in range(1, limit + 1) if number % divisor == 0)
