"""One kernel for each kind of operation, shared by the backends.

A kernel takes one image of shape (height, width, channels) and physical arguments. On uint8 it
gives the same bytes as Pillow. Only those that move pixels see alpha.
"""

import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import ArrayLike

from aajax.ops.indexing import gather
from aajax.ops.pixel_format import PixelFormat, truncated_to
from aajax.ops.steps import ParamTable, Steps, step_positions, zoom_positions
from aajax.ops.warps import Fetch, in_range, sample
from aajax.policy.operations.kinds import (
    Curve,
    Definition,
    Filter,
    Indexing,
    Lookup,
    Recolor,
)
from aajax.policy.operations.tone import identity_table


def warp(fetch: Fetch, params: ParamTable, image: jax.Array, step: Steps) -> jax.Array:
    """Resamples the image, which `fetch` reads. Uncovered pixels get the step's fill."""
    positions = step_positions(step, image.shape, params)
    return sample(fetch, image, positions, step.fill, params.sampler)


def zoom(fetch: Fetch, params: ParamTable, image: jax.Array, step: Steps) -> jax.Array:
    positions = zoom_positions(step, image.shape, params)
    return sample(fetch, image, positions, step.fill, params.sampler)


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
    return gather(image.reshape(-1, channels), rows[:, None] * width + columns[None])


def fill_edges(slid: jax.Array, offsets: jax.Array, fill: jax.Array) -> jax.Array:
    """Replaces the mirrored strips of an image that slid by `offsets`."""
    y, x = (
        in_range(lax.broadcasted_iota(jnp.int32, slid.shape, axis) + offsets[axis], size)
        for axis, size in enumerate(slid.shape[:2])
    )
    return jnp.where(y & x, slid, fill[None, None])


def table_of(
    operation: Definition, counts: jax.Array, value: jax.Array, indexing: Indexing
) -> jax.Array:
    """Returns the (channels, 256) table of a `Curve`, or of a `Lookup` for this histogram."""
    if isinstance(operation, Lookup):
        return operation.table(counts, value, indexing)
    assert isinstance(operation, Curve)
    return operation.curve(identity_table(len(counts)).T, value).T


def look_up(image: jax.Array, table: jax.Array) -> jax.Array:
    """Maps each byte through its channel's row of a (channels, 256) table."""
    return gather(table.ravel(), table_positions(image))


def table_positions(image: jax.Array) -> jax.Array:
    """Returns each byte's index in a flattened (channels, 256) table."""
    channel = lax.broadcasted_iota(jnp.uint32, image.shape, image.ndim - 1)
    return image.astype(jnp.uint32) + 256 * channel


def blend(start: jax.Array, end: jax.Array, factor: jax.Array) -> jax.Array:
    """`Image.blend`: gives `start` at factor 0 and `end` at 1, and extrapolates above 1."""
    origin = start.astype(jnp.float32)
    return truncated_to(origin + product(factor, end.astype(jnp.float32) - origin), jnp.uint8)


def product(factor: jax.Array, levels: jax.Array) -> jax.Array:
    """Multiplies, and rounds the product before it is added to anything, as Pillow does on x86.

    XLA would fuse the multiplication and the addition, which moves 0.3% of blended values by a
    level. The limit below prevents that fusion. It changes no result, since levels are clipped.
    """
    result = factor * levels
    return jnp.where(result < 256, result, 256)


def mix(image: jax.Array, partner: jax.Array, weight: jax.Array, pixels: PixelFormat) -> jax.Array:
    """`blend` for images of any depth."""
    if image.dtype == jnp.uint8:
        return blend(image, partner, weight)
    return pixels.on_levels(lambda x, y: x + weight.astype(x.dtype) * (y - x), image, partner)


def recolor(
    operation: Recolor, image: jax.Array, value: jax.Array, pixels: PixelFormat, indexing: Indexing
) -> jax.Array:
    """Applies an operation to a 16-bit or float image."""
    continuous = operation.continuous
    assert continuous is not None
    return pixels.on_levels(lambda levels: continuous(levels, value, indexing), image)


def filtered(
    operation: Filter, image: jax.Array, step: Steps, pixels: PixelFormat, indexing: Indexing
) -> jax.Array:
    """Applies a filter to an image of any depth."""
    value = operation.draw(step.value, step.seed) if operation.draw else step.value
    if image.dtype == jnp.uint8:
        return operation.function(image, value)
    return recolor(operation, image, value, pixels, indexing)


def cutout(image: jax.Array, side: ArrayLike, center: jax.Array, fill: jax.Array) -> jax.Array:
    """Fills a square of `side` pixels around `center` (row, column), clipped to the image."""
    side = jnp.asarray(side, jnp.int32)
    top, left = center - side // 2
    y, x = (lax.broadcasted_iota(jnp.int32, image.shape, axis) for axis in (0, 1))
    covered = (y >= top) & (y < top + side) & (x >= left) & (x < left + side)
    return jnp.where(covered, fill[None, None], image)
