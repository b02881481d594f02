"""A run's folder: `config.json`, which says what the run is, and the check that it still is."""

import hashlib
import json
from collections.abc import Callable, Collection, Iterator, Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

import aajax
from aajax.distributed.hosts import on_leader
from aajax.errors import InputError
from aajax.files import write_atomically

FORMAT = 1

_LIBRARIES = ("jax", "flax", "optax", "numpy", "dm-pix", "pillow")
_OUTPUTS = ("checkpoints", "metrics.jsonl", "policy.json", "trials.jsonl", "verdict.json")


def default_workdir(name: str, settings: Mapping[str, Any], ignored: Collection[str]) -> Path:
    """A folder under runs/ that the same settings find again."""
    fixed = sorted(item for item in _flattened(settings) if item[0] not in ignored)
    return Path("runs") / f"{name}-{hashlib.sha256(json.dumps(fixed).encode()).hexdigest()[:6]}"


@on_leader
def stored_config(workdir: Path, command: str) -> dict[str, Any] | None:
    """That of the run in `workdir`, if one has begun."""
    return read_config(workdir, command) if (workdir / "config.json").exists() else None


def open_workdir(
    workdir: Path,
    command: str,
    settings: Mapping[str, Any],
    fingerprint: Mapping[str, str],
    *,
    inputs: Mapping[str, Any] | None = None,
    lengths: Mapping[str, Callable[[], int]],
    may_change: Collection[str],
    resume: bool = True,
) -> tuple[dict[str, Any], list[str]]:
    """Starts a run, or checks that the one in `workdir` is this one. Gives its config and warnings.

    Nested settings are named with dots. Those in `lengths` may rise, or fall as far as their
    function says. `inputs` describes the data for whoever uses the model; like the versions, it is
    stored once, when the run starts. Without `resume`, this run takes the place of the one there.
    """
    versions = {"aajax": aajax.__version__} | {name: version(name) for name in _LIBRARIES}
    config: dict[str, Any] = {"format": FORMAT, "command": command, "versions": versions}
    config |= {"data": fingerprint} | ({"inputs": inputs} if inputs else {})
    stored = stored_config(workdir, command) if resume else None
    if stored:
        check_same_data(workdir, stored["data"], fingerprint)
        _check_same_settings(workdir, stored["settings"], settings, lengths, may_change)
    config = _write_config(workdir, (stored or config) | {"settings": settings})
    # These are now the leader's, so a host that was given other flags or files stops here.
    check_same_data(workdir, config["data"], fingerprint)
    _check_same_settings(workdir, config["settings"], settings, {}, ())
    return config, [
        f"this run began with {name} {old} and continues with {versions[name]}"
        for name, old in config["versions"].items()
        if versions.get(name, old) != old
    ]


@on_leader
def amend_config(workdir: Path, command: str, **entries: Any) -> None:
    """For what a run decides after it has begun."""
    write_json(workdir / "config.json", read_config(workdir, command) | entries)


def read_config(workdir: Path, command: str) -> dict[str, Any]:
    path = workdir / "config.json"
    try:
        config = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read {path}: {error}") from None
    keys = {"format", "command", "settings", "data", "versions"}
    if isinstance(config, dict) and config.get("format", FORMAT) != FORMAT:
        raise InputError(f"{path} has format {config['format']!r}; this aajax reads {FORMAT}")
    if not isinstance(config, dict) or keys - config.keys() or config["command"] != command:
        raise InputError(f"{workdir} is not a workdir of `aajax {command}`; choose another")
    return config


@on_leader
def write_json(path: Path, content: Mapping[str, Any]) -> None:
    write_atomically(path, json.dumps(content, indent=2).encode() + b"\n")


@on_leader
def _write_config(workdir: Path, config: dict[str, Any]) -> dict[str, Any]:
    found = [name for name in _OUTPUTS if (workdir / name).exists()]
    if found and not (workdir / "config.json").exists():
        raise InputError(f"{workdir} has {found[0]} but no config.json; choose another --workdir")
    write_json(workdir / "config.json", config)
    (workdir / "checkpoints").mkdir(exist_ok=True)
    return config


def check_same_data(workdir: Path, old: Mapping[str, str], new: Mapping[str, str]) -> None:
    if changed := [split for split in {**old, **new} if old.get(split) != new.get(split)]:
        raise InputError(
            f"the data has changed since the run in {workdir} began ({', '.join(changed)}); give "
            "it the same --dataset at the same sizes, or choose another --workdir"
        )


def _check_same_settings(
    workdir: Path,
    stored: Mapping[str, Any],
    settings: Mapping[str, Any],
    lengths: Mapping[str, Callable[[], int]],
    may_change: Collection[str],
) -> None:
    old, new = dict(_flattened(stored)), dict(_flattened(settings))
    changed = [
        f"{name} was {old.get(name)} and is now {new.get(name)}"
        for name in {**old, **new}
        if old.get(name) != new.get(name)
        and name not in may_change
        and not (name in lengths and (new[name] > old[name] or new[name] >= lengths[name]()))
    ]
    if changed:
        raise InputError(
            f"{workdir} holds a run with other settings: {'; '.join(changed)}. "
            "Use those settings, or choose another --workdir"
        )


def _flattened(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Dotted names with their values as JSON would give them back."""
    for name, value in settings.items():
        if isinstance(value, Mapping):
            yield from _flattened(value, f"{prefix}{name}.")
        else:
            yield prefix + name, json.loads(json.dumps(value))
