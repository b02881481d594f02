"""Reading an image at a warp's sources by one-hot products, because a TPU must not gather.

Each function returns `image[rows, columns]`, for indices of shape (taps, height, width). The taps
are a square of neighbors, row by row. Shears and rotations have a cheaper way, in `shears.py`.
"""

import math

import jax
import jax.numpy as jnp
from jax import lax

from aajax.ops.indexing import take_one_hot


def fetch_upright(image: jax.Array, rows: jax.Array, columns: jax.Array) -> jax.Array:
    """For a zoom or a translation, where a row's source does not depend on the column."""
    side = math.isqrt(len(rows))
    lines = take_one_hot(image, rows[::side, :, 0])
    pixels = take_one_hot(jnp.moveaxis(lines, 2, 0), columns[:side, 0])
    return pixels.transpose(2, 0, 3, 1, 4).reshape(*rows.shape, -1)


def fetch_by_tiles(
    image: jax.Array, rows: jax.Array, columns: jax.Array, stretch: float, slack: float = 0
) -> jax.Array:
    """For any warp. Each tile of the result reads only a small patch of the image.

    Along each axis, the sources of two pixels that are n apart must be at most
    `stretch * n + slack` apart.
    """
    taps, height, width = rows.shape
    side, tile = math.isqrt(taps), 16 if max(height, width) <= 320 else 32
    span = stretch * (tile - 1) + slack + side + 2
    sides = [math.ceil(min(span, size)) for size in image.shape[:2]]

    def as_tiles(indices: jax.Array) -> jax.Array:
        padded = jnp.pad(indices, [(0, 0), (0, -height % tile), (0, -width % tile)], "edge")
        return padded.reshape(len(indices), -1, tile, padded.shape[2] // tile, tile)

    def fetch_tile(rows: jax.Array, columns: jax.Array) -> jax.Array:
        patch, within = image, list[jax.Array]()
        for indices, length, size in zip((rows, columns), sides, image.shape, strict=False):
            indices = jnp.clip(indices, 0, size - 1)
            if length < size:
                patch = take_one_hot(patch, indices.min() + lax.iota(jnp.int32, length))
                indices -= indices.min()
            patch, within = patch.swapaxes(0, 1), [*within, indices]
        lines = take_one_hot(patch, within[0])[:, None]
        is_source = jax.nn.one_hot(within[1], sides[1], dtype=bool)[None, ..., None]
        pixels = jnp.where(is_source, lines, jnp.zeros((), image.dtype))
        return pixels.sum(axis=-2, dtype=image.dtype).reshape(taps, tile, tile, -1)

    # One row of tiles at a time, which limits the memory.
    by_rows = [jnp.moveaxis(as_tiles(each), 1, 0) for each in (rows[::side], columns[:side])]
    pixels = lax.map(lambda both: jax.vmap(fetch_tile, 2, 2)(*both), by_rows)
    whole = jnp.moveaxis(pixels, 0, 1).reshape(taps, len(pixels) * tile, -1, image.shape[-1])
    return whole[:, :height, :width]
