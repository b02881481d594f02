"""A policy as a config that `albumentations.load` reads, and where its results differ.

The forms are written for Albumentations 2.0.8. AlbumentationsX, its successor, has other names for
some of their arguments.
"""

import math
from collections.abc import Callable
from functools import partial
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np

from aajax.errors import InputError
from aajax.policy.operations import definition_of, physical_value, uses_magnitude
from aajax.policy.operations.kinds import Scaling, Warp
from aajax.policy.table import Entry, Policy

Node = dict[str, Any]

_INTERPOLATIONS = {"nearest": 0, "bilinear": 1, "bicubic": 2}  # OpenCV's codes
_MIRRORED_BORDER = 2
_LARGE = 10**6  # a side so long that rounding to whole pixels does not show
_SPREAD = 5  # a random magnitude becomes a choice among this many
_GRID = 101  # the number of points that approximate a distribution

# The arguments that AlbumentationsX has renamed since its version 2.2, by transform.
_RENAMED = {
    "ColorJitter": {x: f"{x}_range" for x in ("brightness", "contrast", "saturation", "hue")},
    "GaussianBlur": {"blur_limit": "blur_range", "sigma_limit": "sigma_range"},
    "MotionBlur": {"blur_limit": "blur_range"},
    "RandomGamma": {"gamma_limit": "gamma_range"},
    "RGBShift": {f"{color}_shift_limit": f"{color}_shift_range" for color in "rgb"},
    "Sharpen": {"alpha": "alpha_range", "lightness": "lightness_range"},
}


class _Setting(NamedTuple):
    """The options of the export, and an operation's physical value."""

    fill: int | list[int]
    ignore_label: int
    interpolation: int
    is_for_x: bool
    value: float = 0
    is_share: bool = False  # whether the value is a fraction of the image's side


def _node(name: str, **arguments: Any) -> Node:
    return {"__class_fullname__": name, "p": 1.0, **arguments}


def _exactly(value: float) -> list[float]:
    """Albumentations draws every argument from a range."""
    return [round(value, 6)] * 2


def _affine(at: _Setting, **arguments: Any) -> Node:
    fills = {"fill": at.fill, "fill_mask": at.ignore_label}
    return _node("Affine", **arguments, interpolation=at.interpolation, **fills)


def _along(axis: str, value: float) -> dict[str, list[float]]:
    return {each: _exactly(value if each == axis else 0) for each in "xy"}


def _shear(axis: str, at: _Setting) -> Node:
    return _affine(at, shear=_along(axis, math.degrees(math.atan(at.value))))


def _translate(axis: str, at: _Setting) -> Node:
    if at.is_share:
        return _affine(at, translate_percent=_along(axis, -at.value))
    return _affine(at, translate_px=_along(axis, -round(at.value)))


def _turn(at: _Setting, degrees: float) -> Node:
    return _affine(at._replace(interpolation=_INTERPOLATIONS["nearest"]), rotate=_exactly(degrees))


def _transpose(at: _Setting) -> Node:
    """Albumentations' own Transpose would swap the sides of an oblong image."""
    return _node("Sequential", transforms=[_turn(at, 90), _node("VerticalFlip")])


def _shift(at: _Setting) -> Node:
    reach = {axis: [-at.value, at.value] for axis in "xy"}
    return _node("Affine", translate_percent=reach, interpolation=0, border_mode=_MIRRORED_BORDER)


def _cutout(at: _Setting) -> Node:
    sides = {f"hole_{side}_range": _exactly(at.value) for side in ("height", "width")}
    return _node("CoarseDropout", num_holes_range=[1, 1], **sides, fill=at.fill)


def _jitter(argument: str, factor: float) -> Node:
    factors = {"brightness": 1.0, "contrast": 1.0, "saturation": 1.0, "hue": 0.0, argument: factor}
    return _node("ColorJitter", **{name: _exactly(value) for name, value in factors.items()})


def _sharpness(at: _Setting) -> Node:
    """Pillow blends with a 3x3 kernel that gives each neighbor 1/13, so each side has 3/13."""
    if at.value >= 1:
        return _node("Sharpen", alpha=_exactly((at.value - 1) / 13), lightness=[1.0, 1.0])
    side = (1 - at.value) * 3 / 13
    sigma = (2 * math.log((1 - 2 * side) / side)) ** -0.5
    return _node("GaussianBlur", blur_limit=[3, 3], sigma_limit=_exactly(sigma))


def _solarize(at: _Setting) -> Node:
    if at.value > 255:
        return _node("NoOp")
    return _node("Solarize", threshold_range=_exactly(max(math.ceil(at.value) - 0.5, 0) / 255))


def _posterize(at: _Setting) -> Node:
    if at.value == 0:
        return _jitter("brightness", 0.0)
    return _node("NoOp") if at.value == 8 else _node("Posterize", num_bits=[int(at.value)] * 2)


