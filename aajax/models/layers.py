"""Layers that the architectures share. Call them inside a compact Flax method.

Each computes in its input's dtype and keeps its parameters in float32.
"""

import flax.linen as nn
import jax
import jax.numpy as jnp

_HE_FAN_OUT = nn.initializers.variance_scaling(2.0, "fan_out", "normal")


def conv(x: jax.Array, width: int, size: int, stride: int = 1) -> jax.Array:
    """A square convolution without bias, padded equally on all sides."""
    return nn.Conv(
        width,
        (size, size),
        stride,
        padding=size // 2,
        use_bias=False,
        kernel_init=_HE_FAN_OUT,
        dtype=x.dtype,
    )(x)


def batch_norm(x: jax.Array, train: bool) -> jax.Array:
    # Flax's default momentum, 0.99, leaves the statistics far behind in a short run.
    return nn.BatchNorm(not train, momentum=0.9, epsilon=1e-5, dtype=x.dtype)(x)


def classify(x: jax.Array, classes: int) -> jax.Array:
    """Float32 logits from the average over all positions."""
    return nn.Dense(classes)(jnp.mean(x, axis=(1, 2), dtype=jnp.float32))
