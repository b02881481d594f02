"""Jpeg: what saving an image as a baseline JPEG and loading it again does to its pixels.

Entropy coding loses nothing, so it is left out. RGB is stored as YCbCr with the color at half the
resolution (4:2:0), and any other band as a gray image. On uint8 every step rounds as libjpeg's
does, which gives Pillow's bytes. On floats, only the quantization of the frequencies rounds.
"""

from functools import partial, reduce

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from aajax.fusion import in_memory
from aajax.policy.operations.blending import luma
from aajax.policy.operations.continuous import holds_whole_levels
from aajax.policy.operations.kinds import Filter, Indexing, Magnitude
from aajax.policy.operations.planes import image_of, planes_of, whole_number
from aajax.policy.ranges import Range

# The quantization steps at quality 50, from Annex K of the standard (ITU-T T.81).
_LUMA_STEPS = np.array(
    [
        [16, 11, 10, 16, 24, 40, 51, 61],
        [12, 12, 14, 19, 26, 58, 60, 55],
        [14, 13, 16, 24, 40, 57, 69, 56],
        [14, 17, 22, 29, 51, 87, 80, 62],
        [18, 22, 37, 56, 68, 109, 103, 77],
        [24, 35, 55, 64, 81, 104, 113, 92],
        [49, 64, 78, 87, 103, 121, 120, 101],
        [72, 92, 95, 98, 112, 100, 103, 99],
    ],
    np.int32,
)
_CHROMA_STEPS = np.pad(
    np.array([[17, 18, 24, 47], [18, 21, 26, 66], [24, 26, 56, 99], [47, 66, 99, 99]], np.int32),
    (0, 4),
    constant_values=99,
)
# [frequency, place]: 2**13 * sqrt(8) times the cosine transform, with libjpeg's rounding errors.
_HALF = np.array(
    [
        [8192, 8192, 8192, 8192],
        [11363, 9633, 6437, 2260],
        [10703, 4433, -4433, -10703],
        [9633, -2259, -11362, -6436],
        [8192, -8192, -8192, 8192],
        [6437, -11362, 2261, 9633],
        [4433, -10704, 10704, -4433],
        [2260, -6436, 9633, -11363],
    ]
)
_COSINES = np.hstack([_HALF, _HALF[:, ::-1] * (-1) ** np.arange(8)[:, None]])


