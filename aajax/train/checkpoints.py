"""Orbax checkpoints. They hold host arrays only, so they open on any devices."""

import shutil
import tempfile
from pathlib import Path
from typing import Any

import jax
import numpy as np

from aajax.errors import InputError
from aajax.files import in_bucket
from aajax.train.step import TrainState, Variables

KEPT = 2

_ITEM = "default"  # the layout of Orbax's CheckpointManager, which can open these too
_COMMITTED = "commit_success.txt"


def open_checkpoints(workdir: Path) -> "Checkpoints":
    """Changes nothing until `save`. With several hosts, only the leader uses the result."""
    return (_InBucket if in_bucket(workdir) else Checkpoints)(workdir / "checkpoints")


class Checkpoints:
    """The folders `checkpoints/STEP`. Each gets that name only when it is complete."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    @property
    def latest_step(self) -> int | None:
        return max(self._steps(), default=None)

    def save(self, state: TrainState) -> None:
        # The optimiser's state goes as a plain list, so that optax may rename its classes.
        content = {"variables": state.variables, "optimiser": jax.tree.leaves(state.opt_state)}
        if state.average is not None:
            content["average"] = state.average
        step = int(state.step)
        try:
            self._write(step, jax.device_get(content))
        except (OSError, ValueError) as error:  # TensorStore reports a full disk as a ValueError
            raise OSError(
                f"cannot save step {step} in {self._folder}; earlier checkpoints are kept, and "
                f"the same command resumes ({_reason(error)})"
            ) from error
        for old in sorted(self._steps())[:-KEPT]:
            self._remove(old)

    def restore(self, like: TrainState) -> TrainState:
        """The latest state. Of `like`, only the structure is used."""
        content = self._read_latest()
        opt_state = jax.tree.unflatten(jax.tree.structure(like.opt_state), content["optimiser"])
        step: Any = np.int32(self.latest_step or 0)
        return TrainState(step, content["variables"], opt_state, content.get("average"))

    def restore_weights(self) -> Variables:
        """What `TrainState.evaluated` was."""
        content = self._read_latest()
        return content.get("average", content["variables"])

    def _read_latest(self) -> dict[str, Any]:
        if (step := self.latest_step) is None:
            raise InputError(f"{self._folder} has no checkpoint yet")
        try:
            return self._read(step)
        except Exception as error:  # damage surfaces from Orbax as almost any kind of error
            raise InputError(
                f"cannot read {self._folder / str(step)}; move it away to go back to the "
                f"checkpoint before it ({_reason(error)})"
            ) from error

    def _steps(self) -> list[int]:
        return [int(path.name) for path in self._folder.glob("*") if path.name.isdecimal()]

    def _write(self, step: int, content: dict[str, Any]) -> None:
        draft = self._folder / ".draft"
        shutil.rmtree(draft, ignore_errors=True)  # left by a kill
        try:
            draft.mkdir()
            _orbax().save((draft / _ITEM).resolve(), content)
            draft.rename(self._folder / str(step))
        finally:
            shutil.rmtree(draft, ignore_errors=True)

    def _read(self, step: int) -> dict[str, Any]:
        return _orbax().restore((self._folder / str(step) / _ITEM).resolve())

    def _remove(self, step: int) -> None:
        shutil.rmtree((self._folder / str(step)).rename(self._folder / ".draft"))


class _InBucket(Checkpoints):
    """A bucket cannot rename, so a checkpoint is copied from the local disk, its marker last."""

    def _steps(self) -> list[int]:
        return [int(path.parent.name) for path in self._folder.glob(f"[0-9]*/{_COMMITTED}")]

    def _write(self, step: int, content: dict[str, Any]) -> None:
        target: Any = self._folder / str(step)
        target.rmtree(missing_ok=True)  # left by a kill
        with tempfile.TemporaryDirectory() as local:
            _orbax().save(Path(local) / _ITEM, content)
            _copy(Path(local), target)
        (target / _COMMITTED).write_bytes(b"")

    def _read(self, step: int) -> dict[str, Any]:
        with tempfile.TemporaryDirectory() as local:
            _copy(self._folder / str(step), Path(local))
            return _orbax().restore(Path(local) / _ITEM)

    def _remove(self, step: int) -> None:
        target: Any = self._folder / str(step)
        (target / _COMMITTED).unlink()
        target.rmtree(missing_ok=True)


def _orbax() -> Any:
    """A checkpointer that waits for no other host."""
    import orbax.checkpoint as ocp  # slow to import, and a search has no use for it

    host = jax.process_index()
    alone = ocp.options.MultiprocessingOptions(primary_host=host, active_processes={host})
    handler = ocp.PyTreeCheckpointHandler(multiprocessing_options=alone)
    return ocp.Checkpointer(handler, multiprocessing_options=alone)


def _copy(source: Path, target: Path) -> None:
    if not source.is_dir():
        target.write_bytes(source.read_bytes())
        return
    target.mkdir(parents=True, exist_ok=True)
    for child in source.iterdir():
        _copy(child, target / child.name)


def _reason(error: Exception) -> str:
    return str(error).partition("\n")[0][:300]
