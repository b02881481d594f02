"""Finding and replacing the transforms inside chains and choices."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from aajax.transforms.compose import Chain, Choice


def stages_of(recipe: Any) -> Iterator[Any]:
    """Yields what every example goes through, in order. A choice is one stage."""
    if isinstance(recipe, Chain):
        for part in recipe.parts:
            yield from stages_of(part)
    else:
        yield recipe


def with_each(recipe: Any, change: Callable[[Any], Any]) -> Any:
    """Returns the recipe with `change(part)` for each part that is not a chain or a choice.

    Every part keeps its place, and so its key. The result can run, but cannot be saved.
    """
    if isinstance(recipe, Chain | Choice):
        return replace(recipe, parts=tuple(with_each(part, change) for part in recipe.parts))
    return change(recipe)
