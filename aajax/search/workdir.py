"""The files of a search."""

import io
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import NoneType
from typing import Any, NamedTuple

import numpy as np

from aajax.data.batches.balance import strata
from aajax.data.batches.reduced import SearchData
from aajax.data.decoding.scale import EIGHT_BITS, PixelScale
from aajax.data.differences import describe_differences
from aajax.data.splits.cuts import fixed_permutation, stratified_order
from aajax.errors import InputError, first_line, short_repr
from aajax.policy.file import POLICY_FILE
from aajax.runs.config import Rate, Whole, convert, is_custom, json_bytes
from aajax.runs.migration import CONCLUDED_BY_TRIALS
from aajax.runs.progress import Progress
from aajax.runs.workdir import Record, RunRecord, Workdir, read_json
from aajax.search.budget import ChildSize
from aajax.search.config import SearchConfig, with_epochs
from aajax.search.findings import Finding
from aajax.search.methods import METHODS
from aajax.search.methods.ppo.selection import select
from aajax.search.space import MAGNITUDES
from aajax.search.trials import TRIALS, StoredTable, TrialLog
from aajax.search.verdict.verdict import Verdict
from aajax.train.metrics import ClassScores

FOUND = "found.json"
VERDICT = "verdict.json"
REPORT = "report.html"
_SAMPLES = "samples.npz"
_SHOWN_IMAGES = 3  # training images, on which the report shows the policy
_SHOWN_BESIDE = 12  # target photos, and as many training images


@dataclass(frozen=True)
class SearchInputs:
    dataset: str
    source: str  # the `data` argument, unless that was arrays
    class_names: tuple[str, ...]
    weights: str = ""  # what loads the pretrained weights


@dataclass(frozen=True)
class Conclusion:
    """A method's `Outcome` as it is stored, with the number of trials that it came from."""

    trials: Whole
    sub_policies: StoredTable
    scale: str
    bins: int = MAGNITUDES
    findings: tuple[Finding, ...] = ()
    classes: dict[str, ClassScores] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class SearchRecord(RunRecord):
    """The config.json of a search. The last five fields are filled in as it runs.

    Attributes:
        state: what its method saved.
        spent: the seconds of a budget that has not ended yet.
        budget_samples: the number of trials that the budget had room for, once it has ended.
        budget_child: the child, if the budget shortened it or let it grow.
    """

    settings: SearchConfig
    inputs: SearchInputs
    pixel_scale: PixelScale = EIGHT_BITS
    state: Any = None
    spent: Rate = 0.0
    budget_samples: Whole = 0
    budget_child: ChildSize | None = None
    conclusion: Conclusion | None = None

    @property
    def config(self) -> SearchConfig:
        """The settings, with the number of samples and the child that the budget had room for."""
        config = replace(self.settings, samples=self.settings.samples or self.budget_samples)
        if size := self.budget_child:
            return replace(with_epochs(config, size.epochs), child_arch=size.arch)
        return config

    def conclusion_after(self, trials: int) -> Conclusion | None:
        """Returns the conclusion if the search is finished with that many trials."""
        is_current = self.conclusion and self.conclusion.trials == trials >= self.config.samples > 0
        return self.conclusion if is_current else None


class TargetSamples(NamedTuple):
    """Training and target photos that were decoded in the same way, and how all of them differ."""

    training: np.ndarray
    target: np.ndarray
    differences: str

    @classmethod
    def of(cls, data: SearchData, bands: int | None) -> "TargetSamples | None":
        if not (data.target and data.train_as_scored):
            return None
        (training, labels), target = data.train_as_scored, data.target.images
        return cls(
            training[stratified_order(labels)[:_SHOWN_BESIDE]],
            target[fixed_permutation(len(target))[:_SHOWN_BESIDE]],
            describe_differences(training, target, bands),
        )


class Samples(NamedTuple):
    images: np.ndarray
    class_names: list[str]
    of_target: TargetSamples | None = None


