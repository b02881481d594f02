"""Pixels with more than 8 bits: measuring one scale for a dataset, and putting values on it.

After that, an image's dtype says what white is: 255 for uint8, 65535 for uint16 and 1 for float32.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from aajax.errors import InputError

ROUNDING = 0.4 / 255  # how far a float may lie outside its range, as 1.0000001 does outside 0..1

_NEARLY_BLACK = 1 / 16  # the brightest that 12 bits get in a range of 16
_LARGEST = 1e30  # Values such as -3.4e38 mark missing pixels.
_MAX_OVERSHOOT = 0.25  # of an image's mean, as a share of the scale
_HALFWAY = 16  # the ratio that is as far from 1 as from 255
_NEARLY_OPAQUE = 0.9


@dataclass(frozen=True)
class PixelScale:
    """How stored values become the pixels of a dataset.

    Attributes:
        dtype: that of the pixels.
        limits: the stored values of black and white. None for ordinary 8-bit data.
        mean: of the stored values that it was measured on.
        has_stated_ranges: whether it was measured among files that state their own range, as every
            8-bit file does. Such files then keep that range.
    """

    dtype: Literal["uint8", "uint16", "float32"] = "uint8"
    limits: tuple[float, float] | None = None
    mean: float = field(default=0.0, compare=False)
    has_stated_ranges: bool = field(default=False, compare=False)

    def __post_init__(self) -> None:
        if self.limits and not -math.inf < self.limits[0] < self.limits[1] < math.inf:
            raise ValueError("the limits of a pixel scale must be finite, with the lower first")

    @property
    def usual_white(self) -> int | None:
        """White in the stored values, if they are ordinary images in one of the usual ranges."""
        if not self.limits or self.limits[0] < 0:
            return None
        if (self.dtype, self.limits) == ("uint8", (0, 65535)):
            return 65535
        return 1 if self.limits[1] <= 1 else 255 if 32 < self.limits[1] <= 255 else None

    def other_white(self, found: "Extent") -> int | None:
        """Returns 1 or 255 if these values are in that usual range, and the scale in another."""
        own = self.usual_white
        if not own or found.high <= 0 or not found.fits(255):
            return None
        if found.fits(1):
            # With one hot pixel, floats from 0 to 1 get a larger scale too, but not a larger mean.
            return 1 if own > 1 and _HALFWAY * found.mean < self.mean else None
        is_bright = found.high > 32 and found.mean > min(_HALFWAY * self.mean, 1)
        return 255 if own == 65535 or (own == 1 and (found.is_whole or is_bright)) else None

    def apply(self, values: np.ndarray, white: float | None = None) -> np.ndarray:
        """Returns the pixels, clipped to the scale. `white` is the top of a stated range."""
        white = 255 if values.dtype == np.uint8 else white
        low, high = (0, white) if white else self.limits or (0, white_of(values.dtype))
        if white and self.limits and self.usual_white and not self.has_stated_ranges:
            low, high = (limit * white / self.usual_white for limit in self.limits)
        top = white_of(self.dtype)
        if (low, high) == (0, top) and values.dtype == self.dtype != "float32":
            return values
        scaled = np.subtract(values, low, dtype=np.float32)
        scaled *= np.float32(top / (high - low))
        return rounded(scaled, self.dtype)

    def misfit(self, found: "Extent") -> str | None:
        """Says why values of this extent were saved on another scale, if they clearly were."""
        assert self.limits
        low, high = self.limits
        is_outside = abs((found.mean - low) / (high - low) - 0.5) > 0.5 + _MAX_OVERSHOOT
        is_far_lower = _HALFWAY * found.mean < abs(self.mean)
        is_fractions = found.is_fractions and (self.dtype != "float32" or is_far_lower)
        is_bytes = found.fits(255) and found.high > 32 and low >= 0 and self.mean > 4 * 255
        if is_outside or (high - low > 32 and is_fractions) or is_bytes or self.other_white(found):
            return f"{found.describe()}, but the model's scale is {low:g} to {high:g}"
        return None

    def misfit_of_stated(self) -> str | None:
        """Says why images that state their own range, as 8-bit ones do, have no place on it."""
        if not self.limits or self.has_stated_ranges or self.usual_white:
            return None
        low, high = self.limits
        if low == 0 and self.dtype != "float32":  # White is the top of a bit depth on both.
            return None
        return (
            f"8 bits or another fixed range, but the model's scale is {low:g} to {high:g}; convert "
            "the values as those of its training images were"
        )

    def describe(self) -> str:
        assert self.limits
        low, high = self.limits
        return f"Pixel values are scaled from {low:g} (black) to {high:g} (white), as {self.dtype}."


EIGHT_BITS = PixelScale()


class Extent(NamedTuple):
    """What some stored values are like."""

    low: float
    high: float
    mean: float
    size: int
    is_whole: bool

    @classmethod
    def of(cls, values: np.ndarray) -> "Extent":
        """Raises an `InputError`, for the caller to add a name to, if a value is missing."""
        low, high = float(values.min()), float(values.max())
        if not (math.isfinite(low) and math.isfinite(high)):
            raise InputError("NaN or infinity")
        if max(-low, high) > _LARGEST:
            raise InputError(f"{max(low, high, key=abs):.2g}, which stands for a missing value")
        is_whole = values.dtype.kind != "f" or bool((values == np.rint(values)).all())
        return cls(low, high, float(values.mean(dtype=np.float64)), values.size, is_whole)

    @classmethod
    def joined(cls, parts: Iterable["Extent"]) -> "Extent":
        lows, highs, means, sizes, wholes = zip(*parts, strict=True)
        mean = float(np.average(means, weights=sizes))
        return cls(min(lows), max(highs), mean, sum(sizes), all(wholes))

    @property
    def is_fractions(self) -> bool:
        return self.fits(1) and not self.is_whole

    def fits(self, white: float) -> bool:
        return self.low >= -ROUNDING * white and self.high <= (1 + ROUNDING) * white

    def describe(self) -> str:
        return f"values from {self.low:.6g} to {self.high:.6g}"

    def scale(self) -> PixelScale:
        """Returns a scale that keeps every value, in the smallest dtype that does.

        Values that start near zero go from zero to a round number, such as 4095 or 1, so that
        other images from the same instrument fit too.
        """
        low, high = self.low, self.high
        if high > 0 and (-ROUNDING * high <= low <= high / 2 or low == high):
            if self.is_whole:
                low, high = 0, 2 ** int(high).bit_length() - 1
            else:
                power = 2.0 ** math.ceil(math.log2(high / (1 + ROUNDING)))
                low, high = 0, 255 if power == 256 and self.fits(255) else power
        if high - low < max(abs(low), 1 / _LARGEST) * 2**-20:  # a single value
            high = low + max(abs(low), 1)
        limits = float(low), float(high)
        if self.is_whole and high - low <= 65535:
            return PixelScale("uint8" if high - low <= 255 else "uint16", limits, self.mean)
        return PixelScale("float32", limits, self.mean)


def white_of(dtype: Any) -> int:
    """Returns the usual value of white. It is 65535 for all integers of more than 8 bits."""
    return 255 if np.dtype(dtype) == np.uint8 else 1 if np.dtype(dtype).kind == "f" else 65535


def rounded(values: np.ndarray, dtype: Any) -> np.ndarray:
    """Returns floats as pixels of this dtype, clipped to its range."""
    clipped = values.clip(0, white_of(dtype))
    return (clipped if np.dtype(dtype).kind == "f" else np.rint(clipped)).astype(dtype, copy=False)


def too_dark(brightest: float, mean: Sequence[float]) -> str | None:
    """Says why a model of 8-bit images cannot take deeper ones that reach only this share.

    `mean` is that of the model's training images, which may have been as dark.
    """
    if brightest > _NEARLY_BLACK or max(mean) <= _NEARLY_BLACK:
        return None
    return (
        "values in the lowest sixteenth of their range, which are nearly black to a model of "
        "8-bit images; convert them to 8 bits as its training images were"
    )


def looks_like_a_band(channel: np.ndarray) -> bool:
    """Tells a measurement from alpha, in which most pixels are transparent or nearly opaque."""
    top = channel.max()
    is_alpha = (channel == 0) | (channel == top)
    if channel.dtype.kind == "u":  # A camera of 12 bits may write 4095 for opaque.
        opaque = next((each for each in (255, 1023, 4095, 16383) if top == each), None)
        is_alpha |= channel >= _NEARLY_OPAQUE * (opaque or white_of(channel.dtype))
    elif top <= 1:
        is_alpha |= channel >= _NEARLY_OPAQUE
    return bool(is_alpha.mean() < 0.5)


def has_texture(channel: np.ndarray) -> bool:
    """Tells a measurement from a drawn fade or shadow, which is smooth apart from rounding."""
    bends = np.abs(np.diff(channel.astype(np.float32), 2))
    return bool(bends.size and np.mean(bends > max(channel.max() / 255, 1)) > 0.25)
