"""A run's folder and its config.json."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar

import aajax
from aajax.data.options import TableOptions
from aajax.distributed.hosts import on_leader
from aajax.errors import InputError
from aajax.files import PathLike, as_path, read_limited, write_atomically
from aajax.runs.config import CONFIG_FILE, convert, json_bytes, parse_json
from aajax.runs.migration import FORMAT, migrated
from aajax.runs.outputs import Outputs

MAX_JSON_BYTES = 2**24

Fingerprint = dict[str, str]  # a hash of each split
_LIBRARIES = ("jax", "flax", "optax", "numpy", "dm-pix", "pillow")


class ChangedDataError(InputError):
    """Data that is not what a stored run began with."""


def library_versions() -> dict[str, str]:
    return {"aajax": aajax.__version__} | {name: version(name) for name in _LIBRARIES}


@dataclass(frozen=True, kw_only=True)
class RunRecord:
    """The content of config.json. Each kind of run narrows `settings` and may add fields.

    Attributes:
        chosen: the names of the settings that the user chose.
        table: the options with which the run read a table of labels.
    """

    settings: Any
    chosen: tuple[str, ...]
    data: Fingerprint
    table: TableOptions = TableOptions()
    versions: dict[str, str] = field(default_factory=library_versions)


Record = TypeVar("Record", bound=RunRecord)


class Workdir(ABC, Generic[Record]):
    """A subclass owns the files of one kind of run. With several hosts, only the leader reads them.

    Attributes:
        command: the kind of run, as config.json names it.
        files: what such a run writes. A folder that has one of them but no config.json is refused.
    """

    command: ClassVar[str]
    files: ClassVar[tuple[str, ...]]
    record_type: type[Record]

    def __init__(self, path: PathLike) -> None:
        self.path = as_path(path)
        self.outputs = Outputs(self.path)

    @abstractmethod
    def has_results(self, record: Record) -> bool:
        """Whether any work is saved. Until then, a run with other settings may take the folder."""

    def read(self) -> Record:
        """Returns its config.json, in the present format."""
        content = read_json(path := self.path / CONFIG_FILE)
        if not isinstance(content, dict) or content.get("command") != self.command:
            raise InputError(
                f"{self.path} is not a workdir of aajax {self.command}; choose another"
            )
        return self._parse(migrated(content, path), path)

    def resumable(self) -> Record | None:
        """Returns the stored run, if there is one and it has saved some work."""
        record = self.read() if self.outputs.exists(CONFIG_FILE) else None
        return record if record and self.has_results(record) else None

    @on_leader
    def write(self, record: Record) -> None:
        if not (self.outputs.exists(CONFIG_FILE) and self.read() == record):
            content = {"format": FORMAT, "command": self.command} | asdict(record)
            write_atomically(self.path / CONFIG_FILE, json_bytes(content))

    def store(self, **results: Any) -> None:
        """Saves results of the run in the fields of config.json that have these names."""
        assert "settings" not in results, "a run's settings are fixed when it starts"
        self.write(replace(self.read(), **results))

    def require_same_data(self, old: Fingerprint, new: Fingerprint) -> None:
        self.refuse_changed_data(changed_splits(old, new))

    def refuse_changed_data(self, changed: Collection[str]) -> None:
        if changed:
            raise ChangedDataError(
                f"the data has changed since the run in {self.path} began ({', '.join(changed)}); "
                "give it the same `data`, with the same options and sizes, or choose another "
                "`workdir`"
            )

    def refuse_changes(self, changes: Mapping[str, tuple[Any, Any]]) -> None:
        if changes:
            each = (f"{name} was {old} and is now {new}" for name, (old, new) in changes.items())
            raise InputError(
                f"{self.path} holds a run with other settings: {'; '.join(each)}. "
                "Use those settings, or choose another `workdir`"
            )

    def refuse_other_files(self) -> None:
        found = [name for name in self.files if self.outputs.exists(name)]
        if found and not self.outputs.exists(CONFIG_FILE):
            raise InputError(
                f"{self.path} has {found[0]} but no {CONFIG_FILE}; choose another `workdir`"
            )

    def _parse(self, content: dict[str, Any], path: Path) -> Record:
        return convert(content, self.record_type, path)


def is_workdir(folder: PathLike) -> bool:
    """A pretrained checkpoint has a config.json too, but only a workdir's names a command."""
    with suppress(InputError):
        content = read_json(as_path(folder) / CONFIG_FILE)
        return isinstance(content, dict) and "command" in content
    return False


def changed_splits(old: Fingerprint, new: Fingerprint) -> list[str]:
    return [split for split in {**old, **new} if old.get(split) != new.get(split)]


@on_leader
def read_json(path: Path) -> Any:
    try:
        return parse_json(read_limited(path, MAX_JSON_BYTES), path)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from None
