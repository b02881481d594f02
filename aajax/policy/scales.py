"""What a magnitude bin means in pixels, degrees, bits and factors.

Every library reads "(Posterize, 0.4, 8)" differently, so a policy names its scale. A scale maps
each operation to a function of the bin's level, 0 to 1. Levels are exact fractions, so that no
truncation depends on a rounding error.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np


@dataclass(frozen=True)
class Scale:
    """The values at level 1, or the rule where they do not rise from zero in a straight line."""

    shear: Fraction
    degrees: int
    translation: Callable[[int], Fraction]  # pixels, from the side along which the image moves
    cutout: Fraction  # of the shorter side
    factor: Callable[[int, int, int], float]  # from magnitude, bins and sign
    bits: Callable[[Fraction], int]
    threshold: Callable[[Fraction], Fraction | int]
    reaches_one: bool = True  # whether the last bin is level 1, or one step short of it


def _around_one(reach: float) -> Callable[[int, int, int], float]:
    """1 ± an offset, rounded as torchvision's float32 `linspace` rounds it: from the nearer end."""

    def factor(magnitude: int, bins: int, sign: int) -> float:
        end = np.float32(reach)
        step = float(end / np.float32(bins - 1))
        from_end = float(end) - step * (bins - 1 - magnitude)
        return 1 + sign * float(np.float32(step * magnitude if magnitude < bins // 2 else from_end))

    return factor


# Table 7, which gives its ranges for images of 331 pixels.
_PAPER = Scale(
    shear=Fraction(3, 10),
    degrees=30,
    translation=lambda side: Fraction(150 * side, 331),
    cutout=Fraction(60, 331),
    factor=lambda magnitude, bins, sign: 0.1 + 1.8 * magnitude / (bins - 1),
    bits=lambda level: 4 + round(4 * level),
    threshold=lambda level: 256 * level,
)
# The authors' released code, for images of 32 pixels.
_AUTHORS = replace(
    _PAPER,
    translation=lambda side: Fraction(10 * side, 32),
    cutout=Fraction(20, 32),
    factor=lambda magnitude, bins, sign: 0.1 + 1.8 * magnitude / bins,
    bits=lambda level: 4 - int(4 * level),
    threshold=lambda level: 256 - int(256 * level),
    reaches_one=False,
)
_TORCHVISION = replace(
    _PAPER,
    factor=_around_one(0.9),
    bits=lambda level: 8 - round(4 * level),
    threshold=lambda level: 255 * (1 - level),
)
# TrivialAugment's ranges.
_WIDE = replace(
    _TORCHVISION,
    shear=Fraction(99, 100),
    degrees=135,
    translation=lambda side: Fraction(32),
    factor=_around_one(0.99),
    bits=lambda level: 8 - round(6 * level),
)

SCALES = {"paper": _PAPER, "authors": _AUTHORS, "torchvision": _TORCHVISION, "wide": _WIDE}


def physical_value(
    operation: str, magnitude: int, sign: int, *, scale: str, bins: int, height: int, width: int
) -> float:
    """The argument of `operation` on an image of this size; 0 if it takes none."""
    rules = SCALES[scale]
    level = Fraction(magnitude, bins - 1 if rules.reaches_one else bins)
    match operation:
        case "ShearX" | "ShearY":
            return float(sign * rules.shear * level)
        case "TranslateX":
            return sign * int(rules.translation(width) * level)
        case "TranslateY":
            return sign * int(rules.translation(height) * level)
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
