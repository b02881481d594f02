"""The recipe file: versioned JSON, with one transform on each line.

A file names functions of `aajax.transforms` and gives them plain values. Loading calls those
functions, so their own checks apply.
"""

import json
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from aajax.errors import InputError, short_repr, verbatim
from aajax.files import as_path
from aajax.policy.file import check_bytes, read_json
from aajax.policy.load import RecipeFileError, load_policy
from aajax.policy.operations.custom import Operation, custom_by_name
from aajax.policy.table import Policy
from aajax.transforms.calls import PARTS, policies_in
from aajax.transforms.entries import Reader, entry_of

if TYPE_CHECKING:
    from aajax.transforms.transform import Transform

FORMAT = 1

_KEYS = ("format", "recipe")
_INDENT = "  "


def load(path: str | os.PathLike[str], *, custom: Iterable[Operation] = ()) -> "Transform":
    """Loads a recipe that `Transform.save` wrote. It gives the same pixels for the same key.

    Nothing in the file is imported or run as code.

    Args:
        path: the JSON file, local or `gs://`.
        custom: your own operations, if a policy in the recipe names them, as in `load_policy`.

    Returns:
        The transform.

    Example:
        >>> from aajax import transforms as T
        >>> T.chain(T.random_resized_crop(224), T.flip(0.3)).save("recipe.json")
        >>> T.load("recipe.json")
        T.chain(
            T.random_resized_crop(224),
            T.flip(probability=0.3),
        )
    """
    file = as_path(path)
    try:
        fields = read_json(file, "recipe")
    except OSError as error:
        raise InputError(f"cannot read the recipe {str(file)!r}: {error.strerror}") from None
    except ValueError as error:
        raise InputError(f"{file}: {error}") from None
    return _from_file(file, fields, custom)


def load_policy_or_recipe(
    source: str | os.PathLike[str], scale: str | None = None, custom: Iterable[Operation] = ()
) -> "Policy | Transform":
    """Takes what `load_policy` takes, a recipe's file, or the workdir of a run that had one."""
    custom = tuple(custom_by_name(custom).values())
    try:
        return load_policy(source, scale, custom=custom)
    except RecipeFileError as error:
        file, fields = error.path, error.fields
    if scale is not None:
        raise InputError(f"{file} is a recipe, whose policies have their scales; leave out `scale`")
    return _from_file(file, fields, custom)


def to_json(recipe: "Transform") -> dict[str, Any]:
    """Returns the content of the recipe's file as plain dicts and lists, with every default.

    A recipe that would not load again as it is now is refused.
    """
    return _saved_and_loaded(recipe)[0]


def as_loaded(recipe: "Transform") -> "Transform":
    """Returns the recipe as saving and loading would, without a file."""
    return _saved_and_loaded(recipe)[1]


def from_json(fields: Any, custom: Iterable[Operation] = ()) -> "Transform":
    """Returns the recipe for what `to_json` gave. Anything else raises an `InputError`."""
    if isinstance(fields, dict) and fields.keys() & {"sub_policies", "triples"}:
        raise InputError(
            "this is a policy, not a recipe; load it with aajax.load_policy(path), "
            "or make it a transform with T.policy(path)"
        )
    if not isinstance(fields, dict):
        raise InputError(f"expected a JSON object with the keys {' and '.join(_KEYS)}")
    if (version := fields.get("format", FORMAT)) != FORMAT:
        is_newer = isinstance(version, int | float) and version > FORMAT
        advice = "a newer format needs a newer aajax" if is_newer else f'write "format": {FORMAT}'
        raise InputError(
            f"the format is {short_repr(version)}, but this aajax reads recipes of format "
            f"{FORMAT}; {advice}"
        )
    if unknown := [key for key in fields if key not in _KEYS]:
        raise InputError(f"unknown key {short_repr(unknown[0])}; the keys are {', '.join(_KEYS)}")
    if missing := [key for key in _KEYS if key not in fields]:
        raise InputError(f"the key {missing[0]!r} is missing")
    return Reader(custom).transform(fields["recipe"])


def recipe_bytes(recipe: "Transform") -> bytes:
    """Returns the contents of the recipe's file, exactly as `Transform.save` writes them."""
    entry = _indented(_lines(to_json(recipe)["recipe"])).lstrip()
    content = f'{{\n{_INDENT}"format": {FORMAT},\n{_INDENT}"recipe": {entry}\n}}\n'.encode()
    check_bytes(len(content), "recipe")
    return content


def _saved_and_loaded(recipe: "Transform") -> tuple[dict[str, Any], "Transform"]:
    fields, policies = {"format": FORMAT, "recipe": entry_of(recipe)}, policies_in(recipe)
    loaded = from_json(fields, [each for policy in policies for each in policy.custom])
    if policies_in(loaded) != policies:
        raise InputError(
            "one policy of this recipe has your own operation, and another has the built-in one "
            "of that name. A file holds only names, so rename yours"
        )
    return fields, loaded


def _from_file(file: Path, fields: Any, custom: Iterable[Operation]) -> "Transform":
    try:
        return from_json(fields, custom)
    except InputError as error:  # A transform's `scale` must not be shown as a command's flag.
        raise InputError(f"{file}: {verbatim(str(error))}") from None


def _lines(value: Any) -> str:
    """One line, except that each part of a chain and each sub-policy has a line of its own."""
    if not isinstance(value, dict):
        return json.dumps(value)
    return "{" + ", ".join(_members(value)) + "}"


def _members(fields: dict[str, Any]) -> Iterator[str]:
    """Those of several lines come last, so that the first line has all the others."""
    for key in sorted(fields, key=(PARTS, "policy", "sub_policies").__contains__):
        if key in (PARTS, "sub_policies") and fields[key]:
            items = ",\n".join(map(_lines, fields[key]))
            yield f'"{key}": [\n{_indented(items)}\n]'
        else:
            yield f'"{key}": {_lines(fields[key])}'


def _indented(text: str) -> str:
    return _INDENT + text.replace("\n", "\n" + _INDENT)
