"""Which stored values mark a pixel that is missing.

NaN, infinities and the value in a file's tag always do. Any other marker shows itself as a *lone*
value: one that lies far from all other values, with nothing in between.
"""

from collections.abc import Collection, Sequence

import numpy as np

LARGEST = 1e30  # Larger values, such as -3.4e38, mark missing pixels.

# As float32 holds them. It rounds 2**31 - 1 and 2**32 - 1 up, and float16 makes -9999 into -10000.
_NEGATIVE = (-999, -9999, -10000, -99999, -32767, -32768, -(2**31))
_POSITIVE = (9999, 99999, 32767, 65535, 2**31, 2**32, 1e20)
_USUAL = frozenset(np.array(_NEGATIVE + _POSITIVE, np.float32).tolist())

# Distances from the other values, as multiples of their range.
NEAREST = 1 / 4  # is enough for a usual negative marker, such as -9999 beside 0 to 10,000
_FAR = 3  # as 65535 is from 14 bits
_UNREAL = 1000


def is_missing(values: np.ndarray, no_data: float | None = None) -> np.ndarray:
    """Returns a mask of the values that are certain to be missing. `no_data` is a file's tag."""
    with np.errstate(over="ignore"):  # float16 cannot hold these numbers
        missing = np.zeros(values.shape, bool) if no_data is None else values == no_data
        if values.dtype.kind == "f":
            missing |= ~(np.abs(values) < LARGEST)
    return missing


def is_usual(value: float) -> bool:
    return float(np.float32(value)) in _USUAL


def is_far(value: float, low: float, high: float) -> bool:
    """Returns whether a value lies far enough from the range of the others to be lone."""
    gap = max(low - value, value - high)
    if value < 0 and is_usual(value):
        return gap > NEAREST * (high - low)
    return gap > _FAR * (high - low) > 0


def lone_among(
    values: Collection[float], others: Collection[float], limits: Sequence[float] = ()
) -> set[float]:
    """Returns those of `values` that are lone.

    These may be any number of usual markers, and one other value at each end. `others` are the
    ends of the remaining values, and `limits` those of a model's scale.
    """
    points = sorted({*others, *(value for value in values if not is_usual(value))})
    if len(points) == 1:  # a mask, such as one of 0 and 65535
        values = [value for value in values if value < 0]
    for inner in (points[1:-1], points[1:], points[:-1], points):
        if len(inner) >= min(len(points), 2) and (known := [*inner, *limits]):
            low, high = min(known), max(known)
            lone = {value for value in values if is_far(value, low, high)}
            if lone >= {*points} - {*inner}:
                return lone
    return set()


def can_be_measured(value: float, low: float, high: float, is_whole: bool) -> bool:
    """Returns whether a lone value could be real, as a saturated spot or a flat background is."""
    is_unreal = max(low - value, value - high) > _UNREAL * (high - low)
    if value < 0:
        return not (is_usual(value) or is_unreal)
    return is_whole or not (is_usual(value) and is_unreal)
