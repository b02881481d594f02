"""Indexing without a gather or a scatter, which a TPU does one element at a time.

Levels are exact in bfloat16, and counts of up to 2**24 in float32.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax


def take(table: jax.Array | np.ndarray, index: jax.Array) -> jax.Array:
    """`table[index]`, in the way that suits the platform."""
    return lax.platform_dependent(
        jnp.asarray(table), index, tpu=_take_one_hot, default=lambda table, index: table[index]
    )


def _take_one_hot(table: jax.Array, index: jax.Array) -> jax.Array:
    chosen = jax.nn.one_hot(index, len(table), dtype=bool)
    if table.dtype == jnp.uint8:
        rows = jnp.tensordot(chosen.astype(jnp.bfloat16), table.astype(jnp.bfloat16), axes=1)
        return rows.astype(jnp.uint8)
    chosen = chosen.reshape(*chosen.shape, *[1] * (table.ndim - 1))
    rows = jnp.where(chosen, lax.broadcast(table, index.shape), jnp.zeros((), table.dtype))
    return rows.sum(axis=index.ndim, dtype=table.dtype)


def histogram_by_products(image: jax.Array) -> jax.Array:
    """A level is a row and a column of a 16x16 square: 32 comparisons a pixel and not 256."""
    levels = image.transpose(2, 0, 1)[:, None]
    sixteen = jnp.arange(16, dtype=jnp.uint8)[None, :, None, None]
    rows, columns = ((half == sixteen).astype(jnp.bfloat16) for half in (levels >> 4, levels & 15))
    square = jnp.einsum("cihw,cjhw->cij", rows, columns, preferred_element_type=jnp.float32)
    return square.reshape(-1, 256).astype(jnp.uint32)


def look_up_by_selects(image: jax.Array, table: jax.Array) -> jax.Array:
    """The table is 64 words. Each of a level's six high bits halves them, and two pick a byte."""
    levels, words = image.astype(jnp.uint32), words_of(table.reshape(-1, 64, 4))
    options = [jnp.broadcast_to(words[:, index], image.shape) for index in range(64)]
    for bit in range(2, 8):
        is_set = (levels >> bit) & 1 == 1
        options = list(map(partial(lax.select, is_set), options[1::2], options[::2]))
    return (options[0] >> 8 * (levels & 3)).astype(jnp.uint8)


def words_of(levels: jax.Array) -> jax.Array:
    """The last axis, of up to four bytes, as one word with the first byte lowest."""
    places = 8 * lax.broadcasted_iota(jnp.uint32, levels.shape, levels.ndim - 1)
    return jnp.sum(levels.astype(jnp.uint32) << places, axis=-1, dtype=jnp.uint32)
