"""The names of the operations."""

from collections.abc import Iterable
from difflib import get_close_matches

from aajax.errors import InputError

PAPER_OPERATIONS = (
    "ShearX",
    "ShearY",
    "TranslateX",
    "TranslateY",
    "Rotate",
    "AutoContrast",
    "Invert",
    "Equalize",
    "Solarize",
    "Posterize",
    "Contrast",
    "Color",
    "Brightness",
    "Sharpness",
    "Cutout",
    "SamplePairing",
)
OPERATIONS = (*PAPER_OPERATIONS, "Identity")

_BY_LOWER_CASE = {name.lower(): name for name in OPERATIONS}


def operation_named(name: object) -> str:
    """The usual spelling of `name`, which may be in any letter case."""
    if not isinstance(name, str):
        raise TypeError(f"an operation is a name such as 'Rotate', got {name!r}")
    key = name.strip().lower()
    if key in _BY_LOWER_CASE:
        return _BY_LOWER_CASE[key]
    if nearest := get_close_matches(key, _BY_LOWER_CASE, n=1):
        raise InputError(f"unknown operation {name!r}; did you mean {_BY_LOWER_CASE[nearest[0]]}?")
    raise InputError(f"unknown operation {name!r}; use one of {', '.join(OPERATIONS)}")


def operation_set(names: Iterable[str]) -> tuple[str, ...]:
    """`names` in the paper's order, so that equal sets share a compilation."""
    if isinstance(names, str):
        raise TypeError(f"operations is a list of names, got the string {names!r}")
    return tuple(sorted({operation_named(name) for name in names}, key=OPERATIONS.index))
