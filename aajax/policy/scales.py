"""The magnitude scales, which say what a magnitude bin means in pixels, degrees, bits or factors.

Every library reads "(Posterize, 0.4, 8)" differently, so a policy names its scale.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import NamedTuple

import numpy as np


@dataclass(frozen=True)
class Scale:
    """The ranges of the paper's operations.

    A number is the value at level 1 (see `Bin.level`) of a range that rises linearly from zero.
    Any other range is a function.
    """

    shear: Fraction
    degrees: int
    translation: Callable[[int, int, int], float]  # pixels, from magnitude, bins and the side
    cutout: Fraction  # of the shorter side
    factor: Callable[[int, int, int], float]  # from magnitude, bins and sign
    bits: Callable[[Fraction], int]
    threshold: Callable[[Fraction], Fraction | int]
    reaches_one: bool = True  # whether the last bin is level 1, or one step short of it
    whole_pixels: bool = True  # whether translations are truncated
    most_steps: int | None = None  # up to level 1. Any further bins go beyond it


def _linspace(end: float, magnitude: int, bins: int) -> float:
    """One value of PyTorch's float32 `linspace(0, end, bins)`, which counts from the nearer end."""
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

# The Bayesian search's. Every operation grows from nothing, and Cutout can be large.
_QUICK = replace(_TORCHVISION, cutout=Fraction(18, 32))

# timm's magnitudes are real numbers, with 10 as level 1. A policy has this many bins for each 1.
TIMM_BINS_A_STEP = 20
_TIMM_STEPS = 10 * TIMM_BINS_A_STEP


def _timm_level(magnitude: int, bins: int) -> float:
    return magnitude / min(bins - 1, _TIMM_STEPS)


_TIMM = replace(
    _PAPER,
    translation=lambda magnitude, bins, side: _timm_level(magnitude, bins) * 0.45 * side,
    factor=lambda magnitude, bins, sign: _timm_level(magnitude, bins) * 1.8 + 0.1,
    bits=lambda level: min(int(4 * level), 8),
    threshold=lambda level: min(int(256 * level), 256),
    whole_pixels=False,
    most_steps=_TIMM_STEPS,
)
_TIMM_R = replace(_TIMM, bits=lambda level: max(4 - int(4 * level), 0))
_TIMM_INCREASING = replace(
    _TIMM_R,
    factor=lambda magnitude, bins, sign: max(1 + sign * _timm_level(magnitude, bins) * 0.9, 0.1),
    threshold=lambda level: max(256 - int(256 * level), 0),
)

# The code of EfficientNet for TPUs. Its Cutout is that of an image of 224 pixels.
_EFFICIENTNET = replace(
    _PAPER,
    translation=lambda magnitude, bins, side: 250 * magnitude // (bins - 1),
    cutout=Fraction(200, 224),
    bits=lambda level: int(4 * level),
    threshold=lambda level: int(256 * level),
)
# Fast AutoAugment (Lim et al. 2019). `lists.py` turns its levels into these bins.
_FAST_AUTOAUGMENT = replace(
    _PAPER,
    translation=lambda magnitude, bins, side: magnitude / (bins - 1) * 0.45 * side,
    cutout=Fraction(1, 5),
    bits=lambda level: int(8 * level),
    whole_pixels=False,
)

SCALES = {
    "paper": _PAPER,
    "authors": _AUTHORS,
    "torchvision": _TORCHVISION,
    "wide": _WIDE,
    "quick": _QUICK,
    "timm": _TIMM,
    "timm_inc": _TIMM_INCREASING,
    "timm_augmix": replace(
        _TIMM_INCREASING,
        translation=lambda magnitude, bins, side: _timm_level(magnitude, bins) * 0.3 * side,
    ),
    "timm_original": replace(_TIMM, bits=lambda level: min(4 + int(4 * level), 8)),
    "timm_r": _TIMM_R,
    "efficientnet": _EFFICIENTNET,
    "fast_autoaugment": _FAST_AUTOAUGMENT,
    "fast_autoaugment_32": replace(_FAST_AUTOAUGMENT, cutout=_AUTHORS.cutout),
}


class Bin(NamedTuple):
    """A magnitude bin, with everything that is needed to turn it into a physical value."""

    magnitude: int  # from 0 to bins - 1
    sign: int  # 1 or -1, drawn for each image
    scale: Scale
    bins: int
    height: int
    width: int

    @property
    def level(self) -> Fraction:
        """The magnitude from 0 to 1. It is exact, so truncation never depends on rounding."""
        steps = self.bins - 1 if self.scale.reaches_one else self.bins
        return Fraction(self.magnitude, min(steps, self.scale.most_steps or steps))
