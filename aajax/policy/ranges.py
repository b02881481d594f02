"""`Range`: how a magnitude bin becomes an operation's value, such as an angle or a factor.

An exported module gets a copy of what it needs from here, so only Python's own library is used.
"""

import math
import struct
from collections.abc import Callable
from fractions import Fraction
from typing import Any, NamedTuple


def evenly(span: Any, magnitude: int, steps: int) -> Any:
    return span * Fraction(magnitude, steps)  # exact if `span` is an int or a Fraction


def as_torch(span: Any, magnitude: int, steps: int) -> float:
    """A value of PyTorch's float32 `linspace(0, span, steps + 1)`."""
    end = float32(span)
    step = float32(end / steps)
    return float32(step * magnitude if 2 * magnitude < steps else end - step * (steps - magnitude))


def float32(number: float) -> float:
    return struct.unpack("f", struct.pack("f", number))[0]


def to_128ths(number: Any) -> float:
    return round(128 * number) / 128


class Range(NamedTuple):
    """An operation's values: center ± (start + rounding(span · bin / steps · side))."""

    span: Any
    start: float = 0
    rounding: Callable[[Any], float] = float
    signed: bool = False  # whether ± is drawn at random, or is always +
    center: float = 0
    side: str = ""  # "height", "width" or "shorter", if the span is a share of that side
    limits: tuple[float, float] = (-math.inf, math.inf)
    spacing: Callable[[Any, int, int], Any] = evenly

    def value(self, magnitude: int, steps: int, sign: int, height: int, width: int) -> float:
        side = {"": 1, "height": height, "width": width, "shorter": min(height, width)}[self.side]
        size = self.start + self.rounding(self.spacing(self.span, magnitude, steps) * side)
        value = self.center + (sign * size if self.signed else size)
        return min(max(value, self.limits[0]), self.limits[1])
