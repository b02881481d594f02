"""A recipe as readable lines, in the form of the calls that made it."""

import os
import textwrap
from inspect import Parameter
from typing import Any

import numpy as np

from aajax.policy.table import Policy
from aajax.transforms.calls import PARTS, call_of, defaults_of


def as_calls(part: Any) -> str:
    """Each part of a chain or a choice has a line. Arguments at their defaults are left out."""
    if not (call := call_of(part)):
        return f"<{getattr(part, '__name__', type(part).__name__)}>"
    defaults, arguments = defaults_of(call.function), list(map(as_calls, call.parts))
    for name, value in call.with_defaults().items():
        if (default := defaults.get(name)) is Parameter.empty:
            arguments.append(_as_text(value))
        elif name != PARTS and _as_text(value) != _as_text(default):
            arguments.append(f"{name}={_as_text(value)}")
    if not call.parts:
        return f"T.{call.function}({', '.join(arguments)})"
    lines = textwrap.indent("".join(f"{each},\n" for each in arguments), " " * 4)
    return f"T.{call.function}(\n{lines})"


def _as_text(value: Any) -> str:
    if isinstance(value, Policy):
        rows = np.shape(value.codes)[-2]
        count = "1 sub-policy" if rows == 1 else f"{rows:,} sub-policies"
        return f"<{count} on the {value.scale} scale>"
    if isinstance(value, tuple):
        return f"({', '.join(map(_as_text, value))}{',' * (len(value) == 1)})"
    if isinstance(value, type | np.dtype):
        value = np.dtype(value).name
    if isinstance(value, str | os.PathLike):
        return repr(os.fspath(value))
    return repr(value).removesuffix(".0")
