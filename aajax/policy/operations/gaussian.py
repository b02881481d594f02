"""A Gaussian blur of any width, in two passes. GaussianBlur, in `blur.py`, needs six."""

import math
from functools import reduce

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from aajax.fusion import in_memory
from aajax.policy.operations.convolution import by_reach
from aajax.policy.operations.planes import (
    mirrored,
)

_BRANCHES = 4  # the most sizes that a CPU compiles


def gaussian_blur(image: jax.Array, sigma: jax.Array, most: float) -> jax.Array:
    """Blurs with a Gaussian that is cut off at ceil(3 * sigma). `most` is the greatest sigma."""
    longest = math.ceil(3 * most)
    reach = jnp.minimum(jnp.ceil(3 * sigma), longest).astype(jnp.int32)
    distance = lax.iota(jnp.int32, longest + 1)
    bell = jnp.exp(-0.5 * (distance.astype(sigma.dtype) / jnp.maximum(sigma, 1e-3)) ** 2)
    bell = jnp.where(distance <= reach, bell, 0)
    weights = bell / (2 * bell.sum() - 1)
    if image.dtype == jnp.uint8:
        weights = _in_256ths(weights)
        reach = jnp.max(jnp.where(weights > 0, distance, 0))
    else:
        weights = weights.astype(image.dtype)
    reaches = sorted({math.ceil(longest * (n + 1) / _BRANCHES) for n in range(_BRANCHES)})
    return by_reach(_separable, reaches, reach, image, in_memory(weights))


def _in_256ths(weights: jax.Array) -> jax.Array:
    """Rounds the sums of the tails, so that the errors do not add up and the total is 256."""
    distance = np.arange(len(weights))
    tails = jnp.where(distance[None] > distance[:, None], weights[None], 0).sum(axis=1)
    beyond = jnp.round(256 * tails)
    return jnp.concatenate([256 - 2 * beyond[:1], beyond[:-1] - beyond[1:]]).astype(jnp.uint16)


def _separable(reach: int, image: jax.Array, weights: jax.Array) -> jax.Array:
    """`weights` are for the distances from 0. With uint16, a CPU takes 16 values at a time."""
    height, width, channels = image.shape

    def along(rows: jax.Array, axis: int, length: int, stride: int) -> jax.Array:
        def at(offset: int) -> jax.Array:
            start = (reach + offset) * stride
            return lax.slice_in_dim(rows, start, start + length, axis=axis).astype(weights.dtype)

        terms = (weights[each] * (at(-each) + at(each)) for each in range(1, reach + 1))
        total = reduce(jnp.add, terms, weights[0] * at(0))
        return in_memory((total + 128 >> 8).astype(jnp.uint8) if rows.dtype == jnp.uint8 else total)

    rows = along(mirrored(image, reach, reach), 0, height, 1)
    return along(rows, 1, width * channels, channels).reshape(image.shape)
