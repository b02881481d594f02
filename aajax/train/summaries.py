"""A few hundred numbers that tell how an image looks to a model's early layers."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from aajax.train.step import Variables

_MOST_CHANNELS = 192  # of a layer


def logits_and_summaries(
    model: nn.Module, variables: Variables, inputs: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """A summary has each channel's mean and standard deviation over the image, in two layers.

    They are a quarter and half of the way through the model. Later layers know the training images
    by heart, so every new image would look strange to them. If no layer of the model keeps
    positions, the summaries are empty.
    """
    logits, state = model.apply(
        variables,
        inputs,
        train=False,
        capture_intermediates=lambda layer, method: len(layer.path) == 1 and method == "__call__",
    )
    layers = state.get("intermediates", {}).values()  # in the order of their calls
    outputs = [each["__call__"][0] for each in layers if "__call__" in _keys(each)]
    maps = [x for x in outputs if getattr(x, "ndim", 0) > 2 and len(x) == len(inputs)]
    half, parts = (len(maps) - 1) // 2, [jnp.zeros((len(inputs), 0), jnp.float32)]
    for x in (maps[half // 2], maps[half]) if maps else ():
        values = x.reshape(len(x), -1, x.shape[-1])[..., :_MOST_CHANNELS].astype(jnp.float32)
        parts += [values.mean(axis=1), values.std(axis=1)]
    return jnp.asarray(logits), jnp.concatenate(parts, axis=1)


def _keys(entry: Any) -> Any:
    """A module of the user's may store intermediates of its own, which are tuples."""
    return entry if isinstance(entry, dict) else ()
