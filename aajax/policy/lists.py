"""Other libraries' policies: plain lists of (name, probability, magnitude), as JSON holds them.

A list does not say what its magnitudes mean, and each library reads them in its own way.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from aajax.errors import InputError, short_repr
from aajax.policy.operations import Operation, custom_by_name, uses_magnitude

_LAST_BIN = 256  # a magnitude from 0 to 1 becomes a bin from 0 to this, so thresholds stay exact


class _Reading(NamedTuple):
    operation: str
    to_bin: Callable[[float], int] = int


class _Library(NamedTuple):
    top: int  # its highest magnitude; if that is 1, magnitudes need not be whole
    names: Mapping[str, _Reading]
    refused: Mapping[str, str]  # the names that aajax cannot represent, with the reasons


def _named(names: str, to_bin: Callable[[float], int] = int) -> dict[str, _Reading]:
    return {name: _Reading(name, to_bin) for name in names.split()}


def _nearest(m: float) -> int:
    return round(_LAST_BIN * m)


def _above(m: float) -> int:
    return math.ceil(_LAST_BIN * m)


_WARPS = "ShearX ShearY TranslateX TranslateY Rotate"
_COMMON = _named(
    f"{_WARPS} AutoContrast Invert Equalize Solarize Posterize Contrast Color Brightness Sharpness "
    "Identity"
)
# Fast AutoAugment has a second name for each operation whose range is that of the authors' code.
_SECOND_NAMES = {
    "TranslateXAbs": _Reading("TranslateX"),
    "TranslateYAbs": _Reading("TranslateY"),
    "CutoutAbs": _Reading("Cutout"),
    "Posterize2": _Reading("Posterize"),
}
_FAST = {
    **{name: _Reading(name, _nearest) for name in _COMMON},
    # For a warp, 0.5 is no change. The sign is drawn at random, so only the distance counts.
    **_named(_WARPS, lambda m: _nearest(abs(2 * m - 1))),
    **_named("Solarize Cutout", _above),
    # Its scale goes from 0 to 8 bits. Posterize has the upper half, and Posterize2 the lower.
    "Posterize": _Reading("Posterize", lambda m: _LAST_BIN // 8 * int(4 + 4 * m)),
    "Posterize2": _Reading("Posterize", lambda m: _LAST_BIN // 8 * int(4 * m)),
}
_FAST_32 = {
    "TranslateXAbs": _Reading("TranslateX", lambda m: _nearest(m * 10 / 32 / 0.45)),
    "TranslateYAbs": _Reading("TranslateY", lambda m: _nearest(m * 10 / 32 / 0.45)),
    "CutoutAbs": _Reading("Cutout", _above),
    "Cutout": _Reading("Cutout", lambda m: _above(m * 0.2 * 32 / 20)),
}
_IN_PIXELS = (
    "is in pixels, but aajax's lengths grow with the image; to read it as a length in an image of "
    '32 pixels, use `scale="fast_autoaugment_32"`'
)
_MISSING = "is not one of aajax's operations; remove it, or define it as an aajax.Operation"

_LIBRARIES = {
    "authors": _Library(
        9,
        _COMMON
        | _named("Cutout")
        | {"FlipLR": _Reading("FlipX"), "FlipUD": _Reading("FlipY")}
        | _SECOND_NAMES,
        dict.fromkeys(("CropBilinear", "Blur", "Smooth"), _MISSING),
    ),
    "efficientnet": _Library(
        10,
        _COMMON | _named("SolarizeAdd"),
        {"Cutout": "is in pixels there, but aajax's grows with the image; remove it"},
    ),
    "torchvision": _Library(9, _COMMON, {}),
    "paper": _Library(9, _COMMON | _named("Cutout SamplePairing"), {}),
    "fast_autoaugment": _Library(
        1, _FAST, dict.fromkeys(("TranslateXAbs", "TranslateYAbs", "CutoutAbs"), _IN_PIXELS)
    ),
    "fast_autoaugment_32": _Library(1, _FAST | _FAST_32, {}),
}


def read_list(
    rows: Sequence[object], scale: object, custom: Sequence[Operation] = ()
) -> dict[str, Any]:
    """Returns the arguments for `Policy.from_sub_policies`, which checks the probabilities.

    If `scale` is None, the list must have a form that only one of the libraries writes.
    """
    table = [_triples(row, index) for index, row in enumerate(rows)]
    if scale is None:
        scale = _evident_scale([entry for row in table for entry in row])
    if not isinstance(scale, str) or (scale := scale.strip().lower()) not in _LIBRARIES:
        raise InputError(
            f"a list cannot be read on the scale {short_repr(scale)}; use one of "
            f"{', '.join(_LIBRARIES)}, or write a policy file, which also gives the number of bins"
        )
    own, top = custom_by_name(custom), _LIBRARIES[scale].top
    sub_policies: list[list[Any]] = []
    for index, row in enumerate(table):
        sub_policies.append([])
        for place, (name, probability, magnitude) in enumerate(row):
            try:
                reading = _reading_of(name, scale, own)
                entry = reading.operation, probability, _bin_of(magnitude, reading, scale)
            except InputError as error:
                raise InputError(f"sub_policies[{index}][{place}]: {error}") from None
            sub_policies[-1].append(entry)
    return {
        "sub_policies": sub_policies,
        "scale": scale,
        "bins": (_LAST_BIN if top == 1 else top) + 1,
    }


def _triples(row: object, index: int) -> list[Any]:
    for entry in row if isinstance(row, list) else [row]:
        if not isinstance(entry, list) or len(entry) != 3 or not isinstance(entry[0], str):
            raise InputError(
                f"sub_policies[{index}] is {short_repr(row)}, but it must be a list of triples, "
                'such as [["Rotate", 0.7, 2], ["Invert", 0.1, 7]]'
            )
    assert isinstance(row, list)
    return row


def _evident_scale(entries: Sequence[Any]) -> str:
    magnitudes = [magnitude for _, _, magnitude in entries]
    is_fraction = [type(each) in (int, float) and 0 <= each <= 1 for each in magnitudes]
    if all(is_fraction) and any(each % 1 for each in magnitudes):
        return "fast_autoaugment"
    # torchvision has None in place of every magnitude that it does not use.
    if None in magnitudes and all(
        name in _COMMON and uses_magnitude(name) == (type(magnitude) is int)
        for name, _, magnitude in entries
    ):
        return "torchvision"
    raise InputError(
        "this list does not say what its magnitudes mean. Give `scale`, which names its source: "
        "authors (TensorFlow's research/autoaugment), efficientnet, torchvision, fast_autoaugment "
        "or paper. For train and other commands without that, write the file as "
        '{"scale": "authors", "triples": THE_LIST}'
    )


def _reading_of(name: str, scale: str, own: Mapping[str, Operation]) -> _Reading:
    library, key = _LIBRARIES[scale], name.strip().lower()
    if key in own:
        return _Reading(own[key], _nearest if library.top == 1 else int)
    for known, reading in library.names.items():
        if key == known.lower():
            return reading
    for known, reason in library.refused.items():
        if key == known.lower():
            raise InputError(f"{known} {reason}")
    raise InputError(
        f"lists on the {scale} scale have no operation {short_repr(name)}; "
        "check its spelling, and that `scale` names the list's source"
    )


def _bin_of(magnitude: Any, reading: _Reading, scale: str) -> int:
    top = _LIBRARIES[scale].top
    if magnitude is None and not uses_magnitude(reading.operation):
        return 0
    is_in_range = type(magnitude) in (int, float) and 0 <= magnitude <= top
    if not is_in_range or (top > 1 and magnitude % 1):
        raise InputError(
            f"on the {scale} scale a magnitude is a {'whole ' * (top > 1)}number from 0 to {top}, "
            f"got {short_repr(magnitude)}; check that `scale` names the list's source"
        )
    return reading.to_bin(magnitude)
