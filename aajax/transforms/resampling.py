"""Resizing a window of each image, with antialiasing, as Pillow and torchvision do.

`jax.image.scale_and_translate` would also read pixels outside the window, and on a CPU its matrix
products are ten times slower than adding the few lines that have any weight.
"""

import math
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from aajax.checks import checked_count, frozen
from aajax.errors import InputError
from aajax.fusion import unfused
from aajax.ops.batch import MAX_SIDE, check_size
from aajax.ops.each_shard import on_each_shard
from aajax.ops.indexing import gather, slide, take
from aajax.ops.pixel_format import as_floats, rounded_to
from aajax.ops.warps import REACH
from aajax.transforms.transform import WANTED, About, Entries, on_batch, on_mask
from aajax.transforms.windows import Window

Size = tuple[int, int]
Taps = tuple[jax.Array, jax.Array]  # the lines that each new line adds up, and their weights

_MOST_UNROLLED = 32  # taps


def checked_size(size: Any) -> Size:
    sides = frozen(size) if np.ndim(size) else (size, size)
    if len(sides) != 2:
        raise InputError(f"`size` must be one side, or (height, width); got {len(sides)} numbers")
    height, width = (checked_count("size", side, 1, MAX_SIDE) for side in sides)
    check_size(height, width, "`size` is too large: ")
    return height, width


def resized(
    entries: Entries, window: Window, size: Size, interpolation: str, about: About
) -> Entries:
    """Returns the window of each image and of its mask, at this size."""
    resize = partial(_resize_windows, size=size, interpolation=interpolation)
    images = on_batch(resize, entries["image"], window, entries.get(WANTED))
    if images.dtype == jnp.uint16 and interpolation == "bicubic":  # a cubic overshoots at edges
        images = jnp.clip(images, *map(np.uint16, about.pixels(images).value_range))
    mask = on_mask(partial(resize, interpolation="nearest"), entries, window, None)
    return {"image": images} | mask


def cut_window(
    image: jax.Array, top: jax.Array, left: jax.Array, size: tuple[int, ...]
) -> jax.Array:
    """Returns the part of one image that has this corner and size."""

    def by_slicing(image: jax.Array, top: jax.Array, left: jax.Array) -> jax.Array:
        return lax.dynamic_slice(image, (top, left, 0 * top), (*size, image.shape[-1]))

    def by_sliding(image: jax.Array, *corner: jax.Array) -> jax.Array:
        """Under vmap, a slice would be a gather."""
        for axis, (start, length) in enumerate(zip(corner, size, strict=True)):
            image = slide(image, start, (0, image.shape[axis] - length), length, axis)
        return image

    return lax.platform_dependent(image, top, left, tpu=by_sliding, default=by_slicing)


def _resize_windows(
    images: jax.Array, window: Window, wanted: jax.Array | None, size: Size, interpolation: str
) -> jax.Array:
    if images.size == 0:
        return jnp.zeros((len(images), *size, images.shape[-1]), images.dtype)
    if interpolation == "nearest":
        return jax.vmap(partial(_nearest, size=size))(images, window)
    by_lines = on_each_shard(partial(_by_lines, size=size, reach=REACH[interpolation]), size=size)
    by_products = jax.vmap(partial(_by_products, size=size, reach=REACH[interpolation]))
    return lax.platform_dependent(
        images, window, wanted, cpu=by_lines, default=lambda *all: by_products(*all[:2])
    )


def _nearest(image: jax.Array, window: Window, size: Size) -> jax.Array:
    for start, length, new in zip(window[:2], window[2:], size, strict=True):
        sources = start + (2 * lax.iota(jnp.int32, new) + 1) * length // (2 * new)
        image = take(image, sources).swapaxes(0, 1)
    return image


