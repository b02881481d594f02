"""The scale of a dataset: which stored values are black and white.

Files and arrays take the same three steps. Each is measured once. From those measurements, new
data gets a scale, and data for a trained model is checked against the model's scale. Then
`PixelScale.convert` makes the pixels, whose dtype says what white is: 255, 65535 or 1.0.
Missing pixels take no part in a scale, and `convert` fills them.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np

from aajax.data.decoding.markers import LARGEST, NEAREST, can_be_measured, is_missing
from aajax.data.decoding.measurement import DEEP_COLORS, ROUNDING, WIDE_TIFFS, Measurement, white_of
from aajax.data.names import some
from aajax.errors import InputError

# With a smaller share of deep files, as among photos from the web, a dataset stays 8-bit.
MIN_DEEP_SHARE = 0.01

_MAX_OVERSHOOT = 0.25  # how far a mean may lie outside a scale, as a share of the scale
_FOUR_BITS = 16  # the ratio between 8 and 12 bits, or 12 and 16. It is also halfway from 1 to 255.
_MAX_DARKENING = 4  # of a mean. It is halfway from no change to `_FOUR_BITS`.
_TWO_BITS = 4  # Only a set of `_MANY_IMAGES` shows a ratio as small as that of 14 to 16 bits.
_MANY_IMAGES = 5
_RARE_SHARE = 0.1  # A lone value that more of the images have may be what tells a class.


@dataclass(frozen=True)
class PixelScale:
    """How stored values become the pixels of a dataset. Workdirs store these fields.

    Attributes:
        dtype: that of the pixels.
        limits: the stored values of black and white. None for ordinary 8-bit data.
        mean: of the stored values that the scale was measured on, or 0 if it is not known.
        has_stated_ranges: whether that data had files with a fixed range, as 8-bit files have.
            Such files then keep their own white.
        fills_markers: False for 8-bit data and for a run of aajax 0.2.0. Such a model may have
            learned from a marker within its scale, so only those outside it are filled.
        fill: the stored value that missing pixels get, if it is not a mean.
        markers: lone values that stood for missing pixels in that data.
        real_values: its other lone values. They are never filled, and become black or white.
        depths: as in `Measurement`, for that data.
        traits: likewise.
    """

    dtype: Literal["uint8", "uint16", "float32"] = "uint8"
    limits: tuple[float, float] | None = None
    mean: float = field(default=0.0, compare=False)
    has_stated_ranges: bool = field(default=False, compare=False)
    fills_markers: bool = field(default=False, compare=False)
    fill: float | None = field(default=None, compare=False)
    markers: tuple[float, ...] = field(default=(), compare=False)
    real_values: tuple[float, ...] = field(default=(), compare=False)
    depths: tuple[int, ...] = field(default=(), compare=False)
    traits: tuple[str, ...] = field(default=(), compare=False)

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

    @property
    def is_of_misread_tiffs(self) -> bool:
        """Whether aajax 0.2.0 measured it on garbled 32-bit values. Its model still needs those."""
        return not self.fills_markers and max(map(abs, self.limits or (0,))) >= 2**24

    def convert(
        self, values: np.ndarray, white: float | None = None, no_data: float | None = None
    ) -> np.ndarray:
        """Returns the pixels of an HWC image or an NHWC batch, clipped to the scale.

        `white` is given if the range is fixed, and `no_data` if a file has that tag. A missing
        pixel gets the mean of its band in its image. If that band is all missing, it gets `mean`.
        """
        white = 255 if values.dtype == np.uint8 else white
        low, high = (0, white) if white else self.limits or (0, white_of(values.dtype))
        if white and self.limits and self.usual_white and not self.has_stated_ranges:
            low, high = (limit * white / self.usual_white for limit in self.limits)
        top, missing = white_of(self.dtype), self._missing(values, low, high, no_data)
        if missing is None and (low, high) == (0, top) and values.dtype == self.dtype != "float32":
            return values
        with np.errstate(over="ignore", invalid="ignore"):
            scaled = np.subtract(values, low, dtype=np.float32)
            scaled *= np.float32(top / (high - low))
        if missing is not None:
            scaled = self._filled(scaled.clip(0, top), missing)
        return rounded(scaled, self.dtype)

    def without_lone_values(self, found: Measurement) -> Measurement:
        """Leaves out the values that are far from the other ones and from this scale."""
        return found.without(found.lone_values(self.limits or (0, found.white)))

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
        if self.is_of_misread_tiffs:
            parts = {name: part for name, part in parts.items() if WIDE_TIFFS not in part.traits}
        fixed = [name for name, part in parts.items() if part.is_fixed]
        if fixed and not self._takes_fixed_ranges:
            raise InputError(
                f"{_subject(fixed)} 8 bits or another fixed range, but {self._range}. Save the "
                "values in the same way as those of the training images."
            )
        others = {name: part for name, part in parts.items() if not part.is_fixed}
        found = self.without_lone_values(Measurement.joined(others.values())) if others else None
        if found and found.size and (fault := self._fault(found)):
            raise InputError(f"{_subject(list(others))} {fault}")
        for name, part in others.items() if not self.limits else ():
            if not self.without_lone_values(part).fits(part.white):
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

    def _missing(
        self, values: np.ndarray, low: float, high: float, no_data: float | None
    ) -> np.ndarray | None:
        """Returns a mask of the pixels to fill, or None if there are none."""
        if values.dtype == np.uint8 or not values.size:
            return None
        if no_data is not None and low <= no_data <= high and not self.fills_markers:
            no_data = None
        start, end = low - NEAREST * (high - low), high + NEAREST * (high - low)
        is_within = start <= float(values.min()) and float(values.max()) <= end
        if is_within and no_data is None and not self.markers:
            return None
        missing, real = is_missing(values, no_data), np.array(self.real_values, np.float32)
        for marker in self.markers:
            missing |= is_missing(values, marker)
        images, masks = (each if each.ndim == 4 else each[None] for each in (values, missing))
        for image, mask in zip(images, masks, strict=True):
            known = image[~mask]
            if known.size and not start <= float(known.min()) <= float(known.max()) <= end:
                for value in Measurement.of(known).lone_values((low, high)):
                    mask |= (image == value) & (np.float32(value) not in real)
        return missing if missing.any() else None

    def _filled(self, pixels: np.ndarray, missing: np.ndarray) -> np.ndarray:
        low, high = self.limits or (0, 255)
        stored = self.mean if self.fill is None else self.fill
        fill = np.array((stored - low) / (high - low) * white_of(self.dtype))
        if self.fill is None:
            over_image: dict[str, Any] = {"axis": (-3, -2), "keepdims": True}
            counts = (~missing).sum(**over_image)
            totals = np.where(missing, 0, pixels).sum(**over_image, dtype=np.float64)
            fill = np.where(counts > 0, totals / np.maximum(counts, 1), fill)
        return np.where(missing, fill.astype(np.float32), pixels)

    def _has_seen_as_bright(self, found: Measurement) -> bool:
        """Returns whether the model's own data had an image about as bright as each of these."""
        if not self.fills_markers:
            # A model of aajax 0.2.0 has no `depths`, and markers may have stretched its scale.
            is_stretched = found.has_missing or (self.limits or (0,))[0] < 0
            return found.images == 1 or is_stretched
        deepest = math.frexp(found.peak)[1]  # Higher ones are those of lone values.
        seen = {depth + step for depth in self.depths for step in (-1, 0, 1)}
        return seen.issuperset(min(depth, deepest) for depth in found.depths or (deepest,))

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
        if self.depths and low == 0 and found.is_whole and found.images >= _MANY_IMAGES:
            ratio = _TWO_BITS - 1  # Means are less exact than the ends of a range.
            is_far_lower |= 0 < _TWO_BITS * found.peak <= high and ratio * found.mean < mean
            is_far_higher = found.peak > 2 * high and found.mean > ratio * mean
            is_outside |= is_far_higher and not self._has_seen_as_bright(found)
        if is_outside or (found.is_fractions and self.dtype != "float32" and high - low > 32):
            return f"{found.describe()}, but {self._range}."
        if is_far_lower and not self._has_seen_as_bright(found):
            return (
                f"{found.describe()}, but {self._range}. That is far darker than its training "
                "images. If the values do not have fewer bits, give them together with brighter "
                "images."
            )
        return None


