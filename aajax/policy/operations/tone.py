"""The operations that map each level (0 to 255) of a channel to another level."""

import math
from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from aajax.policy.operations.continuous import TOLERANCE, channel_range, holds_whole_levels
from aajax.policy.operations.kinds import Curve, Indexing, Lookup, Magnitude
from aajax.policy.ranges import Range


def identity_table(channels: int) -> jax.Array:
    return lax.broadcasted_iota(jnp.uint8, (channels, 256), 1)


INVERT = Curve(
    name="Invert",
    magnitude=None,
    curve=lambda pixels, _: ~pixels,
    continuous=lambda levels, *_: 255 - levels,
)


def _solarize(pixels: jax.Array, limit: jax.Array) -> jax.Array:
    """Compares bytes, because converting each to a float would take longer than all the rest."""
    first = jnp.minimum(jnp.ceil(limit), 255).astype(jnp.uint8)
    return jnp.where((pixels >= first) & (limit <= 255), ~pixels, pixels)


SOLARIZE = Curve(
    name="Solarize",
    magnitude=Magnitude(
        lambda scale: scale.threshold,
        label=lambda threshold, _: f"from level {math.ceil(threshold)}",
    ),
    curve=_solarize,
    continuous=lambda levels, limit, _: jnp.where(
        jnp.round(levels).astype(jnp.float32) >= limit, 255 - levels, levels
    ),
)

SOLARIZE_ADD = Curve(
    name="SolarizeAdd",
    magnitude=Magnitude(
        lambda _: Range(110, rounding=int, limits=(0, 128)), label=lambda add, _: f"{add} levels"
    ),
    curve=lambda pixels, add: jnp.where(pixels < 128, pixels + add.astype(jnp.uint8), pixels),
    continuous=lambda levels, add, _: jnp.where(
        levels < 127.5, levels + add.astype(levels.dtype), levels
    ),
)


def _posterize(pixels: jax.Array, bits: jax.Array) -> jax.Array:
    return pixels & (0xFF00 >> bits.astype(jnp.int32)).astype(jnp.uint8)


def _posterize_levels(levels: jax.Array, bits: jax.Array, _: Indexing) -> jax.Array:
    """Keeping 8 bits changes no 8-bit image, so it leaves a deeper image unchanged too."""
    kept = _posterize(jnp.round(levels).astype(jnp.uint8), bits)
    return jnp.where(bits < 8, kept.astype(levels.dtype), levels)


POSTERIZE = Curve(
    name="Posterize",
    magnitude=Magnitude(lambda scale: scale.bits, label=lambda bits, _: f"{bits} bits"),
    curve=_posterize,
    continuous=_posterize_levels,
)


