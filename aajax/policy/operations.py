"""The operations by name: the paper's, and users' own."""

import math
from collections.abc import Callable, Iterable, Mapping
from difflib import get_close_matches
from typing import Any, Self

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
WITHOUT_MAGNITUDE = ("AutoContrast", "Invert", "Equalize", "Identity")

_BY_LOWER_CASE = {name.lower(): name for name in OPERATIONS}

Function = Callable[[Any, Any], Any]


class Operation(str):
    """An operation of your own. It is also its name, so it goes wherever a name goes.

    Args:
        name: what policy files call it.
        function: `function(image, value)` is pure JAX. It takes one uint8 HWC image, without alpha,
            and a float32 scalar, and returns a uint8 image of the same shape.
        low: the value at the first magnitude bin. Values rise evenly to `high` at the last.
        signed: whether half of the draws negate the value.
        pillow: the same as a function of a Pillow image and a float, for `aajax.interop`.
    """

    function: Function
    low: float
    high: float
    signed: bool
    pillow: Function | None

    def __new__(
        cls,
        name: str,
        function: Function,
        low: float = 0.0,
        high: float = 1.0,
        *,
        signed: bool = False,
        pillow: Function | None = None,
    ) -> Self:
        if not isinstance(name, str) or not callable(function):
            raise TypeError(f"expected a name and a function, got {name!r} and {function!r}")
        if not name.isidentifier():
            raise InputError(f"an operation's name is one word, such as 'Blur'; got {name!r}")
        if name.lower() in _BY_LOWER_CASE:
            raise InputError(f"{name!r} is one of aajax's operations; choose another name")
        if not math.isfinite(low) or not math.isfinite(high):
            raise InputError(f"low and high must be finite, got {low!r} and {high!r}")
        self = super().__new__(cls, name)
        vars(self).update(function=function, low=low, high=high, signed=signed, pillow=pillow)
        return self

    def value_at(self, level: float, sign: int) -> float:
        return (sign if self.signed else 1) * (self.low + (self.high - self.low) * level)

    def __eq__(self, other: object) -> bool:
        """Namesakes differ, so that a function defined anew in a notebook is compiled anew."""
        is_namesake = isinstance(other, Operation) and vars(self) != vars(other)
        return isinstance(other, str) and str(self) == str(other) and not is_namesake

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = str.__hash__

    def __getnewargs__(self) -> tuple[str, Function]:  # type: ignore[override]
        return str(self), self.function


def custom_by_name(custom: Iterable[Operation]) -> dict[str, Operation]:
    """By their names in lower case."""
    own: dict[str, Operation] = {}
    for each in [custom] if isinstance(custom, str) else custom:
        if not isinstance(each, Operation):
            raise TypeError(f"custom is a list of aajax.Operation, got {each!r}")
        if own.setdefault(each.lower(), each) != each:
            raise InputError(f"two different operations are named {each!r}; rename one")
    return own


def operation_named(name: object, own: Mapping[str, Operation] | None = None) -> str:
    """The usual spelling of `name`, which may be in any letter case."""
    if isinstance(name, Operation):
        return name
    if not isinstance(name, str):
        raise TypeError(f"an operation is a name such as 'Rotate', got {name!r}")
    key, known = name.strip().lower(), {**_BY_LOWER_CASE, **(own or {})}
    if key in known:
        return known[key]
    if nearest := get_close_matches(key, known, n=1):
        raise InputError(f"unknown operation {name!r}; did you mean {known[nearest[0]]}?")
    raise InputError(
        f"unknown operation {name!r}; use one of {', '.join(known.values())}, "
        "or give your own to aajax.load_policy(..., custom=[operation])"
    )


def operation_set(
    names: Iterable[str], own: Mapping[str, Operation] | None = None
) -> tuple[str, ...]:
    """`names` in the paper's order, then users' own, so that equal sets share a compilation."""
    if isinstance(names, str):
        raise TypeError(f"operations is a list of names, got the string {names!r}")
    named = {operation_named(name, own) for name in names}
    custom = custom_by_name(name for name in named if isinstance(name, Operation))
    return *(name for name in OPERATIONS if name in named), *sorted(custom.values())
