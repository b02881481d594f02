"""A warp without a gather, for a TPU: three shears that slide whole lines, and a correction.

A rotation, shear or translation is a shear of rows, then of columns, then of rows again (Paeth
1986). Shears by whole pixels lose no pixel, and leave each within a pixel or two of where Pillow
puts it. Undoing the shears on Pillow's source coordinates tells which neighbor is the right one.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from aajax.ops.indexing import pack_bytes, slide
from aajax.ops.warps import IDENTITY
from aajax.policy.operations.kinds import Affine

Bounds = tuple[int, int]


class Extent(NamedTuple):
    """The least and greatest shift of each shear over a policy's warps. It sets array shapes."""

    first: Bounds
    second: Bounds
    third: Bounds
    reach: tuple[int, int]  # of the correction, in rows and columns


def is_three_shears(affine: Affine) -> bool:
    """Whether this module can do the map: a shear or a rotation, with any translation.

    The shears of a rotation grow without bound near 180 degrees, so those are left out.
    """
    a, b, _, d, e, _ = affine
    is_rotation = a == e and b == -d and math.isclose(a * a + b * b, 1)
    return (a == e == 1 and b * d == 0) or (is_rotation and a > -0.75)


def shears_of(affine: Affine, height: int) -> tuple[int, ...]:
    """Returns three (slope, offset) pairs in 65536ths. They lead from (x, y) to its source:

    x += first(y), then y += second(x), then x += third(y).
    """
    a, b, c, d, e, f = affine
    x, y = c + (a + b - 1) / 2, f + (d + e - 1) / 2  # the source of pixel (0, 0)
    first, third = ((e - 1) / d, (a - 1) / d) if d else (b, 0)
    centering = -third * (height - 1) / 2  # keeps the canvas between the shears narrow
    start = x - third * y - centering
    lines = first, start + 0.5, d, y - d * start + 0.5, third, centering + 0.5
    return tuple(round(65536 * value) for value in lines)


def extent_of(affines: Iterable[Affine], height: int, width: int, reach: float) -> Extent:
    """`reach` is how far from a source the pixels that are read can be."""
    warps = {affine: shears_of(affine, height) for affine in (IDENTITY, *affines)}
    shears = np.array(list(warps.values())).T

    def bounds(which: int, first: int, last: int) -> Bounds:
        slope, offset = shears[2 * which : 2 * which + 2]
        ends = (np.outer([first, last], slope) + offset) >> 16
        return int(ends.min()), int(ends.max())

    third = bounds(2, 0, height - 1)
    # Each of our roundings is off by half a pixel, and all positions by their coefficients' error.
    error = (height + width + third[1] - third[0] + 8) / 2**17
    half, far = 0.5 + error, reach + error
    rows = columns = 1
    for (a, b, _, d, e, _), (first_slope, *_) in warps.items():
        if reach > 0.5 or (first_slope and d):
            rows = max(rows, math.floor(far * (abs(a) + abs(d)) + half * (1 + abs(d))))
            ours = half * (1 + abs(e) + abs(first_slope) / 65536) if d else half
            columns = max(columns, math.floor(far * (abs(b) + abs(e)) + ours))
    first = bounds(0, -rows, height - 1 + rows)
    return Extent(first, bounds(1, -third[1], width - 1 - third[0]), third, (rows, columns))


def fetch_by_shears(
    image: jax.Array, row: jax.Array, column: jax.Array, shears: jax.Array, extent: Extent
) -> jax.Array:
    """Returns `image[row, column]`, for indices of shape (taps, height, width) near the sources."""
    height, width, channels = image.shape
    rows, columns = extent.reach
    left, canvas = -extent.third[1], width + extent.third[1] - extent.third[0]

    def shear(which: int, position: jax.Array) -> jax.Array:
        return (shears[2 * which] * position + shears[2 * which + 1]) >> 16

    def pass_over(
        plane: jax.Array, which: int, first_line: int, origin: int, length: int, axis: int
    ) -> jax.Array:
        lines = first_line + jnp.arange(plane.shape[1 - axis], dtype=jnp.int32)
        offsets = jnp.expand_dims(shear(which, lines) + origin, axis)
        least, most = extent[which]
        return slide(plane, offsets, (least + origin, most + origin), length, axis)

    column -= shear(2, row)
    row -= shear(1, column)
    column -= shear(0, row)
    y, x = (lax.broadcasted_iota(jnp.int32, row.shape, axis) for axis in (1, 2))
    neighbor = (row - y + rows) * (2 * columns + 1) + column - x + columns

    def fetch(plane: jax.Array) -> jax.Array:
        plane = pass_over(plane, 2, 0, left, canvas, axis=1)
        plane = pass_over(plane, 1, left, -rows, height + 2 * rows, axis=0)
        plane = pass_over(plane, 0, -rows, -columns - left, width + 2 * columns, axis=1)
        result = jnp.zeros(neighbor.shape, plane.dtype)
        for number, (down, right) in enumerate(np.ndindex(2 * rows + 1, 2 * columns + 1)):
            window = plane[None, down : down + height, right : right + width]
            result = jnp.where(neighbor == number, window, result)
        return result

    if image.dtype != jnp.uint8 or channels > 4:
        return jax.vmap(fetch, in_axes=2, out_axes=3)(image)
    words = fetch(pack_bytes(image))  # all channels of a pixel move at once
    return (words[..., None] >> 8 * np.arange(channels, dtype=np.uint32)[None, None, None]).astype(
        jnp.uint8
    )
