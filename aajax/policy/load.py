"""Policies by name or from a file."""

import os
from collections.abc import Iterable
from pathlib import Path

from aajax.errors import InputError
from aajax.files import as_path
from aajax.policy.file import POLICY_FILE, read_policy_file
from aajax.policy.operations import Operation, custom_by_name
from aajax.policy.published import PUBLISHED
from aajax.policy.search_free import randaugment, trivialaugment
from aajax.policy.table import Policy

_SEARCH_FREE = {"randaugment": randaugment, "trivialaugment": trivialaugment}
POLICY_NAMES = (*PUBLISHED, *_SEARCH_FREE)


def load_policy(
    source: str | os.PathLike[str], scale: str | None = None, *, custom: Iterable[Operation] = ()
) -> Policy:
    """A policy by name, or from a file that `Policy.save` or a search wrote.

    Args:
        source: "cifar10", "svhn", "imagenet", "randaugment", "trivialaugment", or a path.
        scale: reads the magnitudes on this scale instead of the policy's own.
        custom: operations of your own that the file names. A file holds no code.
    """
    name = source.lower() if isinstance(source, str) else ""
    if name in PUBLISHED:
        policy = Policy.from_sub_policies(*PUBLISHED[name])
    elif name in _SEARCH_FREE:
        policy = _SEARCH_FREE[name]()
    else:
        policy = _from_file(as_path(source), custom_by_name(custom).values())
    if scale is None:
        return policy
    return Policy.from_sub_policies(
        policy.sub_policies, scale, bins=policy.bins, draws=policy.draws
    )


def _from_file(path: Path, custom: Iterable[Operation]) -> Policy:
    try:
        if path.is_dir():
            path /= POLICY_FILE
        return Policy.from_sub_policies(**read_policy_file(path), custom=custom)
    except OSError as error:
        raise InputError(
            f"cannot read the policy {str(path)!r}: {error.strerror}; "
            "give a policy file, the workdir of a finished search, "
            f"or one of {', '.join(POLICY_NAMES)}"
        ) from None
    except (TypeError, ValueError) as error:
        raise InputError(f"{path}: {error}") from None
