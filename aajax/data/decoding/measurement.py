"""What the stored values of a file or an array are like. Every scale is chosen from this."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from aajax.errors import InputError

ROUNDING = 0.4 / 255  # how far a float may lie outside its range, as 1.0000001 does outside 0..1
LARGEST = 1e30  # Larger values, such as -3.4e38, mark missing pixels.


def white_of(dtype: Any) -> int:
    """Returns the usual value of white. It is 65535 for all integers of more than 8 bits."""
    return 255 if np.dtype(dtype) == np.uint8 else 1 if np.dtype(dtype).kind in "bf" else 65535


class Measurement(NamedTuple):
    """A summary of the stored values of one or more images.

    Attributes:
        is_whole: whether all values are whole numbers, whatever their dtype.
        white: the value of white, as far as the dtype or a file's tags tell.
        is_fixed: whether `white` is certain, as for uint8 and for a TIFF that states 12 bits.
        has_8_bit_levels: whether uint8 can hold the images, with `white` as 255.
    """

    low: float
    high: float
    mean: float
    size: int
    is_whole: bool
    white: int
    is_fixed: bool = False
    has_8_bit_levels: bool = False

    @classmethod
    def of(cls, values: np.ndarray) -> "Measurement":
        """Raises an `InputError` if a value is missing. The caller adds the name of the image."""
        low, high = float(values.min()), float(values.max())
        if not (math.isfinite(low) and math.isfinite(high)):
            raise InputError("NaN or infinity")
        if max(-low, high) > LARGEST:
            raise InputError(f"{max(low, high, key=abs):.2g}, which stands for a missing value")
        is_whole = values.dtype.kind != "f" or bool((values == np.rint(values)).all())
        mean = float(values.mean(dtype=np.float64))
        return cls(low, high, mean, values.size, is_whole, white_of(values.dtype))

    @classmethod
    def joined(cls, parts: Iterable["Measurement"]) -> "Measurement":
        lows, highs, means, sizes, wholes, whites, fixed, levels = zip(*parts, strict=True)
        mean = float(np.average(means, weights=sizes))
        summary = min(lows), max(highs), mean, sum(sizes), all(wholes)
        return cls(*summary, max(whites), all(fixed), all(levels))

    @property
    def peak(self) -> float:
        """The largest absolute value."""
        return max(-self.low, self.high)

    @property
    def is_fractions(self) -> bool:
        """Whether the values are floats from 0 to 1."""
        return self.fits(1) and not self.is_whole

    def fits(self, white: float) -> bool:
        return self.low >= -ROUNDING * white and self.high <= (1 + ROUNDING) * white

    def describe(self) -> str:
        return f"values from {self.low:.6g} to {self.high:.6g}"


# Stands for every 8-bit image. Their range is fixed, so their values need not be measured.
ANY_8_BIT_IMAGE = Measurement(0, 255, 0, 1, True, 255, is_fixed=True, has_8_bit_levels=True)
