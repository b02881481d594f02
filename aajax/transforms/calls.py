"""Each transform keeps the call that made it, from which it is printed and saved."""

import functools
import inspect
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, ParamSpec

from aajax.checks import frozen
from aajax.policy.table import Policy

if TYPE_CHECKING:
    from aajax.transforms.transform import Transform

Arguments = ParamSpec("Arguments")

PARTS = "transforms"  # the argument of a chain or a choice that holds other transforms
MAKERS: dict[str, Callable[..., "Transform"]] = {}  # all that a recipe's file can call


class Call(NamedTuple):
    function: str  # its name in `aajax.transforms`
    arguments: Mapping[str, Any]  # those that were given, by the names of its parameters

    @property
    def parts(self) -> tuple[Any, ...]:
        return self.arguments.get(PARTS, ())

    def with_defaults(self) -> dict[str, Any]:
        return defaults_of(self.function) | dict(self.arguments)

    def make(self) -> "Transform":
        keywords = {name: value for name, value in self.arguments.items() if name != PARTS}
        return MAKERS[self.function](*self.parts, **keywords)


def recorded(function: Callable[Arguments, "Transform"]) -> Callable[Arguments, "Transform"]:
    """Decorates a public function that makes a transform."""

    @functools.wraps(function)
    def make(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> "Transform":
        transform = function(*arguments, **keywords)
        given = inspect.signature(function).bind(*arguments, **keywords).arguments
        given |= given.pop("about", {})
        kept = {name: dict(x) if isinstance(x, dict) else frozen(x) for name, x in given.items()}
        call = Call(function.__name__, kept)
        object.__setattr__(transform, "call", call)
        return transform

    MAKERS[function.__name__] = make
    return make


def defaults_of(function: str) -> dict[str, Any]:
    """Each parameter but `**about`, in order. A required one has `inspect.Parameter.empty`."""
    parameters = inspect.signature(MAKERS[function]).parameters.values()
    return {
        each.name: () if each.name == PARTS else frozen(each.default)
        for each in parameters
        if each.kind != each.VAR_KEYWORD
    }


def call_of(part: object) -> Call | None:
    """Returns None for a user's own function."""
    return call if isinstance(call := getattr(part, "call", None), Call) else None


def parts_in(recipe: Any) -> Iterator[Any]:
    """Yields the recipe and everything in it, in the order in which they are written."""
    yield recipe
    for part in call.parts if (call := call_of(recipe)) else ():
        yield from parts_in(part)


def values_of(argument: str, recipe: Any) -> list[Any]:
    """The values other than None that the recipe's transforms have for an argument."""
    calls = filter(None, map(call_of, parts_in(recipe)))
    return [value for call in calls if (value := call.with_defaults().get(argument)) is not None]


def policies_in(recipe: Any) -> list[Policy]:
    found = (getattr(part, "policy", None) for part in parts_in(recipe))
    return [each for each in found if isinstance(each, Policy)]
