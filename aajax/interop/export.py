"""`export_policy`: a policy as a file that works without aajax."""

import hashlib
import json
import os
import re
from pathlib import Path

import yaml

from aajax.checks import checked_choice, checked_count
from aajax.errors import InputError, short_repr
from aajax.files import PathLike, as_path, write_atomically
from aajax.interop.albumentations_config import albumentations_config, albumentations_differences
from aajax.interop.pillow_module import checked_options, module_text
from aajax.ops.choices import check_policy
from aajax.ops.pixel_format import Fill
from aajax.policy.load import load_policy
from aajax.policy.operations import definition_of
from aajax.policy.operations.kinds import Mix
from aajax.policy.table import Policy

_CONFIGS = ".json", ".yaml", ".yml"
SUFFIXES = {"pillow": (".py",), "albumentations": _CONFIGS, "albumentationsx": _CONFIGS}

# Each file has a checksum of its own content, so a later export can tell that nobody edited it.
_STAMP = "Written by aajax export; checksum "
_BLANK = "0" * 16
_STAMPED = re.compile(f"(?<={_STAMP})[0-9a-f]{{16}}".encode())
_MAX_BYTES = 2**28


def export_policy(
    policy: Policy | PathLike,
    out: PathLike,
    *,
    format: str | None = None,
    scale: str | None = None,
    fill: Fill = 128,
    ignore_label: int = 255,
    interpolation: str = "nearest",
) -> list[str]:
    """Writes a policy as a module that needs only Pillow, or as an Albumentations config.

    The module's `transform(image)` takes and returns a Pillow image. `albumentations.load` reads
    the config. SamplePairing and your own operations cannot be exported.

    Args:
        policy: a `Policy`, or anything that `aajax.load_policy` takes.
        out: the file to write. An existing file is replaced only if an export wrote it and it has
            not been edited since.
        format: "pillow", "albumentations" for version 2.0.8 of that library, or "albumentationsx"
            for its successor from version 2.2. By default it is the first for a .py file, and the
            second for a .json or .yaml file.
        scale: read the magnitudes on this scale, as `aajax.load_policy` does.
        fill: the color of uncovered pixels and of Cutout, from 0 to 255. Give one value, or one
            for each channel.
        ignore_label: the label that a config gives to uncovered pixels of a mask.
        interpolation: "nearest", "bilinear" or "bicubic", for shears, translations and rotations.

    Returns:
        Sentences that say where the config's results differ from aajax's. A module has none.

    Example:
        >>> import runpy
        >>> from aajax.interop import export_policy
        >>> from PIL import Image
        >>> export_policy("imagenet", "my_policy.py")
        []
        >>> runpy.run_path("my_policy.py")["transform"](Image.new("RGB", (32, 24))).size
        (32, 24)
    """
    path = as_path(out)
    format = format_of(path, format)
    color, interpolation = checked_options(fill, interpolation)
    label = checked_count("ignore_label", ignore_label, -(2**31), 2**31 - 1)
    if isinstance(policy, Policy):
        if scale is not None:
            raise InputError("a Policy has its scale already; give `scale` to aajax.load_policy")
        table, source = policy, None
    else:
        table, source = load_policy(policy, scale), os.fspath(policy)
    _check_operations(table)

    differences: list[str] = []
    if format == "pillow":
        text = f"# {_STAMP}{_BLANK}\n{module_text(table, source, color, interpolation)}"
    else:
        is_for_x = format == "albumentationsx"
        transform = albumentations_config(table, color, label, interpolation, is_for_x)
        differences = albumentations_differences(table, interpolation)
        # Albumentations reads only "transform".
        about: dict[str, object] = {"stamp": _STAMP + _BLANK, "format": format, "source": source}
        about |= {"differences": differences}
        text = _serialized({"aajax": about, "transform": transform}, path)
    _write(path, text.encode())
    return differences


def format_of(path: Path, format: str | None) -> str:
    """Returns the format that was asked for, or else the one that the suffix stands for."""
    by_suffix = next((name for name in SUFFIXES if path.suffix.lower() in SUFFIXES[name]), None)
    if format is None:
        if by_suffix is None:
            raise InputError(
                "`out` must end in .py for a Pillow module, or in .json or .yaml for an "
                f"Albumentations config; got {short_repr(path.name)}. Or give `format`"
            )
        return by_suffix
    checked_choice("format", format, SUFFIXES)
    if by_suffix and SUFFIXES[by_suffix] != SUFFIXES[format]:
        raise InputError(
            f'with `format="{format}"`, `out` cannot end in {path.suffix}; '
            f"use {' or '.join(SUFFIXES[format])}"
        )
    return format


def is_yaml(path: Path) -> bool:
    return path.suffix.lower() in (".yaml", ".yml")


def _check_operations(policy: Policy) -> None:
    check_policy(policy)
    for name in policy.used_operations:
        if name in policy.custom:
            reason = "is your own operation, and its code cannot be exported"
        elif isinstance(definition_of(name), Mix):
            reason = "mixes two images, but an exported policy gets only one"
        else:
            continue
        raise InputError(
            f"{name} {reason}; remove it from the policy's file, or use policy.without({name!r})"
        )


def _serialized(config: dict[str, object], path: Path) -> str:
    text = json.dumps(config, indent=1)
    if is_yaml(path):  # through JSON, because YAML writes a list that occurs twice as a reference
        return yaml.safe_dump(json.loads(text), sort_keys=False, default_flow_style=None, width=100)
    return text + "\n"


def _stamped(content: bytes) -> bytes:
    blank = _STAMPED.sub(_BLANK.encode(), content, count=1)
    return _STAMPED.sub(hashlib.sha256(blank).hexdigest()[:16].encode(), blank, count=1)


def _is_unedited_export(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        content = file.read(_MAX_BYTES)
    return bool(_STAMPED.search(content)) and _stamped(content) == content


def _write(path: Path, content: bytes) -> None:
    if path.exists() and not _is_unedited_export(path):
        raise InputError(
            f"{path} exists, and an export did not write it or it was edited since; "
            "delete it, or choose another `out`"
        )
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, _stamped(content))
