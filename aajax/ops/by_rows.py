"""A CPU's kernels for images whose rows are runs of bytes, along which its vectors go.

`fill` is such a run too. Spread from a colour in here, it would cost a division a byte.
"""

import jax
import jax.numpy as jnp
from jax import lax

_RUNS = lax.GatherDimensionNumbers((1,), collapsed_slice_dims=(), start_index_map=(0,))


def with_margins(rows: jax.Array) -> jax.Array:
    """A row more at each end, so that a shifted run stays within the array."""
    return jnp.pad(rows, ((1, 1), (0, 0)))


def move_rows(
    padded: jax.Array, coefficients: jax.Array, fill: jax.Array, channels: int
) -> jax.Array:
    """`warp` for ShearX and the translations, which keep the pixels of a row together."""
    height, length = len(padded) - 2, padded.shape[1]
    _, b, c, _, e, f = coefficients
    y, x = jnp.arange(height, dtype=jnp.int32)[:, None], jnp.arange(length, dtype=jnp.int32)[None]
    row, shift = (e * y + f) >> 16, ((b * y + c) >> 16) * channels
    shift = jnp.where(_within(row, height), shift, length)  # which leaves only fill
    source = lax.gather(padded.ravel(), (row + 1) * length + shift, _RUNS, (length,), mode="clip")
    return jnp.where(_within(x + shift, length), source, fill[None])


def square_of(
    rows: jax.Array, side: jax.Array, centre: jax.Array, channels: int
) -> tuple[jax.Array, jax.Array]:
    """The rows that `cutout` covers, as a column, and the bytes of each, as a row."""
    side = side.astype(jnp.int32)
    top, left = centre - side // 2
    y, x = (jnp.arange(size, dtype=jnp.int32) for size in rows.shape)
    return _within(y - top, side)[:, None], _within(x - left * channels, side * channels)[None]


def _within(position: jax.Array, size: jax.Array | int) -> jax.Array:
    """From 0 to below `size`, in one comparison."""
    return position.astype(jnp.uint32) < jnp.uint32(size)
