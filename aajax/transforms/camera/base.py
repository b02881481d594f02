"""What these transforms share: a kernel for any depth, and parameters drawn from a range."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from aajax.checks import (
    checked_count,
    checked_range,
    invalid,
)
from aajax.errors import InputError
from aajax.ops.choices import fractions, pick
from aajax.ops.pixel_format import PixelFormat
from aajax.transforms.sometimes import Recoloring
from aajax.transforms.transform import About
from aajax.transforms.windows import Interval


class Filtering(Recoloring):
    def _filter(self, colors: jax.Array, value: Any) -> jax.Array:
        """Takes and returns one image, as uint8 or as floats from 0 to 255."""
        raise NotImplementedError

    def _recolor(self, colors: jax.Array, value: Any, pixels: PixelFormat) -> jax.Array:
        if colors.dtype == jnp.uint8:
            return self._filter(colors, value)
        return pixels.on_levels(lambda levels: self._filter(levels, value), colors)


def require_color(images: jax.Array, about: About, user: str) -> None:
    bands = images.shape[-1] - about.pixels(images).has_alpha
    if bands not in (1, 3):
        raise InputError(f"{user} needs gray or RGB images, not {bands} bands")


def checked_whole_range(name: str, value: Any, low: int, high: int) -> tuple[int, int]:
    least, most = checked_range(name, value, low, high)
    return checked_count(name, least, low, high), checked_count(name, most, low, high)


def checked_odd_range(name: str, value: Any, high: int) -> tuple[int, int]:
    least, most = checked_whole_range(name, value, 1, high)
    if least % 2 == 0 or most % 2 == 0:
        raise invalid(name, "odd, so that the image stays in its place", value)
    return least, most


def uniform(key: jax.Array, count: int, ends: Interval) -> jax.Array:
    return ends[0] + (ends[1] - ends[0]) * fractions(key, count)


def whole_numbers(key: jax.Array, count: int, ends: tuple[int, int], step: int = 1) -> jax.Array:
    return ends[0] + step * pick(fractions(key, count), (ends[1] - ends[0]) // step + 1)


def seeds(key: jax.Array, count: int) -> jax.Array:
    return jax.random.bits(key, (count,), np.uint32)
