"""Each transform keeps the call that made it, from which it is printed and saved."""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, ParamSpec

from aajax.checks import frozen

if TYPE_CHECKING:
    from aajax.transforms.transform import Transform

Arguments = ParamSpec("Arguments")


class Call(NamedTuple):
    function: str  # its name in `aajax.transforms`
    arguments: Mapping[str, Any]  # those that were given, by the names of its parameters


def recorded(function: Callable[Arguments, "Transform"]) -> Callable[Arguments, "Transform"]:
    """Decorates a public function that makes a transform."""

    @functools.wraps(function)
    def make(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> "Transform":
        transform = function(*arguments, **keywords)
        given = inspect.signature(function).bind(*arguments, **keywords).arguments
        given |= given.pop("about", {})
        call = Call(function.__name__, {name: frozen(value) for name, value in given.items()})
        object.__setattr__(transform, "call", call)
        return transform

    return make
