"""Reads the JSON settings of a checkpoint into typed and bounded fields."""

from typing import Annotated, Any, TypeVar

import msgspec

from aajax.errors import InputError, first_line

Settings = dict[str, Any]

# The bounds are far above any published model. They stop a damaged config from using much time.
Width = Annotated[int, msgspec.Meta(ge=1, le=65_536)]
Depth = Annotated[int, msgspec.Meta(ge=1, le=128)]
Pixels = Annotated[int, msgspec.Meta(ge=1, le=4_096)]
# Not tuple[Pixels, Pixels]: msgspec 0.23 crashes on a fixed tuple in a union with a bounded number.
Sides = Pixels | Annotated[tuple[Pixels, ...], msgspec.Meta(min_length=2, max_length=2)]
Registers = Annotated[int, msgspec.Meta(ge=0, le=256)]
Ratio = Annotated[float, msgspec.Meta(gt=0, le=64)]
Fraction = Annotated[float, msgspec.Meta(ge=0.05, le=1)]

_T = TypeVar("_T")


def parse_settings(text: str | bytes, file: str) -> Settings:
    try:
        return msgspec.json.decode(text, type=Settings)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise InputError(f"{file} is damaged: {first_line(error)}") from None


def typed(settings: Settings, fields: type[_T], file: str = "config.json") -> _T:
    try:
        return msgspec.convert(settings, fields)
    except msgspec.ValidationError as error:
        raise InputError(
            f"{file} has a setting that aajax does not support: {first_line(error)}"
        ) from None


def square(size: int | tuple[int, ...], setting: str) -> int:
    """The side of a size that is given as one number or as two."""
    height, width = (size, size) if isinstance(size, int) else size
    if height != width:
        raise InputError(f"{setting} is {height}x{width}, and aajax supports only square ones")
    return height