def _white_balance(halves: tuple[int, int, int], at: _Setting) -> Node:
    """The shifts are whole levels, but not 1, which Albumentations reads as the whole range."""
    levels = (round(at.value * half / 2 * 128) for half in halves)
    shifts = (_exactly(0 if abs(each) == 1 else each) for each in levels)
    return _node("RGBShift", **{f"{c}_shift_limit": s for c, s in zip("rgb", shifts, strict=True)})


def _blur(at: _Setting) -> Node:
    return _node("GaussianBlur", sigma_limit=_exactly(at.value)) if at.value else _node("NoOp")


def _motion_blur(at: _Setting) -> Node:
    line = {"angle_range": [0, 180], "direction_range": [0, 0], "allow_shifted": False}
    length = _exactly(2 * int(at.value) + 1)
    return _node("MotionBlur", blur_limit=length, **line) if at.value else _node("NoOp")


_SHEARS = "the center of the image stays in place; in aajax the top left corner does"
_TRANSLATIONS = "the distance can differ by one pixel"
_ROUNDED = "rounding can move a value by up to two levels"
_INTERPOLATED = "OpenCV interpolates with other weights, and blends the fill into the edge"
_ODD_SIDES = "if the sides differ by an odd number, the result can be one pixel away"
_CAST = "adds to each channel what aajax's gain would add at level 128; gray images change too"

# Each operation's transform, and how its result differs. Without a note, the bytes are the same.
_ZOOM: tuple[Callable[[_Setting], Node], str] = (
    lambda at: _affine(at, scale=_exactly(2**at.value), border_mode=_MIRRORED_BORDER),
    "a pixel can come from a neighbor, and the border is mirrored with boxes and keypoints too",
)
_FORMS: dict[str, tuple[Callable[[_Setting], Node], str]] = {
    "ShearX": (partial(_shear, "x"), _SHEARS),
    "ShearY": (partial(_shear, "y"), _SHEARS),
    "TranslateX": (partial(_translate, "x"), _TRANSLATIONS),
    "TranslateY": (partial(_translate, "y"), _TRANSLATIONS),
    "Rotate": (
        lambda at: _affine(at, rotate=_exactly(at.value)),
        "a few pixels come from a neighbor of the pixel that aajax takes",
    ),
    "AutoContrast": (
        lambda at: _node("AutoContrast", method="pil"),
        "it rounds where aajax truncates, and ignores level 255 when it finds the lightest level",
    ),
    "Invert": (lambda at: _node("InvertImg"), ""),
    "Equalize": (
        lambda at: _node("Equalize", mode="pil"),
        "each level becomes what aajax makes of the next higher level, so the image is lighter",
    ),
    "Solarize": (_solarize, ""),
    "Posterize": (_posterize, ""),
    "Contrast": (lambda at: _jitter("contrast", at.value), _ROUNDED),
    "Color": (lambda at: _jitter("saturation", at.value), _ROUNDED),
    "Brightness": (lambda at: _jitter("brightness", at.value), _ROUNDED),
    "Sharpness": (
        _sharpness,
        "a factor below 1 is a Gaussian blur of the same width, and the border is filtered too",
    ),
    "Cutout": (
        _cutout,
        "the hole is always wholly inside the image and has the image's shape; aajax's is a square "
        "that may cross the edge",
    ),
    "Identity": (lambda at: _node("NoOp"), ""),
    "Temperature": (partial(_white_balance, (2, 0, -2)), _CAST),
    "Tint": (partial(_white_balance, (-1, 2, -1)), _CAST),
    "FlipX": (lambda at: _node("HorizontalFlip"), ""),
    "FlipY": (lambda at: _node("VerticalFlip"), ""),
    "Transpose": (_transpose, _ODD_SIDES),
    "Shift": (
        _shift,
        "each axis moves by a share of its own side, rounded down; aajax takes a share of the "
        "shorter side, rounded up",
    ),
    "Desaturate": (lambda at: _jitter("saturation", at.value), _ROUNDED),
    "GaussianBlur": (_blur, "OpenCV's blur replaces Pillow's, which is made of box blurs"),
    "Hue": (
        lambda at: _jitter("hue", at.value),
        "OpenCV rounds the hue to 2 degrees, which can move a value by up to 15 levels",
    ),
    "Gamma": (
        lambda at: _node("RandomGamma", gamma_limit=_exactly(100 * 2**at.value)),
        "it truncates where aajax rounds",
    ),
    "Noise": (
        lambda at: _node("GaussNoise", std_range=_exactly(at.value)),
        "the noise is as strong, but comes from another generator",
    ),
    "Jpeg": (
        lambda at: _node("ImageCompression", quality_range=_exactly(int(at.value))),
        "it compresses an RGB image as if it were BGR, so the artifacts differ",
    ),
    "MotionBlur": (
        _motion_blur,
        "a slanted line is as long, but all its pixels have the same weight",
    ),
    "Grayscale": (lambda at: _jitter("saturation", at.value), _ROUNDED),
    **dict.fromkeys(("Zoom", "ZoomIn", "ZoomOut"), _ZOOM),
    "Rotate90": (lambda at: _turn(at, 90 * at.value), _ODD_SIDES),
}


