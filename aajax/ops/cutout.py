"""Cutout (DeVries and Taylor 2017): one square of the image is covered."""

import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import ArrayLike


def cutout(image: jax.Array, side: ArrayLike, centre: jax.Array, fill: jax.Array) -> jax.Array:
    """Covers `side` pixels a side around `centre` (row, column), clipped to the image."""
    side = jnp.asarray(side, jnp.int32)
    top, left = centre - side // 2
    y, x = (lax.broadcasted_iota(jnp.int32, image.shape, axis) for axis in (0, 1))
    covered = (y >= top) & (y < top + side) & (x >= left) & (x < left + side)
    return jnp.where(covered, fill[None, None], image)
