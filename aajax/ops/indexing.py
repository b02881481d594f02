"""Indexing: by gathers, and without them for a TPU, which gathers one element at a time."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

# Bits of the offset that one stage of `slide` handles. Fewer bits mean more passes over memory, and
# more bits mean more selects.
_BITS = 2
_UNCHECKED = "promise_in_bounds"  # XLA still clamps the indices


def take(table: jax.Array | np.ndarray, index: jax.Array) -> jax.Array:
    """`table[index]` for indices from 0, in the way that suits the platform."""
    return lax.platform_dependent(jnp.asarray(table), index, tpu=take_one_hot, default=gather)


def gather(table: jax.Array | np.ndarray, index: jax.Array | np.ndarray) -> jax.Array:
    """`table[index]`, without the work of allowing negative indices."""
    own_axes = tuple(range(index.ndim, index.ndim + table.ndim - 1))
    dimensions = lax.GatherDimensionNumbers(own_axes, (0,), (0,))
    return lax.gather(table, index[..., None], dimensions, (1, *table.shape[1:]), mode=_UNCHECKED)


def gather_pixels(image: jax.Array, rows: jax.Array, columns: jax.Array) -> jax.Array:
    return gather(image.reshape(-1, image.shape[-1]), rows * image.shape[1] + columns)


def gather_slices(values: jax.Array, starts: jax.Array, length: int) -> jax.Array:
    """`values[start : start + length]` for each start. One that would not fit is moved inside."""
    dimensions = lax.GatherDimensionNumbers((starts.ndim,), (), (0,))
    return lax.gather(values, starts[..., None], dimensions, (length,), mode=_UNCHECKED)


def at(array: jax.Array, index: jax.Array) -> jax.Array:
    """`array[index]` for one index from 0."""
    return lax.dynamic_index_in_dim(array, index, keepdims=False, allow_negative_indices=False)


def take_one_hot(table: jax.Array, index: jax.Array) -> jax.Array:
    """`table[index]` as a product with a one-hot matrix. It is exact: bfloat16 holds any byte.

    An index outside the table gives zeros.
    """
    chosen = jax.nn.one_hot(index, len(table), dtype=bool)
    if table.dtype in (jnp.uint8, jnp.int8) or (table.dtype == bool and table.ndim > 2):
        rows = jnp.tensordot(chosen.astype(jnp.bfloat16), table.astype(jnp.bfloat16), axes=1)
        return rows.astype(table.dtype)
    # Large rows go through the product as bytes. A TPU cannot take 64-bit values apart (jax#30629).
    if table.ndim > 2 and 1 < table.dtype.itemsize <= 4:
        rows = take_one_hot(lax.bitcast_convert_type(table, jnp.uint8), index)
        return lax.bitcast_convert_type(rows, table.dtype)
    chosen = chosen.reshape(*chosen.shape, *[1] * (table.ndim - 1))
    rows = jnp.where(chosen, lax.broadcast(table, index.shape), jnp.zeros((), table.dtype))
    return rows.sum(axis=index.ndim, dtype=table.dtype)


def pack_bytes(array: jax.Array) -> jax.Array:
    """Packs the last axis, of up to four bytes, into one uint32 with the first byte lowest."""
    shifts = 8 * lax.broadcasted_iota(jnp.uint32, array.shape, array.ndim - 1)
    return jnp.sum(array.astype(jnp.uint32) << shifts, axis=-1, dtype=jnp.uint32)


def slide(
    array: jax.Array, offsets: jax.Array, bounds: tuple[int, int], length: int, axis: int
) -> jax.Array:
    """Returns `array[offset : offset + length]` along `axis`, with an offset for each line.

    It is a barrel shifter: it uses only static slices and selects.
    `offsets` broadcasts against `array`, is constant along `axis`, and lies within `bounds`.
    Positions outside the array give arbitrary values.
    """
    size = array.shape[axis]
    least, most = (min(max(bound, -length), size) for bound in bounds)
    remaining, span = offsets - least, most - least
    array = _window(array, least, length + span, axis)
    for place in reversed(range(0, span.bit_length(), _BITS)):
        digit = (remaining >> place) % 2**_BITS
        options, span = (span >> place) + 1, min(span, 2**place - 1)
        source, array = array, _window(array, 0, length + span, axis)
        for value in range(1, options):
            moved = _window(source, value << place, length + span, axis)
            array = jnp.where(digit == value, moved, array)
    return array


def _window(array: jax.Array, start: int, length: int, axis: int) -> jax.Array:
    """A slice that may reach past either end."""
    edges = [(0, 0, 0)] * array.ndim
    edges[axis] = -start, start + length - array.shape[axis], 0
    return lax.pad(array, jnp.zeros((), array.dtype), edges)
