"""The training step, in two halves so that gradients can be gathered between them."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax

from aajax.distributed.forecast import flops_of
from aajax.train.optimizer import HEAD, OptimizerConfig, build_optimizer
from aajax.transforms.preprocessing import Augmentation, Preprocessing, label_weights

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


class OffsetExamples(NamedTuple):
    """`Examples` for a fine-tune, whose loss adds a row of `offsets` to each image's logits.

    With the logarithms of the classes' shares as offsets, the model does not learn those shares.
    That is logit adjustment (Menon et al. 2021).
    """

    images: np.ndarray
    labels: np.ndarray
    offsets: np.ndarray


class StepOutput(NamedTuple):
    """Each field is a mean over BatchNorm groups, so several outputs can be averaged."""

    loss: jax.Array
    gradients: Any
    batch_stats: Any


@dataclass(frozen=True)
class TrainStep:
    """A model with its preprocessing and optimizer. Its methods are pure, for jit and pmap.

    Attributes:
        tuned: in a fine-tune, the top-level keys of the parameters that train. BatchNorm then keeps
            its statistics. None trains from scratch.
        policy_ramp: the share of the steps over which the policy's strength rises from 0 to 1.
    """

    model: nn.Module
    preprocessing: Preprocessing
    optimizer: OptimizerConfig
    steps_per_epoch: int
    tuned: tuple[str, ...] | None = None
    policy_ramp: float = 0.0
    _shapes: dict[tuple[int, ...], TrainState] = field(
        default_factory=dict, init=False, compare=False, repr=False
    )

    @property
    def total_steps(self) -> int:
        return self.optimizer.epochs * self.steps_per_epoch

    @property
    def _transformation(self) -> optax.GradientTransformation:
        return build_optimizer(self.optimizer, self.steps_per_epoch)

    def strength_at(self, step: jax.Array) -> jax.Array:
        return jnp.minimum(
            step.astype(jnp.float32) / max(self.policy_ramp * self.total_steps, 1), 1
        )

    def init(self, key: jax.Array, image_shape: tuple[int, ...]) -> TrainState:
        inputs = jnp.zeros((1, *image_shape[:2], len(self.preprocessing.mean)))
        variables = self.model.init(key, inputs, train=False)
        return self.init_from({"params": {}, "batch_stats": {}, **variables})

    def init_from(self, variables: Variables) -> TrainState:
        opt_state = self._transformation.init(self.trainable(variables))
        ema = variables if self.optimizer.ema_decay else None
        return TrainState(jnp.int32(0), variables, opt_state, ema)

    def trainable(self, variables: Variables) -> Any:
        params = variables["params"]
        return params if self.tuned is None else {name: params[name] for name in self.tuned}

    def state_shapes(self, image_shape: tuple[int, ...]) -> TrainState:
        """The shapes of `init`'s result. A model raises here if the images are too small."""
        if image_shape not in self._shapes:  # tracing a large model takes seconds
            self._shapes[image_shape] = jax.eval_shape(
                lambda: self.init(jax.random.key(0), image_shape)
            )
        return self._shapes[image_shape]

    def flops(self, image_shape: tuple[int, ...], passes: int = 3) -> float:
        """Of one step, which is taken as so many forward passes."""
        images = jax.ShapeDtypeStruct(
            (1, *image_shape[:2], len(self.preprocessing.mean)), "float32"
        )
        forward, state = partial(self.model.apply, train=False), self.state_shapes(image_shape)
        each = max(flops_of(forward, state.variables, images), 1)
        return passes * self.optimizer.batch_size * each

    def compute_grads(
        self,
        state: TrainState,
        images: jax.Array,
        labels: jax.Array,
        groups: jax.Array,
        policy: Augmentation,
        key: jax.Array,
        offsets: jax.Array | None = None,
    ) -> StepOutput:
        """For `images` of shape (groups, images a group, height, width, channels).

        `labels` has a class for each image or, for several labels an image, a row of 0 and 1.
        `groups` gives each group's number within the whole batch. A group has its own random key
        and BatchNorm statistics, and mixes only its own images, so its gradient does not depend on
        the device that computes it. A label of -1 is padding, which adds nothing to the loss.
        `offsets` are as in `OffsetExamples`.
        """
        step_key = jax.random.fold_in(key, state.step)
        schedule = {"progress": state.step / self.total_steps}
        cross_entropy = partial(self._cross_entropy, multi_label=labels.ndim == 3)
        ramp = {"strength": self.strength_at(state.step)} if self.policy_ramp else {}

        def prepare(batch: Any, group: jax.Array) -> tuple[Any, jax.Array]:
            data_key, model_key = jax.random.split(jax.random.fold_in(step_key, group))
            return self.preprocessing.for_training(batch, policy, data_key, **ramp), model_key

        batch, model_keys = jax.vmap(prepare)({"image": images, "label": labels}, groups)
        inputs, labels = batch["image"], batch["label"]

        def group_loss(
            params: Any, inputs: jax.Array, labels: jax.Array, model_key: jax.Array
        ) -> tuple[jax.Array, Any]:
            logits, written = self.model.apply(
                state.variables | {"params": params, "schedule": schedule},
                inputs,
                train=True,
                rngs={"dropout": model_key},
                mutable=["batch_stats", "auxiliary"],
            )
            loss = cross_entropy(logits, labels)
            for auxiliary_logits in jax.tree.leaves(written.get("auxiliary")):
                loss += AUXILIARY_WEIGHT * cross_entropy(auxiliary_logits, labels)
            return loss, written.get("batch_stats", {})

        def mean_loss(params: Any) -> tuple[jax.Array, Any]:
            each = jax.vmap(group_loss, in_axes=(None, 0, 0, 0))(params, inputs, labels, model_keys)
            return jax.tree.map(lambda values: values.mean(axis=0), each)

        def tuning_loss(params: Any) -> tuple[jax.Array, Any]:
            """With fixed statistics, the groups can be one batch."""
            variables = state.variables | {"params": state.variables["params"] | params}
            logits = self.model.apply(variables, jax.lax.collapse(inputs, 0, 2), train=False)
            flat = jax.tree.map(lambda each: jax.lax.collapse(each, 0, 2), (labels, offsets))
            return cross_entropy(jnp.asarray(logits), *flat), {}

        loss_of = mean_loss if self.tuned is None else tuning_loss
        differentiated = jax.value_and_grad(loss_of, has_aux=True)
        (loss, batch_stats), gradients = differentiated(self.trainable(state.variables))
        return StepOutput(loss, gradients, batch_stats)

    def update(self, state: TrainState, output: StepOutput) -> TrainState:
        params = self.trainable(state.variables)
        updates, opt_state = self._transformation.update(output.gradients, state.opt_state, params)
        params = state.variables["params"] | optax.apply_updates(params, updates)
        batch_stats = state.variables["batch_stats"] | output.batch_stats
        variables = state.variables | {"params": params, "batch_stats": batch_stats}
        ema: Any = None
        if decay := self.optimizer.ema_decay:
            # A short memory at first, so that the random start is soon forgotten.
            kept = jnp.minimum(decay, (1 + state.step) / (10 + state.step))
            ema = optax.incremental_update(variables, state.ema, 1 - kept)
        return TrainState(state.step + 1, variables, opt_state, ema)

    def _cross_entropy(
        self,
        logits: jax.Array,
        labels: jax.Array,
        offsets: jax.Array | None = None,
        *,
        multi_label: bool,
    ) -> jax.Array:
        weights, smoothing = label_weights(labels, logits.shape[-1]), self.optimizer.label_smoothing
        if offsets is None:
            targets = optax.smooth_labels(weights, smoothing)
        else:  # Even smoothing would keep raising the logits of the classes that have no share.
            targets = (1 - smoothing) * weights + smoothing * jax.nn.softmax(offsets)
            logits += offsets
        if multi_label:
            # The sum over labels has gradients of a softmax's size, so the same rates suit both.
            losses = optax.sigmoid_binary_cross_entropy(logits, targets).sum(axis=-1)
        else:
            losses = optax.softmax_cross_entropy(logits, targets)
        return jnp.mean(jnp.where(weights[:, 0] < 0, 0, losses))


def with_prior_bias(variables: Variables, labels: np.ndarray) -> Variables:
    """Sets the head's bias to each label's log-odds in `labels`, if an image can have several.

    Most labels are rare. From equal odds, the first steps would use every layer to learn only that.
    """
    if labels.ndim == 1:
        return variables
    present, params = labels.sum(axis=0), variables["params"]
    bias = np.log((present + 0.5) / (len(labels) - present + 0.5)).astype(np.float32)
    return variables | {"params": params | {HEAD: params[HEAD] | {"bias": bias}}}
