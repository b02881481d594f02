"""Resizing a window of each image, with antialiasing, as Pillow and torchvision do.

`jax.image.scale_and_translate` would also read pixels outside the window, and on a CPU its matrix
products are ten times slower than adding the few lines that have any weight.
"""

import math
from functools import partial

import jax
import jax.numpy as jnp
from jax import lax

from aajax.ops.indexing import gather, take
from aajax.ops.lanes import map_in_lanes
from aajax.ops.pixel_format import as_floats, rounded_to
from aajax.ops.sharding import on_each_shard
from aajax.ops.warps import REACH
from aajax.transforms.windows import Window

Size = tuple[int, int]


def resize_windows(images: jax.Array, window: Window, size: Size, interpolation: str) -> jax.Array:
    """Resizes the window of each NHWC image to `size`."""
    if images.size == 0:
        return jnp.zeros((len(images), *size, images.shape[-1]), images.dtype)
    if interpolation == "nearest":
        return jax.vmap(partial(_nearest, size=size))(images, window)
    by_lines = partial(map_in_lanes, partial(_by_lines, size=size, reach=REACH[interpolation]))
    by_products = jax.vmap(partial(_by_products, size=size, reach=REACH[interpolation]))
    return lax.platform_dependent(images, window, cpu=on_each_shard(by_lines), default=by_products)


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


def _by_lines(image: jax.Array, window: Window, size: Size, reach: float) -> jax.Array:
    """Adds whole rows, which a CPU vectorizes. For the columns, it transposes the image."""
    height, width, channels = image.shape

    def resize_lines(lines: jax.Array, start: jax.Array, length: jax.Array, new: int) -> jax.Array:
        taps = math.ceil(2 * reach * max(len(lines) / new, 1))
        tap, line = (lax.broadcasted_iota(jnp.int32, (taps, new), axis) for axis in (0, 1))
        nearest = (2 * line + 1) * length - 2 * int(reach) * jnp.maximum(length, new)
        sources = (nearest + new) // (2 * new) + tap
        weights = _weights(sources, length, reach)
        picked = as_floats(gather(lines, start + jnp.clip(sources, 0, length - 1)))
        return sum(weights[i, :, None].astype(picked.dtype) * picked[i] for i in range(taps))  # type: ignore[return-value]

    rows = resize_lines(image.reshape(height, -1), window.top, window.height, size[0])
    if image.dtype == jnp.uint8 and reach == 1:  # Pillow rounds between the passes too
        rows = rounded_to(rows, jnp.uint8)
    columns = resize_lines(rows.T.reshape(width, -1), window.left, window.width, size[1])
    return rounded_to(columns, image.dtype).reshape(-1, size[0]).T.reshape(*size, channels)