EIGHT_BITS = PixelScale()


def scale_of_values(measured: Measurement) -> PixelScale:
    """Returns a scale that keeps every value but the lone ones, in the smallest dtype that does.

    Values that start near zero go from zero to a round number, such as 4095 or 1, so that other
    images from the same instrument fit too.
    """
    found = measured.without(lone := measured.lone_values())
    if not found.size:
        raise InputError("All pixels of the images are missing: they are NaN or mark no data.")
    low, high = found.low, found.high
    rare = max(_RARE_SHARE * found.images, 1 if found.images > 2 else 0)
    frequent = sorted(value for value, images in lone.items() if images > rare)
    real = tuple(value for value in frequent if can_be_measured(value, low, high, found.is_whole))
    if real:  # Leave room, so that they stand out as black or white.
        room = high - low
        low, high = low - room * (real[0] < low), high + room * (real[-1] > high)
    if high > 0 and (-ROUNDING * high <= low <= high / 2 or low == high):
        if found.is_whole:
            low, high = 0, 2 ** int(high).bit_length() - 1
        else:
            power = 2.0 ** math.ceil(math.log2(high / (1 + ROUNDING)))
            low, high = 0, 255 if power == 256 and found.fits(255) else power
    if high - low < max(abs(low), 1 / LARGEST) * 2**-20:  # a single value
        high = low + max(abs(low), 1)
    markers = tuple(sorted(lone.keys() - real))
    scale = replace(scale_between(low, high, found), markers=markers, real_values=real)
    if found.is_whole and high - low <= 65535:
        return replace(scale, dtype="uint8" if high - low <= 255 else "uint16")
    return scale


