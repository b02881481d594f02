"""Each operation on each scale as one Python expression, for exported modules.

An expression may use `image`, the magnitude bin `m`, `sign`, `place`, Pillow's modules and the
functions of `standalone.py`. Its numbers must be the very floats that `physical_value` gives.
"""

from fractions import Fraction

from aajax.errors import InputError
from aajax.policy.scales import SCALES, Bin

_CALLS = {
    "ShearX": "warp(image, 1, sign * {shear}, 0, 0, 1, 0)",
    "ShearY": "warp(image, 1, 0, 0, sign * {shear}, 1, 0)",
    "TranslateX": "translate(image, sign * {across}, 0)",
    "TranslateY": "translate(image, 0, sign * {down})",
    "Rotate": "rotate(image, sign * {degrees})",
    "AutoContrast": "ImageOps.autocontrast(image)",
    "Invert": "ImageOps.invert(image)",
    "Equalize": "ImageOps.equalize(image)",
    "Solarize": "ImageOps.solarize(image, {threshold})",
    "Posterize": "posterize(image, {bits})",
    "Contrast": "ImageEnhance.Contrast(image).enhance({factor})",
    "Color": "ImageEnhance.Color(image).enhance({factor})",
    "Brightness": "ImageEnhance.Brightness(image).enhance({factor})",
    "Sharpness": "ImageEnhance.Sharpness(image).enhance({factor})",
    "Cutout": "cutout(image, min(image.size) * {cutout}, place)",
    "Identity": "image",
    "Temperature": "color_cast(image, sign * round(96 * m / {last}) / 128, (1, 0, -1))",
    "Tint": "color_cast(image, sign * round(96 * m / {last}) / 128, (-0.5, 1, -0.5))",
    "FlipX": "ImageOps.mirror(image)",
    "FlipY": "ImageOps.flip(image)",
    "Transpose": "transpose(image)",
    "Shift": "shift(image, math.ceil(9 * min(image.size) * m / 32 / {last}), place)",
    "SolarizeAdd": "solarize_add(image, min(110 * m // {steps}, 128))",
    "Desaturate": "ImageEnhance.Color(image).enhance(1 - (0.5 + 0.5 * min(m / {steps}, 1)))",
    "GaussianBlur": "image.filter(ImageFilter.GaussianBlur(0.1 + 1.9 * min(m / {steps}, 1)))",
}

# The functions of `aajax.policy.scales`. The bin {steps} is level 1.
_PAPER = {
    "translation": "(150 * {side} * m // (331 * {steps}))",
    "factor": "0.1 + 1.8 * m / {steps}",
    "bits": "4 + round(4 * m / {steps})",
    "threshold": "256 * m / {steps}",
}
_TORCHVISION = _PAPER | {
    "factor": "1 + sign * linspace(0.9, m, {bins})",
    "bits": "8 - round(4 * m / {steps})",
    "threshold": "255 * ({steps} - m) / {steps}",
}
_TIMM = {
    "translation": "m / {steps} * 0.45 * {side}",
    "factor": "m / {steps} * 1.8 + 0.1",
    "bits": "min(4 * m // {steps}, 8)",
    "threshold": "min(256 * m // {steps}, 256)",
}
_TIMM_R = _TIMM | {"bits": "max(4 - 4 * m // {steps}, 0)"}
_TIMM_INCREASING = _TIMM_R | {
    "factor": "max(1 + sign * m / {steps} * 0.9, 0.1)",
    "threshold": "max(256 - 256 * m // {steps}, 0)",
}
_FAST_AUTOAUGMENT = _PAPER | {"translation": _TIMM["translation"], "bits": "8 * m // {steps}"}
_RANGES = {
    "paper": _PAPER,
    "authors": _PAPER
    | {
        "translation": "(10 * {side} * m // (32 * {steps}))",
        "bits": "4 - 4 * m // {steps}",
        "threshold": "256 - 256 * m // {steps}",
    },
    "torchvision": _TORCHVISION,
    "wide": _TORCHVISION
    | {
        "translation": "int(linspace(32, m, {bins}))",
        "factor": "1 + sign * linspace(0.99, m, {bins})",
        "bits": "8 - round(6 * m / {steps})",
    },
    "quick": _TORCHVISION,
    "timm": _TIMM,
    "timm_inc": _TIMM_INCREASING,
    "timm_augmix": _TIMM_INCREASING | {"translation": "m / {steps} * 0.3 * {side}"},
    "timm_original": _TIMM | {"bits": "min(4 + 4 * m // {steps}, 8)"},
    "timm_r": _TIMM_R,
    "efficientnet": _PAPER
    | {
        "translation": "(250 * m // {steps})",
        "bits": "4 * m // {steps}",
        "threshold": "256 * m // {steps}",
    },
    "fast_autoaugment": _FAST_AUTOAUGMENT,
    "fast_autoaugment_32": _FAST_AUTOAUGMENT,
}


def formula(name: str, scale: str, bins: int) -> str:
    """Returns the expression that applies a built-in operation."""
    if name not in _CALLS:
        raise InputError(f"{name} has no exported form; use policy.without({name!r})")
    ranges = SCALES[scale]
    steps = Bin(1, 1, ranges, bins, 1, 1).level.denominator
    numbers = {"steps": steps, "bins": bins, "last": bins - 1}
    fields = {key: text.format(side="{}", **numbers) for key, text in _RANGES[scale].items()}
    return _CALLS[name].format(
        shear=_rising(ranges.shear, "/", steps),
        degrees=_rising(Fraction(ranges.degrees), "/", steps),
        cutout=_rising(ranges.cutout, "//", steps),
        across=fields["translation"].format("image.width"),
        down=fields["translation"].format("image.height"),
        **fields,
        **numbers,
    )


def _rising(end: Fraction, division: str, steps: int) -> str:
    """A value that is `end` at level 1. It divides only once, so nothing is rounded twice."""
    divisor = steps if end.denominator == 1 else f"({end.denominator} * {steps})"
    return f"{end.numerator} * m {division} {divisor}"
