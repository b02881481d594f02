"""What a host's devices compute for children, and how children are packed onto the devices."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from aajax.distributed.devices import Cluster
from aajax.policy.table import Policy
from aajax.train.classifier import logits_of
from aajax.train.step import TrainState, TrainStep, Variables

SATURATING_FLOPS = 20e9  # a step with fewer leaves most of a TPU core waiting
MAX_CHILDREN_A_DEVICE = 8
MAX_STEPS_A_DISPATCH = 200  # progress and SIGTERM are noticed between dispatches


@dataclass(frozen=True)
class Packing:
    """Each device trains `children` at once, and takes `steps` steps in one call from Python."""

    children: int = 1
    steps: int = 1


def plan_packing(
    cluster: Cluster, samples: int, step_flops: float, total_steps: int, children: int | None = None
) -> Packing:
    """For updates of `samples` policies. `children` overrides the choice of how many to a device.

    A CPU gets one of each: it is many times slower in `lax.scan`, and a few times under `vmap`.
    A GPU gets one child: `vmap` makes the convolutions grouped, and XLA has no backward kernel of
    cuDNN's for those.
    """
    if cluster.is_cpu:
        return Packing(children or 1)
    steps = max(n for n in range(1, MAX_STEPS_A_DISPATCH + 1) if total_steps % n == 0)
    if cluster.is_gpu:
        return Packing(children or 1, steps)
    share = math.ceil(samples / len(cluster.devices))
    most = min(max(int(SATURATING_FLOPS / step_flops), 1), MAX_CHILDREN_A_DEVICE)
    return Packing(children or max(n for n in range(1, most + 1) if share % n == 0), steps)


def round_up_to_devices(samples: int, cluster: Cluster, children: int = 1) -> int:
    """The least number of samples an update, from `samples` up, that leaves no device idle."""
    slots = children * len(cluster.devices)
    return math.ceil(samples / slots) * slots


class ChildSteps:
    """A few pmaps that serve every policy. Children share nothing, so no host waits for another.

    What belongs to a child leads with (devices, children a device), and images with (devices,).
    """

    def __init__(
        self,
        train_step: TrainStep,
        image_shape: tuple[int, ...],
        packing: Packing,
        devices: Sequence[Any],
    ) -> None:
        self.train_step, self.packing, self.devices = train_step, packing, devices

        def start(_: None, seed: jax.Array) -> tuple[TrainState, jax.Array]:
            init_key, key = jax.random.split(jax.random.key(seed))
            return train_step.init(init_key, image_shape), key

        def warm_start(weights: Variables, seed: jax.Array) -> tuple[TrainState, jax.Array]:
            return train_step.init_from(weights), jax.random.key(seed)

        def advance(
            train: Any, state: TrainState, key: jax.Array, policy: Policy, rows: jax.Array
        ) -> tuple[TrainState, jax.Array]:
            def step(state: TrainState, rows: jax.Array) -> tuple[TrainState, jax.Array]:
                images, labels = train.images[rows][None], train.labels[rows][None]
                group = jnp.zeros(1, jnp.int32)
                output = train_step.compute_grads(state, images, labels, group, policy, key)
                return train_step.update(state, output), output.loss

            return step(state, rows[0]) if packing.steps == 1 else lax.scan(step, state, rows)

        def logits(images: jax.Array, state: TrainState) -> jax.Array:
            model, preprocessing = train_step.model, train_step.preprocessing
            return logits_of(model, preprocessing, state.eval_variables, images)

        self.start = jax.pmap(_for_each_child(start), devices=devices)
        self.warm_start = jax.pmap(_for_each_child(warm_start), devices=devices)
        self.advance = jax.pmap(_for_each_child(advance), devices=devices, donate_argnums=1)
        self.logits = jax.pmap(_for_each_child(logits), devices=devices)


def _for_each_child(function: Callable[..., Any]) -> Callable[..., Any]:
    """Maps all arguments but the first. One child gets no vmap, because that slows a CPU."""

    def mapped(shared: Any, *own: Any) -> Any:
        if len(jax.tree.leaves(own)[0]) > 1:
            return jax.vmap(lambda *own: function(shared, *own))(*own)
        result = function(shared, *jax.tree.map(lambda x: x[0], own))
        return jax.tree.map(lambda x: x[None], result)

    return mapped
