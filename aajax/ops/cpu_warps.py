"""The CPU's warps: one for any map, and faster ones for maps that keep rows together.

Those treat an image as rows of values, of shape (height, width * channels), because a CPU
vectorizes along them.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from aajax.ops.fusion import unfused
from aajax.ops.indexing import gather, gather_slices
from aajax.ops.steps import ParamTable, Steps
from aajax.ops.warps import REACH, in_range, precise_sources, source_pixels, weigh

Method = Callable[[jax.Array, Steps, ParamTable], jax.Array]


def method_for(affines: np.ndarray, interpolation: str) -> Method:
    """Returns the fastest warp that can do all of these maps."""
    a, _, _, d, _, _ = affines.reshape(-1, 6).T
    if (a == 1).all() and (d == 0).all():
        return _shift_rows if interpolation == "nearest" else _shift_rows_smoothly
    return _warp if interpolation == "nearest" else _warp_smoothly


def warp(image: jax.Array, coefficients: jax.Array, fill: jax.Array) -> jax.Array:
    """Appends the fill to the image as one more pixel, so that the gather needs no select."""
    height, width, channels = image.shape
    row, column, covered = source_pixels(coefficients, height, width)
    pixels = jnp.concatenate([image.reshape(-1, channels), fill[None]])
    sources = jnp.where(covered, row * width + column, height * width)
    return unfused(gather, pixels, sources.ravel()).reshape(image.shape)


def _warp(image: jax.Array, step: Steps, _: ParamTable) -> jax.Array:
    return warp(image, step.coefficients, step.fill)


def _shift_rows(image: jax.Array, step: Steps, params: ParamTable) -> jax.Array:
    (height, _, channels), rows = image.shape, image.reshape(len(image), -1)

    def shift_all(padded: jax.Array, coefficients: jax.Array, fill: jax.Array) -> jax.Array:
        row, shift, _ = source_pixels(coefficients, height, 1)
        length = rows.shape[1]
        source = gather_slices(
            padded.ravel(), ((row + 1) * length + shift * channels)[:, 0], length
        )
        return jnp.where(_covered(row, shift, image.shape), source, fill)

    padded = jnp.pad(rows, ((1, 1), (0, 0)))  # keeps a shifted row inside the array
    return unfused(shift_all, padded, step.coefficients, row_of(step.fill, image)).reshape(
        image.shape
    )


def _covered(row: jax.Array, shift: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    """Whether each value's source is in the image, for rows read from `row` and shifted."""
    height, width, channels = shape
    start = jnp.where(in_range(row, height), jnp.clip(shift, -width, width), width) * channels
    dtype = np.uint16 if width * channels < 2**15 else np.uint32  # uint16 vectorizes better
    return start.astype(dtype) + lax.iota(dtype, width * channels)[None] < width * channels


def _shift_rows_smoothly(image: jax.Array, step: Steps, params: ParamTable) -> jax.Array:
    (height, width, channels), reach = image.shape, int(REACH[params.interpolation])
    stride = (width + 2 * reach) * channels

    def shift_all(padded: jax.Array, sources: list[jax.Array], fill: jax.Array) -> jax.Array:
        down, across = sources
        corner = ((down >> 16) + 2) * stride + ((across >> 16) + 1) * channels
        taps = [
            gather_slices(padded, corner[:, 0] + y * stride + x * channels, width * channels)
            for y, x in np.ndindex(2 * reach, 2 * reach)
        ]
        covered = _covered((down + 2**15) >> 16, (across + 2**15) >> 16, image.shape)
        return jnp.where(covered, weigh(taps, down, across, params.pixels.value_range), fill)

    # One more row at each end keeps a shifted row inside the array.
    padded = _with_edges(image, reach + 1, reach).ravel()
    sources, _ = precise_sources(step.coefficients, step.residues, height, 1)
    return unfused(shift_all, padded, sources, row_of(step.fill, image)).reshape(image.shape)


def _warp_smoothly(image: jax.Array, step: Steps, params: ParamTable) -> jax.Array:
    """Uncovered pixels read from rows of fill below the image."""
    (height, width, channels), reach = image.shape, int(REACH[params.interpolation])
    stride, side = width + 2 * reach, 2 * reach
    padded = _with_edges(image, reach, reach).reshape(-1, channels)
    pixels = jnp.concatenate([padded, jnp.broadcast_to(step.fill, (side * stride, channels))])

    def locate(coefficients: jax.Array, residues: jax.Array) -> tuple[jax.Array, ...]:
        (down, across), covered = precise_sources(coefficients, residues, height, width)
        corner = ((down >> 16) + 1) * stride + (across >> 16) + 1
        return jnp.where(covered, corner, len(padded)), down << 16 | across & 0xFFFF

    def weigh_all(pixels: jax.Array, corner: jax.Array, fractions: jax.Array) -> jax.Array:
        taps = [gather(pixels, corner + y * stride + x) for y, x in np.ndindex(side, side)]
        both = fractions[:, None]
        return weigh(taps, both >> 16, both, params.pixels.value_range)

    located = map(jnp.ravel, unfused(locate, step.coefficients, step.residues))
    return unfused(weigh_all, pixels, *located).reshape(image.shape)


def _with_edges(image: jax.Array, rows: int, columns: int) -> jax.Array:
    """Repeats the image's edges, and returns it as rows of values."""
    lines, channels = image.reshape(len(image), -1), image.shape[-1]
    ends = [lines[:, :channels]] * columns, [lines[:, -channels:]] * columns
    wide = unfused(lambda *parts: jnp.concatenate(parts, axis=1), *ends[0], lines, *ends[1])
    sources = np.clip(np.arange(-rows, len(image) + rows, dtype=np.int32), 0, len(image) - 1)
    return unfused(gather, wide, sources)


def row_of(color: jax.Array, image: jax.Array) -> jax.Array:
    """Returns a row of this color. Making it inside a kernel would cost a division a value."""
    return jnp.tile(color, image.shape[1])[None]
