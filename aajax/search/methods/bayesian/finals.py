"""The end of a Bayesian search: its best policies and the controls are compared on new children."""

import math
import textwrap
from collections.abc import Iterable
from contextlib import suppress

import numpy as np

from aajax.policy.display import in_columns
from aajax.policy.table import Policy
from aajax.runs.progress import Progress
from aajax.search.budget import OutOfTimeError
from aajax.search.children.training import Children
from aajax.search.config import SearchConfig
from aajax.search.methods.bayesian.strategy import BayesianSearch
from aajax.search.scorers import Reward
from aajax.search.space import FLIPS, is_built_in
from aajax.search.trials import derive_seed
from aajax.search.verdict.controls import FLIPS_ALONE, FLIPS_AND_SHIFTS, LABELS, control, may_choose
from aajax.search.verdict.evaluator import Child, Evaluator

_ESTIMATE_WEIGHT = 2  # the model's estimate for a finalist counts as so many children
_PRICE = 0.25  # of each step of a policy that is not a flip, in standard deviations of a child
_CHILDREN_A_TRIAL = 0.5  # the most that close calls get
CLOSE_CALLS_SHARE = 0.24  # of a budget, which pays for about that many


def final_rounds(children: Children) -> float:
    """Returns the time of the finals, in rounds. TrivialAugment needs its own compilation."""
    config = children.config
    close_calls = _close_calls(config, config.samples) * config.samples_per_update
    return math.ceil(6 / children.slots) + 1.3 + children.rounds_for(close_calls)


def _close_calls(config: SearchConfig, trials: int) -> int:
    return math.ceil(_CHILDREN_A_TRIAL * trials / config.samples_per_update)


def _additions(policy: Policy) -> float:
    """Returns the steps of a sub-policy that are not flips, on average."""
    names = [name for row in policy.sub_policies for name, *_ in row]
    return sum(not is_built_in(name, *FLIPS, "Identity") for name in names) / len(policy.codes)


class Finals:
    """Each candidate trains one more child. Those that may still win then train more.

    The candidate without a policy reuses the search's first such child.
    """

    def __init__(self, strategy: BayesianSearch, evaluator: Evaluator, reward: Reward) -> None:
        self._strategy, self._evaluator, self._reward = strategy, evaluator, reward
        self._config = config = evaluator.children.config
        first, sure, second = map(config.policy, strategy.finalists())
        flips = strategy.likely_flips(first)
        # In the order in which a short budget reaches them.
        each = {
            "first finalist": first,
            FLIPS_AND_SHIFTS: control(FLIPS_AND_SHIFTS, config, flips),
            "pruned finalist": sure,
            FLIPS_ALONE: control(FLIPS_ALONE, config, flips),
            "second finalist": second,
            "random": control("random", config),
            "trivialaugment": control("trivialaugment", config),
        }
        self._policies = {"none": control("none", config)}
        for name, policy in each.items():
            if may_choose(policy, config) and policy not in self._policies.values():
                self._policies[name] = policy
        self._children: list[Child] = []

    def run(self, trials: int, progress: Progress) -> Policy:
        """Returns the winner. If the budget ends first, a control without a child cannot win."""
        names, repeats = list(self._policies)[1:], _close_calls(self._config, trials)
        self._evaluator.begin("finals", len(names) + repeats * self._config.samples_per_update)
        with suppress(OutOfTimeError):
            self._train(names)
            while repeats and len(contenders := self._contenders()) > 1:
                self._train(contenders[: self._config.samples_per_update])
                repeats -= 1
        if not all(map(self._rewards, names)):
            progress.say("The budget ended before the finals did")
        progress.say(self._describe(ranking := self._bounds(-1)))
        return self._policies[next(iter(ranking))]

    def _train(self, names: Iterable[str]) -> None:
        """The nth children of all candidates have the same seed."""
        repeats = {name: sum(child.stage == name for child in self._children) for name in names}
        new = [
            Child(name, n, derive_seed(self._config.seed, "finals", n), self._policies[name])
            for name, n in repeats.items()
        ]
        self._children += new
        self._evaluator.train(new, "validation", self._reward)

    def _rewards(self, name: str) -> list[float]:
        trials = self._evaluator.finished([each for each in self._children if each.stage == name])
        first = [self._strategy.plain_reward] if name == "none" else []
        return first + [trial.reward for trial in trials]

    def _estimates(self, name: str) -> list[float]:
        """The model flatters what it chose. So it only tells the finalists from each other."""
        finalists = {n: p.sub_policies for n, p in self._policies.items() if n.endswith("finalist")}
        expected = {n: self._strategy.predict(table) for n, table in finalists.items()}
        # A child that diverged scores 0, and says nothing of the other finalists.
        errors = [each - expected[n] for n in expected for each in self._rewards(n) if each]
        return [expected[name] + float(np.median(errors or 0))] if name in expected else []

    def _bounds(self, errors: float) -> dict[str, float]:
        """Returns each mean, less its price, plus that many standard errors. The best is first."""
        noise, bounds = self._strategy.noise(), {}
        for name, policy in self._policies.items():
            if rewards := self._rewards(name) + self._estimates(name) * _ESTIMATE_WEIGHT:
                margin = errors / math.sqrt(len(rewards)) - _PRICE * _additions(policy)
                bounds[name] = float(np.mean(rewards)) + noise * margin
        return dict(sorted(bounds.items(), key=lambda item: -item[1]))

    def _contenders(self) -> list[str]:
        """Returns those that may be the best, from the most hopeful."""
        sure = max(self._bounds(-1).values())
        return [name for name, hoped in self._bounds(1).items() if hoped >= sure]

    def _describe(self, ranking: dict[str, float]) -> str:
        rows = [["", "score", "its children", "estimate from the trials"]]
        for name, bound in ranking.items():
            figures = [bound], self._rewards(name), self._estimates(name)
            cells = (" ".join(f"{value:.1%}" for value in each) for each in figures)
            rows.append([LABELS.get(name, name), *cells])
        return (
            f"The finals, by {self._reward.label}. A score is the mean of the children and of "
            "the estimate, which counts twice, less its standard error and a small price for each "
            "step that is not a flip.\n"
            f"{textwrap.indent(in_columns(rows), '  ')}\nThe winner: {rows[1][0]}"
        )
