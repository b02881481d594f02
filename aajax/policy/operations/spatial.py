"""The operations that move or cover pixels: shears, translations, rotation and Cutout."""

import math

from aajax.policy.operations.kinds import Affine, Cover, Magnitude, Warp
from aajax.policy.scales import Bin

_SHEAR = Magnitude(
    value=lambda at: float(at.sign * at.scale.shear * at.level),
    label=lambda shear, plus_minus: f"{plus_minus}{shear:.2f}",
)

SHEAR_X = Warp(
    name="ShearX", magnitude=_SHEAR, affine=lambda shear, height, width: (1, shear, 0, 0, 1, 0)
)
SHEAR_Y = Warp(
    name="ShearY", magnitude=_SHEAR, affine=lambda shear, height, width: (1, 0, 0, shear, 1, 0)
)


def _in_pixels(length: float, plus_minus: str) -> str:
    return f"{plus_minus}{length} px"


def _shift(at: Bin, side: int) -> int:
    return at.sign * int(at.scale.translation(at.magnitude, at.bins, side))


TRANSLATE_X = Warp(
    name="TranslateX",
    magnitude=Magnitude(value=lambda at: _shift(at, at.width), label=_in_pixels),
    affine=lambda shift, height, width: (1, 0, shift, 0, 1, 0),
)
TRANSLATE_Y = Warp(
    name="TranslateY",
    magnitude=Magnitude(value=lambda at: _shift(at, at.height), label=_in_pixels),
    affine=lambda shift, height, width: (1, 0, 0, 0, 1, shift),
)


def _rotation(degrees: float, height: int, width: int) -> Affine:
    """Counterclockwise about the center, with the same rounding as `Image.rotate`."""
    angle = -math.radians(degrees % 360)
    cos, sin = round(math.cos(angle), 15), round(math.sin(angle), 15)
    x, y = width / 2, height / 2
    return cos, sin, -cos * x - sin * y + x, -sin, cos, sin * x - cos * y + y


ROTATE = Warp(
    name="Rotate",
    magnitude=Magnitude(
        value=lambda at: float(at.sign * at.scale.degrees * at.level),
        label=lambda degrees, plus_minus: f"{plus_minus}{degrees:.1f}°",
    ),
    affine=_rotation,
)

# DeVries and Taylor 2017.
CUTOUT = Cover(
    name="Cutout",
    magnitude=Magnitude(
        value=lambda at: int(at.scale.cutout * min(at.height, at.width) * at.level),
        label=_in_pixels,
    ),
)
