"""Orbax checkpoints with checksums. They hold host arrays only, so they open on any devices."""

import hashlib
import itertools
import json
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import jax

from aajax.errors import InputError, first_line
from aajax.files import in_bucket, write_atomically

KEPT = 2

Content = dict[str, Any]  # trees of arrays

_ITEM = "default"  # where Orbax's manager puts the one item of a step
_CHECKSUMS = "sha256.json"
_COMMITTED = "commit_success.txt"


class DamagedCheckpointError(InputError):
    """A checkpoint that cannot be read, or that differs from what was saved."""


def open_checkpoints(folder: Path) -> "Checkpoints":
    """Changes nothing until `save`. With several hosts, only the leader uses the result."""
    return (_BucketCheckpoints if in_bucket(folder) else Checkpoints)(folder)


class Checkpoints:
    """The folders `STEP`. Orbax gives a folder that name only when it is complete."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def steps(self) -> list[int]:
        return sorted(int(path.name) for path in self.folder.glob("*") if _is_step(path))

    def save(self, step: int, content: Content) -> None:
        try:
            self._write(step, jax.device_get(content))
        except (OSError, ValueError) as error:  # TensorStore reports a full disk as a ValueError
            raise OSError(
                f"cannot save step {step} in {self.folder}; earlier checkpoints are kept, and "
                f"the same command resumes ({first_line(error)})"
            ) from error

    def restore(self, step: int) -> Content:
        path = self.folder / str(step)
        try:
            return self._read(step)
        except Exception as error:  # Orbax raises almost any kind of error on a damaged file
            if in_bucket(path) and not isinstance(error, ValueError | FileNotFoundError):
                raise  # the network failed, not the checkpoint
            raise DamagedCheckpointError(f"{path} is damaged ({first_line(error)})") from error

    def set_aside(self, step: int) -> None:
        """Makes a damaged checkpoint no longer count. It deletes nothing."""
        names = (self.folder / f"damaged-{step}.{number}" for number in itertools.count(1))
        (self.folder / str(step)).rename(next(name for name in names if not name.exists()))

    def _write(self, step: int, content: Content) -> None:
        _save(self.folder, step, content)

    def _read(self, step: int) -> Content:
        return _restore(self.folder / str(step))


class _BucketCheckpoints(Checkpoints):
    """A bucket cannot rename, so a checkpoint is copied from the local disk, its marker last."""

    def steps(self) -> list[int]:
        folders = (marker.parent for marker in self.folder.glob(f"[0-9]*/{_COMMITTED}"))
        return sorted(int(path.name) for path in folders if _is_step(path))

    def set_aside(self, step: int) -> None:
        (self.folder / str(step) / _COMMITTED).unlink()

    def _write(self, step: int, content: Content) -> None:
        bucket: Any = self.folder
        (bucket / str(step)).rmtree(missing_ok=True)  # left by a kill
        with _local_folder() as local:
            _save(local, step, content)
            for name in (_ITEM, _CHECKSUMS):
                _copy(local / str(step) / name, bucket / str(step) / name)
        (bucket / str(step) / _COMMITTED).write_bytes(b"")
        for old in self.steps()[:-KEPT]:
            self.set_aside(old)
            (bucket / str(old)).rmtree(missing_ok=True)

    def _read(self, step: int) -> Content:
        with _local_folder() as local:
            _copy(self.folder / str(step), local)
            return _restore(local)


def _save(folder: Path, step: int, content: Content) -> None:
    import orbax.checkpoint as ocp  # slow to import, and a search does not need it

    folder.mkdir(exist_ok=True)
    options = ocp.CheckpointManagerOptions(
        preservation_policy=ocp.checkpoint_managers.LatestN(KEPT),
        create=False,
        cleanup_tmp_directories=True,
        enable_async_checkpointing=False,
        lightweight_initialize=True,
        multiprocessing_options=_this_host_alone(),
    )
    handler = ocp.PyTreeCheckpointHandler(multiprocessing_options=_this_host_alone())
    with ocp.CheckpointManager(folder.resolve(), options=options, item_handlers=handler) as manager:
        manager.save(step, args=ocp.args.PyTreeSave(content), force=True)
    saved = folder / str(step)
    files = (path for path in sorted((saved / _ITEM).rglob("*")) if path.is_file())
    names = (path.relative_to(saved).as_posix() for path in files if path.name != _COMMITTED)
    checksums = {name: _sha256(saved / name) for name in names}
    write_atomically(saved / _CHECKSUMS, json.dumps(checksums, indent=2).encode())


def _restore(step_folder: Path) -> Content:
    """It needs no manager, which would also read the other steps and fail on their damage."""
    import orbax.checkpoint as ocp

    if (step_folder / _CHECKSUMS).exists():  # format 1 has none
        for name, checksum in json.loads((step_folder / _CHECKSUMS).read_bytes()).items():
            if _sha256(step_folder / name) != checksum:
                raise ValueError(f"the checksum of {name} does not match")
    handler = ocp.PyTreeCheckpointHandler(multiprocessing_options=_this_host_alone())
    checkpointer = ocp.Checkpointer(handler, multiprocessing_options=_this_host_alone())
    return checkpointer.restore((step_folder / _ITEM).resolve())


def _this_host_alone() -> Any:
    from orbax.checkpoint.options import MultiprocessingOptions

    host = jax.process_index()
    return MultiprocessingOptions(primary_host=host, active_processes={host})


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _is_step(path: Path) -> bool:
    return path.name.isascii() and path.name.isdecimal()


@contextmanager
def _local_folder() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


def _copy(source: Path, target: Path) -> None:
    if not source.is_dir():
        target.write_bytes(source.read_bytes())
        return
    target.mkdir(parents=True, exist_ok=True)
    for child in source.iterdir():
        _copy(child, target / child.name)
