"""Layouts in which a CPU can vectorize a kernel. It cannot along a last axis of three channels.

A *plane* is one channel of an image, and *rows* are an image with its width and channels merged.
A *word* holds all the bytes of one pixel.
"""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from aajax.fusion import apart, in_memory

Planes = Sequence[jax.Array]


def planes_of(image: jax.Array) -> list[jax.Array]:
    """Returns red, green and blue. Any other image stays whole, since it may have many bands."""
    if image.shape[-1] != 3:
        return [image]
    if image.dtype == jnp.uint8:
        return bytes_of(words_of(image), 3)
    return in_memory([image[..., index] for index in range(3)])


def image_of(planes: Planes) -> jax.Array:
    """Undoes `planes_of`. It selects among the planes, because a CPU is slower at `stack`."""
    if len(planes) == 1:
        return planes[0]
    if planes[0].dtype == jnp.uint8:
        return pixels_of(word_of(planes), 3)
    red, green, blue = (plane[..., None] for plane in in_memory(planes))
    channel = lax.broadcasted_iota(jnp.int32, (*red.shape[:2], 3), 2)
    return in_memory(jnp.where(channel == 0, red, jnp.where(channel == 1, green, blue)))


def word_of(channels: Planes) -> jax.Array:
    """Packs up to four planes of bytes into uint32, with the first lowest."""
    return reduce(jnp.bitwise_or, (x.astype(jnp.uint32) << 8 * n for n, x in enumerate(channels)))


def words_of(image: jax.Array) -> jax.Array:
    pixels = image.reshape(-1, image.shape[-1])
    return apart(lambda x: word_of(jnp.unstack(x, axis=1)), pixels).reshape(image.shape[:-1])


def bytes_of(words: jax.Array, count: int) -> list[jax.Array]:
    return [(words >> 8 * index).astype(jnp.uint8) for index in range(count)]


def pixels_of(words: jax.Array, channels: int) -> jax.Array:
    """Unpacks words into a last axis of bytes."""
    shifts = 8 * np.arange(channels, dtype=np.uint32)[None]
    flat = words if words.ndim == 1 else apart(jnp.ravel, words)
    pixels = apart(lambda x: (x[:, None] >> shifts).astype(jnp.uint8), flat)
    return pixels.reshape(*words.shape, channels)


def rows_of(image: jax.Array) -> jax.Array:
    return image.reshape(len(image), -1)


def mirrored(image: jax.Array, down: int, across: int) -> jax.Array:
    """Returns the rows of an image with mirrored margins. The edge itself is not repeated."""
    for axis, reach in enumerate((down, across)):
        if reach >= image.shape[axis]:
            edges = [(reach, reach) if each == axis else (0, 0) for each in range(3)]
            image = jnp.pad(image, edges, "reflect")
        elif reach:
            size = image.shape[axis]
            before, after = (
                rows_of(jnp.flip(lax.slice_in_dim(image, start, start + reach, axis=axis), axis))
                for start in (1, size - 1 - reach)
            )
            rows = jnp.concatenate(in_memory([before, rows_of(image), after]), axis)
            image = in_memory(rows).reshape(len(rows), -1, image.shape[-1])
    return rows_of(image)


def as_levels(pixels: jax.Array) -> jax.Array:
    return pixels.astype(jnp.float32) if pixels.dtype == jnp.uint8 else pixels


def as_pixels(levels: jax.Array, dtype: Any) -> jax.Array:
    """Rounds and clips levels to uint8. For any other dtype they stay as they are."""
    return jnp.clip(whole_number(levels), 0, 255).astype(dtype) if dtype == jnp.uint8 else levels


def whole_number(values: jax.Array) -> jax.Array:
    """Rounds float32 of less than 2**22 to int32, halves to even, as fast as `floor_of` does."""
    return lax.bitcast_convert_type(values + 1.5 * 2**23, jnp.int32) - 0x4B400000


def lesser(one: jax.Array, other: jax.Array | float) -> jax.Array:
    """`jnp.minimum` without its care for NaN, which takes a CPU two more instructions."""
    return jnp.where(one < other, one, other)


def greater(one: jax.Array, other: jax.Array | float) -> jax.Array:
    return jnp.where(one > other, one, other)
