"""The files of a search, and those of a comparison."""

import io
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import flax.serialization
import jax
import msgspec
import numpy as np

from aajax.data.batches.balance import strata
from aajax.data.batches.reduced import SearchData
from aajax.data.decoding.scale import EIGHT_BITS, PixelScale
from aajax.data.splits.cuts import stratified_order
from aajax.distributed.hosts import arrays_from_leader
from aajax.errors import InputError, first_line
from aajax.files import read_limited
from aajax.policy.file import POLICY_FILE, policy_bytes
from aajax.policy.table import Policy
from aajax.runs.config import Rate, Whole, json_bytes
from aajax.runs.outputs import MAX_OUTPUT_BYTES
from aajax.runs.progress import Progress
from aajax.runs.workdir import Run, StoredRun, Workdir, read_json
from aajax.search.bayesian.affinity import Affinity
from aajax.search.capacity import CapacityCheck
from aajax.search.config import ChildConfig, SearchConfig
from aajax.search.findings import Finding
from aajax.search.scoring import ClassScores
from aajax.search.space import MAGNITUDES
from aajax.search.trials import StoredTable, TrialLog
from aajax.search.verdict import Verdict
from aajax.train.step import Variables

SAMPLES = 3  # training images, on which the report shows the policy

_TRIALS = "trials.jsonl"
_FOUND = "found.json"
_VERDICT = "verdict.json"
_REPORT = "report.html"
_SAMPLES = "samples.npz"
_SHARED_WEIGHTS = "checkpoints/shared.msgpack"
_FEATURES = "checkpoints/features.npy"
_CONTROLLER = "checkpoints/controller.msgpack"


@dataclass(frozen=True)
class SearchInputs:
    dataset: str
    source: str  # the `data` argument, unless that was arrays
    class_names: tuple[str, ...]
    weights: str = ""  # what loads the pretrained weights


@dataclass(frozen=True)
class Conclusion:
    """The policy that a search found with that many trials.

    Attributes:
        classes: a reward's own view of the validation images, for the arms "none" and "found".
        scale: that of `sub_policies`, if it may differ from the search's.
    """

    trials: Whole
    sub_policies: StoredTable
    classes: dict[str, ClassScores]
    scale: str = ""
    bins: int = MAGNITUDES
    findings: tuple[Finding, ...] = ()


@dataclass(frozen=True, kw_only=True)
class StoredSearch(StoredRun):
    settings: SearchConfig
    inputs: SearchInputs
    capacity: CapacityCheck | None = None  # set once the child is final
    feature_rows: Annotated[int, msgspec.Meta(ge=0, le=2**14, multiple_of=16)] = 0
    affinity: Affinity | None = None
    spent: Rate = 0.0  # seconds of the budget, while it has not ended
    conclusion: Conclusion | None = None
    scale: PixelScale = EIGHT_BITS


@dataclass(frozen=True, kw_only=True)
class StoredComparison(StoredRun):
    settings: ChildConfig
    scale: PixelScale = EIGHT_BITS


class Samples(NamedTuple):
    images: np.ndarray
    class_names: list[str]


class EvaluatorWorkdir(Workdir[Run]):
    """A workdir in which policies are compared."""

    @property
    def verdict_path(self) -> Path:
        return self.path / _VERDICT

    @property
    def policy_path(self) -> Path:
        return self.path / POLICY_FILE

    def write_policy(self, policy: Policy, progress: Progress) -> None:
        self.outputs.write(POLICY_FILE, policy_bytes(policy), progress)

    def evaluator_log(self, purpose: str = "verdict") -> TrialLog:
        return TrialLog(self.path / f"{purpose}_{_TRIALS}")

    def read_verdict(self) -> Verdict | None:
        path = self.verdict_path
        return Verdict.from_json(read_json(path), path) if self.outputs.exists(_VERDICT) else None

    def sound_verdict(self) -> Verdict | None:
        """None if the verdict is damaged too, for a run that can replace it."""
        with suppress(InputError):
            return self.read_verdict()
        return None

    def write_verdict(self, verdict: Verdict, progress: Progress) -> None:
        if verdict != self.sound_verdict():
            self.outputs.write(_VERDICT, json_bytes(verdict.as_json()), progress)


class CompareWorkdir(EvaluatorWorkdir[StoredComparison]):
    command = "compare"
    files = (_VERDICT, f"verdict_{_TRIALS}")
    run_type = StoredComparison

    def has_results(self) -> bool:
        return self.outputs.exists(self.files[-1])


class TransferWorkdir(CompareWorkdir):
    """That of one dataset."""

    command = "transfer"
    files = (_VERDICT, f"transfer_{_TRIALS}")


