"""Checks of single arguments. Each returns the value in its plain Python type."""

from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

from aajax.errors import InputError, short_repr


def invalid(name: str, expected: str, value: object) -> InputError:
    return InputError(f"`{name}` must be {expected}, got {short_repr(value)}")


def is_number(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)


def checked_number(name: str, value: Any, low: float, high: float) -> float:
    if not (is_number(value) and low <= value <= high):
        raise invalid(name, f"a number from {low:,.10g} to {high:,.10g}", value)
    return float(value)


def checked_count(name: str, value: Any, low: int, high: int) -> int:
    if not (is_number(value) and isinstance(value, Integral) and low <= int(value) <= high):
        raise invalid(name, f"a whole number from {low} to {high:,}", value)
    return int(value)


def checked_choice(name: str, value: Any, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise invalid(name, f"one of {', '.join(choices)}", value)
    return value
