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


def equalize_table(image: jax.Array) -> jax.Array:
    """Spreads each channel's cumulative histogram evenly, leaving out its highest level."""
    channels = image.shape[-1]
    counts = jnp.zeros(channels * 256, jnp.uint32)
    counts = counts.at[_table_positions(image)].add(1, mode="promise_in_bounds")
    counts = counts.reshape(channels, 256)
    below = jnp.cumsum(counts, axis=1) - counts
    _, high = _extremes(image)
    step = jnp.take_along_axis(below, high, axis=1, mode="promise_in_bounds") // 255
    spread = jnp.minimum((below + step // 2) // jnp.maximum(step, 1), 255)
    return jnp.where(step > 0, spread.astype(jnp.uint8), identity_table(channels))


def autocontrast_table(image: jax.Array) -> jax.Array:
    """Stretches each channel so that its darkest level is 0 and its lightest 255."""
    identity = identity_table(image.shape[-1])
    low, high = _extremes(image)
    level = jnp.clip(identity.astype(jnp.uint32), low, high)
    stretched, remainder = jnp.divmod((level - low) * 255, jnp.maximum(high - low, 1))
    falls_short = (jnp.asarray(_shortfalls())[low, high] >> (stretched // 15)) & 1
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
    (low, high) such results are at least 15 apart, so bit r // 15 of entry [low, high] marks it.
    """
    low, high = np.indices((256, 256))
    span = np.maximum(high - low, 1)
    scale = 255 / span
    marks = np.zeros((256, 256), np.uint32)
    for result in {*range(0, 256, 15), *range(0, 256, 17)}:
        above_low, remainder = np.divmod(result * span, 255)
        short = (remainder == 0) & ((low + above_low) * scale - low * scale < result)
        marks[short] |= 1 << (result // 15)
    return marks


def _table_positions(image: jax.Array) -> jax.Array:
    return image.astype(jnp.uint32) + 256 * lax.broadcasted_iota(jnp.uint32, image.shape, 2)


CURVES: dict[str, Callable[[jax.Array, jax.Array], jax.Array]] = {
    "Invert": lambda levels, _: invert(levels),
    "Solarize": solarize,
    "Posterize": posterize,
}
TABLES: dict[str, Callable[[jax.Array], jax.Array]] = {
    "AutoContrast": autocontrast_table,
    "Equalize": equalize_table,
}
