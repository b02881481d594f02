"""`open_run`: from what a call asks for to the run that it starts or continues.

It only reads. Nothing is written until `Run.start`.
"""

import hashlib
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Generic, TypeVar

from aajax.data.options import TableOptions
from aajax.distributed.hosts import on_leader
from aajax.distributed.preemption import deferring_sigterm
from aajax.errors import InputError
from aajax.files import PathLike
from aajax.runs.config import CONFIG_FILE, Config, differences, flatten, is_custom, override
from aajax.runs.lock import locked
from aajax.runs.progress import Progress
from aajax.runs.workdir import ChangedDataError, Record, Workdir, library_versions

RUNS = Path("runs")

Folder = TypeVar("Folder", bound=Workdir[Any])
Setup = TypeVar("Setup")


@dataclass(frozen=True)
class Request(Generic[Config]):
    """The run that a call asks for. Settings are named as `flatten` names them.

    Attributes:
        name: how the name of a new folder starts.
        config: the defaults, with the user's options applied.
        chosen: the settings that come from those options, or from naming one of the paper's
            datasets. A call continues a run if they agree on every setting that either one chose.
        free: the settings that may change when a run continues, such as its length.
        kept: the settings that a stored run keeps if it chose them and this call does not.
        has_code: whether the run uses code of the user's that no setting stands for.
    """

    name: str
    config: Config
    chosen: frozenset[str]
    free: frozenset[str] = frozenset()
    kept: frozenset[str] = frozenset()
    has_code: bool = False

    def conflicts(self, config: Config, chosen: tuple[str, ...]) -> dict[str, tuple[Any, Any]]:
        """Returns the old and new values that keep this from being the run with that config."""
        fixed = (self.chosen | (set(chosen) - self.kept)) - self.free
        changed = differences(config, self.config)
        return {name: values for name, values in changed.items() if name in fixed}

    def continuing(self, config: Config, chosen: tuple[str, ...]) -> "Request[Config]":
        """Returns this request with a stored run's values in place of today's defaults."""
        ours = (self.chosen | self.free.intersection(chosen)).intersection(flatten(config))
        values = {name: value for name, value in flatten(self.config).items() if name in ours}
        now_chosen = (frozenset(chosen) - self.free) | (self.chosen & self.free)
        return replace(self, config=override(config, values), chosen=now_chosen)


@dataclass(frozen=True)
class Run(Generic[Folder, Record, Setup]):
    """A run whose settings are all decided.

    Attributes:
        workdir: its folder, which may not exist yet.
        record: the content of its config.json: the settings, and what is already done.
        setup: its data, and whatever else the command made from the settings.
        stored: what config.json holds now; None if the run is new.
    """

    workdir: Folder
    record: Record
    setup: Setup
    stored: Record | None = None

    @contextmanager
    def start(self, progress: Progress) -> Iterator[None]:
        """Locks the folder and writes config.json."""
        workdir, record = self.workdir, self.record
        with locked(workdir.path), deferring_sigterm():
            if workdir.resumable() != self.stored:
                raise InputError(f"another run has just changed {workdir.path}; try again")
            workdir.refuse_other_files()
            workdir.write(record)
            # This is the leader's record, so a host with other options or files stops here.
            leaders = workdir.read()
            workdir.require_same_data(leaders.data, record.data)
            workdir.refuse_changes(differences(leaders.settings, record.settings))
            progress.table({"workdir": str(workdir.path)})
            for name, new in library_versions().items():
                if (old := record.versions.get(name, new)) != new:
                    change = f"this run began with {name} {old} and continues with {new}"
                    progress.table({"warning": change})
            yield


def open_run(
    kind: type[Folder],
    path: PathLike | None,
    ask: Callable[[Record | None], Request[Config]],
    set_up: Callable[[Request[Config], Folder, Record | None], tuple[Record, Setup]],
    parent: Path = RUNS,
    is_new: bool = False,
) -> Run[Folder, Record, Setup]:
    """Returns the run in the folder `path`, or else a matching run in `parent`, or else a new one.

    Args:
        kind: the class of the workdir.
        path: the folder that the user named, if any. Other settings or data there are refused.
        ask: returns the request. It gets the stored run that the call might continue.
        set_up: reads the data, as a stored run did if there is one. It returns the record that a
            new run would have, and the run's setup.
        parent: where runs without a `path` are.
        is_new: whether to ignore all stored runs.
    """

    def run_in(workdir: Folder, stored: Any) -> Run[Folder, Record, Setup]:
        if not stored:
            return Run(workdir, *set_up(request, workdir, None))
        asked = ask(stored)
        workdir.refuse_changes(asked.conflicts(stored.settings, stored.chosen))
        record, setup = set_up(asked.continuing(stored.settings, stored.chosen), workdir, stored)
        workdir.require_same_data(stored.data, record.data)
        table = TableOptions(**stored.table.given() | record.table.given())
        record = replace(stored, settings=record.settings, chosen=record.chosen, table=table)
        return Run(workdir, record, setup, stored)

    request = ask(None)
    # Code may have been edited since it ran, so only a folder that the user names continues.
    has_code = request.has_code or any(map(is_custom, flatten(request.config).values()))
    matches, changed = [], []
    for workdir in () if path or is_new or has_code else map(kind, _folders_in(parent)):
        try:
            if stored := workdir.resumable():
                matches.append(run_in(workdir, stored))
        except ChangedDataError as error:
            if workdir.path.name.startswith(f"{request.name}-"):
                changed.append(error)
        except (InputError, OSError):  # a run with other settings, or not a run of this kind
            continue
    if matches:
        return min(matches, key=lambda run: len(differences(run.record.settings, request.config)))
    if changed:  # Data with the same name may have changed by accident.
        raise changed[0]
    workdir = kind(path or parent / _new_name(request, has_code))
    return run_in(workdir, None if is_new else workdir.resumable())


def _new_name(request: Request[Any], is_unique: bool) -> str:
    if is_unique:
        return f"{request.name}-{on_leader(lambda: uuid.uuid4().hex[:6])()}"
    settings = flatten(request.config)
    fixed = [(name, settings[name]) for name in sorted(request.chosen - request.free)]
    return f"{request.name}-{hashlib.sha256(repr(fixed).encode()).hexdigest()[:6]}"


@on_leader
def _folders_in(parent: Path) -> list[str]:
    return sorted(str(path.parent) for path in parent.glob(f"*/{CONFIG_FILE}"))
