"""Declaring an option once. Its keyword, check, flag and documentation all follow from that.

A group of options is a frozen dataclass whose fields come from `option`. The options of a command
inherit from the groups that it takes. An option that the user left out is None or False.
"""

import functools
import inspect
import os
import textwrap
from argparse import BooleanOptionalAction
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple, ParamSpec, TypeVar

import numpy as np

from aajax.checks import checked_choice, checked_count, checked_number, invalid
from aajax.policy.table import Policy

MAX_COUNT = 10**6

Keywords = ParamSpec("Keywords")
Group = TypeVar("Group", bound="Options")
Result = TypeVar("Result")


class Kind(NamedTuple):
    """A type of option.

    Attributes:
        check: takes the option's name and a value that is not None, and returns the value to use.
        flag: the arguments for argparse's `add_argument`. With None, the option has no flag.
    """

    check: Callable[[str, Any], Any]
    flag: Mapping[str, Any] | None


class Option(NamedTuple):
    help: str
    kind: Kind
    setting: str | None


def option(help: str, kind: Kind, *, setting: str | None = None, default: Any = None) -> Any:
    """Declares a field of a group. `setting` names the setting of a run that gets its value."""
    return field(default=default, metadata={Option: Option(help, kind, setting)})


@dataclass(frozen=True)
class Options:
    """The base of every group. The first line of a group's docstring is its title in the help."""

    def __post_init__(self) -> None:
        for name, declared in declared_options(type(self)):
            if (value := getattr(self, name)) is not None:
                object.__setattr__(self, name, declared.kind.check(name, value))

    def given(self, group: type["Options"] | None = None) -> dict[str, Any]:
        """Returns the options that are not None: all of them, or those of one group."""
        values = {name: getattr(self, name) for name, _ in declared_options(group or type(self))}
        return {name: value for name, value in values.items() if value is not None}

    def settings(self) -> dict[str, Any]:
        """Returns the given options that are settings of a run, by the names of those settings."""
        given, each = self.given(), declared_options(type(self))
        return {one.setting: given[name] for name, one in each if one.setting and name in given}


def declared_options(group: type[Options]) -> Iterator[tuple[str, Option]]:
    for _, options in options_by_group(group):
        yield from options.items()


def options_by_group(group: type[Options]) -> Iterator[tuple[str, dict[str, Option]]]:
    """Yields the title and the options of `group`, and then of each group that it inherits."""
    left = {each.name: each.metadata[Option] for each in fields(group) if Option in each.metadata}
    for base in group.__mro__:
        if own := {name: left.pop(name) for name in inspect.get_annotations(base) if name in left}:
            yield (base.__doc__ or "").partition("\n")[0].rstrip("."), own


def takes(
    group: Callable[Keywords, Group],
) -> Callable[[Callable[[Group], Result]], Callable[Keywords, Result]]:
    """Turns a function of a group into a function of that group's fields, as users call it.

    The options are added to the `Args:` section of its docstring, which `Returns:` must follow.
    """

    def decorate(function: Callable[[Group], Result]) -> Callable[Keywords, Result]:
        @functools.wraps(function)
        def public(*arguments: Keywords.args, **keywords: Keywords.kwargs) -> Result:
            return function(group(*arguments, **keywords))

        result = inspect.signature(function).return_annotation
        vars(public)["__signature__"] = inspect.signature(group).replace(return_annotation=result)
        lines = (
            textwrap.fill(
                f"{name}: {one.help}.", 96, initial_indent=" " * 4, subsequent_indent=" " * 8
            )
            for name, one in declared_options(group)  # type: ignore[arg-type]
        )
        documented = "\n".join(["", *lines, "", "Returns:"])
        public.__doc__ = (inspect.getdoc(function) or "").replace("\n\nReturns:", documented, 1)
        return public

    return decorate


def count(low: int = 1, high: int = MAX_COUNT) -> Kind:
    check = functools.partial(checked_count, low=low, high=high)
    return Kind(check, {"type": int, "metavar": "N"})


def number(metavar: str, low: float = 0, high: float = 1e100) -> Kind:
    check = functools.partial(checked_number, low=low, high=high)
    return Kind(check, {"type": float, "metavar": metavar})


def one_of(choices: Collection[str]) -> Kind:
    return Kind(functools.partial(checked_choice, choices=choices), {"choices": choices})


def text(metavar: str) -> Kind:
    def check(name: str, value: Any) -> str:
        if not (isinstance(value, str) and value):
            raise invalid(name, "text that is not empty", value)
        return value

    return Kind(check, {"metavar": metavar})


def path(metavar: str) -> Kind:
    def check(name: str, value: Any) -> str:
        is_path = isinstance(value, os.PathLike)
        return text(metavar).check(name, os.fspath(value) if is_path else value)

    return Kind(check, {"metavar": metavar})


def _checked_switch(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise invalid(name, "True or False", value)
    return bool(value)


def _checked_policy(name: str, value: Any) -> Any:
    if not isinstance(value, Policy | str | os.PathLike):
        raise invalid(name, "an aajax.Policy, a name or a path", value)
    return value


POLICY = Kind(_checked_policy, {})
SWITCH = Kind(_checked_switch, {"action": "store_true"})  # for an option whose default is False
YES_OR_NO = Kind(_checked_switch, {"action": BooleanOptionalAction})
PYTHON_ONLY = Kind(lambda name, value: value, None)
