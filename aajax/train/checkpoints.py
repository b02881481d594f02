"""Orbax checkpoints. They hold host arrays only, so they open on any devices."""

from pathlib import Path
from typing import Any

import jax
import numpy as np

from aajax.errors import InputError
from aajax.train.step import TrainState, Variables

KEPT = 2


class Checkpoints:
    """The folders `checkpoints/STEP`. Orbax renames each into place only when it is complete."""

    def __init__(self, workdir: Path, *, read_only: bool = False) -> None:
        import orbax.checkpoint as ocp  # slow to import, and a search has no use for it

        self._folder, self._arguments = (workdir / "checkpoints").resolve(), ocp.args
        options = (
            ocp.CheckpointManagerOptions(read_only=True, create=False)
            if read_only
            else ocp.CheckpointManagerOptions(
                max_to_keep=KEPT, enable_async_checkpointing=False, cleanup_tmp_directories=True
            )
        )
        self._manager = ocp.CheckpointManager(self._folder, options=options)

    @property
    def latest_step(self) -> int | None:
        return self._manager.latest_step()

    def save(self, state: TrainState) -> None:
        # The optimiser's state goes as a plain list, so that optax may rename its classes.
        content = {"variables": state.variables, "optimiser": jax.tree.leaves(state.opt_state)}
        if state.average is not None:
            content["average"] = state.average
        self._manager.save(
            int(state.step), args=self._arguments.StandardSave(jax.device_get(content))
        )

    def restore(self, like: TrainState) -> TrainState:
        """The latest state. Of `like`, only the structure is used."""
        content = self._read()
        opt_state = jax.tree.unflatten(jax.tree.structure(like.opt_state), content["optimiser"])
        step: Any = np.int32(self.latest_step or 0)
        return TrainState(step, content["variables"], opt_state, content.get("average"))

    def restore_weights(self) -> Variables:
        """What `TrainState.evaluated` was."""
        content = self._read()
        return content.get("average", content["variables"])

    def _read(self) -> dict[str, Any]:
        if self.latest_step is None:
            raise InputError(f"{self._folder} has no checkpoint yet")
        try:
            return self._manager.restore(self.latest_step, args=self._arguments.StandardRestore())
        except Exception as error:  # damage surfaces from Orbax as almost any kind of error
            reason = str(error).partition("\n")[0]
            raise InputError(
                f"cannot read {self._folder / str(self.latest_step)}; move it away to go back to "
                f"the checkpoint before it ({reason})"
            ) from error