def scale_between(low: float, high: float, found: Measurement) -> PixelScale:
    """Returns a float32 scale with these limits, which records what the values were like."""
    scale = PixelScale("float32", (float(low), float(high)), found.mean, fills_markers=True)
    if found.low == found.high:  # a mask, whose shapes only its missing pixels draw
        scale = replace(scale, fill=float(low if found.low > low else high))
    return replace(scale, depths=found.depths, traits=found.traits)


def scale_of_files(deep: Mapping[str, Measurement], count: int) -> PixelScale:
    """Returns the scale of `count` files. `deep` has those with more than 8 bits, by name."""
    traits = {trait for file in deep.values() for trait in file.traits}
    # In 8 bits, deep colors are still read by Pillow.
    eight_bits = replace(EIGHT_BITS, traits=tuple(sorted(traits - {DEEP_COLORS})))
    if all(file.has_8_bit_levels for file in deep.values()):
        return eight_bits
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
        scale = scale_between(0, max(fixed), Measurement.joined(deep.values()))
        scale = replace(scale, dtype="uint16")
    traits.update(scale.traits)
    scale = replace(scale, has_stated_ranges=len(others) < count, traits=tuple(sorted(traits)))
    if len(deep) < MIN_DEEP_SHARE * count:
        is_usual = all(scale.limits == (0, file.white) for file in others.values())
        return eight_bits if is_usual else replace(scale, dtype="uint8")
    # Deep files with a fixed range must keep their levels too.
    return replace(scale, dtype="uint16") if fixed and scale.dtype == "uint8" else scale


def rounded(values: np.ndarray, dtype: Any) -> np.ndarray:
    """Returns floats as pixels of this dtype, clipped to its range."""
    clipped = values.clip(0, white_of(dtype))
    return (clipped if np.dtype(dtype).kind == "f" else np.rint(clipped)).astype(dtype, copy=False)


def _subject(names: list[str]) -> str:
    return f"{some(names, 1)} {'has' if len(names) == 1 else 'have'}"