def albumentations_config(
    policy: Policy, fill: tuple[int, ...], ignore_label: int, interpolation: str, is_for_x: bool
) -> Node:
    """Returns the value of the config's "transform" key, for Albumentations or AlbumentationsX."""
    if policy.sampling.chains:
        raise InputError("Albumentations cannot mix chains as AugMix does; export a Pillow module")
    for name in policy.used_operations:
        if name not in _FORMS:
            raise InputError(
                f"Albumentations has nothing like {name}; export a Pillow module, "
                f"or use policy.without({name!r})"
            )
    # One value also suits gray images.
    color = fill[0] if len(set(fill[:3])) == 1 else list(fill[:3])
    options = _Setting(color, ignore_label, _INTERPOLATIONS[interpolation], is_for_x)
    rows = [
        _node("Sequential", transforms=[_entry_node(policy, entry, options) for entry in row])
        for row in policy.sub_policies
    ]
    if weights := policy.sampling.weights:
        rows = [row | {"p": each / sum(weights)} for row, each in zip(rows, weights, strict=True)]
        return _node("Compose", transforms=[_node("OneOf", transforms=rows)] * policy.draws)
    choice = _node("RandomOrder", n=policy.draws, replace=True, transforms=rows)
    return _node("Compose", transforms=[choice])


def albumentations_differences(policy: Policy, interpolation: str) -> list[str]:
    """Says how the config's results differ from aajax's, for the operations that are used."""
    names_by_note: dict[str, list[str]] = {}
    for name in (used := policy.used_operations):
        if note := _FORMS[name][1]:
            names_by_note.setdefault(note, []).append(name)
        if interpolation != "nearest" and type(definition_of(name)) in (Warp, Scaling):
            names_by_note.setdefault(_INTERPOLATED, []).append(name)
    notes = [f"{', '.join(names)}: {note}." for note, names in names_by_note.items()]
    if policy.sampling.varies_magnitudes and any(map(uses_magnitude, used)):
        notes.append(f"A random magnitude is one of {_SPREAD} quantiles of aajax's distribution.")
    if policy.sampling.weights and policy.draws > 1:
        notes.append("An image can draw a sub-policy twice; in aajax it cannot.")
    return notes


def _quantiles(policy: Policy, name: str, magnitude: int) -> list[int]:
    """Returns evenly spaced quantiles of the bins that the policy draws for an entry."""
    if not policy.sampling.varies_magnitudes:
        return [magnitude]
    (std, top, uniform, *_), last = policy.sampling, policy.bins - 1
    shares = (np.arange(_GRID) + 0.5) / _GRID
    bins = magnitude + std * np.array([NormalDist().inv_cdf(share) for share in shares])
    if name in uniform:
        bins = np.outer(np.minimum(bins, last), shares)
    quantiles = np.quantile(bins, (np.arange(_SPREAD) + 0.5) / _SPREAD)
    return np.clip(quantiles, 0, last if top is None else top).round().astype(int).tolist()


def _for_library(node: Node, is_for_x: bool) -> Node:
    """With `strict`, the other library refuses the arguments. It would use defaults instead."""
    if not (renamed := _RENAMED.get(node["__class_fullname__"])):
        return node
    names = [renamed.get(name, name) if is_for_x else name for name in node]
    return dict(zip(names, node.values(), strict=True), strict=True)


def _entry_node(policy: Policy, entry: Entry, options: _Setting) -> Node:
    name, probability, magnitude = entry
    value_of = partial(physical_value, definition_of(name), scale=policy.scale, bins=policy.bins)
    nodes = []
    for each in _quantiles(policy, name, magnitude):
        for sign in (1, -1):
            value, at_half = (
                value_of(each, sign, height=n, width=n) for n in (_LARGE, _LARGE // 2)
            )
            is_share = value != at_half
            at = options._replace(value=value / _LARGE if is_share else value, is_share=is_share)
            nodes.append(_for_library(_FORMS[name][0](at), at.is_for_x))
    distinct = [node for index, node in enumerate(nodes) if node not in nodes[:index]]
    if len(distinct) == 1:
        return distinct[0] | {"p": probability}
    weighted = [node | {"p": nodes.count(node) / len(nodes)} for node in distinct]
    return _node("OneOf", p=probability, transforms=weighted)
