"""How a model is optimised: the settings, and the optax schedule and optimiser that they mean."""

from dataclasses import dataclass
from typing import Any, Literal

import jax
import jax.numpy as jnp
import optax


@dataclass(frozen=True)
class Optimisation:
    """The defaults are those of the authors' CIFAR code.

    Attributes:
        schedule: "cosine" falls to zero; "steps" divides by 10 at each of `drop_epochs`;
            "exponential" multiplies by 0.97 every 2.4 epochs.
        warmup_epochs: the rate rises from zero for this long, but for at most a tenth of a cosine.
        weight_decay: added to the gradient, before the clip.
        decay_everything: whether biases and BatchNorm's parameters decay too.
        average_decay: if set, the model that is evaluated is a moving average of the weights.
    """

    epochs: int
    batch_size: int
    learning_rate: float
    weight_decay: float
    optimiser: Literal["nesterov", "rmsprop"] = "nesterov"
    schedule: Literal["cosine", "steps", "exponential"] = "cosine"
    drop_epochs: tuple[int, ...] = (30, 60, 80)
    warmup_epochs: float = 0.0
    decay_everything: bool = True
    clip_norm: float | None = 5.0
    label_smoothing: float = 0.0
    average_decay: float | None = None

    def describe(self) -> str:
        shape = {
            "cosine": "cosine to 0",
            "steps": f"divided by 10 at epochs {', '.join(map(str, self.drop_epochs))}",
            "exponential": "times 0.97 every 2.4 epochs",
        }[self.schedule]
        warmup = " after a warm-up" if self.warmup_epochs else ""
        rate = f"rate {self.learning_rate:g}{warmup}, {shape}"
        return f"{self.optimiser}, {rate}, weight decay {self.weight_decay:g}"


def learning_rate_schedule(settings: Optimisation, steps_per_epoch: int) -> optax.Schedule:
    total, warmup = settings.epochs * steps_per_epoch, settings.warmup_epochs * steps_per_epoch
    if settings.schedule == "cosine":
        warmup = min(warmup, total / 10)

    def schedule(step: Any) -> jax.Array:
        match settings.schedule:
            case "cosine":
                decay = (1 + jnp.cos(jnp.pi * step / total)) / 2
            case "steps":
                drops = jnp.array([epoch * steps_per_epoch for epoch in settings.drop_epochs])
                decay = 0.1 ** jnp.sum(step >= drops)
            case "exponential":
                decay = 0.97 ** jnp.floor(step / (2.4 * steps_per_epoch))
        rise = jnp.minimum((step + 1) / max(warmup, 1), 1)
        return settings.learning_rate * rise * decay

    return schedule


def build_optimiser(settings: Optimisation, steps_per_epoch: int) -> optax.GradientTransformation:
    def decays(params: Any) -> Any:
        return jax.tree.map(lambda param: settings.decay_everything or param.ndim > 1, params)

    schedule = learning_rate_schedule(settings, steps_per_epoch)
    if settings.optimiser == "nesterov":
        descend = optax.sgd(schedule, momentum=0.9, nesterov=True)
    else:  # as in TensorFlow, whose mean square starts at one
        descend = optax.rmsprop(schedule, decay=0.9, eps=1.0, initial_scale=1.0, momentum=0.9)
    return optax.chain(
        optax.add_decayed_weights(settings.weight_decay, mask=decays),
        optax.clip_by_global_norm(settings.clip_norm) if settings.clip_norm else optax.identity(),
        descend,
    )