def _weights(lines: jax.Array, length: jax.Array, reach: float) -> jax.Array:
    """Returns the weights of the window's `lines`, which have a column for each new line."""
    new = lines.shape[1]
    # In whole numbers, so that a line that keeps its place gets a weight of exactly 1.
    apart = (2 * lines + 1) * new - (
        2 * lax.broadcasted_iota(jnp.int32, lines.shape, 1) + 1
    ) * length
    x = jnp.abs(apart).astype(jnp.float32) / (2 * jnp.maximum(length, new)).astype(jnp.float32)
    # A triangle, or Keys's (1981) cubic with a = -0.5.
    cubic = jnp.where(x < 1, (1.5 * x - 2.5) * x * x + 1, ((2.5 - 0.5 * x) * x - 4) * x + 2)
    weights = jnp.where(
        (x < reach) & (lines >= 0) & (lines < length), 1 - x if reach == 1 else cubic, 0
    )
    return weights / weights.sum(axis=0, keepdims=True)


def _by_products(image: jax.Array, window: Window, size: Size, reach: float) -> jax.Array:
    result = as_floats(image)
    for start, length, new in zip(window[:2], window[2:], size, strict=True):
        lines = lax.broadcasted_iota(jnp.int32, (len(result), new), 0) - start
        weights = _weights(lines, length, reach).astype(result.dtype)
        result = jnp.einsum("on,owc->wnc", weights, result, precision="highest")
    return rounded_to(result, image.dtype)


def _by_lines(
    images: jax.Array, window: Window, wanted: jax.Array | None, size: Size, reach: float
) -> jax.Array:
    """Adds whole rows, which a CPU vectorizes. For the columns, it transposes the image."""
    height, width, channels = images.shape[-3:]
    # Pillow also rounds between the passes. A cubic's overshoot would be lost that way.
    between = jnp.uint8 if images.dtype == jnp.uint8 and reach == 1 else as_floats(images).dtype

    def taps(start: jax.Array, length: jax.Array, old: int, new: int) -> Taps:
        shape = math.ceil(2 * reach * max(old / new, 1)), new
        tap, line = (lax.broadcasted_iota(jnp.int32, shape, axis) for axis in (0, 1))
        before = (2 * line + 1) * length - 2 * int(reach) * jnp.maximum(length, new)
        sources = (before + new) // (2 * new) + tap
        return start + jnp.clip(sources, 0, length - 1), _weights(sources, length, reach)

    def resize(both: tuple[Taps, Taps]) -> jax.Array:
        rows = unfused(partial(_add_lines, dtype=between), all_rows, both[0])
        columns = _transposed(rows).reshape(width, -1)
        columns = unfused(partial(_add_lines, dtype=images.dtype), columns, both[1])
        return _transposed(columns.reshape(-1, size[0]))

    def resize_if_wanted(pair: tuple[jax.Array, tuple[Taps, Taps]]) -> jax.Array:
        nothing = jnp.zeros_like(images, shape=math.prod(size) * channels)
        return lax.cond(pair[0], resize, lambda _: nothing, pair[1])

    all_rows = images.reshape(-1, width * channels)
    top, left, rows, columns = map(jnp.ravel, window)
    top += height * lax.iota(jnp.int32, len(top))
    down = jax.vmap(partial(taps, old=height, new=size[0]))(top, rows)
    across = jax.vmap(partial(taps, old=width, new=size[1]))(left, columns)
    if wanted is None:
        results = lax.map(resize, (down, across))  # one by one, so that arrays stay in the cache
    else:
        results = lax.map(resize_if_wanted, (wanted.ravel(), (down, across)))
    return results.reshape(*images.shape[:-3], *size, channels)


def _add_lines(lines: jax.Array, taps: Taps, dtype: Any) -> jax.Array:
    sources, weights = taps
    if len(sources) > _MOST_UNROLLED:
        picked = as_floats(gather(lines, sources))
        return rounded_to((weights[..., None].astype(picked.dtype) * picked).sum(axis=0), dtype)
    added = [as_floats(gather(lines, each)) for each in sources]
    terms = [
        each[:, None].astype(line.dtype) * line for each, line in zip(weights, added, strict=True)
    ]
    return rounded_to(reduce(jnp.add, terms), dtype)


def _transposed(matrix: jax.Array) -> jax.Array:
    """Returns the transpose, flattened. XLA has a fast copy for a transpose that is not fused."""
    return unfused(jnp.ravel, unfused(jnp.transpose, matrix))
