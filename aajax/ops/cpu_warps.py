"""The CPU's warps: one for any map, and faster ones for maps that keep rows together.

Those treat an image as rows of values, of shape (height, width * channels), because a CPU
vectorizes along them.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from aajax.fusion import unfused
from aajax.ops.indexing import gather, gather_slices
from aajax.ops.steps import ParamTable, Steps, step_positions, zoom_positions
from aajax.ops.warps import REACH, Positions, Sampler, in_range, is_covered, positions_of, weigh
from aajax.policy.operations.planes import bytes_of, pixels_of, word_of, words_of

Method = Callable[[jax.Array, Steps, ParamTable], jax.Array]


def method_for(affines: np.ndarray, interpolation: str) -> Method:
    """Returns the fastest warp that can do all of these maps."""
    a, _, _, d, _, _ = affines.reshape(-1, 6).T
    if (a == 1).all() and (d == 0).all():
        return _shift_rows if interpolation == "nearest" else _shift_rows_smoothly
    return _warp


def _warp(image: jax.Array, step: Steps, params: ParamTable) -> jax.Array:
    positions = step_positions(step, image.shape, params)
    return sample_on_cpu(image, positions, step.fill, params.sampler)


def zoom(image: jax.Array, step: Steps, params: ParamTable) -> jax.Array:
    positions = zoom_positions(step, image.shape, params)
    return sample_on_cpu(image, positions, step.fill, params.sampler)


def sample_on_cpu(
    image: jax.Array, positions: Positions, fill: jax.Array, sampler: Sampler
) -> jax.Array:
    """A faster `sample`."""
    channels = image.shape[-1]
    if sampler.interpolation == "nearest":
        return _nearest(image, positions, fill)
    if image.dtype != jnp.uint8 or not 1 < channels <= 4:
        return _interpolate(image, positions, fill, sampler, weigh)

    def weigh_words(words: list[jax.Array], *others: Any) -> jax.Array:
        by_channel = zip(*(bytes_of(each, channels) for each in words), strict=True)
        return word_of([weigh(list(taps), *others) for taps in by_channel])

    # With a pixel in one word, one read gets all its channels, and the arithmetic vectorizes.
    color = word_of(jnp.unstack(jnp.broadcast_to(fill, channels)))
    words = _interpolate(words_of(image)[..., None], positions, color, sampler, weigh_words)
    return pixels_of(words.ravel(), channels).reshape(image.shape)


def _nearest(image: jax.Array, positions: Positions, fill: jax.Array) -> jax.Array:
    """Appends the fill to the image as one more pixel, so that the gather needs no select."""
    (height, width, channels), (down, across) = image.shape, positions
    pixels = jnp.concatenate([image.reshape(-1, channels), jnp.broadcast_to(fill, (1, channels))])
    sources = (down >> 16) * width + (across >> 16)
    sources = jnp.where(is_covered(positions, height, width), sources, height * width)
    return unfused(gather, pixels, _flat(sources)).reshape(image.shape)


def _interpolate(
    image: jax.Array,
    positions: Positions,
    fill: jax.Array,
    sampler: Sampler,
    weigh: Callable[..., jax.Array],
) -> jax.Array:
    """Uncovered pixels read from rows of fill below the image."""
    (height, width, channels), reach = image.shape, int(REACH[sampler.interpolation])
    stride, side = width + 2 * reach, 2 * reach
    padded = _with_edges(image, reach, reach).reshape(-1, channels)
    pixels = jnp.concatenate([padded, jnp.broadcast_to(fill, (side * stride, channels))])

    def corners_of(down: jax.Array, across: jax.Array) -> jax.Array:
        corner = (down + 2**15 >> 16) * stride + (across + 2**15 >> 16)
        return jnp.where(is_covered((down, across), height, width), corner, len(padded))

    def weigh_all(pixels: jax.Array, corner: jax.Array, *positions: jax.Array) -> jax.Array:
        if channels == 1:
            rows = [gather_slices(pixels.ravel(), corner + y * stride, side) for y in range(side)]
            taps = [tap for row in unfused(list, rows) for tap in jnp.split(row, side, axis=1)]
        else:
            taps = [gather(pixels, corner + y * stride + x) for y, x in np.ndindex(side, side)]
        return weigh(taps, *(each[:, None] for each in positions), sampler.value_range)

    positions = list(map(_flat, positions))
    corners = unfused(corners_of, *positions)
    return unfused(weigh_all, pixels, corners, *positions).reshape(image.shape)


def _flat(plane: jax.Array) -> jax.Array:
    """If XLA fused this, it would divide to find the row and the column of every value."""
    return unfused(jnp.ravel, plane)


def _shift_rows(image: jax.Array, step: Steps, params: ParamTable) -> jax.Array:
    (height, _, channels), rows = image.shape, image.reshape(len(image), -1)

    def shift_all(padded: jax.Array, coefficients: jax.Array, fill: jax.Array) -> jax.Array:
        row, shift = (each >> 16 for each in positions_of(coefficients, height, 1))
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

    def shift_all(padded: jax.Array, sources: Positions, fill: jax.Array) -> jax.Array:
        down, across = sources
        corner = ((down - 2**15 >> 16) + 2) * stride + ((across - 2**15 >> 16) + 1) * channels
        taps = [
            gather_slices(padded, corner[:, 0] + y * stride + x * channels, width * channels)
            for y, x in np.ndindex(2 * reach, 2 * reach)
        ]
        covered = _covered(down >> 16, across >> 16, image.shape)
        return jnp.where(covered, weigh(taps, down, across, params.pixels.value_range), fill)

    # One more row at each end keeps a shifted row inside the array.
    padded = _with_edges(image, reach + 1, reach).ravel()
    sources = step_positions(step, (height, 1), params)
    return unfused(shift_all, padded, sources, row_of(step.fill, image)).reshape(image.shape)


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
