"""The files of a training run: its config, metrics, checkpoints, policy and list of images."""

import base64
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, NotRequired, TypedDict

import jax
import numpy as np

from aajax.data.dataset import Dataset
from aajax.data.splits.manifest import Manifest
from aajax.distributed.hosts import arrays_from_leader, on_leader
from aajax.errors import InputError
from aajax.files import read_limited
from aajax.policy.file import POLICY_FILE, policy_bytes
from aajax.policy.load import RECIPE_FILE
from aajax.policy.table import Policy
from aajax.runs.checkpoints import Checkpoints, Content, DamagedCheckpointError, open_checkpoints
from aajax.runs.config import Count, Fraction, convert
from aajax.runs.logs import append_lines, read_lines, recover_lines, replace_lines
from aajax.runs.outputs import MAX_OUTPUT_BYTES
from aajax.runs.progress import Progress
from aajax.runs.workdir import Fingerprint, RunRecord, Workdir, changed_splits
from aajax.train.config import ModelInputs, TrainConfig
from aajax.train.measured import Reference, ViewsGain
from aajax.train.step import TrainState, Variables
from aajax.transforms import Transform
from aajax.transforms.file import recipe_bytes
from aajax.transforms.preprocessing import Augmentation

_METRICS = "metrics.jsonl"
_CHECKPOINTS = "checkpoints"
_MANIFEST = "images.manifest"
CHECKPOINT_SHARE = 0.03  # of the run's time, so a run saves often if saving is quick
GUESSES = "guesses.json"


@dataclass(frozen=True, kw_only=True)
class TrainRecord(RunRecord):
    settings: TrainConfig
    inputs: ModelInputs


class Best(NamedTuple):
    """The weights that have scored best on the validation images so far, on the host."""

    step: np.int32  # 0 until a step has been scored
    score: np.float32
    variables: Variables


class MetricsLine(TypedDict):
    """A line of metrics.jsonl. That of an evaluation also has a split and its scores.

    With `best_step`, those are the scores of the weights of that step, which are the run's model.
    The evaluations at the end of a run have `by_class`, in the order of the class names.
    """

    step: Count
    epoch: Count
    loss: float
    learning_rate: float
    split: NotRequired[str]
    top1: NotRequired[Fraction]
    top5: NotRequired[Fraction]
    balanced: NotRequired[Fraction]
    map: NotRequired[Fraction]
    count: NotRequired[Count]
    by_class: NotRequired[list[Fraction | None]]
    best_step: NotRequired[Count]


