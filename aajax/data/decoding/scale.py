"""The scale of a dataset: which stored values are black and white.

Files and arrays take the same three steps. Each is measured once. From those measurements, new
data gets a scale, and data for a trained model is checked against the model's scale. Then
`PixelScale.convert` makes the pixels, whose dtype says what white is: 255, 65535 or 1.0.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np

from aajax.data.decoding.measurement import LARGEST, ROUNDING, Measurement, white_of
from aajax.data.names import some
from aajax.errors import InputError

# With a smaller share of deep files, as among photos from the web, a dataset stays 8-bit.
MIN_DEEP_SHARE = 0.01

_MAX_OVERSHOOT = 0.25  # how far a mean may lie outside a scale, as a share of the scale
_FOUR_BITS = 16  # the ratio between 8 and 12 bits, or 12 and 16. It is also halfway from 1 to 255.
_MAX_DARKENING = 4  # of a mean. It is halfway from no change to `_FOUR_BITS`.


@dataclass(frozen=True)
class PixelScale:
    """How stored values become the pixels of a dataset. Workdirs store these fields.

    Attributes:
        dtype: that of the pixels.
        limits: the stored values of black and white. None for ordinary 8-bit data.
        mean: of the stored values that the scale was measured on, or 0 if it is not known.
        has_stated_ranges: whether that data had files with a fixed range, as 8-bit files have.
            Such files then keep their own white.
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
        """1, 255 or 65535 if the scale is one of ordinary images in that range, and else None."""
        if not self.limits or self.limits[0] < 0:
            return None
        if (self.dtype, self.limits) == ("uint8", (0, 65535)):
            return 65535
        return 1 if self.limits[1] <= 1 else 255 if 32 < self.limits[1] <= 255 else None

    def convert(self, values: np.ndarray, white: float | None = None) -> np.ndarray:
        """Returns the pixels, clipped to the scale. `white` is given if the range is fixed."""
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

    def with_usual_range(self, array: Measurement) -> Measurement:
        """Fixes an array's white if it is in 0..1 or 0..255, and the scale in another such range.

        Arrays of the same images come in both of these forms, so a model takes either.
        """
        own = self.usual_white
        if not own or array.high <= 0 or not array.fits(255):
            return array
        if array.white == 255:  # uint8
            white, differs = 255, True
        elif array.fits(1):
            # One hot pixel gives floats from 0 to 1 a larger scale too, but not a larger mean.
            white, differs = 1, own > 1 and _FOUR_BITS * array.mean < self.mean
        else:
            is_bright = array.high > 32 and array.mean > min(_FOUR_BITS * self.mean, 1)
            white, differs = 255, own == 65535 or (own == 1 and (array.is_whole or is_bright))
        return array._replace(white=white, is_fixed=True) if differs else array

    def require_fit(self, parts: Mapping[str, Measurement]) -> None:
        """Refuses named files or arrays that were saved on another scale than this model's.

        They are judged together, because a single dark image looks like one with fewer bits.
        """
        fixed = [name for name, part in parts.items() if part.is_fixed]
        if fixed and not self._takes_fixed_ranges:
            raise InputError(
                f"{_subject(fixed)} 8 bits or another fixed range, but {self._range}. Save the "
                "values in the same way as those of the training images."
            )
        others = {name: part for name, part in parts.items() if not part.is_fixed}
        if others and (fault := self._fault(Measurement.joined(others.values()))):
            raise InputError(f"{_subject(list(others))} {fault}")
        for name, part in others.items() if not self.limits else ():
            if not part.fits(part.white):
                raise InputError(
                    f"{name} has {part.describe()}, but the model was trained on 8-bit images. "
                    "Give them as 0..255, or as floats in 0..1."
                )

    def describe(self) -> str:
        assert self.limits
        low, high = self.limits
        return f"Pixel values are scaled from {low:g} (black) to {high:g} (white), as {self.dtype}."

    @property
    def _range(self) -> str:
        assert self.limits
        return f"the model's scale is {self.limits[0]:g} to {self.limits[1]:g}"

    @property
    def _takes_fixed_ranges(self) -> bool:
        """An 8-bit image has no place on a scale such as that of CT scans or z-scores."""
        is_bit_depth = not self.limits or (self.limits[0] == 0 and self.dtype != "float32")
        return is_bit_depth or self.has_stated_ranges or self.usual_white is not None

    def _fault(self, found: Measurement) -> str | None:
        """Says why these values are too low or too high for the scale, if they clearly are."""
        low, high = self.limits or (0, found.white)
        mean = self.mean if self.limits else self.mean * found.white / 255
        is_far_lower = 0 < found.peak <= max(-low, high) / _FOUR_BITS
        is_far_lower &= _MAX_DARKENING * abs(found.mean) < abs(mean)
        if not self.limits:
            if found.has_8_bit_levels or not is_far_lower:
                return None
            return (
                f"{found.describe()}, which are nearly black to a model of 8-bit images. Convert "
                "them to 8 bits in the same way as its training images."
            )
        is_outside = abs((found.mean - low) / (high - low) - 0.5) > 0.5 + _MAX_OVERSHOOT
        if is_outside or (found.is_fractions and self.dtype != "float32" and high - low > 32):
            return f"{found.describe()}, but {self._range}."
        if is_far_lower:
            return (
                f"{found.describe()}, but {self._range}. If the images are only dark, give them "
                "together with brighter ones."
            )
        return None


