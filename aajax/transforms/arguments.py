"""Checking the arguments of a transform, when it is made."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from aajax.errors import InputError, short_repr


def frozen(value: Any) -> Any:
    """Returns lists and arrays as tuples, because jit hashes a transform."""
    if hasattr(value, "tolist") and not isinstance(value, jax.core.Tracer):
        value = value.tolist()
    return tuple(map(frozen, value)) if isinstance(value, list | tuple) else value


def checked_number(name: str, value: Any, low: float, high: float) -> float:
    if isinstance(value, jax.core.Tracer):
        raise TypeError(f"`{name}` must be a fixed number, and this one is traced by JAX")
    if isinstance(value, bool | str) or not hasattr(value, "__float__") or np.ndim(value):
        raise TypeError(f"`{name}` must be a number, got {short_repr(value)}")
    if not low <= value <= high:
        raise InputError(f"`{name}` must be from {low:,.10g} to {high:,.10g}, got {value}")
    return float(value)


def checked_count(name: str, value: Any, low: int, high: int) -> int:
    if checked_number(name, value, low, high) % 1:
        raise InputError(f"`{name}` must be a whole number, got {value}")
    return int(value)


def checked_interval(name: str, value: Any, low: float, high: float) -> tuple[float, float]:
    if not isinstance(value := frozen(value), tuple) or len(value) != 2:
        raise TypeError(f"`{name}` must be two numbers, got {short_repr(value)}")
    least, most = (checked_number(name, each, low, high) for each in value)
    if least > most:
        raise InputError(f"`{name}` must have its lower number first, got {value}")
    return least, most


def checked_option(name: str, value: Any, options: Sequence[str]) -> str:
    if not isinstance(value, str) or value not in options:
        raise InputError(f"`{name}` must be one of {', '.join(options)}; got {short_repr(value)}")
    return value
