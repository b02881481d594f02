"""One optimizer step over a whole batch, spread over devices and accumulation steps."""

import math
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from aajax.data.dataset import Examples
from aajax.distributed.devices import Cluster
from aajax.errors import InputError
from aajax.train.step import OffsetExamples, StepOutput, TrainState, TrainStep, Variables
from aajax.transforms.preprocessing import Augmentation

Batch = Examples | OffsetExamples


@dataclass(frozen=True)
class Layout:
    """A batch as the product of these four numbers. Only the last affects the result."""

    accumulation_steps: int
    devices: int
    groups: int
    group_size: int


def plan_layout(batch_size: int, group_size: int, cluster: Cluster, micro_batch: int) -> Layout:
    """As many devices as share the groups evenly, each with as many at once as it may hold."""
    if batch_size % group_size:
        raise InputError(f"BatchNorm groups of {group_size} do not divide a batch of {batch_size}")
    groups, available = batch_size // group_size, len(cluster.devices)
    if cluster.hosts > 1 and groups % available:
        larger = math.ceil(groups / available) * available * group_size
        raise InputError(
            f"a batch of {batch_size:,} is {groups} BatchNorm group(s) of {group_size}, which "
            f"{available} devices cannot share; use `batch_size={larger}` or a smaller `group_size`"
        )
    devices = _largest_divisor(groups, available)
    at_once = _largest_divisor(groups // devices, max(micro_batch // group_size, 1))
    return Layout(groups // devices // at_once, devices, at_once, group_size)


class DataParallelStep:
    """It accumulates in a Python loop: in `lax.scan`, a CPU's convolutions are much slower."""

    def __init__(
        self,
        train_step: TrainStep,
        image_shape: tuple[int, ...],
        policy: Augmentation,
        seed: int,
        layout: Layout,
        cluster: Cluster,
    ) -> None:
        self._layout, self._cluster = layout, cluster.at_most(layout.devices)
        init_key, key = jax.random.split(jax.random.key(seed))
        # As an argument, it lets a run with another seed find the step in the compilation cache.
        self.key_data = np.asarray(jax.random.key_data(key))

        def init(_: jax.Array) -> TrainState:
            return train_step.init(init_key, image_shape)

        def compute_grads(
            state: TrainState, batch: Any, groups: jax.Array, key_data: jax.Array
        ) -> StepOutput:
            (images, labels, *offsets), key = batch, jax.random.wrap_key_data(key_data)
            return train_step.compute_grads(state, images, labels, groups, policy, key, *offsets)

        def add(total: StepOutput, output: StepOutput) -> StepOutput:
            return jax.tree.map(jnp.add, total, output)

        def update(state: TrainState, total: StepOutput) -> tuple[TrainState, jax.Array]:
            output = jax.tree.map(
                lambda x: jax.lax.pmean(x, "devices") / layout.accumulation_steps, total
            )
            return train_step.update(state, output), output.loss

        def pmap(function: Any, **options: Any) -> Any:
            return jax.pmap(function, "devices", devices=self._cluster.devices, **options)

        self.init = pmap(init, out_axes=None)
        self.init_from = pmap(
            lambda v, _: train_step.init_from(v), in_axes=(None, 0), out_axes=None
        )
        self._place = pmap(lambda state, _: state, in_axes=(None, 0), out_axes=None)
        self.compute_grads = pmap(compute_grads, in_axes=(None, 0, 0, None))
        self.add = pmap(add, donate_argnums=0)
        self.update = pmap(update, in_axes=(None, 0), out_axes=None, donate_argnums=0)

    def start(self, weights: Variables | None = None) -> TrainState:
        each = np.zeros(len(self._cluster.local_devices), np.int32)
        return self.init(each) if weights is None else self.init_from(weights, each)

    def place(self, state: TrainState) -> TrainState:
        """A state from the host as the step would return it, so that the step compiles once."""
        return self._place(state, np.zeros(len(self._cluster.local_devices), np.int32))

    def __call__(self, state: TrainState, batch: Batch) -> tuple[TrainState, jax.Array]:
        """From this host's part of a batch, the next state and the whole batch's mean loss.

        The new state takes the old one's memory.
        """
        layout, cluster = self._layout, self._cluster
        shape = layout.accumulation_steps, len(cluster.local_devices), layout.groups
        parts = [array.reshape(*shape, layout.group_size, *array.shape[1:]) for array in batch]
        groups = np.arange(cluster.hosts * math.prod(shape), dtype=np.int32).reshape(-1, *shape)
        total = None
        for *arrays, numbers in zip(*parts, groups[cluster.host], strict=True):
            output = self.compute_grads(state, type(batch)(*arrays), numbers, self.key_data)
            if total is not None:
                # Every queued call holds a set of gradients, so stay only one call ahead.
                output = self.add(jax.block_until_ready(total), output)
            total = output
        return self.update(state, total)


def _largest_divisor(number: int, limit: int) -> int:
    return max(divisor for divisor in range(1, limit + 1) if number % divisor == 0)