class TrainWorkdir(Workdir[TrainRecord]):
    command = "train"
    files = (
        _CHECKPOINTS,
        _METRICS,
        POLICY_FILE,
        RECIPE_FILE,
        _MANIFEST,
        GUESSES,
        Reference.file,
        ViewsGain.file,
    )
    record_type = TrainRecord

    def has_results(self, record: TrainRecord) -> bool:
        return self.saved_step() > 0

    @on_leader
    def saved_step(self) -> int:
        return max(self._checkpoints.steps(), default=0)

    def save_state(self, state: TrainState, best: Best | None = None) -> None:
        # The keys are those of format 1. The optimizer's state is a plain list, so that optax may
        # rename its classes.
        content = {"variables": state.variables, "optimiser": jax.tree.leaves(state.opt_state)}
        if state.ema is not None:
            content["average"] = state.ema
        if best:
            content["best"] = jax.tree.map(np.asarray, best._asdict())
        self._checkpoints.save(int(state.step), content)

    def restore_state(self, like: TrainState, with_best: bool) -> tuple[TrainState, Best | None]:
        """The latest state, on every host. Of `like`, only the structure and shapes are used."""

        def read() -> tuple[TrainState, Any]:
            content = self._restore(step := self.saved_step())
            self._check_fit(content["variables"], like.variables)
            opt_state = jax.tree.unflatten(jax.tree.structure(like.opt_state), content["optimiser"])
            count: Any = np.int32(step)
            state = TrainState(count, content["variables"], opt_state, content.get("average"))
            return state, Best(**content["best"]) if with_best else None

        best_like = Best(np.int32(0), np.float32(0), like.variables) if with_best else None
        return arrays_from_leader(read, (like, best_like))

    def restore_weights(self, like: Variables) -> tuple[int, Variables]:
        """The best step and its weights if the run keeps them, or else the latest."""

        def read() -> tuple[np.int32, Variables]:
            if not (step := self.saved_step()):
                raise InputError(f"{self.path} has no checkpoint yet")
            try:
                content = self._restore(step)
            except DamagedCheckpointError as error:
                raise InputError(
                    f"{error}. Run the same training again, which goes back to the checkpoint "
                    "before it"
                ) from None
            self._check_fit(content["variables"], like)
            best = content.get("best")
            # If a held-out file was unreadable, the last step was scored after it had been saved.
            if best and best["step"] and not self._is_logged_as_best(step):
                return best["step"], best["variables"]
            return np.int32(step), content["average" if "average" in content else "variables"]

        step, weights = arrays_from_leader(read, (np.int32(0), like))
        return int(step), weights

    @on_leader
    def set_aside_damage(self, progress: Progress) -> None:
        """Goes back to the latest sound checkpoint. If there is none, it changes nothing."""
        damaged: dict[int, DamagedCheckpointError] = {}
        for step in reversed(self._checkpoints.steps()):
            try:
                self._sound[step] = self._checkpoints.restore(step)
            except DamagedCheckpointError as error:
                damaged[step] = error
                continue
            for later, damage in damaged.items():
                self._checkpoints.set_aside(later)
                progress.say(f"{damage}, so the run goes back to step {step:,}")
            return
        if damaged:
            raise InputError(
                f"{damaged[max(damaged)]}, and there is no sound checkpoint before it. Restore "
                "it from a copy, or choose another `workdir`"
            )

    def read_metrics(self) -> list[MetricsLine]:
        path = self.path / _METRICS
        return convert(read_lines(path), list[MetricsLine], path)

    def rewind_metrics(self, step: int, progress: Progress) -> None:
        """Drops the lines after `step`, which a resumed run writes again."""
        if not step:  # with the checkpoints gone, they may be all that is left of a run
            self.outputs.remove(_METRICS, progress)
        recover_lines(self.path / _METRICS)
        if (lines := self.read_metrics()) != (kept := [x for x in lines if x["step"] <= step]):
            replace_lines(self.path / _METRICS, kept)

    def append_metrics(self, lines: list[dict[str, Any]]) -> None:
        append_lines(self.path / _METRICS, lines)

    def write_policy(self, policy: Augmentation, progress: Progress) -> None:
        contents = {
            POLICY_FILE: policy_bytes(policy) if isinstance(policy, Policy) else None,
            RECIPE_FILE: recipe_bytes(policy) if isinstance(policy, Transform) else None,
        }
        for name, content in contents.items():
            if content is None:  # an earlier start that saved nothing may have left one
                self.outputs.remove(name, progress)
            else:
                self.outputs.write(name, content, progress)

    def data_changes(
        self, record: TrainRecord, dataset: Dataset, hashes: Fingerprint, is_named: bool
    ) -> list[str]:
        """Returns what differs from the run's data. `is_named` says that the user gave this folder.

        The fingerprint reads only a sample of the files, and the manifest has them all.
        """
        if changed := changed_splits(record.data, hashes):
            return changed
        if record.inputs.class_names != dataset.class_names:
            return ["class names"]
        if not self.has_manifest():
            # Without a manifest, skip a folder that is named for another dataset.
            name, is_files = self.path.name, dataset.train.store.shape is None
            is_for_other = name.startswith("train-") and f"-{dataset.name}-" not in name
            return ["its name"] if is_files and is_for_other and not is_named else []
        if dataset.official:
            return []
        return self.read_manifest().changed_splits(dataset)

    def has_manifest(self) -> bool:
        """A run of format 1 has none until it resumes."""
        return self.outputs.exists(_MANIFEST)

    def write_manifest(self, manifest: Manifest) -> None:
        self.outputs.write(_MANIFEST, manifest.to_bytes())

    def no_manifest(self) -> str:
        """What to say of a run of format 1."""
        return (
            f"{self.path} has no list of its training images, so they cannot be left out. Its "
            "training command writes the list if you run it again, and trains nothing"
        )

    def read_manifest(self) -> Manifest:
        path = self.path / _MANIFEST
        text = on_leader(lambda: base64.b64encode(read_limited(path, MAX_OUTPUT_BYTES)).decode())()
        try:
            return Manifest.from_bytes(base64.b64decode(text))
        except InputError as error:
            raise InputError(
                f"{path}: {error} Delete it, and run the same training again to write it anew"
            ) from None

    @cached_property
    def _checkpoints(self) -> Checkpoints:
        return open_checkpoints(self.path / _CHECKPOINTS)

    @cached_property
    def _sound(self) -> dict[int, Content]:
        """The checkpoint that `set_aside_damage` has read, until `_restore` takes it."""
        return {}

    def _restore(self, step: int) -> Content:
        return self._sound.pop(step, None) or self._checkpoints.restore(step)

    def _is_logged_as_best(self, step: int) -> bool:
        return any(line.get("best_step") == step for line in self.read_metrics())

    def _check_fit(self, variables: Variables, like: Variables) -> None:
        if jax.tree.map(np.shape, variables) != jax.tree.map(np.shape, like):
            raise InputError(
                f"the checkpoint in {self.path} is not of the model that its run names"
            )
