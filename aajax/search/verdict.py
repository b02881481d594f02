"""Whether the found policy helps: fresh children, scored on images the search never saw."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import stdtrit

from aajax.search.config import SearchConfig
from aajax.search.space import LENGTH, SearchSpace, Table
from aajax.search.trials import Trial, derive_seed

FORMAT = 1
ARMS = ("none", "random", "found")


def plan_verdict(config: SearchConfig, found: Table) -> list[Trial]:
    """A child for each arm and seed. The arms share seeds, so their differences are paired."""
    space = SearchSpace(config.operations)
    trials: list[Trial] = []
    for repeat in range(config.verdict_seeds):
        tables = {
            "none": [[(config.operations[0], 0.0, 0)] * LENGTH] * len(found),
            "random": space.random(derive_seed(config.seed, "random arm", repeat), len(found)),
            "found": found,
        }
        seed = derive_seed(config.seed, "verdict", repeat)
        for arm in ARMS:
            trials.append(Trial(len(trials), repeat, arm, config.child.epochs, seed, tables[arm]))
    return trials


@dataclass(frozen=True)
class Verdict:
    accuracies: dict[str, list[float]]  # by arm, in the order of the seeds

    def mean(self, arm: str) -> float:
        return float(np.mean(self.accuracies[arm]))

    def interval(self, arm: str) -> tuple[float, float] | None:
        bounds = _interval_95(self.accuracies[arm])
        return None if bounds is None else (max(bounds[0], 0.0), min(bounds[1], 1.0))

    @property
    def rival(self) -> str:
        """The best arm that needs no search."""
        return max((arm for arm in self.accuracies if arm != "found"), key=self.mean)

    @property
    def recommendation(self) -> str:
        """`found` only if the interval of its paired gain over the rival lies above zero."""
        gain = _interval_95(np.subtract(self.accuracies["found"], self.accuracies[self.rival]))
        return "found" if gain and gain[0] > 0 else self.rival

    def as_json(self) -> dict[str, Any]:
        arms = {
            arm: {"mean": self.mean(arm), "interval": self.interval(arm), "accuracies": accuracies}
            for arm, accuracies in self.accuracies.items()
        }
        return {"format": FORMAT, "arms": arms, "recommendation": self.recommendation}


def judge(trials: Sequence[Trial]) -> Verdict:
    return Verdict({arm: [t.reward for t in trials if t.stage == arm] for arm in ARMS})


def _interval_95(values: Sequence[float] | np.ndarray) -> tuple[float, float] | None:
    """Student's interval for the mean; None for a single value."""
    if len(values) < 2:
        return None
    mean, error = np.mean(values), np.std(values, ddof=1) / np.sqrt(len(values))
    reach = stdtrit(len(values) - 1, 0.975) * error
    return float(mean - reach), float(mean + reach)
