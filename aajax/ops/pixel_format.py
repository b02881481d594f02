"""`PixelFormat`: what the numbers and the channels of a batch of images mean."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from numbers import Integral
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from aajax.checks import frozen
from aajax.errors import InputError, short_repr

Fill = int | Sequence[int] | np.ndarray | jax.Array
ValueRange = tuple[float, float]

# How far outside `value_range` a float image may be, as fractions of that range. A bicubic resize
# overshoots by at most 0.45 at sharp edges, and it keeps the mean.
_MAX_OVERSHOOT = 0.5
_MAX_MEAN_OVERSHOOT = 0.1
_MOST_USUAL_BANDS = 16


class PixelFormat(NamedTuple):
    """The default is that of uint8 images without alpha.

    Attributes:
        value_range: the values of black and white.
        has_alpha: whether the last channel is alpha, which moves but is never recolored.
    """

    value_range: ValueRange = (0, 255)
    has_alpha: bool = False

    def colors(self, pixels: jax.Array) -> jax.Array:
        """Returns all channels except alpha."""
        return pixels[..., :-1] if self.has_alpha else pixels

    def with_colors(self, pixels: jax.Array, colors: jax.Array) -> jax.Array:
        """Returns `colors` with the alpha channel of `pixels`, if there is one."""
        return jnp.concatenate([colors, pixels[..., -1:]], axis=-1) if self.has_alpha else colors

    def on_levels(self, function: Callable[..., jax.Array], *images: jax.Array) -> jax.Array:
        """Calls a function of floats from 0 to 255, and gives its result the images' dtype."""
        return self.from_levels(function(*map(self.to_levels, images)), images[0].dtype)

    def to_levels(self, pixels: jax.Array) -> jax.Array:
        low, high = self.value_range
        return jnp.clip((as_floats(pixels) - low) * (255 / (high - low)), 0, 255)

    def from_levels(self, levels: jax.Array, dtype: Any) -> jax.Array:
        low, high = self.value_range
        return rounded_to(jnp.clip(levels * ((high - low) / 255) + low, low, high), dtype)

    def widened(self, images: jax.Array) -> jax.Array:
        """Returns 16-bit floats as float32. A value that is a rounded whole level becomes exact."""
        floats = as_floats(images)
        if floats.dtype == images.dtype:
            return floats
        nearest = self.from_levels(jnp.round(self.to_levels(floats)), floats.dtype)
        bits = jnp.finfo(images.dtype)
        is_level = jax.lax.reduce_precision(nearest, bits.nexp, bits.nmant) == floats
        return jnp.where(is_level, nearest, floats)

    def fill_for(self, fill: jax.Array, dtype: Any) -> jax.Array:
        """Returns a color that `fill_color` gave as pixels of this format."""
        return fill if dtype == jnp.uint8 else self.from_levels(jnp.float32(fill), dtype)


def as_floats(pixels: jax.Array) -> jax.Array:
    return pixels if pixels.dtype == jnp.float64 else pixels.astype(jnp.float32)


def rounded_to(values: jax.Array, dtype: Any) -> jax.Array:
    """Casts floats. For uint8 and uint16, it rounds and clips them first."""
    if jnp.issubdtype(dtype, jnp.floating):
        return values.astype(dtype)
    return truncated_to(values + 0.5, dtype)


def truncated_to(values: jax.Array, dtype: Any) -> jax.Array:
    """Rounds floats down, and clips them to an unsigned type."""
    return jnp.clip(floor_of(values), 0, jnp.iinfo(dtype).max).astype(dtype)


def floor_of(values: jax.Array) -> jax.Array:
    """Rounds floats of less than 2**22 down to int32.

    Adding 1.5 * 2**23 moves a whole number into the low bits of a float. Unlike a cast, which must
    handle NaN and overflow, that vectorizes on a CPU.
    """
    shifted = jnp.floor(values).astype(jnp.float32) + 1.5 * 2**23
    return jax.lax.bitcast_convert_type(shifted, jnp.int32) - 0x4B400000


def pixel_format(images: Any, value_range: ValueRange | None, bands: int | None) -> PixelFormat:
    """Checks the arguments that describe the images."""
    has_alpha = images.shape[-1] == 4 and bands is None
    return PixelFormat(_checked_range(value_range, images.dtype), has_alpha)


def full_range(dtype: Any) -> ValueRange:
    """Black and white in images that use all of their dtype, as those of aajax's datasets do."""
    return (0, 1) if jnp.issubdtype(dtype, jnp.floating) else (0, jnp.iinfo(dtype).max)


def require_range(images: Any, value_range: ValueRange | None, user: str) -> None:
    """uint16 often holds 10, 12 or 14 bits, so its white is never assumed."""
    if images.dtype == jnp.uint16 and value_range is None:
        raise InputError(
            f"{user} needs the values of black and white in uint16 images; pass "
            "`value_range=(0, 4095)` for 12 bits, `value_range=(0, 65535)` for 16, or your own"
        )


def is_black(fill: Any) -> bool:
    """Whether a fill is surely 0, which is the same value at any number of bits."""
    return not isinstance(fill, jax.core.Tracer) and not np.any(fill)


