"""The trial log: a line for each child, and the source of truth for a search that resumes."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np

from aajax.errors import InputError
from aajax.search.space import Table
from aajax.train.lines import append_lines, read_lines, recover_lines


@dataclass(frozen=True)
class Trial:
    """One child. In a verdict, `stage` names the arm and `reward` is the test accuracy."""

    trial: int
    update: int
    stage: str
    epochs: int
    seed: int
    sub_policies: Table
    status: Literal["planned", "ok", "diverged"] = "planned"
    reward: float = 0.0

    def finished(self, accuracy: float | None) -> Self:
        if accuracy is None:
            return replace(self, status="diverged", reward=0.0)
        return replace(self, status="ok", reward=accuracy)


class TrialLog:
    """The finished trials in a file. A trial is finished when `append` returns."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self.trials = _as_trials(recover_lines(path), path)

    def append(self, trials: Sequence[Trial]) -> None:
        append_lines(self._path, map(asdict, trials))
        self.trials.extend(trials)


def read_trials(path: Path) -> list[Trial]:
    """Changes nothing, so a run may be writing the log."""
    return _as_trials(read_lines(path), path)


def best_first(trials: Sequence[Trial]) -> list[Trial]:
    """Those that did not diverge. The earlier trial wins a tie."""
    return sorted((t for t in trials if t.status == "ok"), key=lambda t: (-t.reward, t.trial))


def derive_seed(seed: int, purpose: str, number: int = 0) -> int:
    """A seed that depends on nothing else, so neither resuming nor the hardware can change it."""
    return int(np.random.SeedSequence([seed, number, *purpose.encode()]).generate_state(1)[0] >> 1)


def _as_trials(records: list[Any], path: Path) -> list[Trial]:
    try:
        return [_with_triples(Trial(**record)) for record in records]
    except (TypeError, ValueError) as error:
        raise InputError(f"{path} has a line that is not a trial: {error}") from None


def _with_triples(trial: Trial) -> Trial:
    table = [[(name, p, m) for name, p, m in row] for row in trial.sub_policies]
    return replace(trial, sub_policies=table)
