"""One transform as an entry of a recipe's file: its "name", and its arguments as plain values."""

import json
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from inspect import Parameter
from numbers import Integral
from typing import TYPE_CHECKING, Annotated, Any, Literal

import jax
import msgspec
import numpy as np

from aajax.checks import frozen, invalid, is_number
from aajax.errors import InputError, short_repr
from aajax.policy.file import policy_arguments, policy_bytes
from aajax.policy.load import named_policy
from aajax.policy.operations.custom import Operation, custom_by_name
from aajax.policy.table import Policy
from aajax.transforms.calls import MAKERS, PARTS, Call, call_of, defaults_of

if TYPE_CHECKING:
    from aajax.transforms.transform import Transform

MAX_PARTS = 256  # chains and choices count too
MAX_DEPTH = 16

_Index = Annotated[int, msgspec.Meta(ge=0, le=2**31 - 1)]
_Level = Annotated[float, msgspec.Meta(ge=0, le=255, multiple_of=1)]
_Color = Annotated[list[_Level], msgspec.Meta(min_length=1)]
_Label = float | Literal["nan", "inf", "-inf"]  # JSON has no such numbers
_ABOUT = {
    "value_range": (tuple[float, float] | None, "two numbers"),
    "bands": (_Index | None, "a whole number"),
    "ignore_label": (_Label | dict[str, _Label] | None, 'a number or "nan", or one for each mask'),
    "keypoint_pairs": (list[tuple[_Index, _Index]] | None, "a list of pairs of indices"),
}
# The forms of arguments that a transform would check only when it gets images.
_FORMS = _ABOUT | {
    "fill": (_Level | _Color, "a whole number from 0 to 255, or one for each channel"),
    "dtype": (
        Literal["float16", "bfloat16", "float32", "float64"],
        "float16, bfloat16, float32 or float64",
    ),
}


def entry_of(part: Any, place: str = "recipe", depth: int = 0) -> dict[str, Any]:
    """Defaults are written out, so that a later change of one does not change a stored recipe."""
    with _at(place):
        _check_depth(depth)
        if not (call := call_of(part)):
            name = getattr(part, "__name__", type(part).__name__)
            raise InputError(
                f"{name} is your own code, and a file can hold only the transforms of "
                "aajax.transforms. Leave it out, and chain it to the recipe after loading"
            )
    entry, defaults = {"name": call.function}, defaults_of(call.function)
    arguments = call.with_defaults()
    with _at(f"{place} ({call.function})"):
        if "policy" in arguments:  # The call may have given only its name or its path.
            arguments["policy"] = part.policy
        plain = {
            name: _plain(name, value, defaults.get(name))
            for name, value in arguments.items()
            if name != PARTS
        }
    if PARTS in arguments:
        places = (f"{place}.{PARTS}[{index}]" for index in range(len(call.parts)))
        plain[PARTS] = [entry_of(*each, depth + 1) for each in zip(call.parts, places, strict=True)]
    return entry | plain


def _plain(name: str, value: Any, default: Any) -> Any:
    if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(value)):
        raise InputError(f"`{name}` is traced, so it has no value to save; save outside jit")
    if isinstance(value, Policy):
        return json.loads(policy_bytes(value))
    if name == "ignore_label" and isinstance(value, dict):
        return {key: _plain(name, frozen(each), None) for key, each in value.items()}
    if name == "ignore_label" and isinstance(value, float) and not np.isfinite(value):
        return str(value)
    if isinstance(value, tuple | range):
        return [_plain(name, each, None) for each in value]
    if name == "dtype":
        return np.dtype(value).name
    if isinstance(default, bool):
        return bool(value)
    if is_number(value):
        return int(value) if isinstance(value, Integral) else float(value)
    if not isinstance(value, str | bool | None):
        raise invalid(name, "a number, text or a list, to be saved", value)
    return value


