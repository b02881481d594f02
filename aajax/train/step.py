"""The training step, in two halves so that gradients can be gathered between them."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax

from aajax.policy.table import Policy
from aajax.train.optimizer import OptimizerConfig, build_optimizer
from aajax.transforms.preprocessing import Preprocessing

AUXILIARY_WEIGHT = 0.4

Variables = dict[str, Any]  # Flax's "params" and "batch_stats"


class TrainState(NamedTuple):
    step: jax.Array
    variables: Variables
    opt_state: optax.OptState
    ema: Variables | None  # a moving average of `variables`, if the optimizer keeps one

    @property
    def eval_variables(self) -> Variables:
        """The weights that count as the trained model."""
        return self.variables if self.ema is None else self.ema


class StepOutput(NamedTuple):
    """Each field is a mean over BatchNorm groups, so several outputs can be averaged."""

    loss: jax.Array
    gradients: Any
    batch_stats: Any


@dataclass(frozen=True)
class TrainStep:
    """A model with its preprocessing and optimizer. Its methods are pure, for jit and pmap."""

    model: nn.Module
    preprocessing: Preprocessing
    optimizer: OptimizerConfig
    steps_per_epoch: int
    _shapes: dict[tuple[int, ...], TrainState] = field(
        default_factory=dict, init=False, compare=False, repr=False
    )

    @property
    def total_steps(self) -> int:
        return self.optimizer.epochs * self.steps_per_epoch

    @property
    def _transformation(self) -> optax.GradientTransformation:
        return build_optimizer(self.optimizer, self.steps_per_epoch)

    def init(self, key: jax.Array, image_shape: tuple[int, ...]) -> TrainState:
        variables = self.model.init(key, jnp.zeros((1, *image_shape)), train=False)
        return self.init_from({"params": {}, "batch_stats": {}, **variables})

    def init_from(self, variables: Variables) -> TrainState:
        opt_state = self._transformation.init(variables["params"])
        ema = variables if self.optimizer.ema_decay else None
        return TrainState(jnp.int32(0), variables, opt_state, ema)

    def state_shapes(self, image_shape: tuple[int, ...]) -> TrainState:
        """The shapes of `init`'s result. A model raises here if the images are too small."""
        if image_shape not in self._shapes:  # tracing a large model takes seconds
            self._shapes[image_shape] = jax.eval_shape(
                lambda: self.init(jax.random.key(0), image_shape)
            )
        return self._shapes[image_shape]

    def compute_grads(
        self,
        state: TrainState,
        images: jax.Array,
        labels: jax.Array,
        groups: jax.Array,
        policy: Policy | None,
        key: jax.Array,
    ) -> StepOutput:
        """For uint8 `images` of shape (groups, images a group, height, width, channels).

        `groups` gives each group's number within the whole batch. A group has its own random key
        and BatchNorm statistics, so its gradient does not depend on the device that computes it.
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
        return StepOutput(loss, gradients, batch_stats)

    def update(self, state: TrainState, output: StepOutput) -> TrainState:
        params = state.variables["params"]
        updates, opt_state = self._transformation.update(output.gradients, state.opt_state, params)
        params = optax.apply_updates(params, updates)
        variables = state.variables | {"params": params, "batch_stats": output.batch_stats}
        ema: Any = None
        if decay := self.optimizer.ema_decay:
            # A short memory at first, so that the random start is soon forgotten.
            kept = jnp.minimum(decay, (1 + state.step) / (10 + state.step))
            ema = optax.incremental_update(variables, state.ema, 1 - kept)
        return TrainState(state.step + 1, variables, opt_state, ema)

    def _cross_entropy(self, logits: jax.Array, labels: jax.Array) -> jax.Array:
        targets = jax.nn.one_hot(labels, logits.shape[-1])
        targets = optax.smooth_labels(targets, self.optimizer.label_smoothing)
        return jnp.mean(optax.softmax_cross_entropy(logits, targets))
