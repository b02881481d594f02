"""What a magnitude bin means in pixels, degrees, bits and factors.

Every library reads "(Posterize, 0.4, 8)" differently, so a policy names its scale. Most values
follow the bin's level, 0 to 1, which is an exact fraction so that no truncation depends on a
rounding error.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np

from aajax.policy.operations import Operation


@dataclass(frozen=True)
class Scale:
    """The values at level 1, or the rule where they do not rise from zero in a straight line."""

    shear: Fraction
    degrees: int
    translation: Callable[[int, int, int], float]  # pixels, from magnitude, bins and the side
    cutout: Fraction  # of the shorter side
    factor: Callable[[int, int, int], float]  # from magnitude, bins and sign
    bits: Callable[[Fraction], int]
    threshold: Callable[[Fraction], Fraction | int]
    reaches_one: bool = True  # whether the last bin is level 1, or one step short of it


def _linspace(end: float, magnitude: int, bins: int) -> float:
    """A value of torchvision's float32 `linspace` from 0, which steps from the nearer end."""
    end = float(np.float32(end))
    step = float(np.float32(end / (bins - 1)))
    value = step * magnitude if magnitude < bins // 2 else end - step * (bins - 1 - magnitude)
    return float(np.float32(value))


# Table 7, which gives its ranges for images of 331 pixels.
_PAPER = Scale(
    shear=Fraction(3, 10),
    degrees=30,
    translation=lambda magnitude, bins, side: 150 * side * magnitude // (331 * (bins - 1)),
    cutout=Fraction(60, 331),
    factor=lambda magnitude, bins, sign: 0.1 + 1.8 * magnitude / (bins - 1),
    bits=lambda level: 4 + round(4 * level),
    threshold=lambda level: 256 * level,
)
# The authors' released code, for images of 32 pixels.
_AUTHORS = replace(
    _PAPER,
    translation=lambda magnitude, bins, side: 10 * side * magnitude // (32 * bins),
    cutout=Fraction(20, 32),
    factor=lambda magnitude, bins, sign: 0.1 + 1.8 * magnitude / bins,
    bits=lambda level: 4 - int(4 * level),
    threshold=lambda level: 256 - int(256 * level),
    reaches_one=False,
)
_TORCHVISION = replace(
    _PAPER,
    factor=lambda magnitude, bins, sign: 1 + sign * _linspace(0.9, magnitude, bins),
    bits=lambda level: 8 - round(4 * level),
    threshold=lambda level: 255 * (1 - level),
)
# TrivialAugment's ranges.
_WIDE = replace(
    _TORCHVISION,
    shear=Fraction(99, 100),
    degrees=135,
    translation=lambda magnitude, bins, side: _linspace(32, magnitude, bins),
    factor=lambda magnitude, bins, sign: 1 + sign * _linspace(0.99, magnitude, bins),
    bits=lambda level: 8 - round(6 * level),
)

SCALES = {"paper": _PAPER, "authors": _AUTHORS, "torchvision": _TORCHVISION, "wide": _WIDE}


def physical_value(
    operation: str, magnitude: int, sign: int, *, scale: str, bins: int, height: int, width: int
) -> float:
    """The argument of `operation` on an image of this size; 0 if it takes none."""
    if isinstance(operation, Operation):
        return operation.value_at(magnitude / (bins - 1), sign)
    rules = SCALES[scale]
    level = Fraction(magnitude, bins - 1 if rules.reaches_one else bins)
    match operation:
        case "ShearX" | "ShearY":
            return float(sign * rules.shear * level)
        case "TranslateX":
            return sign * int(rules.translation(magnitude, bins, width))
        case "TranslateY":
            return sign * int(rules.translation(magnitude, bins, height))
        case "Rotate":
            return float(sign * rules.degrees * level)
        case "Solarize":
            return float(rules.threshold(level))
        case "Posterize":
            return rules.bits(level)
        case "Cutout":
            return int(rules.cutout * min(height, width) * level)
        case "SamplePairing":
            return 0.4 * magnitude / (bins - 1)
        case "Contrast" | "Color" | "Brightness" | "Sharpness":
            return rules.factor(magnitude, bins, sign)
    return 0
