"""Policies by name or from a file."""

import errno
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from aajax.checks import invalid
from aajax.errors import InputError, short_repr
from aajax.files import as_path
from aajax.policy.file import POLICY_FILE, policy_arguments, read_json
from aajax.policy.operations import Operation, custom_by_name
from aajax.policy.published import PUBLISHED
from aajax.policy.search_free import randaugment, trivialaugment
from aajax.policy.table import Policy
from aajax.policy.timm_strings import is_timm_string, timm_policy

_SEARCH_FREE = {"randaugment": randaugment, "trivialaugment": trivialaugment}
POLICY_NAMES = (*PUBLISHED, *_SEARCH_FREE)
RECIPE_FILE = "recipe.json"  # its name in a workdir


class RecipeFileError(InputError):
    """A recipe's file in place of a policy's. A caller that takes both goes on with `fields`."""

    def __init__(self, path: Path, fields: dict[str, Any]) -> None:
        super().__init__(path, fields)
        self.path, self.fields = path, fields

    def __str__(self) -> str:
        return (
            f"{self.path}: this is a recipe of transforms, and a policy is needed here. "
            "aajax.transforms.load reads a recipe, and show, preview and train take one"
        )


def load_policy(
    source: str | os.PathLike[str], scale: str | None = None, *, custom: Iterable[Operation] = ()
) -> Policy:
    """Loads a policy by name, from a file, or from the workdir of a search.

    Args:
        source: "cifar10", "svhn", "imagenet", "randaugment" or "trivialaugment"; one of timm's
            strings, such as "rand-m9-mstd0.5-inc1" or "augmix-m5-w4"; the path of a file that
            `Policy.save` or a search wrote; a folder with a `policy.json`; or a JSON file with
            another library's lists of (name, probability, magnitude).
        scale: read the magnitudes on this scale instead of the policy's own. For a list, it names
            the source: "authors", "efficientnet", "torchvision", "fast_autoaugment" or "paper".
            It is needed unless the list has torchvision's nulls or Fast AutoAugment's fractions.
        custom: your own operations. A file holds only their names. One that has the name of a
            built-in operation replaces it.

    Returns:
        The policy.

    Example:
        >>> import aajax
        >>> aajax.load_policy("imagenet").sub_policies[0]
        [('Posterize', 0.4, 8), ('Rotate', 0.6, 9)]
        >>> aajax.load_policy("imagenet", scale="torchvision").scale
        'torchvision'
    """
    if not isinstance(source, str | os.PathLike):
        raise invalid("the policy", "a name, one of timm's strings or a path", source)
    custom = tuple(custom_by_name(custom).values())
    name = source.lower() if isinstance(source, str) else ""
    is_path = is_timm_string(name) and _may_be_a_path(str(source))
    named = None if is_path else named_policy(name)
    policy = named or _from_file(as_path(source), custom, scale)
    if scale is None and not custom:
        return policy
    return Policy.from_sub_policies(
        policy.sub_policies,
        policy.scale if scale is None else scale,
        bins=policy.bins,
        draws=policy.draws,
        custom=custom,
        sampling=policy.sampling,
    )


def named_policy(name: str) -> Policy | None:
    """Returns the policy of this name or timm string, if it is one. It reads no file."""
    if (name := name.lower()) in PUBLISHED:
        return Policy.from_sub_policies(*PUBLISHED[name])
    if name in _SEARCH_FREE:
        return _SEARCH_FREE[name]()
    return timm_policy(name) if is_timm_string(name) else None


def _may_be_a_path(text: str) -> bool:
    """A file or workdir called "v0" or "original-run" is read instead of timm's policy."""
    if os.sep in text or text.lower().endswith(".json"):
        return True
    return os.path.isfile(text) or os.path.isfile(Path(text, POLICY_FILE))  # noqa: PTH113


def _from_file(path: Path, custom: Sequence[Operation], list_scale: str | None) -> Policy:
    try:
        if path.is_dir():
            has_recipe = not (path / POLICY_FILE).exists() and (path / RECIPE_FILE).exists()
            path /= RECIPE_FILE if has_recipe else POLICY_FILE
        fields = read_json(path)
        if not (isinstance(fields, dict) and "recipe" in fields):
            arguments = policy_arguments(fields, custom, list_scale)
            return Policy.from_sub_policies(**arguments, custom=custom)
    except OSError as error:
        quote = short_repr if error.errno == errno.ENAMETOOLONG else repr
        raise InputError(
            f"cannot read the policy {quote(str(path))}: {error.strerror}; "
            "give a policy file, the workdir of a finished search, "
            f"one of timm's strings such as rand-m9-mstd0.5-inc1, "
            f"or one of {', '.join(POLICY_NAMES)}"
        ) from None
    except (TypeError, ValueError) as error:
        raise InputError(f"{path}: {error}") from None
    raise RecipeFileError(path, fields)