def _checked_range(value_range: ValueRange | None, dtype: np.dtype) -> ValueRange:
    if value_range is None:
        return full_range(dtype)
    try:
        low, high = map(float, value_range)
    except (TypeError, ValueError):
        raise TypeError(
            f"`value_range` must be two fixed numbers, like (-1, 1); got {short_repr(value_range)}"
        ) from None
    if not -math.inf < low < high < math.inf:
        raise ValueError(f"`value_range` must be finite, with the lower first; got {value_range}")
    if dtype == jnp.uint8 and (low, high) != (0, 255):
        raise ValueError(f"uint8 images are 0 to 255, so leave out `value_range={value_range}`")
    if dtype == jnp.uint16 and (low < 0 or high >= 2**16):
        raise ValueError(f"`value_range` of uint16 images must be within 0 to 65535: {value_range}")
    return low, high


def fill_color(fill: Fill, channels: int, has_alpha: bool | None = None) -> Any:
    """Returns `fill` as uint8, for all channels or for each. Alpha gets 0 unless it is given."""
    has_alpha = channels == 4 if has_alpha is None else has_alpha
    traced = any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(fill))
    arrays: Any = jnp if traced else np  # NumPy starts no backend
    color, got = arrays.asarray(fill), f"got {short_repr(fill)}"
    if color.dtype.kind not in "iuf":
        raise TypeError(f"`fill` must be a number, or one number for each channel; {got}")
    if not traced and not np.isin(color, np.arange(256)).all():
        raise InputError(f"`fill` must be whole numbers from 0 to 255, even for floats; {got}")
    if color.shape not in ((), (1,), (channels - has_alpha,), (channels,)):
        raise InputError(f"`fill` must be one value or {channels}, one for each channel; {got}")
    if has_alpha and color.size < channels:
        color = arrays.pad(arrays.broadcast_to(color, (3,)), (0, 1))
    return (jnp.clip(color.astype(jnp.float32), 0, 255) if traced else color).astype(np.uint8)


def checked_fill(fill: Fill) -> Any:
    """Returns a fill in a hashable form. Its length can be checked only against the images."""
    fill_color(fill, np.size(fill), has_alpha=False)
    return frozen(fill)


def check_bands(bands: object, shape: tuple[int, ...]) -> None:
    """Refuses a shape whose last axis is unlikely to be channels, unless `bands` says it is."""
    if bands is not None:
        if not isinstance(bands, Integral) or bands != shape[-1]:
            raise ValueError(
                f"`bands={short_repr(bands)}` must be the length of the last axis of {shape}"
            )
        return
    first, middle, last = shape[-3:]
    is_channels_first = first != middle and (first <= 4 or middle == last or 2 * first <= last)
    may_be_a_side = last > _MOST_USUAL_BANDS
    is_channels_first |= may_be_a_side and first < min(middle, last)
    may_lack_channels = len(shape) == 3 and (may_be_a_side or last >= min(first, middle))
    if last > 4 and (is_channels_first or may_lack_channels):
        raise ValueError(
            f"images must be NHWC, HWC or NTHWC, and shape {shape} does not look so; move the "
            "channels last, or give grayscale images an axis with images[..., None]. "
            f"If they do have {last} channels, pass `bands={last}`"
        )


def check_values(images: jax.Array | np.ndarray, value_range: ValueRange) -> None:
    """Refuses images that are outside `value_range`. Traced values cannot be checked."""
    if images.dtype == jnp.uint8 or isinstance(images, jax.core.Tracer) or images.size == 0:
        return
    is_wrong = _any_out_of_range(images, value_range)
    if isinstance(is_wrong, jax.core.Tracer) or not is_wrong:
        return
    low, high = float(images.min()), float(images.max())
    if not math.isfinite(low + high):
        raise ValueError("the images contain NaN or infinity")
    advice = "`value_range=(0, 255)` or `value_range=(-1, 1)`, and augment before you standardize"
    raise ValueError(
        f"the images have values from {low:.4g} to {high:.4g}, but `value_range` is "
        f"({value_range[0]:g}, {value_range[1]:g}). Pass the values of black and white, such as "
        + ("`value_range=(0, 4095)` for 12 bits" if images.dtype == jnp.uint16 else advice)
    )


def nan_if_out_of_range(result: jax.Array, images: jax.Array, value_range: ValueRange) -> jax.Array:
    """Makes an image NaN if it is out of range, since under jit that cannot raise an error."""
    if not jnp.issubdtype(images.dtype, jnp.floating):
        return result
    is_wrong = _out_of_range(images, value_range)[..., None, None, None]
    return jnp.where(is_wrong, images + jnp.nan, result)  # which also has the images' sharding


@partial(jax.jit, static_argnames="value_range")
def _any_out_of_range(images: jax.Array, value_range: ValueRange) -> jax.Array:
    return _out_of_range(images, value_range).any()


def _out_of_range(images: jax.Array, value_range: ValueRange) -> jax.Array:
    """Returns, for each image, whether it is too far outside the range to be clipped."""
    low, high = value_range
    centered = (images.astype(jnp.float32) - (low + high) / 2) * (1 / (high - low))
    # Written so that NaN is out of range.
    is_near = jnp.all(jnp.abs(centered) <= 0.5 + _MAX_OVERSHOOT, axis=(-3, -2, -1))
    mean_is_near = jnp.abs(centered.mean(axis=(-3, -2, -1))) <= 0.5 + _MAX_MEAN_OVERSHOOT
    return ~(is_near & mean_is_near)
