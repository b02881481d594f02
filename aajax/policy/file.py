"""The policy file: versioned JSON, with one sub-policy on each line."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from aajax.errors import InputError, short_repr
from aajax.policy.lists import read_list
from aajax.policy.operations import NEW_IN_FORMAT_3, Operation, known_operations

if TYPE_CHECKING:
    from aajax.policy.table import Policy

POLICY_FILE = "policy.json"  # its name in a workdir
# Format 2 adds "sampling", and 3 adds names. A policy is written in the first that can hold it.
FORMAT = 3
MAX_FILE_BYTES = 2**22
MAX_SUB_POLICIES = 100_000  # padding can make the table much larger than its file

_REQUIRED = ("format", "scale", "sub_policies")
_DEFAULTS = {"bins": 10, "draws": 1, "custom": [], "sampling": {}}


def policy_bytes(policy: "Policy") -> bytes:
    """Returns the contents of the policy's file, exactly as `Policy.save` writes them.

    A policy whose file could not be loaded is refused.
    """
    if np.ndim(policy.codes) != 2:
        raise ValueError("this is a stack of policies; save them one at a time")
    rows = policy.sub_policies
    # Its arrays may have been changed through jax.tree.map, so check it as loading will.
    sampling = policy.sampling.changed()
    header = {"scale": policy.scale, "bins": policy.bins, "draws": policy.draws}
    used = policy.from_sub_policies(
        rows, policy.scale, bins=policy.bins, draws=policy.draws, sampling=sampling
    )
    is_new = any(name in NEW_IN_FORMAT_3 for name in set(used.operations) - set(used.custom))
    version = 3 if is_new else 2 if sampling else 1
    # Without this list, the file would load with built-in operations in place of the user's.
    built_in = known_operations().keys() - _later_names(version)
    custom = [name for name in used.custom if name.lower() in built_in]
    fields = {"format": version, **header, "custom": custom, "sampling": sampling}
    lines = [
        f'  "{key}": {json.dumps(value)},\n'
        for key, value in fields.items()
        if value != _DEFAULTS.get(key)
    ]
    table = ",\n".join(f"    {json.dumps(row)}" for row in rows)
    content = ("{\n" + "".join(lines) + f'  "sub_policies": [\n{table}\n  ]\n' + "}\n").encode()
    check_bytes(len(content))
    _check_rows(len(rows))
    return content


def read_json(path: Path, kind: str = "policy") -> Any:
    """Returns the JSON in a file that people edit. `kind` is what messages call its content."""
    with path.open("rb") as file:
        content = file.read(MAX_FILE_BYTES + 1)
    check_bytes(len(content), kind)
    try:
        return json.loads(content, object_pairs_hook=_without_repeats)
    except RecursionError:
        raise InputError(f"not valid JSON for a {kind}: it is nested too deeply") from None
    except (json.JSONDecodeError, UnicodeDecodeError) as error:
        raise InputError(f"not valid JSON: {error}") from None
    except InputError:
        raise
    except ValueError:  # Python's limit on the length of an integer
        raise InputError("it has a number with too many digits") from None


def policy_arguments(
    fields: Any, custom: Sequence[Operation] = (), list_scale: str | None = None
) -> dict[str, Any]:
    """Turns a file's JSON into the arguments for `Policy.from_sub_policies`, which checks them.

    The file may also hold another library's list, which is read on `list_scale`.
    """
    if isinstance(fields, dict) and fields.keys() == {"scale", "triples"}:
        list_scale = fields["scale"] if list_scale is None else list_scale
        if not isinstance(fields := fields["triples"], list):
            raise InputError(f'"triples" must be a list of sub-policies, got {short_repr(fields)}')
    if isinstance(fields, list) and fields:
        _check_rows(len(fields))
        return read_list(fields, list_scale, custom)
    if not isinstance(fields, dict):
        raise InputError(
            f"expected a JSON object with the keys {', '.join(_REQUIRED)}, "
            "or a list of one or more sub-policies"
        )
    if "triples" in fields:
        raise InputError('a file with "triples" has exactly one other key, "scale"')
    if (version := fields.get("format", FORMAT)) not in (1, 2, FORMAT):
        is_newer = isinstance(version, int | float) and version > FORMAT
        advice = "a newer format needs a newer aajax" if is_newer else 'write "format": 1'
        raise InputError(
            f"the format is {short_repr(version)}, but this aajax reads formats 1 to 3; {advice}"
        )
    known = (*_REQUIRED, *_DEFAULTS)
    if unknown := [key for key in fields if key not in known]:
        raise InputError(f"unknown key {short_repr(unknown[0])}; the keys are {', '.join(known)}")
    if missing := [key for key in _REQUIRED if key not in fields]:
        raise InputError(f"the key {missing[0]!r} is missing")
    if isinstance(fields["sub_policies"], list):
        _check_rows(len(fields["sub_policies"]))
    _check_custom(fields.get("custom", []), custom)
    _check_names(fields["sub_policies"], version, custom)
    return {key: value for key, value in fields.items() if key not in ("format", "custom")}


def check_bytes(size: int, kind: str = "policy") -> None:
    if size > MAX_FILE_BYTES:
        raise InputError(f"a {kind} file can have at most {MAX_FILE_BYTES:,} bytes; this has more")


def _check_rows(sub_policies: int) -> None:
    if sub_policies > MAX_SUB_POLICIES:
        raise InputError(
            f"a policy file can have at most {MAX_SUB_POLICIES:,} sub-policies; "
            f"this has {sub_policies:,}"
        )


def _later_names(version: int) -> set[str]:
    """The built-in names, in lowercase, that came after this format."""
    return {name.lower() for name in NEW_IN_FORMAT_3 if version < 3}


def _check_names(rows: object, version: int, custom: Sequence[Operation]) -> None:
    """In an older file, a later name is the user's own. The table finds all other mistakes."""
    missing = _later_names(version) - {name.lower() for name in custom}
    for index, row in enumerate(rows if isinstance(rows, list) else ()):
        for place, entry in enumerate(row if isinstance(row, list) else ()):
            match entry:
                case [str(name), *_] if name.strip().lower() in missing:
                    raise InputError(
                        f"sub_policies[{index}][{place}]: unknown operation {short_repr(name)}; "
                        'write "format": 3 for the built-in one, '
                        "or pass your own to aajax.load_policy(..., custom=[operation])"
                    )


def _check_custom(needed: object, custom: Sequence[Operation]) -> None:
    if not isinstance(needed, list) or not all(isinstance(name, str) for name in needed):
        raise InputError(f'"custom" must be a list of names, got {short_repr(needed)}')
    given = {name.lower() for name in custom}
    if missing := [name for name in needed if name.lower() not in given]:
        raise InputError(
            f"{short_repr(missing[0])} in this file is a user's own operation; "
            "pass it to aajax.load_policy(..., custom=[operation]), or to T.load for a recipe"
        )


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for key, value in pairs:
        if key in fields:
            raise InputError(f"the key {short_repr(key)} appears twice; keep one")
        fields[key] = value
    return fields
