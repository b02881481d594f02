"""One kernel for each kind of operation, shared by the backends.

A kernel takes one uint8 image of shape (height, width, channels) and physical arguments, and gives
the same bytes as Pillow. Only those that move pixels see alpha. The others get 1 or 3 channels.
"""

import math

import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import ArrayLike

from aajax.policy.operations.kinds import Affine, Filter

IDENTITY: Affine = (1, 0, 0, 0, 1, 0)


def color_channels(pixels: jax.Array) -> jax.Array:
    """Returns all channels except alpha."""
    return pixels[..., :3]


def with_color_channels(pixels: jax.Array, colors: jax.Array) -> jax.Array:
    """Returns `colors` with the alpha channel of `pixels`, if there is one."""
    return jnp.concatenate([colors, pixels[..., 3:]], axis=-1)


def fixed_point(affine: Affine) -> tuple[int, ...]:
    """Converts the map to Pillow's 16.16 fixed point, between pixel centers.

    This needs float64, so it runs in Python while tracing.
    """
    a, b, c, d, e, f = affine
    centered = a, b, c + a / 2 + b / 2, d, e, f + d / 2 + e / 2
    return tuple(math.floor(65536 * value + 0.5) for value in centered)


def source_pixels(coefficients: jax.Array, height: int, width: int) -> tuple[jax.Array, ...]:
    """Returns the row and column that each output pixel shows, and whether it is in the image."""
    a, b, c, d, e, f = coefficients
    y, x = (lax.broadcasted_iota(jnp.int32, (height, width), axis) for axis in (0, 1))
    column, row = (a * x + b * y + c) >> 16, (d * x + e * y + f) >> 16
    return row, column, (column >= 0) & (column < width) & (row >= 0) & (row < height)


def warp(image: jax.Array, coefficients: jax.Array, fill: jax.Array) -> jax.Array:
    """Resamples `image` by the six `fixed_point` coefficients. Uncovered pixels get `fill`."""
    height, width, channels = image.shape
    row, column, covered = source_pixels(coefficients, height, width)
    source = jnp.take(image.reshape(-1, channels), row * width + column, axis=0, mode="clip")
    return jnp.where(covered[..., None], source, fill[None, None])


def mirrored_sources(offsets: jax.Array, height: int, width: int) -> list[jax.Array]:
    """Returns the row that each row shows after a slide by `offsets`, and likewise the columns."""
    sources = []
    for offset, size in zip(offsets, (height, width), strict=True):
        at = lax.iota(jnp.int32, size) + offset
        sources.append(jnp.minimum(jnp.maximum(at, -1 - at), 2 * size - 1 - at))
    return sources


def slide_mirrored(image: jax.Array, offsets: jax.Array) -> jax.Array:
    """The pixel at (y, x) shows the one at (y, x) + `offsets`, mirrored at the image's edges."""
    height, width, channels = image.shape
    rows, columns = mirrored_sources(offsets, height, width)
    sources = rows[:, None] * width + columns[None]
    return jnp.take(image.reshape(-1, channels), sources, axis=0, mode="clip")


def look_up(image: jax.Array, table: jax.Array) -> jax.Array:
    """Maps each byte through its channel's row of a (channels, 256) table."""
    return table.ravel().at[table_positions(image)].get(mode="promise_in_bounds")


def table_positions(image: jax.Array) -> jax.Array:
    """Returns each byte's index in a flattened (channels, 256) table."""
    return image.astype(jnp.uint32) + 256 * lax.broadcasted_iota(jnp.uint32, image.shape, 2)


def blend(start: jax.Array, end: jax.Array, factor: jax.Array) -> jax.Array:
    """`Image.blend`: gives `start` at factor 0 and `end` at 1, and extrapolates above 1."""
    origin = start.astype(jnp.float32)
    # Pillow on x86 rounds the product and then the sum. XLA would fuse the two into one rounding,
    # which moves 0.3% of results by a level. This clip changes no value but prevents the fusion.
    offset = jnp.clip(factor * (end.astype(jnp.float32) - origin), -256, 256)
    return jnp.clip(origin + offset, 0, 255).astype(jnp.uint8)


def cutout(image: jax.Array, side: ArrayLike, center: jax.Array, fill: jax.Array) -> jax.Array:
    """Fills a square of `side` pixels around `center` (row, column), clipped to the image."""
    side = jnp.asarray(side, jnp.int32)
    top, left = center - side // 2
    y, x = (lax.broadcasted_iota(jnp.int32, image.shape, axis) for axis in (0, 1))
    covered = (y >= top) & (y < top + side) & (x >= left) & (x < left + side)
    return jnp.where(covered, fill[None, None], image)


def run_filter(operation: Filter, image: jax.Array, value: jax.Array) -> jax.Array:
    """Calls the operation's function, which may be a user's, and checks its result."""
    result = operation.function(image, value)
    if getattr(result, "dtype", None) != jnp.uint8 or result.shape != image.shape:
        got = jax.typeof(result) if isinstance(result, jax.Array) else type(result).__name__
        raise TypeError(
            f"{operation.name} must return a uint8 image of shape {image.shape}, got {got}; "
            "end it with jnp.clip(jnp.round(x), 0, 255).astype(jnp.uint8)"
        )
    return result
