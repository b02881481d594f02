"""Checks of single arguments. Each returns the value in its plain Python type.

A `name` is an argument's name, or a phrase such as "the probability". This module must not import
JAX, because the command line loads it before it prints anything.
"""

from collections.abc import Collection
from contextlib import suppress
from numbers import Real
from typing import Any

from aajax.errors import InputError, short_repr


class ArgumentError(InputError, TypeError):
    """An argument of the wrong type or value. It is both a TypeError and a ValueError."""


def invalid(name: str, expected: str, value: object) -> InputError:
    subject = name if " " in name else f"`{name}`"
    return ArgumentError(f"{subject} must be {expected}, got {short_repr(value)}")


def frozen(value: Any) -> Any:
    """Returns NumPy's and JAX's numbers as Python's, and lists and arrays as hashable tuples."""
    with suppress(AttributeError, TypeError):  # not an array, or one that JAX traces
        value = value.tolist()
    return tuple(map(frozen, value)) if isinstance(value, list | tuple) else value


def is_number(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)


def checked_number(name: str, value: Any, low: float, high: float) -> float:
    number = _unwrapped(name, value)
    if not (is_number(number) and low <= number <= high):
        raise invalid(name, f"a number from {low:,.10g} to {high:,.10g}", number)
    return float(number)


def checked_count(name: str, value: Any, low: int, high: int) -> int:
    """Takes 7.0 as 7, because JSON files and computed sizes often have whole floats."""
    number = _unwrapped(name, value)
    if not (is_number(number) and low <= number <= high and number % 1 == 0):
        raise invalid(name, f"a whole number from {low} to {high:,}", number)
    return int(number)


def checked_interval(name: str, value: Any, low: float, high: float) -> tuple[float, float]:
    if not isinstance(pair := frozen(value), tuple) or len(pair) != 2:
        raise invalid(name, "two numbers", value)
    least, most = (checked_number(name, each, low, high) for each in pair)
    if least > most:
        raise invalid(name, "two numbers, the lower first", pair)
    return least, most


def checked_range(name: str, value: Any, low: float, high: float) -> tuple[float, float]:
    """Takes two numbers, or one that is then both ends."""
    pair = value if isinstance(frozen(value), tuple) else (value, value)
    return checked_interval(name, pair, low, high)


def checked_choice(name: str, value: Any, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise invalid(name, f"one of {', '.join(choices)}", value)
    return value


def _unwrapped(name: str, value: Any) -> Any:
    """Returns the number in an array of no axes, and any other value as it is."""
    try:
        return value.item() if getattr(value, "shape", None) == () else value
    except TypeError:
        raise invalid(name, "a fixed number (static under jit)", value) from None
