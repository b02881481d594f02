"""A run's folder: its config.json, finding it again, and checking that the run is the same."""

import hashlib
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any, ClassVar, Generic, Self, TypeVar

import aajax
from aajax.distributed.hosts import on_leader
from aajax.distributed.preemption import deferring_sigterm
from aajax.errors import InputError, first_line
from aajax.files import PathLike, as_path, read_limited, write_atomically
from aajax.runs.arguments import is_custom
from aajax.runs.config import (
    CONFIG_FILE,
    Request,
    convert,
    differences,
    flatten,
    json_bytes,
    parse_json,
)
from aajax.runs.lock import locked
from aajax.runs.migration import FORMAT, from_format_1
from aajax.runs.outputs import Outputs
from aajax.runs.progress import Progress

RUNS = Path("runs")
MAX_JSON_BYTES = 2**24

Fingerprint = dict[str, str]  # a hash of each split

_LIBRARIES = ("jax", "flax", "optax", "numpy", "dm-pix", "pillow")


def _versions() -> dict[str, str]:
    return {"aajax": aajax.__version__} | {name: version(name) for name in _LIBRARIES}


@dataclass(frozen=True, kw_only=True)
class StoredRun:
    """The content of config.json. Each kind of run narrows `settings` and may add fields."""

    settings: Any
    chosen: tuple[str, ...]
    data: Fingerprint
    versions: dict[str, str] = field(default_factory=_versions)


Run = TypeVar("Run", bound=StoredRun)


