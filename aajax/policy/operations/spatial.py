"""The operations that move or cover pixels: shears, shifts, rotation, zoom, flips and Cutout."""

import math
from dataclasses import replace
from fractions import Fraction

from aajax.policy.operations.kinds import Affine, Cover, Magnitude, Reflection, Scaling, Slide, Warp
from aajax.policy.operations.turns import centered, quarter_turn, turned
from aajax.policy.ranges import Range
from aajax.policy.scales import Scale

_SHEAR = Magnitude(
    lambda scale: scale.shear,
    label=lambda shear, plus_minus: f"{plus_minus}{shear:.2f}",
)

SHEAR_X = Warp(
    name="ShearX", magnitude=_SHEAR, affine=lambda shear, height, width: (1, shear, 0, 0, 1, 0)
)
SHEAR_Y = Warp(
    name="ShearY", magnitude=_SHEAR, affine=lambda shear, height, width: (1, 0, 0, shear, 1, 0)
)


def _in_pixels(length: float, plus_minus: str) -> str:
    return f"{plus_minus}{round(length, 1):g} px"


def _vertical_translation(scale: Scale) -> Range:
    return scale.translation._replace(side="height" if scale.translation.side else "")


TRANSLATE_X = Warp(
    name="TranslateX",
    magnitude=Magnitude(lambda scale: scale.translation, label=_in_pixels),
    affine=lambda shift, height, width: (1, 0, shift, 0, 1, 0),
)
TRANSLATE_Y = Warp(
    name="TranslateY",
    magnitude=Magnitude(_vertical_translation, label=_in_pixels),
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
        lambda scale: scale.degrees,
        label=lambda degrees, plus_minus: f"{plus_minus}{degrees:.1f}°",
    ),
    affine=_rotation,
)

FLIP_X = Reflection(
    name="FlipX",
    magnitude=None,
    affine=lambda _, height, width: (-1, 0, width, 0, 1, 0),
    reflect=lambda image, *_: image[:, ::-1],
)
FLIP_Y = Reflection(
    name="FlipY",
    magnitude=None,
    affine=lambda _, height, width: (1, 0, 0, 0, -1, height),
    reflect=lambda image, *_: image[::-1],
)


def _transposition(_: float, height: int, width: int) -> Affine:
    """Mirrors about a diagonal of the central square, so that an oblong image keeps its shape."""
    margin = int((width - height) / 2)
    return 0, 1, margin, 1, 0, -margin


TRANSPOSE = Reflection(
    name="Transpose",
    magnitude=None,
    affine=_transposition,
    reflect=lambda image, _, fill: centered(image.swapaxes(0, 1), image.shape, fill),
)

ROTATE_90 = Reflection(
    name="Rotate90",
    magnitude=Magnitude(
        Range(2, start=1, rounding=round, signed=True),
        label=lambda turns, plus_minus: f"{plus_minus}{90 * turns}°",
    ),
    affine=quarter_turn,
    reflect=turned,
)


def _zoom(octaves: float, height: int, width: int) -> Affine:
    step = 2**-octaves
    return step, 0, width * (1 - step) / 2, 0, step, height * (1 - step) / 2


# The value is the factor's logarithm, so that the two signs undo each other.
ZOOM = Scaling(
    name="Zoom",
    magnitude=Magnitude(
        Range(2, signed=True), label=lambda octaves, _: f"{2**octaves:.2f}x in or out"
    ),
    affine=_zoom,
)
ZOOM_IN = replace(
    ZOOM,
    name="ZoomIn",
    magnitude=Magnitude(Range(2), label=lambda octaves, _: f"{2**octaves:.2f}x in"),
)
ZOOM_OUT = replace(
    ZOOM,
    name="ZoomOut",
    magnitude=Magnitude(Range(-2), label=lambda octaves, _: f"{2**-octaves:.2f}x out"),
)

# With ten bins and an image of 32 pixels, the bin is the number of pixels.
SHIFT = Slide(
    name="Shift",
    magnitude=Magnitude(
        Range(Fraction(9, 32), rounding=math.ceil, side="shorter"),
        label=lambda reach, _: f"up to {reach} px",
    ),
)

# DeVries and Taylor 2017.
CUTOUT = Cover(
    name="Cutout",
    magnitude=Magnitude(lambda scale: scale.cutout, label=_in_pixels),
)
