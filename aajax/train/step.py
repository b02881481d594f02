"""The training step, in two halves so that gradients can be gathered between them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax

from aajax.distributed.compiling import Program
from aajax.ops.shared_passes import loop_trips
from aajax.policy.table import Policy
from aajax.train.optimiser import Optimisation, build_optimiser
from aajax.transforms.preprocessing import Preprocessing

AUXILIARY_WEIGHT = 0.4

Variables = dict[str, Any]  # Flax's "params" and "batch_stats"


class TrainState(NamedTuple):
    step: jax.Array
    variables: Variables
    opt_state: optax.OptState
    average: Variables | None

    @property
    def evaluated(self) -> Variables:
        """The weights that count as the trained model."""
        return self.variables if self.average is None else self.average


class Lesson(NamedTuple):
    """What some images teach. Each field is a mean over BatchNorm groups, so lessons average."""

    loss: jax.Array
    gradients: Any
    batch_stats: Any


@dataclass(frozen=True)
class Learner:
    """A model with the way it is fed and optimised. Its methods are pure, for jit and pmap."""

    model: nn.Module
    preprocessing: Preprocessing
    optimisation: Optimisation
    steps_per_epoch: int

    @property
    def total_steps(self) -> int:
        return self.optimisation.epochs * self.steps_per_epoch

    @property
    def _optimiser(self) -> optax.GradientTransformation:
        return build_optimiser(self.optimisation, self.steps_per_epoch)

    def init(self, key: jax.Array, image_shape: tuple[int, ...]) -> TrainState:
        variables = self.model.init(key, jnp.zeros((1, *image_shape)), train=False)
        return self.begin({"batch_stats": {}, **variables})

    def begin(self, variables: Variables) -> TrainState:
        average = variables if self.optimisation.average_decay else None
        return TrainState(
            jnp.int32(0), variables, self._optimiser.init(variables["params"]), average
        )

    def state_shapes(self, image_shape: tuple[int, ...]) -> TrainState:
        """Computes nothing, but lets the model refuse images that are too small for it."""
        return jax.eval_shape(lambda: self.init(jax.random.key(0), image_shape))

    def learn(
        self,
        state: TrainState,
        images: jax.Array,
        labels: jax.Array,
        groups: jax.Array,
        policy: Policy | None,
        key: jax.Array,
    ) -> Lesson:
        """The lesson of uint8 `images`, shaped (groups, images a group, height, width, channels).

        `groups` numbers each within the whole batch. A group's randomness and its BatchNorm
        statistics are its own, so it teaches the same wherever and whenever it runs.
        """
        step_key = jax.random.fold_in(key, state.step)
        schedule = {"progress": state.step / self.total_steps}

        def group_loss(
            params: Any, images: jax.Array, labels: jax.Array, group: jax.Array
        ) -> tuple[jax.Array, Any]:
            data_key, model_key = jax.random.split(jax.random.fold_in(step_key, group))
            logits, written = self.model.apply(
                state.variables | {"params": params, "schedule": schedule},
                self.preprocessing.for_training(images, policy, data_key),
                train=True,
                rngs={"dropout": model_key},
                mutable=["batch_stats", "auxiliary"],
            )
            loss = self._cross_entropy(logits, labels)
            for auxiliary_logits in jax.tree.leaves(written.get("auxiliary")):
                loss += AUXILIARY_WEIGHT * self._cross_entropy(auxiliary_logits, labels)
            return loss, written.get("batch_stats", {})

        def mean_loss(params: Any) -> tuple[jax.Array, Any]:
            each = jax.vmap(group_loss, in_axes=(None, 0, 0, 0))(params, images, labels, groups)
            return jax.tree.map(lambda values: values.mean(axis=0), each)

        differentiated = jax.value_and_grad(mean_loss, has_aux=True)
        (loss, batch_stats), gradients = differentiated(state.variables["params"])
        return Lesson(loss, gradients, batch_stats)

    def augmentation(self, shape: tuple[int, ...], policy: Any, devices: Sequence[Any]) -> Program:
        """`learn`'s preprocessing alone, for the compiler to price. Groups lead `shape`."""

        def prepare(images: jax.Array, policy: Policy | None, keys: jax.Array) -> jax.Array:
            return jax.vmap(self.preprocessing.for_training, (0, None, 0))(images, policy, keys)

        images = jax.ShapeDtypeStruct((len(devices), *shape), jnp.uint8)
        keys = jax.ShapeDtypeStruct((len(devices), shape[0]), jax.random.key(0).dtype)
        function = jax.pmap(prepare, in_axes=(0, None, 0), devices=devices)
        trips = 1 if policy is None else loop_trips(policy.draws * policy.codes.shape[-1])
        return Program(function, (images, policy, keys), calls=0, trips=trips)

    def update(self, state: TrainState, lesson: Lesson) -> TrainState:
        params = state.variables["params"]
        updates, opt_state = self._optimiser.update(lesson.gradients, state.opt_state, params)
        params = optax.apply_updates(params, updates)
        variables = state.variables | {"params": params, "batch_stats": lesson.batch_stats}
        average: Any = None
        if decay := self.optimisation.average_decay:
            # A short memory at first, so that the random start is soon forgotten.
            kept = jnp.minimum(decay, (1 + state.step) / (10 + state.step))
            average = optax.incremental_update(variables, state.average, 1 - kept)
        return TrainState(state.step + 1, variables, opt_state, average)

    def _cross_entropy(self, logits: jax.Array, labels: jax.Array) -> jax.Array:
        targets = jax.nn.one_hot(labels, logits.shape[-1])
        targets = optax.smooth_labels(targets, self.optimisation.label_smoothing)
        return jnp.mean(optax.softmax_cross_entropy(logits, targets))
