"""The operations that send each level of a channel to another level.

A curve depends on its argument alone, so it applies to pixels and to a table's entries alike.
AutoContrast and Equalize depend on the image, and give a table of shape (channels, 256).
"""

from collections.abc import Callable
from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from aajax.ops.indexing import take, words_of


def invert(levels: jax.Array) -> jax.Array:
    return ~levels


def solarize(levels: jax.Array, threshold: jax.Array) -> jax.Array:
    return jnp.where(levels.astype(jnp.float32) >= threshold, ~levels, levels)


def posterize(levels: jax.Array, bits: jax.Array) -> jax.Array:
    return levels & (0xFF00 >> bits.astype(jnp.int32)).astype(jnp.uint8)


def identity_table(channels: int) -> jax.Array:
    return lax.broadcasted_iota(jnp.uint8, (channels, 256), 1)


def look_up(image: jax.Array, table: jax.Array) -> jax.Array:
    return table.ravel().at[_table_positions(image)].get(mode="promise_in_bounds")


def histogram(image: jax.Array) -> jax.Array:
    counts = jnp.zeros(image.shape[-1] * 256, jnp.uint32)
    return counts.at[_table_positions(image)].add(1, mode="promise_in_bounds").reshape(-1, 256)


def histogram_by_planes(image: jax.Array) -> jax.Array:
    """A CPU writes a scatter's positions out first; as levels, they take a quarter of the room."""
    pixels = image.reshape(-1, image.shape[-1])
    zeros, ones = jnp.zeros(256, jnp.uint32), jnp.ones(len(pixels), jnp.uint32)
    each = lax.ScatterDimensionNumbers((), (0,), (0,))
    planes = jnp.split(pixels, pixels.shape[1], axis=1)
    return jnp.stack([lax.scatter_add(zeros, plane, ones, each) for plane in planes])


def equalize_table(counts: jax.Array) -> jax.Array:
    """Spreads each channel's cumulative histogram evenly, leaving out its highest level."""
    below = jnp.cumsum(counts, axis=1) - counts
    step = jnp.max(jnp.where(counts > 0, below, 0), axis=1, keepdims=True) // 255
    spread = jnp.minimum((below + step // 2) // jnp.maximum(step, 1), 255)
    return jnp.where(step > 0, spread.astype(jnp.uint8), identity_table(len(counts)))


def autocontrast_table(image: jax.Array) -> jax.Array:
    """Stretches each channel so that its darkest level is 0 and its lightest 255."""
    identity = identity_table(image.shape[-1])
    low, high = _extremes(image)
    level = jnp.clip(identity.astype(jnp.uint32), low, high)
    stretched, remainder = jnp.divmod((level - low) * 255, jnp.maximum(high - low, 1))
    marks = jnp.where(
        (identity.astype(jnp.uint32) == high)[:, None], take(_shortfalls(), low[:, 0]), 0
    ).max(axis=2)
    falls_short = (words_of(marks)[:, None] >> (stretched // 15)) & 1
    stretched -= jnp.where(remainder == 0, falls_short, 0)
    return jnp.where(high > low, stretched.astype(jnp.uint8), identity)


def _extremes(image: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Each channel's lowest and highest level, in one sweep along the axis that vectorises."""
    planes = image.reshape(-1, image.shape[-1]).T
    low, high = lax.reduce(
        (planes, planes),
        (np.uint8(255), np.uint8(0)),
        lambda one, other: (jnp.minimum(one[0], other[0]), jnp.maximum(one[1], other[1])),
        dimensions=(1,),
    )
    return low.astype(jnp.uint32)[:, None], high.astype(jnp.uint32)[:, None]


@cache
def _shortfalls() -> np.ndarray:
    """Where Pillow's AutoContrast, in float64, ends one level below the exact result.

    That happens only when the exact result r is a whole number and a multiple of 15 or 17. For one
    (low, high) such results are at least 15 apart, so bit r // 15 of three bytes marks it. The
    table is indexed by [low, byte, high].
    """
    low, high = np.indices((256, 256))
    span = np.maximum(high - low, 1)
    scale = 255 / span
    marks = np.zeros((256, 256), np.uint32)
    for result in {*range(0, 256, 15), *range(0, 256, 17)}:
        above_low, remainder = np.divmod(result * span, 255)
        short = (remainder == 0) & ((low + above_low) * scale - low * scale < result)
        marks[short] |= 1 << (result // 15)
    return np.stack([marks >> shift for shift in (0, 8, 16)], axis=1).astype(np.uint8)


def _table_positions(image: jax.Array) -> jax.Array:
    return image.astype(jnp.uint32) + 256 * lax.broadcasted_iota(jnp.uint32, image.shape, 2)


CURVES: dict[str, Callable[[jax.Array, jax.Array], jax.Array]] = {
    "Invert": lambda levels, _: invert(levels),
    "Solarize": solarize,
    "Posterize": posterize,
}
# From an image and a way to take its histogram.
TABLES: dict[str, Callable[[jax.Array, Callable[[jax.Array], jax.Array]], jax.Array]] = {
    "AutoContrast": lambda image, _: autocontrast_table(image),
    "Equalize": lambda image, histogram: equalize_table(histogram(image)),
}
