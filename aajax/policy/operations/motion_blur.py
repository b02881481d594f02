"""MotionBlur: the mean along a straight line through each pixel."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from aajax.fusion import in_memory
from aajax.policy.operations.convolution import convolve
from aajax.policy.operations.hashing import fraction
from aajax.policy.operations.kinds import Magnitude, any_depth
from aajax.policy.operations.planes import (
    as_levels,
    as_pixels,
    mirrored,
    rows_of,
)
from aajax.policy.ranges import Range

_LONGEST_REACH = 7  # of the operation, in pixels to each side


class Streak(NamedTuple):
    length: jax.Array  # an odd number of pixels
    degrees: jax.Array  # counterclockwise from the horizontal


def smear(image: jax.Array, streak: Streak, longest: int) -> jax.Array:
    """Averages the pixels that are nearest to `length` points, a pixel apart, around each pixel."""
    margin, angle = longest // 2, jnp.radians(streak.degrees)
    reach = jnp.minimum(streak.length // 2, margin)
    distance = lax.iota(jnp.float32, margin + 1)[:, None]
    offsets = jnp.round(distance * jnp.stack([-jnp.sin(angle), jnp.cos(angle)])[None])
    total = lax.platform_dependent(
        image, offsets.astype(jnp.int32), reach, cpu=_sum_of_shifts, default=_sum_by_convolution
    )
    dtype = as_levels(image).dtype
    mean = total.astype(dtype) * in_memory(1 / (2 * reach + 1).astype(dtype))
    return in_memory(as_pixels(mean, image.dtype)).reshape(image.shape)


def _sum_of_shifts(image: jax.Array, offsets: jax.Array, reach: jax.Array) -> jax.Array:
    """Returns, as rows, the sum of the image and its shifts both ways by `offsets[1:reach + 1]`."""
    margin, rows = len(offsets) - 1, rows_of(image)
    padded, strides = mirrored(image, margin, margin), np.array([1, image.shape[-1]], np.int32)
    dtype = jnp.uint16 if image.dtype == jnp.uint8 else image.dtype

    def add_pair(index: jax.Array, total: jax.Array) -> jax.Array:
        starts = (list((margin + sign * offsets[index]) * strides) for sign in (1, -1))
        one, other = in_memory([lax.dynamic_slice(padded, at, rows.shape) for at in starts])
        return total + one.astype(dtype) + other.astype(dtype)

    start = rows.astype(dtype) + jnp.zeros_like(reach, dtype)  # it must vary as `reach` does
    if image.dtype == jnp.uint8:
        return lax.fori_loop(jnp.ones_like(reach), reach + 1, add_pair, start)

    def add_if_used(index: jax.Array, total: jax.Array) -> jax.Array:
        return lax.cond(index <= reach, add_pair, lambda _, total: total, index, total)

    # Floats may need a gradient, which only a loop of a fixed length has.
    return lax.fori_loop(np.int32(1), np.int32(margin + 1), add_if_used, start)


def _sum_by_convolution(image: jax.Array, offsets: jax.Array, reach: jax.Array) -> jax.Array:
    margin, levels = len(offsets) - 1, as_levels(image)
    places = np.arange(-margin, margin + 1, dtype=np.int32)
    down, across = (offsets[:, axis, None] == places[None] for axis in (0, 1))
    is_used = (lax.iota(jnp.int32, margin + 1) <= reach)[:, None, None]
    half = jnp.sum(is_used & down[:, :, None] & across[:, None], axis=0, dtype=levels.dtype)
    center = np.outer(places == 0, places == 0).astype(levels.dtype)
    kernel = (half + half[::-1, ::-1] - center)[..., None, None]
    total = jax.vmap(convolve, (2, None), 2)(levels[..., None], kernel)
    return rows_of(jnp.round(total).astype(jnp.uint16) if image.dtype == jnp.uint8 else total)


def _streak(reach: jax.Array, seed: jax.Array) -> Streak:
    return Streak(2 * reach.astype(jnp.int32) + 1, 180 * fraction(seed))


MOTION_BLUR = any_depth(
    "MotionBlur",
    partial(smear, longest=2 * _LONGEST_REACH + 1),
    Magnitude(Range(_LONGEST_REACH, rounding=round), label=lambda reach, _: f"{2 * reach + 1} px"),
    draw=_streak,
    is_costly=True,
)
