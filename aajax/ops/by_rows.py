"""A CPU's kernels for images whose rows are runs of bytes, along which its vectors go.

`fill` is such a run too. Spread from a colour in here, it would cost a division a byte.
"""

import jax
import jax.numpy as jnp
from jax import lax

_RUNS = lax.GatherDimensionNumbers((1,), collapsed_slice_dims=(), start_index_map=(0,))


def move_rows(
    rows: jax.Array, coefficients: jax.Array, fill: jax.Array, channels: int
) -> jax.Array:
    """`warp` for ShearX and the translations, which keep the pixels of a row together."""
    height, length = rows.shape
    _, b, c, _, e, f = coefficients
    y, x = jnp.arange(height, dtype=jnp.int32)[:, None], jnp.arange(length, dtype=jnp.int32)[None]
    row, shift = (e * y + f) >> 16, ((b * y + c) >> 16) * channels
    shift = jnp.where((row >= 0) & (row < height), shift, length)  # which leaves only fill
    padded, starts = jnp.pad(rows.ravel(), length), (row + 1) * length + shift
    source = lax.gather(padded, starts, _RUNS, (length,), mode="clip")
    return jnp.where((x >= -shift) & (x < length - shift), source, fill[None])


def cover_rows(
    rows: jax.Array, side: jax.Array, centre: jax.Array, fill: jax.Array, channels: int
) -> jax.Array:
    """`cutout`, of every channel."""
    side = side.astype(jnp.int32)
    top, left = centre - side // 2
    y, x = (lax.broadcasted_iota(jnp.int32, rows.shape, axis) for axis in (0, 1))
    within = (y >= top) & (y < top + side) & (x >= left * channels) & (x < (left + side) * channels)
    return jnp.where(within, fill[None], rows)
