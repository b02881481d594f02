"""Where a warp reads from, as Pillow computes it, and how it weighs the pixels there."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax

from aajax.checks import checked_choice
from aajax.ops.pixel_format import ValueRange, as_floats, floor_of, rounded_to, truncated_to
from aajax.policy.operations.kinds import Affine

IDENTITY: Affine = (1, 0, 0, 0, 1, 0)
# How far from its source, in pixels along each axis, a pixel that is read can be.
REACH = {"nearest": 0.5, "bilinear": 1, "bicubic": 2}
INTERPOLATIONS = tuple(REACH)

# Returns the pixels at rows and columns of shape (taps, height, width). Where those are outside the
# image, it may return any value.
Fetch = Callable[[jax.Array, jax.Array], jax.Array]


def checked_interpolation(interpolation: str) -> str:
    return checked_choice("interpolation", interpolation, INTERPOLATIONS)


def in_65536ths(affine: Affine) -> tuple[float, ...]:
    """Returns the map between pixel centers. Rounded, this is Pillow's 16.16 fixed point.

    It needs float64, so it runs in Python while tracing.
    """
    a, b, c, d, e, f = affine
    return tuple(65536 * value for value in (a, b, c + a / 2 + b / 2, d, e, f + d / 2 + e / 2))


def source_pixels(coefficients: jax.Array, height: int, width: int) -> tuple[jax.Array, ...]:
    """Returns the row and column that each output pixel shows, and whether it is in the image."""
    row, column = (position >> 16 for position in _positions(coefficients, height, width))
    return row, column, in_range(row, height) & in_range(column, width)


def in_range(position: jax.Array, size: jax.Array | int) -> jax.Array:
    """`0 <= position < size`, in one comparison."""
    return position.astype(jnp.uint32) < jnp.uint32(size)


def _positions(coefficients: jax.Array, height: int, width: int) -> tuple[jax.Array, jax.Array]:
    a, b, c, d, e, f = (coefficients[index] for index in range(6))
    y, x = (lax.broadcasted_iota(coefficients.dtype, (height, width), axis) for axis in (0, 1))
    return d * x + e * y + f, a * x + b * y + c


def precise_sources(
    coefficients: jax.Array, residues: jax.Array, height: int, width: int
) -> tuple[list[jax.Array], jax.Array]:
    """Returns each pixel's source in 65536ths, from the first pixel's center, and if it is inside.

    Pillow interpolates in float64, for which 16.16 fixed point is too coarse. `residues` are the
    fractions that were rounded off the coefficients.
    """
    sources, covered = [], jnp.ones((height, width), bool)
    coarse, fine = _positions(coefficients, height, width), _positions(residues, height, width)
    for position, residue, size in zip(coarse, fine, (height, width), strict=True):
        # The small excess makes a source that is exactly on an edge count as past it.
        position += floor_of(residue + (height + width) * 2**-22)
        covered &= in_range(position, size << 16)
        sources.append(position - 2**15)
    return sources, covered


def interpolate(
    fetch: Fetch, sources: list[jax.Array], interpolation: str, value_range: ValueRange
) -> jax.Array:
    """Weighs the 2x2 or 4x4 pixels around each source. The image's edges repeat, as in Pillow."""
    side, (height, width) = int(2 * REACH[interpolation]), sources[0].shape
    tap = lax.broadcasted_iota(jnp.int32, (side * side, height, width), 0)
    rows, columns = (
        jnp.clip((source[None] >> 16) + offset + 1 - side // 2, 0, size - 1)
        for source, offset, size in zip(sources, divmod(tap, side), (height, width), strict=True)
    )
    pixels = fetch(rows, columns)
    down, across = (source[..., None] for source in sources)
    return weigh([pixels[index] for index in range(side * side)], down, across, value_range)


def weigh(
    taps: list[jax.Array], down: jax.Array, across: jax.Array, value_range: ValueRange
) -> jax.Array:
    """Interpolates 4 or 16 taps, row by row, at the low 16 bits of the sources."""
    side, dtype, values = math.isqrt(len(taps)), taps[0].dtype, list(map(as_floats, taps))
    y, x = ((source & 0xFFFF).astype(values[0].dtype) * 2**-16 for source in (down, across))
    between = _linear if side == 2 else _cubic
    result = between(y, *(between(x, *values[i : i + side]) for i in range(0, len(taps), side)))
    if dtype == jnp.uint8:
        return truncated_to(result, jnp.uint8)
    return rounded_to(result if side == 2 else jnp.clip(result, *value_range), dtype)


def _linear(t: jax.Array, *values: jax.Array) -> jax.Array:
    start, end = values
    return start + t * (end - start)


def _cubic(t: jax.Array, *values: jax.Array) -> jax.Array:
    """Keys's (1981) cubic with a = -1, which Pillow's warps use."""
    before, start, end, after = values
    curve = (start - before) + (after - end)
    return start + t * ((end - before) + t * ((before - start) - curve + t * curve))
