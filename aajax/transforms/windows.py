"""`Window`: a rectangle of whole pixels in each image, as crops, erasing and CutMix draw it."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from aajax.ops.annotations import Motion
from aajax.ops.choices import fractions, pick
from aajax.ops.warps import in_range
from aajax.transforms.transform import per_image

Interval = tuple[float, float]

_TRIES = 10


class Window(NamedTuple):
    """Each field has an integer for each example."""

    top: jax.Array
    left: jax.Array
    height: jax.Array
    width: jax.Array

    def covers(self, shape: tuple[int, ...]) -> jax.Array:
        """Returns whether each value of NHWC images is inside its window."""
        top, left, height, width = map(per_image, self)
        y, x = (lax.broadcasted_iota(jnp.int32, shape, axis) for axis in (1, 2))
        return in_range(y - top, height) & in_range(x - left, width)

    def as_crop(self, height: int, width: int) -> Motion:
        """The motion that makes the window the whole image."""
        corner, size = self._in_fractions(height, width)
        return motion(1 / size, -corner / size)

    def as_cover(self, height: int, width: int) -> Motion:
        """The motion that moves nothing, and hides the window."""
        corner, size = self._in_fractions(height, width)
        hides = jnp.concatenate([corner, corner + size], axis=1)[:, None]
        return motion(jnp.ones_like(size), jnp.zeros_like(size))._replace(hides=hides)

    def _in_fractions(self, height: int, width: int) -> list[jax.Array]:
        sides = np.array([[height, width] * 2], np.float32)
        return jnp.split(jnp.stack(self, axis=1).astype(jnp.float32) / sides, 2, axis=1)


def same_window(count: int, *fields: int) -> Window:
    return Window(*(jnp.full(count, each, jnp.int32) for each in fields))


def motion(scale: jax.Array, offset: jax.Array) -> Motion:
    """One step that takes (y, x) to `scale * (y, x) + offset`, for each example."""

    def as_map(scale: jax.Array, offset: jax.Array) -> jax.Array:
        diagonal = scale[:, :, None] * np.eye(2, dtype=np.float32)[None]
        return jnp.concatenate([diagonal, offset[:, :, None]], axis=2)[:, None]

    moves = jnp.any((scale != 1) | (offset != 0), axis=1, keepdims=True)
    hides = jnp.zeros((len(scale), 1, 4), jnp.float32)
    return Motion(as_map(scale, offset), as_map(1 / scale, -offset / scale), moves, hides)


def random_window(
    key: jax.Array,
    count: int,
    size: tuple[int, int],
    area: Interval,
    aspect: Interval,
    limit: tuple[int, int],
    fallback: tuple[int, int, int, int],
) -> tuple[Window, jax.Array]:
    """Draws a share of the area and a width over height, up to ten times, until the window fits.

    Its sides must be within `limit`. Also returns one unused uniform number for each example.
    """
    drawn = fractions(key, 2 * _TRIES + 3, count)
    pixels = size[0] * size[1] * (area[0] + (area[1] - area[0]) * drawn[:_TRIES])
    low, high = map(math.log, aspect)
    ratio = jnp.exp(low + (high - low) * drawn[_TRIES:-3])
    heights, widths = (
        jnp.round(jnp.sqrt(each)).astype(jnp.int32) for each in (pixels / ratio, pixels * ratio)
    )
    fits = in_range(heights - 1, limit[0]) & in_range(widths - 1, limit[1])
    is_first = jax.nn.one_hot(lax.argmax(fits, 0, jnp.int32), _TRIES, axis=0, dtype=bool)
    height, width = (jnp.where(is_first, each, 0).max(axis=0) for each in (heights, widths))
    top, left = pick(drawn[-3], size[0] - height + 1), pick(drawn[-2], size[1] - width + 1)
    found = zip((top, left, height, width), fallback, strict=True)
    return Window(*(jnp.where(fits.any(axis=0), own, other) for own, other in found)), drawn[-1]


def centered_window(
    centers: jax.Array, height: jax.Array | int, width: jax.Array | int, size: tuple[int, int]
) -> Window:
    """A window around a uniform pixel, clipped to the image. `centers` are (2, count) fractions."""
    top, left = pick(centers[0], size[0]) - height // 2, pick(centers[1], size[1]) - width // 2
    bottom, right = jnp.minimum(top + height, size[0]), jnp.minimum(left + width, size[1])
    top, left = jnp.maximum(top, 0), jnp.maximum(left, 0)
    return Window(top, left, bottom - top, right - left)