def compress(image: jax.Array, quality: jax.Array) -> jax.Array:
    """Takes uint8 or levels, and a whole quality from 1 to 100."""
    quality = quality.astype(jnp.int32)
    percent = jnp.where(quality < 50, 5000 // quality, 200 - 2 * quality)
    luma_steps, chroma_steps = (
        jnp.clip((percent * steps + 50) // 100, 1, 255) for steps in (_LUMA_STEPS, _CHROMA_STEPS)
    )
    if image.shape[-1] != 3:
        return jax.vmap(_through_blocks, (2, None), 2)(image, luma_steps)
    narrow = partial(_narrow, dtype=image.dtype)
    red, green, blue = map(_wide, planes := planes_of(image))
    chromas = (
        narrow(_shift(total, 16, 2**15 - 1) + 128)
        for total in (
            32768 * blue - 11059 * red - 21709 * green,
            32768 * red - 27439 * green - 5329 * blue,
        )
    )
    gray = _wide(_through_blocks(luma(*planes), luma_steps))
    cb, cr = (_wide(_at_half_size(each, chroma_steps)) - 128 for each in chromas)
    changes = 91881 * cr, -22554 * cb - 46802 * cr, 116130 * cb
    return image_of([narrow(gray + _shift(change, 16)) for change in changes])


def _wide(pixels: jax.Array) -> jax.Array:
    return pixels.astype(jnp.int32) if pixels.dtype == jnp.uint8 else pixels


def _narrow(values: jax.Array, dtype: np.dtype) -> jax.Array:
    return jnp.clip(values, 0, 255).astype(dtype)


def _shift(values: jax.Array, bits: int, bias: jax.Array | int | None = None) -> jax.Array:
    """Divides by 2**bits. Whole numbers are rounded down after adding `bias`, by default a half."""
    if values.dtype != jnp.int32:
        return values * 2.0**-bits
    return values + (2 ** (bits - 1) if bias is None else bias) >> bits


def _extended(plane: jax.Array, down: int, across: int) -> jax.Array:
    """Repeats the last row and the last column until the sides are multiples of these."""
    edges = (0, -plane.shape[0] % down), (0, -plane.shape[1] % across)
    return in_memory(jnp.pad(plane, edges, "edge"))


def _at_half_size(plane: jax.Array, steps: jax.Array) -> jax.Array:
    """Averages squares of four pixels, compresses the result, and enlarges it again."""
    (height, width), dtype = plane.shape, plane.dtype
    full = _wide(_extended(plane, 2, 16))
    total = reduce(jnp.add, (lax.slice(full, at, full.shape, (2, 2)) for at in np.ndindex(2, 2)))
    bias = 1 + (lax.broadcasted_iota(jnp.int32, total.shape, 1) & 1)
    small = _through_blocks(_shift(total, 2, bias).astype(dtype), steps)
    small = small[: -(-height // 2), : -(-width // 2)]
    if small.shape[1] <= 2:  # libjpeg does not interpolate such a narrow image
        return small.repeat(2, axis=0).repeat(2, axis=1)[:height, :width]
    large = _doubled(in_memory(_doubled(_wide(small), 1)), 0)
    bias = 8 - (lax.broadcasted_iota(jnp.int32, large.shape, 1) & 1)
    return in_memory(_shift(large, 4, bias).astype(dtype))[:height, :width]


def _doubled(plane: jax.Array, axis: int) -> jax.Array:
    """Interpolates linearly to twice the length. The result is four times too large."""
    size, edges = plane.shape[axis], [(1, 1) if each == axis else (0, 0) for each in range(2)]
    padded = in_memory(jnp.pad(plane, edges, "edge"))
    before, own, after = (
        jnp.expand_dims(lax.slice_in_dim(padded, start, start + size, axis=axis), axis + 1)
        for start in range(3)
    )
    is_first = jnp.expand_dims(np.array([True, False]), [n for n in range(3) if n != axis + 1])
    return lax.collapse(3 * own + jnp.where(is_first, before, after), axis, axis + 2)


def _through_blocks(plane: jax.Array, steps: jax.Array) -> jax.Array:
    """Quantizes the frequencies of each block of 8x8 pixels."""
    whole = _extended(plane, 8, 8)
    rows, columns = len(whole) // 8, whole.shape[1] // 8
    # With the blocks on the last axis, each step does the same to a long run of values.
    blocks = in_memory(whole.reshape(rows, 8, columns, 8).transpose(1, 3, 0, 2).reshape(8, 8, -1))
    blocks = in_memory(_shift(_times(_COSINES, _wide(blocks) - 128, 1), 11))
    blocks = in_memory(_quantized(_shift(_times(_COSINES, blocks, 0), 15), steps[..., None]))
    blocks = in_memory(_shift(_times(_COSINES.T, blocks, 0), 11))
    blocks = in_memory(_narrow(_shift(_times(_COSINES.T, blocks, 1), 18) + 128, plane.dtype))
    whole = blocks.reshape(8, 8, rows, columns).transpose(2, 0, 3, 1).reshape(whole.shape)
    return in_memory(whole)[: plane.shape[0], : plane.shape[1]]


def _times(matrix: np.ndarray, blocks: jax.Array, axis: int) -> jax.Array:
    """Multiplies along one axis of the blocks. No platform has a fast product of int32 matrices."""
    columns = np.expand_dims(matrix.T.astype(blocks.dtype), (2 - axis, 3))
    terms = (column * lax.index_in_dim(blocks, k, axis) for k, column in enumerate(columns))
    return reduce(jnp.add, terms)


def _quantized(eightfold: jax.Array, steps: jax.Array) -> jax.Array:
    """Rounds `eightfold / 8` to a multiple of `steps`. The 1/64 makes every half round up."""
    sizes, steps = jnp.abs(eightfold).astype(jnp.float32), steps.astype(jnp.float32)
    kept = steps * jnp.floor((sizes + 1 / 64) * in_memory(1 / (8 * steps)) + 0.5)
    kept = jnp.where(eightfold < 0, -kept, kept)
    return whole_number(kept) if eightfold.dtype == jnp.int32 else kept.astype(eightfold.dtype)


def _compress_levels(levels: jax.Array, quality: jax.Array, _: Indexing) -> jax.Array:
    rounded = compress(jnp.round(levels).astype(jnp.uint8), quality).astype(levels.dtype)
    return jnp.where(holds_whole_levels(levels), rounded, compress(levels, quality))


JPEG = Filter(
    name="Jpeg",
    magnitude=Magnitude(
        Range(-95, start=100, rounding=round), label=lambda quality, _: f"quality {quality}"
    ),
    function=compress,
    continuous=_compress_levels,
    moves_pixels=False,
    is_costly=True,
)