EIGHT_BITS = PixelScale()


def scale_of_values(found: Measurement) -> PixelScale:
    """Returns a scale that keeps every value, in the smallest dtype that does.

    Values that start near zero go from zero to a round number, such as 4095 or 1, so that other
    images from the same instrument fit too.
    """
    low, high = found.low, found.high
    if high > 0 and (-ROUNDING * high <= low <= high / 2 or low == high):
        if found.is_whole:
            low, high = 0, 2 ** int(high).bit_length() - 1
        else:
            power = 2.0 ** math.ceil(math.log2(high / (1 + ROUNDING)))
            low, high = 0, 255 if power == 256 and found.fits(255) else power
    if high - low < max(abs(low), 1 / LARGEST) * 2**-20:  # a single value
        high = low + max(abs(low), 1)
    limits = float(low), float(high)
    if found.is_whole and high - low <= 65535:
        return PixelScale("uint8" if high - low <= 255 else "uint16", limits, found.mean)
    return PixelScale("float32", limits, found.mean)


def scale_of_files(deep: Mapping[str, Measurement], count: int) -> PixelScale:
    """Returns the scale of `count` files. `deep` has those with more than 8 bits, by name."""
    if all(file.has_8_bit_levels for file in deep.values()):
        return EIGHT_BITS
    fixed = [file.white for file in deep.values() if file.is_fixed]
    others = {name: file for name, file in deep.items() if not file.is_fixed}
    integers = [name for name, file in others.items() if file.white > 1]
    fractions = [name for name, file in others.items() if file.is_fractions]
    if integers and fractions:
        raise InputError(
            f"{fractions[0]} has floats from 0 to 1 and {integers[0]} has integers, so they cannot "
            "share one scale. Save all files in one of the two ways."
        )
    if others:
        scale = scale_of_values(Measurement.joined(others.values()))
    else:
        scale = PixelScale("uint16", (0.0, float(max(fixed))))
    scale = replace(scale, has_stated_ranges=len(others) < count)
    if len(deep) < MIN_DEEP_SHARE * count:
        is_usual = all(scale.limits == (0, file.white) for file in others.values())
        return EIGHT_BITS if is_usual else replace(scale, dtype="uint8")
    # Deep files with a fixed range must keep their levels too.
    return replace(scale, dtype="uint16") if fixed and scale.dtype == "uint8" else scale


def rounded(values: np.ndarray, dtype: Any) -> np.ndarray:
    """Returns floats as pixels of this dtype, clipped to its range."""
    clipped = values.clip(0, white_of(dtype))
    return (clipped if np.dtype(dtype).kind == "f" else np.rint(clipped)).astype(dtype, copy=False)


def _subject(names: list[str]) -> str:
    return f"{some(names, 1)} {'has' if len(names) == 1 else 'have'}"
