"""The magnitude scales, which say what a magnitude bin means in pixels, degrees, bits or factors.

Every library reads "(Posterize, 0.4, 8)" differently, so a policy names its scale.
"""

import math
from dataclasses import dataclass, replace
from fractions import Fraction

from aajax.policy.ranges import Range, as_torch


@dataclass(frozen=True)
class Scale:
    """The ranges of the paper's operations, and the bin at which they reach their ends."""

    shear: Range
    degrees: Range
    translation: Range
    cutout: Range
    factor: Range
    bits: Range
    threshold: Range
    reaches_end: bool = True  # whether the last bin is a range's end, or one step short of it
    most_steps: int | None = None  # up to a range's end. Any further bins go beyond it

    def steps(self, bins: int) -> int:
        steps = bins - 1 if self.reaches_end else bins
        return min(steps, self.most_steps or steps)


def _translation(share: Fraction | float) -> Range:
    """A Fraction gives whole pixels. TranslateY reads this range along the height."""
    rounding = int if isinstance(share, Fraction) else float
    return Range(share, rounding=rounding, signed=True, side="width")


def _cutout(share: Fraction) -> Range:
    return Range(share, rounding=int, side="shorter")


# Table 7, which gives its ranges for images of 331 pixels.
_PAPER = Scale(
    shear=Range(Fraction(3, 10), signed=True),
    degrees=Range(30, signed=True),
    translation=_translation(Fraction(150, 331)),
    cutout=_cutout(Fraction(60, 331)),
    factor=Range(1.8, start=0.1),
    bits=Range(4, start=4, rounding=round),
    threshold=Range(256),
)
# The authors' released code, for images of 32 pixels.
_AUTHORS = replace(
    _PAPER,
    translation=_translation(Fraction(10, 32)),
    cutout=_cutout(Fraction(20, 32)),
    bits=Range(-4, start=4, rounding=int),
    threshold=Range(-256, start=256, rounding=int),
    reaches_end=False,
)
_TORCHVISION = replace(
    _PAPER,
    factor=Range(0.9, signed=True, center=1, spacing=as_torch),
    bits=Range(-4, start=8, rounding=round),
    threshold=Range(-255, start=255),
)
# TrivialAugment's ranges.
_WIDE = replace(
    _TORCHVISION,
    shear=Range(Fraction(99, 100), signed=True),
    degrees=Range(135, signed=True),
    translation=Range(32, rounding=int, signed=True, spacing=as_torch),
    factor=Range(0.99, signed=True, center=1, spacing=as_torch),
    bits=Range(-6, start=8, rounding=round),
)

# timm's magnitudes are real numbers, and its ranges end at 10. A step of 1 is this many bins.
TIMM_BINS_A_STEP = 20
_TIMM = replace(
    _PAPER,
    translation=_translation(0.45),
    bits=Range(4, rounding=int, limits=(0, 8)),
    threshold=Range(256, rounding=int, limits=(0, 256)),
    most_steps=10 * TIMM_BINS_A_STEP,
)
_TIMM_R = replace(_TIMM, bits=Range(-4, start=4, rounding=int, limits=(0, 8)))
_TIMM_INCREASING = replace(
    _TIMM_R,
    factor=Range(0.9, signed=True, center=1, limits=(0.1, math.inf)),
    threshold=Range(-256, start=256, rounding=int, limits=(0, 256)),
)

# The code of EfficientNet for TPUs. Its Cutout is that of an image of 224 pixels.
_EFFICIENTNET = replace(
    _PAPER,
    translation=Range(250, rounding=int, signed=True),
    cutout=_cutout(Fraction(200, 224)),
    bits=Range(4, rounding=int),
    threshold=Range(256, rounding=int),
)
# Fast AutoAugment (Lim et al. 2019). `lists.py` turns its magnitudes into these bins.
_FAST_AUTOAUGMENT = replace(
    _PAPER,
    translation=_translation(0.45),
    cutout=_cutout(Fraction(1, 5)),
    bits=Range(8, rounding=int),
)

SCALES = {
    "paper": _PAPER,
    "authors": _AUTHORS,
    "torchvision": _TORCHVISION,
    "wide": _WIDE,
    # For the Bayesian search: bin 0 of every operation changes nothing, and Cutout can be large.
    "quick": replace(_TORCHVISION, cutout=_cutout(Fraction(18, 32))),
    "timm": _TIMM,
    "timm_inc": _TIMM_INCREASING,
    "timm_augmix": replace(_TIMM_INCREASING, translation=_translation(0.3)),
    "timm_original": replace(_TIMM, bits=Range(4, start=4, rounding=int, limits=(0, 8))),
    "timm_r": _TIMM_R,
    "efficientnet": _EFFICIENTNET,
    "fast_autoaugment": _FAST_AUTOAUGMENT,
    "fast_autoaugment_32": replace(_FAST_AUTOAUGMENT, cutout=_AUTHORS.cutout),
}
