"""Checking one numeric argument. Unlike `arguments.py`, this is quick to import."""

from numbers import Integral, Real
from typing import Any

from aajax.errors import InputError, short_repr


def check_range(name: str, value: Any, least: int, most: int) -> int:
    if not (is_number(value) and isinstance(value, Integral) and least <= int(value) <= most):
        raise invalid(name, f"a whole number from {least} to {most:,}", value)
    return int(value)


def is_number(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)


def invalid(name: str, expected: str, value: object) -> InputError:
    return InputError(f"`{name}` must be {expected}, got {short_repr(value)}")