class VerdictWorkdir(Workdir[Record]):
    """A workdir that can hold a verdict."""

    def read_verdict(self) -> Verdict | None:
        path = self.path / VERDICT
        return Verdict.from_json(read_json(path), path) if self.outputs.exists(VERDICT) else None

    def sound_verdict(self) -> Verdict | None:
        """Returns None for a damaged verdict too, for a run that can replace it."""
        with suppress(InputError):
            return self.read_verdict()
        return None

    def write_verdict(self, verdict: Verdict, progress: Progress) -> None:
        if verdict != self.sound_verdict():
            self.outputs.write(VERDICT, json_bytes(verdict.as_json()), progress)


class SearchWorkdir(VerdictWorkdir[SearchRecord]):
    command = "search"
    files = (TRIALS, POLICY_FILE, VERDICT, f"verdict_{TRIALS}", "checkpoints", _SAMPLES)
    record_type = SearchRecord

    def has_results(self, record: SearchRecord) -> bool:
        return bool(record.state) or any(map(self.outputs.exists, (TRIALS, "checkpoints")))

    def trial_log(self, config: SearchConfig) -> TrialLog:
        log, numbers = TrialLog(path := self.path / TRIALS), set()
        allowed = {*config.choices, "Identity"}
        for trial in log.trials:
            entries = (entry for row in trial.sub_policies for entry in row)
            is_valid = all(op in allowed and m < MAGNITUDES for op, _, m in entries)
            if not is_valid or trial.trial in numbers:
                fault = "appears twice" if is_valid else "is not a policy of this search"
                raise InputError(f"trial {trial.trial} in {path} {fault}; delete that line")
            numbers.add(trial.trial)
        return log

    def write_samples(self, data: SearchData, of_target: TargetSamples | None = None) -> None:
        chosen, content = stratified_order(strata(data.train.labels))[:_SHOWN_IMAGES], io.BytesIO()
        more = of_target._asdict() if of_target else {}
        np.savez(
            content, images=data.train.images[chosen], labels=data.train.labels[chosen], **more
        )
        self.outputs.write(_SAMPLES, content.getvalue())

    def read_samples(self, class_names: tuple[str, ...]) -> Samples:
        try:
            arrays = np.load(io.BytesIO(self.outputs.read_intact(_SAMPLES)), allow_pickle=False)
            images, labels = arrays["images"], arrays["labels"]
            each = map(np.flatnonzero, labels) if labels.ndim == 2 else labels[:, None]
            names = [", ".join(class_names[label] for label in own) for own in each]
            of_target = None
            if "target" in arrays:
                training, target, differences = (arrays[name] for name in TargetSamples._fields)
                of_target = TargetSamples(training, target, str(differences))
            is_pixels = images.dtype in (np.uint8, np.uint16, np.float32)
            if not (is_pixels and images.ndim == 4 and len(images) == len(names)):
                raise ValueError("it is not what the search wrote")
        except Exception as error:  # zipfile and NumPy raise many kinds of error on a damaged file
            raise InputError(
                f"cannot read {self.path / _SAMPLES}; running the search again rewrites it "
                f"({first_line(error)})"
            ) from None
        return Samples(images, names, of_target)

    def _parse(self, content: dict[str, Any], path: Path) -> SearchRecord:
        """The method says which types its settings and its state have."""
        record = convert(content, SearchRecord, path)
        if not (method := METHODS.get(name := record.settings.method)):
            raise InputError(f"{path} has the method {short_repr(name)}, which this aajax lacks")
        config: Any = convert(content["settings"], method.config_type, path)
        for name, known in (config.strategy, method.strategies), (config.reward, method.rewards):
            if name not in known and not is_custom(name):
                raise InputError(f"{path} names {short_repr(name)}, which its method lacks")
        state = convert(record.state, method.state_type or NoneType, path) if record.state else None
        record = replace(record, settings=config, state=state)
        if content.get(CONCLUDED_BY_TRIALS) and self.outputs.exists(POLICY_FILE):
            trials = self.trial_log(config).trials
            if 0 < config.samples <= len(trials):
                table = select(trials, config.pooled, config.composed)
                return replace(record, conclusion=Conclusion(len(trials), table, config.scale))
        return record