class SearchWorkdir(EvaluatorWorkdir[StoredSearch]):
    command = "search"
    files = (_TRIALS, POLICY_FILE, _VERDICT, f"verdict_{_TRIALS}", "checkpoints", _SAMPLES)
    run_type = StoredSearch

    @property
    def report_path(self) -> Path:
        return self.path / _REPORT

    def has_trials(self) -> bool:
        return self.outputs.exists(_TRIALS)

    def has_first_children(self) -> bool:
        run = self.read()
        return run.capacity is not None or run.affinity is not None

    def has_results(self) -> bool:
        has_features = self.outputs.exists(_FEATURES)
        return self.has_trials() or has_features or self.has_first_children()

    def trial_log(self, config: SearchConfig) -> TrialLog:
        log, numbers = TrialLog(path := self.path / _TRIALS), set()
        for trial in log.trials:
            entries = (entry for row in trial.sub_policies for entry in row)
            is_valid = all(op in config.choices and m < MAGNITUDES for op, _, m in entries)
            if not is_valid or trial.trial in numbers:
                fault = "appears twice" if is_valid else "is not a policy of this search"
                raise InputError(f"trial {trial.trial} in {path} {fault}; delete that line")
            numbers.add(trial.trial)
        return log

    def remove_conclusions(self, progress: Progress) -> None:
        """More trials make the verdict of a shorter search out of date."""
        self.outputs.remove(_VERDICT, progress)
        self.outputs.remove(_FOUND, progress)

    def has_any_policy(self) -> bool:
        return self.outputs.exists(POLICY_FILE)

    def has_edited_policy(self, *own: Policy) -> bool:
        """Whether policy.json is none of `own`, and nothing else that aajax wrote."""
        is_own = any(self.outputs.holds(POLICY_FILE, policy_bytes(policy)) for policy in own)
        return self.outputs.may_be_edited(POLICY_FILE) and not is_own

    def keep_found(self, policy: Policy | None, progress: Progress) -> None:
        """Takes the found policy if the verdict has replaced it, and else None."""
        if policy is None:
            self.outputs.remove(_FOUND, progress)
        else:
            self.outputs.write(_FOUND, policy_bytes(policy), progress)

    def has_current_report(self) -> bool:
        return self.outputs.is_newest(_REPORT)

    def write_report(self, page: str, progress: Progress) -> None:
        self.outputs.write(_REPORT, page.encode(errors="replace"), progress)

    def write_controller(self, params: Any) -> None:
        self.outputs.overwrite(_CONTROLLER, flax.serialization.to_bytes(params))

    def write_shared_weights(self, weights: Variables) -> None:
        self.outputs.overwrite(_SHARED_WEIGHTS, flax.serialization.to_bytes(weights))

    def has_shared_weights(self) -> bool:
        return self.read().capacity is not None and self.outputs.exists(_SHARED_WEIGHTS)

    def read_shared_weights(
        self, like: Variables, progress: Progress
    ) -> tuple[CapacityCheck, Variables] | None:
        """The weights and the check that came with them, or None if they must be trained."""
        path, check = self.path / _SHARED_WEIGHTS, self.read().capacity
        if check is None or not self.has_shared_weights():
            return None

        def read() -> Variables:
            try:
                weights = flax.serialization.from_bytes(like, read_limited(path, MAX_OUTPUT_BYTES))
                fits = jax.tree.map(np.shape, weights) == jax.tree.map(np.shape, like)
            except (ValueError, TypeError, AttributeError, LookupError):
                fits = False
            if not fits or self.outputs.is_damaged(_SHARED_WEIGHTS):
                raise InputError(f"{path} is damaged")
            return weights

        try:
            return check, arrays_from_leader(read, like)
        except InputError as error:
            progress.say(f"{error}, so those weights are trained again")
            return None

    def write_features(self, rows: np.ndarray) -> None:
        np.save(content := io.BytesIO(), rows)
        self.outputs.overwrite(_FEATURES, content.getvalue())

    def read_features(self, shape: tuple[int, int], progress: Progress) -> np.ndarray:
        """The saved rows of this shape. There are none if the file is missing or damaged."""
        if self.outputs.exists(_FEATURES):
            if not self.outputs.may_be_edited(_FEATURES):
                rows = np.load(io.BytesIO((self.path / _FEATURES).read_bytes()), allow_pickle=False)
                if rows.shape[1:] == shape:
                    return rows
            progress.say(f"{self.path / _FEATURES} is damaged, so the features are computed again")
        return np.empty((0, *shape), np.float16)

    def write_samples(self, data: SearchData) -> None:
        chosen, content = stratified_order(strata(data.train.labels))[:SAMPLES], io.BytesIO()
        np.savez(content, images=data.train.images[chosen], labels=data.train.labels[chosen])
        self.outputs.write(_SAMPLES, content.getvalue())

    def read_samples(self, class_names: tuple[str, ...]) -> Samples:
        path = self.path / _SAMPLES
        try:
            arrays = np.load(io.BytesIO(read_limited(path, MAX_OUTPUT_BYTES)), allow_pickle=False)
            images, labels = arrays["images"], arrays["labels"]
            each = map(np.flatnonzero, labels) if labels.ndim == 2 else labels[:, None]
            names = [", ".join(class_names[label] for label in own) for own in each]
            is_pixels = images.dtype in (np.uint8, np.uint16, np.float32)
            is_sound = is_pixels and images.ndim == 4 and len(images) == len(names)
            if not is_sound or self.outputs.is_damaged(_SAMPLES):
                raise ValueError("it is not what the search wrote")
        except Exception as error:  # zipfile and NumPy raise many kinds of error on a damaged file
            raise InputError(
                f"cannot read {path}; running the search again rewrites it ({first_line(error)})"
            ) from None
        return Samples(images, names)
