"""How a model is optimized: the settings, and the optax schedule and optimizer that they mean."""

from dataclasses import dataclass
from typing import Any, Literal

import jax
import jax.numpy as jnp
import optax

from aajax.runs.config import Count, Fraction, Rate

SCHEDULES = ("cosine", "steps", "exponential")
HEAD = "Dense_0"  # the key of the last layer's parameters, in every model of ours


@dataclass(frozen=True)
class OptimizerConfig:
    """How long and how fast a model trains. The defaults are those of the authors' CIFAR code.

    Attributes:
        schedule: "cosine" falls to zero; "steps" divides by 10 at each of `drop_epochs`;
            "exponential" multiplies by 0.97 every 2.4 epochs.
        warmup_epochs: the rate rises from zero for this long, but for at most a tenth of a cosine.
        weight_decay: added to the gradient, before the clip. AdamW applies it to the weights.
        decay_everything: whether biases and BatchNorm's parameters decay too.
        ema_decay: if set, the model that is evaluated is a moving average of the weights.
        head_factor: with AdamW, the head's rate is this many times `learning_rate`.
    """

    epochs: Count
    batch_size: Count
    learning_rate: Rate
    weight_decay: Rate
    name: Literal["nesterov", "rmsprop", "adamw"] = "nesterov"
    schedule: Literal["cosine", "steps", "exponential"] = "cosine"
    drop_epochs: tuple[Count, ...] = (30, 60, 80)
    warmup_epochs: Rate = 0.0
    decay_everything: bool = True
    clip_norm: Rate | None = 5.0
    label_smoothing: Fraction = 0.0
    ema_decay: Fraction | None = None
    head_factor: Rate = 1.0

    def describe(self) -> str:
        shape = {
            "cosine": "cosine to 0",
            "steps": f"divided by 10 at epochs {', '.join(map(str, self.drop_epochs))}",
            "exponential": "times 0.97 every 2.4 epochs",
        }[self.schedule]
        warmup = " after a warm-up" if self.warmup_epochs else ""
        head = f" (the head's {self.head_factor * self.learning_rate:.2g})"
        rate = f"rate {self.learning_rate:g}{head * (self.head_factor != 1)}{warmup}, {shape}"
        smoothing = f", label smoothing {self.label_smoothing:g}" if self.label_smoothing else ""
        return f"{self.name}, {rate}, weight decay {self.weight_decay:g}{smoothing}"


def learning_rate_schedule(config: OptimizerConfig, steps_per_epoch: int) -> optax.Schedule:
    total, warmup = config.epochs * steps_per_epoch, config.warmup_epochs * steps_per_epoch
    match config.schedule:
        case "cosine":
            decay, warmup = optax.cosine_decay_schedule(1.0, total), min(warmup, total / 10)
        case "steps":
            drops = {epoch * steps_per_epoch: 0.1 for epoch in config.drop_epochs}
            decay = optax.piecewise_constant_schedule(1.0, drops)
        case "exponential":
            period: Any = 2.4 * steps_per_epoch
            decay = optax.exponential_decay(1.0, period, 0.97, staircase=True)

    def schedule(step: Any) -> jax.Array:
        # The warm-up scales the decay. In optax's own warm-up schedules it would delay it.
        return config.learning_rate * jnp.minimum((step + 1) / max(warmup, 1), 1) * decay(step)

    return schedule


def build_optimizer(config: OptimizerConfig, steps_per_epoch: int) -> optax.GradientTransformation:
    def decays(params: Any) -> Any:
        # Kernels have two axes or four. A transformer's positions and tokens have three.
        spared = (0, 1, 3) if config.name == "adamw" else (0, 1)
        return jax.tree.map(lambda each: config.decay_everything or each.ndim not in spared, params)

    schedule = learning_rate_schedule(config, steps_per_epoch)
    clip = optax.clip_by_global_norm(config.clip_norm) if config.clip_norm else optax.identity()
    if config.name == "adamw":
        return optax.chain(
            clip,
            optax.adamw(schedule, weight_decay=config.weight_decay, mask=decays),
            optax.masked(
                optax.scale(config.head_factor), lambda each: {k: k == HEAD for k in each}
            ),
        )
    if config.name == "nesterov":
        descend = optax.sgd(schedule, momentum=0.9, nesterov=True)
    else:  # as in TensorFlow, whose mean square starts at one
        descend = optax.rmsprop(schedule, decay=0.9, eps=1.0, initial_scale=1.0, momentum=0.9)
    return optax.chain(optax.add_decayed_weights(config.weight_decay, mask=decays), clip, descend)
