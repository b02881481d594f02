"""The operations that map each level (0 to 255) of a channel to another level."""

import math
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from aajax.policy.operations.kinds import Curve, Indexing, Lookup, Magnitude


def _image_ops() -> Any:
    from PIL import ImageOps

    return ImageOps


def identity_table(channels: int) -> jax.Array:
    return lax.broadcasted_iota(jnp.uint8, (channels, 256), 1)


INVERT = Curve(
    name="Invert",
    magnitude=None,
    curve=lambda pixels, _: ~pixels,
    pillow=lambda image, _: _image_ops().invert(image),
)

SOLARIZE = Curve(
    name="Solarize",
    magnitude=Magnitude(
        value=lambda at: float(at.scale.threshold(at.level)),
        label=lambda threshold, _: f"from level {math.ceil(threshold)}",
    ),
    curve=lambda pixels, limit: jnp.where(pixels.astype(jnp.float32) >= limit, ~pixels, pixels),
    pillow=lambda image, limit: _image_ops().solarize(image, limit),
)

POSTERIZE = Curve(
    name="Posterize",
    magnitude=Magnitude(
        value=lambda at: at.scale.bits(at.level), label=lambda bits, _: f"{bits} bits"
    ),
    curve=lambda pixels, bits: pixels & (0xFF00 >> bits.astype(jnp.int32)).astype(jnp.uint8),
    pillow=lambda image, bits: _image_ops().posterize(image, bits),
)


def _equalize_table(image: jax.Array, _: jax.Array, indexing: Indexing) -> jax.Array:
    """Makes each channel's cumulative histogram linear. Like Pillow, ignores its highest level."""
    counts = indexing.histogram(image)
    below = jnp.cumsum(counts, axis=1) - counts
    step = jnp.max(jnp.where(counts > 0, below, 0), axis=1, keepdims=True) // 255
    spread = jnp.minimum((below + step // 2) // jnp.maximum(step, 1), 255)
    return jnp.where(step > 0, spread.astype(jnp.uint8), identity_table(len(counts)))


EQUALIZE = Lookup(
    name="Equalize",
    magnitude=None,
    table=_equalize_table,
    pillow=lambda image, _: _image_ops().equalize(image),
)


def _autocontrast_table(image: jax.Array, _: jax.Array, indexing: Indexing) -> jax.Array:
    """Stretches each channel so that its darkest level becomes 0 and its lightest 255."""
    identity = identity_table(image.shape[-1])
    low, high = _min_and_max(image)
    level = jnp.clip(identity.astype(jnp.uint32), low, high)
    stretched, remainder = jnp.divmod((level - low) * 255, jnp.maximum(high - low, 1))
    is_high = (identity.astype(jnp.uint32) == high)[:, None]
    flag_bytes = jnp.where(is_high, indexing.take(_rounding_errors(), low[:, 0]), 0).max(axis=2)
    shifts = 8 * lax.broadcasted_iota(jnp.uint32, flag_bytes.shape, 1)
    flags = jnp.sum(flag_bytes.astype(jnp.uint32) << shifts, axis=1, dtype=jnp.uint32)
    is_one_lower = (flags[:, None] >> (stretched // 15)) & 1
    stretched -= jnp.where(remainder == 0, is_one_lower, 0)
    return jnp.where(high > low, stretched.astype(jnp.uint8), identity)


def _min_and_max(image: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Each channel's lowest and highest level, in one pass along an axis that vectorizes."""
    planes = image.reshape(-1, image.shape[-1]).T
    low, high = lax.reduce(
        (planes, planes),
        (np.uint8(255), np.uint8(0)),
        lambda one, other: (jnp.minimum(one[0], other[0]), jnp.maximum(one[1], other[1])),
        dimensions=(1,),
    )
    return low.astype(jnp.uint32)[:, None], high.astype(jnp.uint32)[:, None]


@cache
def _rounding_errors() -> np.ndarray:
    """Flags the cases where Pillow's float64 AutoContrast is one level below the exact result.

    That happens only when the exact result r is a whole number and a multiple of 15 or 17. For one
    (low, high) such results are at least 15 apart, so bit r // 15 of three bytes flags it. The
    table is indexed by [low, byte, high].
    """
    low, high = np.indices((256, 256))
    span = np.maximum(high - low, 1)
    scale = 255 / span
    flags = np.zeros((256, 256), np.uint32)
    for result in {*range(0, 256, 15), *range(0, 256, 17)}:
        above_low, remainder = np.divmod(result * span, 255)
        too_low = (remainder == 0) & ((low + above_low) * scale - low * scale < result)
        flags[too_low] |= 1 << (result // 15)
    return np.stack([flags >> shift for shift in (0, 8, 16)], axis=1).astype(np.uint8)


AUTOCONTRAST = Lookup(
    name="AutoContrast",
    magnitude=None,
    table=_autocontrast_table,
    pillow=lambda image, _: _image_ops().autocontrast(image),
)
