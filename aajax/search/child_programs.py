"""What a host's devices compute for children: starting them, steps, and scoring."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from aajax.data.dataset import Examples
from aajax.data.reduced import SearchData
from aajax.distributed.compiling import Program, bytes_of, shapes_of
from aajax.policy.table import Policy
from aajax.search.packing import Packing
from aajax.train.scores import Hits, count_hits, logits_of
from aajax.train.step import Learner, TrainState, Variables

SCORING_BATCH = 250


class ChildPrograms:
    """A few pmaps that serve every policy. Children share nothing, so no host waits for another.

    What belongs to a child leads with (devices, children a device), and images with (devices,).
    """

    def __init__(
        self,
        learner: Learner,
        image_shape: tuple[int, ...],
        packing: Packing,
        devices: Sequence[Any],
    ) -> None:
        self.learner, self.packing, self.devices = learner, packing, devices
        self._image_shape = image_shape

        def start(_: None, seed: jax.Array) -> tuple[TrainState, jax.Array]:
            init_key, key = jax.random.split(jax.random.key(seed))
            return learner.init(init_key, image_shape), key

        def inherit(weights: Variables, seed: jax.Array) -> tuple[TrainState, jax.Array]:
            return learner.begin(weights), jax.random.key(seed)

        def steps(
            train: Any, state: TrainState, key: jax.Array, policy: Policy, rows: jax.Array
        ) -> tuple[TrainState, jax.Array]:
            def step(state: TrainState, rows: jax.Array) -> tuple[TrainState, jax.Array]:
                images, labels = train.images[rows][None], train.labels[rows][None]
                lesson = learner.learn(state, images, labels, jnp.zeros(1, jnp.int32), policy, key)
                return learner.update(state, lesson), lesson.loss

            return step(state, rows[0]) if packing.steps == 1 else lax.scan(step, state, rows)

        def score(batch: Any, state: TrainState) -> tuple[Hits, jax.Array]:
            logits = logits_of(learner.model, learner.preprocessing, state.evaluated, batch.images)
            truth = jax.nn.one_hot(batch.labels, logits.shape[-1])  # all zeros for padding
            return count_hits(logits, batch.labels), jnp.sum(truth * jax.nn.log_softmax(logits))

        self.start = jax.pmap(_for_each_child(start), devices=devices)
        self.inherit = jax.pmap(_for_each_child(inherit), devices=devices)
        self.steps = jax.pmap(_for_each_child(steps), devices=devices, donate_argnums=1)
        self.score = jax.pmap(_for_each_child(score), devices=devices)

    def programs(
        self, data: SearchData, policy: Policy, rounds: int, inherits: bool = False
    ) -> dict[str, Program]:
        """What that many rounds run, with policies like this one."""
        learner, packing, count = self.learner, self.packing, len(self.devices)
        state, key, policies, seed, rows = shapes_of(
            (
                learner.state_shapes(self._image_shape),
                jax.random.key(0),
                jax.tree.map(jnp.asarray, policy),
                jnp.uint32(0),
                jnp.zeros((packing.steps, learner.optimisation.batch_size), jnp.int32),
            ),
            count,
            packing.children,
        )
        batch = shapes_of(Examples(*(each[0] for each in data.validation)), count, SCORING_BATCH)
        held_out = bytes_of((data.validation, data.test))
        shape = packing.children, learner.optimisation.batch_size, *self._image_shape
        weights = shapes_of(learner.state_shapes(self._image_shape).variables, count)
        start, origin = (self.inherit, weights) if inherits else (self.start, None)
        return {
            "step": Program(
                self.steps,
                (shapes_of(data.train, count), state, key, policies, rows),
                calls=rounds * learner.total_steps // packing.steps,
                trips=packing.steps,
                bystanders=held_out,
            ),
            "augmentation": learner.augmentation(shape, policy, self.devices),
            "start": Program(start, (origin, seed), rounds),
            "validation": Program(
                self.score,
                (batch, state),
                calls=rounds * math.ceil(len(data.validation.labels) / SCORING_BATCH),
                bystanders=held_out + bytes_of(data.train),
            ),
        }


def _for_each_child(function: Callable[..., Any]) -> Callable[..., Any]:
    """Maps all arguments but the first. For one child there is no vmap, which costs a CPU time."""

    def mapped(shared: Any, *own: Any) -> Any:
        if len(jax.tree.leaves(own)[0]) > 1:
            return jax.vmap(lambda *own: function(shared, *own))(*own)
        result = function(shared, *jax.tree.map(lambda x: x[0], own))
        return jax.tree.map(lambda x: x[None], result)

    return mapped