def _equalize_table(counts: jax.Array, *_: object) -> jax.Array:
    """Makes each channel's cumulative histogram linear. Like Pillow, ignores its highest level."""
    below, total = _cumulative(counts)
    step = total // 255
    spread = jnp.minimum((below + step // 2) // jnp.maximum(step, 1), 255)
    return jnp.where(step > 0, spread.astype(jnp.uint8), identity_table(len(below)))


def _cumulative(counts: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Returns the number of pixels below each level, and below the highest occupied one.

    It sums in rows of 16 levels, because XLA turns `cumsum` and longer sums into many kernels.
    """
    square = counts.reshape(-1, 16, 16)
    row, column, other = (lax.broadcasted_iota(jnp.int32, (1, 16, 16, 16), i) for i in (1, 2, 3))
    in_rows_above = jnp.where(other < row, square.sum(2, counts.dtype)[:, None, None], 0)
    in_own_row = jnp.where(other < column, square[:, :, None], 0)
    below = (in_rows_above + in_own_row).sum(3, counts.dtype).reshape(counts.shape)
    return below, _occupied_range(below, counts)[1]


def _occupied_range(values: jax.Array, counts: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Each channel's least and greatest value among the levels that have pixels, in one pass."""
    most = np.uint32(2**32 - 1)
    low, high = lax.reduce(
        (jnp.where(counts > 0, values, most), jnp.where(counts > 0, values, 0)),
        (most, np.uint32(0)),
        lambda one, other: (jnp.minimum(one[0], other[0]), jnp.maximum(one[1], other[1])),
        dimensions=(1,),
    )
    return low[:, None], high[:, None]


def _equalize_levels(levels: jax.Array, value: jax.Array, indexing: Indexing) -> jax.Array:
    """Counts in 256 bins over each channel's own range, and interpolates within a bin."""
    is_whole, (low, high) = holds_whole_levels(levels), channel_range(levels)
    place = jnp.where(is_whole, jnp.round(levels), _stretch(levels, value, indexing))
    bins = jnp.minimum(place + TOLERANCE, 255).astype(jnp.uint8)
    counts = indexing.histogram(bins)
    below, total = _cumulative(counts)
    rounded = _equalize_table(counts)
    share = 255 / jnp.maximum(total, 1).astype(levels.dtype)
    start = jnp.where(is_whole, rounded.astype(levels.dtype), below.astype(levels.dtype) * share)
    look_up = jax.vmap(indexing.take, in_axes=(0, 2), out_axes=2)
    within = (place - bins.astype(levels.dtype)) * look_up(
        counts.astype(levels.dtype) * share, bins
    )
    return jnp.where(high - low > TOLERANCE, look_up(start, bins) + within, levels)


def _stretch(levels: jax.Array, *_: object) -> jax.Array:
    """A flat channel is left alone, also if float32's rounding has made it slightly uneven."""
    low, high = channel_range(levels)
    return jnp.where(high - low > TOLERANCE, (levels - low) * (255 / (high - low)), levels)


EQUALIZE = Lookup(
    name="Equalize",
    magnitude=None,
    table=_equalize_table,
    continuous=_equalize_levels,
)


def _autocontrast_table(counts: jax.Array, _: jax.Array, indexing: Indexing) -> jax.Array:
    """Stretches each channel so that its darkest level becomes 0 and its lightest 255."""
    identity = identity_table(len(counts)).astype(jnp.uint32)
    low, high = _occupied_range(identity, counts)
    above_low, span = jnp.clip(identity, low, high) - low, jnp.maximum(high - low, 1)
    stretched = lax.div(above_low * 255, jnp.broadcast_to(span, counts.shape))
    of_low = indexing.take(_rounding_errors(), low[:, 0])
    flag_bytes = jax.vmap(indexing.take)(of_low, high).astype(jnp.uint32)
    flags = flag_bytes[..., 0] | flag_bytes[..., 1] << 8 | flag_bytes[..., 2] << 16
    is_one_lower = (flags >> lax.div(stretched, np.uint32(15))) & 1
    stretched -= jnp.where(stretched * span == above_low * 255, is_one_lower, 0)
    return jnp.where(high > low, stretched, identity).astype(jnp.uint8)


@cache
def _rounding_errors() -> np.ndarray:
    """Flags the cases where Pillow's float64 AutoContrast is one level below the exact result.

    That happens only when the exact result r is a whole number and a multiple of 15 or 17. For one
    (low, high) such results are at least 15 apart, so bit r // 15 of three bytes flags it. The
    table is indexed by [low, high, byte].
    """
    low, high = np.indices((256, 256))
    span = np.maximum(high - low, 1)
    scale = 255 / span
    flags = np.zeros((256, 256), np.uint32)
    for result in {*range(0, 256, 15), *range(0, 256, 17)}:
        above_low, remainder = np.divmod(result * span, 255)
        too_low = (remainder == 0) & ((low + above_low) * scale - low * scale < result)
        flags[too_low] |= 1 << (result // 15)
    return np.stack([flags >> shift for shift in (0, 8, 16)], axis=2).astype(np.uint8)


AUTOCONTRAST = Lookup(
    name="AutoContrast",
    magnitude=None,
    table=_autocontrast_table,
    continuous=_stretch,
)