class Workdir(ABC, Generic[Run]):
    """A subclass owns the files of one kind of run. With several hosts, only the leader reads them.

    Attributes:
        command: the kind of run, as config.json names it.
        files: what such a run writes. A folder that has one of them but no config.json is refused.
    """

    command: ClassVar[str]
    files: ClassVar[tuple[str, ...]]
    run_type: type[Run]

    def __init__(self, path: PathLike) -> None:
        self.path = as_path(path)
        self.outputs = Outputs(self.path)

    @abstractmethod
    def has_results(self) -> bool:
        """Whether any work is saved. Until then, a run with other settings may take the folder."""

    @classmethod
    def find(
        cls,
        name: str,
        request: Request[Any],
        has_same_data: Callable[[Self, Run, Any], bool],
        parent: Path = RUNS,
        has_code: bool = False,
    ) -> Self:
        """The run in `parent` with the same choices and data, or else a new folder there.

        `has_same_data(workdir, run, config)` says if the data, as `config` reads it, is that run's.
        A new folder's name starts with `name`.
        A run that uses a user's own code, by its config or by `has_code`, is always new.
        """
        config = request.config
        if has_code or any(map(is_custom, flatten(config).values())):
            # The code may have been edited since, so only a workdir that the user names resumes.
            return cls(parent / f"{name}-{on_leader(lambda: uuid.uuid4().hex[:6])()}")
        matches = []
        for workdir in map(cls, _folders_in(parent)):
            with suppress(InputError, OSError):  # another kind of run, or not a run
                run = workdir.resumable()
                if not run or request.conflicts(run.settings, run.chosen):
                    continue
                resumed = request.resuming(run.settings, run.chosen).config
                is_same = has_same_data(workdir, run, resumed)
                # If the data of that name has changed, `open` says so.
                if is_same or workdir.path.name.startswith(f"{name}-"):
                    matches.append((not is_same, len(differences(run.settings, config)), workdir))
        if matches:
            return min(matches, key=lambda match: match[:2])[2]
        fixed = [(key, flatten(config)[key]) for key in sorted(request.chosen - request.free)]
        return cls(parent / f"{name}-{hashlib.sha256(repr(fixed).encode()).hexdigest()[:6]}")

    def read(self) -> Run:
        """Its config.json, migrated to the present format."""
        path = self.path / CONFIG_FILE
        content = read_json(path)
        if not isinstance(content, dict) or content.get("command") != self.command:
            raise InputError(
                f"{self.path} is not a workdir of aajax {self.command}; choose another"
            )
        if content.get("format") == 1:
            try:
                content = from_format_1(content)
            except (AttributeError, LookupError, TypeError, ArithmeticError, RecursionError) as bad:
                raise InputError(f"{path} is damaged: {first_line(bad)}") from None
        if content.get("format") != FORMAT:
            raise InputError(
                f"{path} has format {str(content.get('format'))[:20]}, and this version of aajax "
                f"reads formats 1 to {FORMAT}"
            )
        return convert(content, self.run_type, path)

    def resumable(self) -> Run | None:
        """The stored run, if there is one and it has saved some work."""
        run = self.read() if self.outputs.exists(CONFIG_FILE) else None
        return run if run and self.has_results() else None

    def resume(self, request: Request[Any], kept: Collection[str] = ()) -> Request[Any]:
        """`request` as the stored run continues it. Other choices are refused by name.

        Settings in `kept` stay as they were if the user chose them then and leaves them out now.
        """
        if not (run := self.resumable()):
            return request
        self.refuse_changes(request.conflicts(run.settings, set(run.chosen).difference(kept)))
        return request.resuming(run.settings, run.chosen)

    @contextmanager
    def open(self, run: Run, free: Collection[str], progress: Progress) -> Iterator[Run]:
        """Locks the folder, and starts `run` in it or continues it. Gives the run as stored."""
        with locked(self.path), deferring_sigterm():
            if stored := self.resumable():
                self._check_same(stored, run, free)
                self._write(replace(stored, settings=run.settings, chosen=run.chosen))
            else:
                self._refuse_other_files()
                self._write(run)
            # This is the leader's config, so a host with other arguments or files stops here.
            self._check_same(stored := self.read(), run, free=())
            progress.table({"workdir": str(self.path)})
            for name, old in stored.versions.items():
                if (new := run.versions.get(name, old)) != old:
                    change = f"this run began with {name} {old} and continues with {new}"
                    progress.table({"warning": change})
            yield stored

    def update(self, **fields: Any) -> None:
        """Stores what a run decides after it has begun."""
        self._write(replace(self.read(), **fields))

    def check_same_data(self, old: Fingerprint, new: Fingerprint) -> None:
        self.refuse_changed_data(changed_splits(old, new))

    def refuse_changed_data(self, changed: Collection[str]) -> None:
        if changed:
            raise InputError(
                f"the data has changed since the run in {self.path} began ({', '.join(changed)}); "
                "give it the same `data` at the same sizes, or choose another `workdir`"
            )

    def refuse_changes(self, changes: Mapping[str, tuple[Any, Any]]) -> None:
        if changes:
            each = (f"{name} was {old} and is now {new}" for name, (old, new) in changes.items())
            raise InputError(
                f"{self.path} holds a run with other settings: {'; '.join(each)}. "
                "Use those settings, or choose another `workdir`"
            )

    def _check_same(self, stored: Run, run: Run, free: Collection[str]) -> None:
        self.check_same_data(stored.data, run.data)
        changes = differences(stored.settings, run.settings)
        self.refuse_changes({name: each for name, each in changes.items() if name not in free})

    def _refuse_other_files(self) -> None:
        found = [name for name in self.files if self.outputs.exists(name)]
        if found and not self.outputs.exists(CONFIG_FILE):
            raise InputError(
                f"{self.path} has {found[0]} but no {CONFIG_FILE}; choose another `workdir`"
            )

    @on_leader
    def _write(self, run: Run) -> None:
        if not (self.outputs.exists(CONFIG_FILE) and self.read() == run):
            content = {"format": FORMAT, "command": self.command} | asdict(run)
            write_atomically(self.path / CONFIG_FILE, json_bytes(content))


def changed_splits(old: Fingerprint, new: Fingerprint) -> list[str]:
    return [split for split in {**old, **new} if old.get(split) != new.get(split)]


@on_leader
def read_json(path: Path) -> Any:
    try:
        return parse_json(read_limited(path, MAX_JSON_BYTES), path)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from None


@on_leader
def _folders_in(parent: Path) -> list[str]:
    return sorted(str(path.parent) for path in parent.glob(f"*/{CONFIG_FILE}"))
