"""Where a warp reads from, as Pillow computes it, and how it weighs the pixels there."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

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

# Takes an image, and returns its pixels at rows and columns of shape (taps, height, width). Where
# those are outside the image, it may return any value.
Fetch = Callable[[jax.Array, jax.Array, jax.Array], jax.Array]
# For each pixel of the result, how far down and across its source is, in 65536ths of a pixel.
# The first pixel's center is at a half.
Positions = Sequence[jax.Array]


class Sampler(NamedTuple):
    interpolation: str
    value_range: ValueRange = (0, 255)  # within which a bicubic result stays


def checked_interpolation(interpolation: str) -> str:
    return checked_choice("interpolation", interpolation, INTERPOLATIONS)


def in_65536ths(affine: Affine) -> tuple[float, ...]:
    """Returns the map between pixel centers. Rounded, this is Pillow's 16.16 fixed point.

    It needs float64, so it runs in Python while tracing.
    """
    a, b, c, d, e, f = affine
    return tuple(65536 * value for value in (a, b, c + a / 2 + b / 2, d, e, f + d / 2 + e / 2))


def in_range(position: jax.Array, size: jax.Array | int) -> jax.Array:
    """`0 <= position < size`, in one comparison."""
    return position.astype(jnp.uint32) < jnp.uint32(size)


def positions_of(coefficients: jax.Array, height: int, width: int) -> Positions:
    a, b, c, d, e, f = (coefficients[index] for index in range(6))
    y, x = (lax.broadcasted_iota(coefficients.dtype, (height, width), axis) for axis in (0, 1))
    return d * x + e * y + f, a * x + b * y + c


def precise_positions(
    coefficients: jax.Array, residues: jax.Array, height: int, width: int
) -> Positions:
    """Pillow interpolates in float64, for which 16.16 fixed point is too coarse.

    `residues` are the fractions that were rounded off the coefficients.
    """
    coarse, fine = positions_of(coefficients, height, width), positions_of(residues, height, width)
    # The small excess makes a source that is exactly on an edge count as past it.
    excess = (height + width) * 2**-22
    return [each + floor_of(residue + excess) for each, residue in zip(coarse, fine, strict=True)]


def mirrored(position: jax.Array, size: int) -> jax.Array:
    """Folds positions that are within two sides of the image's center into the image."""
    half = size << 15
    centered = position - half  # this fits 32 bits, even where `position` has wrapped around
    for _ in range(2):
        above = jnp.where(centered >= half, 2 * half - 1 - centered, centered)
        centered = jnp.where(centered < -half, -2 * half - 1 - centered, above)
    return centered + half


def is_covered(positions: Positions, height: int, width: int) -> jax.Array:
    """Whether each source is in the image."""
    return in_range(positions[0], height << 16) & in_range(positions[1], width << 16)


def sample(
    fetch: Fetch, image: jax.Array, positions: Positions, fill: jax.Array, sampler: Sampler
) -> jax.Array:
    """Takes the pixel at each source, or weighs the 2x2 or 4x4 pixels around it."""
    side, size = int(2 * REACH[sampler.interpolation]), image.shape[:2]
    if side == 1:
        result = fetch(image, positions[0][None] >> 16, positions[1][None] >> 16)[0]
    else:
        taps = divmod(lax.broadcasted_iota(jnp.int32, (side * side, *size), 0), side)
        rows, columns = (  # the image's edges repeat, as in Pillow
            jnp.clip((each[None] + 2**15 >> 16) + tap - side // 2, 0, length - 1)
            for each, tap, length in zip(positions, taps, size, strict=True)
        )
        pixels = fetch(image, rows, columns)
        down, across = (each[..., None] for each in positions)
        taken = [pixels[index] for index in range(side * side)]
        result = weigh(taken, down, across, sampler.value_range)
    return jnp.where(is_covered(positions, *size)[..., None], result, fill[None, None])


def weigh(
    taps: list[jax.Array], down: jax.Array, across: jax.Array, value_range: ValueRange
) -> jax.Array:
    """Interpolates 4 or 16 taps, row by row, at these positions."""
    side, dtype, values = math.isqrt(len(taps)), taps[0].dtype, list(map(as_floats, taps))
    y, x = ((each - 2**15 & 0xFFFF).astype(values[0].dtype) * 2**-16 for each in (down, across))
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
