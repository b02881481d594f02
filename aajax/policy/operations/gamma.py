"""Gamma: the brightness, from 0 to 1, is raised to a power."""

import jax
import jax.numpy as jnp
from jax import lax

from aajax.fusion import in_memory
from aajax.policy.operations.kinds import Magnitude, any_depth
from aajax.policy.operations.planes import as_levels, as_pixels
from aajax.policy.ranges import Range


def raise_to(image: jax.Array, exponent: jax.Array) -> jax.Array:
    if image.dtype != jnp.uint8:
        return _power(image, exponent)
    return lax.platform_dependent(image, exponent, cpu=_by_table, default=_power)


def _power(pixels: jax.Array, exponent: jax.Array) -> jax.Array:
    levels = as_levels(pixels)
    shares = jnp.where(levels == 0, 1, levels / 255)  # the logarithm of 0 would make a gradient NaN
    powers = jnp.where(levels == 0, 0, jnp.exp(exponent.astype(levels.dtype) * jnp.log(shares)))
    return as_pixels(255 * powers, pixels.dtype)


def _by_table(image: jax.Array, exponent: jax.Array) -> jax.Array:
    table = in_memory(_power(lax.iota(jnp.uint8, 256), exponent))
    result = table.at[image.ravel()].get(mode="promise_in_bounds", wrap_negative_indices=False)
    return in_memory(result).reshape(image.shape)


def _label(stops: float, plus_minus: str) -> str:
    return f"power {2**-stops:.2f} or {2**stops:.2f}" if plus_minus else f"power {2**stops:.2f}"


# The value is the exponent's logarithm, so that the two signs undo each other.
GAMMA = any_depth(
    "Gamma", raise_to, Magnitude(Range(1.5, signed=True), _label, for_jax=lambda stops: 2**stops)
)
