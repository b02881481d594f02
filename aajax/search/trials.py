"""The trial log: a line for each child. A search that resumes is rebuilt from it."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Annotated, Literal, Self

import msgspec
import numpy as np

from aajax.policy.table import MAX_BINS
from aajax.runs.config import Finite, Fraction, Whole, convert
from aajax.runs.logs import append_lines, read_lines, recover_lines
from aajax.train.metrics import ClassScores

TRIALS = "trials.jsonl"

_Entry = tuple[str, Fraction, Annotated[int, msgspec.Meta(ge=0, lt=MAX_BINS)]]
_NotEmpty = msgspec.Meta(min_length=1)
StoredTable = Annotated[list[Annotated[list[_Entry], _NotEmpty]], _NotEmpty]


@dataclass(frozen=True)
class Trial:
    """One policy and its reward. In a comparison, `stage` is the arm and `reward` the accuracy.

    Attributes:
        status: "diverged" if its child did, which scores 0. "skipped" if a user's reward was not
            finite; the strategy is not told of such a trial.
        balanced: in a comparison, the mean of the classes' accuracies.
        classes: in a comparison, the result for each class.
        without: in a comparison, the deciding score without each part of the test images.
    """

    trial: Whole
    update: Whole
    stage: str
    epochs: Whole
    seed: Whole
    sub_policies: StoredTable
    status: Literal["ok", "diverged", "skipped"]
    reward: Finite
    balanced: Fraction | None = None
    classes: ClassScores | None = None
    without: tuple[Fraction, ...] | None = None

    def scored(self, reward: float | None) -> Self:
        if reward is None or not math.isfinite(reward):
            return replace(self, status="diverged" if reward is None else "skipped", reward=0.0)
        return replace(self, status="ok", reward=reward)


class TrialLog:
    """The finished trials, in a file if there is a `path`. Opening it changes nothing."""

    def __init__(self, path: Path | None = None) -> None:
        self._path, self._is_recovered = path, False
        self.trials = convert(read_lines(path), list[Trial], path) if path else []

    @classmethod
    def named(cls, folder: Path, purpose: str) -> Self:
        """Returns a workdir's log of the children that are not trials of the search itself."""
        return cls(folder / f"{purpose}_{TRIALS}")

    def append(self, trials: Sequence[Trial]) -> None:
        """A trial is finished when this returns."""
        if self._path:
            if not self._is_recovered:
                recover_lines(self._path)
            self._is_recovered = True
            lines = ({k: v for k, v in asdict(each).items() if v is not None} for each in trials)
            append_lines(self._path, lines)
        self.trials.extend(trials)


def best_first(trials: Sequence[Trial]) -> list[Trial]:
    """The trials whose status is "ok". The earlier one wins a tie."""
    return sorted((t for t in trials if t.status == "ok"), key=lambda t: (-t.reward, t.trial))


def derive_seed(seed: int, purpose: str, number: int = 0) -> int:
    """A seed that depends on nothing else, so neither resuming nor the hardware can change it."""
    return int(np.random.SeedSequence([seed, number, *purpose.encode()]).generate_state(1)[0] >> 1)
