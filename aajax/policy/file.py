"""The policy file: versioned JSON with one sub-policy a line."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

from aajax.errors import InputError

if TYPE_CHECKING:
    from aajax.policy.table import Policy

POLICY_FILE = "policy.json"  # its name in a workdir
FORMAT = 1
MAX_FILE_BYTES = 2**20

_REQUIRED = ("format", "scale", "sub_policies")
_DEFAULTS = {"bins": 10, "draws": 1}


def policy_bytes(policy: "Policy") -> bytes:
    """Returns the contents of the policy's file, exactly as `Policy.save` writes them."""
    header = {"format": FORMAT, "scale": policy.scale, "bins": policy.bins, "draws": policy.draws}
    lines = [
        f'  "{key}": {json.dumps(value)},\n'
        for key, value in header.items()
        if value != _DEFAULTS.get(key)
    ]
    rows = ",\n".join(f"    {json.dumps(row)}" for row in policy.sub_policies)
    text = "{\n" + "".join(lines) + f'  "sub_policies": [\n{rows}\n  ]\n' + "}\n"
    return text.encode()


def read_policy_file(path: Path) -> dict[str, Any]:
    """The file's contents as arguments of `Policy.from_sub_policies`, which checks their values."""
    with path.open("rb") as file:
        content = file.read(MAX_FILE_BYTES + 1)
    if len(content) > MAX_FILE_BYTES:
        raise InputError(f"a policy file is at most {MAX_FILE_BYTES:,} bytes; this one is larger")
    try:
        fields = json.loads(content, object_pairs_hook=_without_repeats)
    except (json.JSONDecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InputError(f"not valid JSON: {error}") from None

    if not isinstance(fields, dict):
        raise InputError(f"expected a JSON object with the keys {', '.join(_REQUIRED)}")
    if (version := fields.get("format", FORMAT)) != FORMAT:
        is_newer = isinstance(version, int | float) and version > FORMAT
        advice = "a newer format needs a newer aajax" if is_newer else f'write "format": {FORMAT}'
        raise InputError(
            f"the format is {version!r} and this aajax reads format {FORMAT}; {advice}"
        )
    known = (*_REQUIRED, *_DEFAULTS)
    if unknown := [key for key in fields if key not in known]:
        raise InputError(f"unknown key {unknown[0]!r}; the keys are {', '.join(known)}")
    if missing := [key for key in _REQUIRED if key not in fields]:
        raise InputError(f"the key {missing[0]!r} is missing")
    return {key: value for key, value in fields.items() if key != "format"}


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for key, value in pairs:
        if key in fields:
            raise InputError(f"the key {key!r} appears twice; keep one")
        fields[key] = value
    return fields