class Reader:
    """Makes the transforms of one file, and counts them."""

    def __init__(self, custom: Iterable[Operation]) -> None:
        self._custom, self._count = tuple(custom_by_name(custom).values()), 0

    def transform(self, entry: Any, place: str = "recipe", depth: int = 0) -> "Transform":
        self._count += 1
        if self._count > MAX_PARTS:
            raise InputError(f"a recipe file can have at most {MAX_PARTS} transforms")
        with _at(place):
            _check_depth(depth)
            function = _function_in(entry)
        with _at(f"{place} ({function})"):
            arguments = self._arguments(function, entry)
        if PARTS in arguments:
            arguments[PARTS] = tuple(
                self.transform(part, f"{place}.{PARTS}[{index}]", depth + 1)
                for index, part in enumerate(arguments[PARTS])
            )
        with _at(f"{place} ({function})"):
            return Call(function, arguments).make()

    def _arguments(self, function: str, entry: dict[str, Any]) -> dict[str, Any]:
        given = {name: value for name, value in entry.items() if name != "name"}
        defaults = defaults_of(function)
        for name in given:
            _require_known("argument", name, [*defaults, *_ABOUT])
        for name, default in defaults.items():
            if name not in given and (default is Parameter.empty or name == PARTS):
                raise InputError(f"the argument {name!r} is missing")
        return {name: self._value(name, given[name], defaults.get(name)) for name in given}

    def _value(self, name: str, value: Any, default: Any) -> Any:
        if name == "policy":
            return self._policy(value)
        if name == PARTS:
            if not isinstance(value, list | tuple):
                raise invalid(name, "a list of transforms", value)
            return value
        if isinstance(default, bool) and not isinstance(value, bool):
            raise invalid(name, "true or false", value)
        if name in _FORMS:
            form, meaning = _FORMS[name]
            try:
                msgspec.convert(value, form)
            except msgspec.ValidationError:
                raise invalid(name, meaning, value) from None
        elif not _is_plain(value):
            raise invalid(name, "a number, text or a list of numbers", value)
        if name == "ignore_label":
            return jax.tree.map(lambda each: float(each) if isinstance(each, str) else each, value)
        return value

    def _policy(self, value: Any) -> Policy:
        """It is never a path, so loading a recipe reads no other file."""
        if isinstance(value, dict):
            arguments = policy_arguments(value, self._custom)
            return Policy.from_sub_policies(**arguments, custom=self._custom)
        if not (policy := named_policy(value) if isinstance(value, str) else None):
            expected = "the content of a policy file, a policy's name or one of timm's strings"
            raise invalid("policy", expected, value)
        return policy


def _function_in(entry: Any) -> str:
    if not (isinstance(entry, dict) and "name" in entry):
        raise InputError(
            f'expected a transform, such as {{"name": "flip"}}; got {short_repr(entry)}'
        )
    _require_known("transform", entry["name"], sorted(MAKERS))
    return entry["name"]


def _require_known(kind: str, name: Any, known: Collection[str]) -> None:
    if name not in known:
        nearest = get_close_matches(name[:100].lower(), known, n=1) if isinstance(name, str) else []
        advice = f"did you mean {nearest[0]}?" if nearest else f"use one of {', '.join(known)}"
        raise InputError(f"unknown {kind} {short_repr(name)}; {advice}")


def _is_plain(value: Any) -> bool:
    """Whether it is a single value, or a list of one or more of those."""
    items = value if isinstance(value, list | tuple) else [value]
    return bool(items) and all(isinstance(each, str | int | float | None) for each in items)


def _check_depth(depth: int) -> None:
    if depth > MAX_DEPTH:
        raise InputError(f"chains and choices can be nested at most {MAX_DEPTH} deep in a file")


@contextmanager
def _at(place: str) -> Iterator[None]:
    """Says where in the recipe a mistake is."""
    try:
        yield
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"{place}: {error}") from None
