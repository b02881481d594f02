"""The end of a Bayesian search: its best policies and the controls are compared on new children."""

import math
import textwrap
from collections.abc import Iterable

import numpy as np

from aajax.policy.display import in_columns
from aajax.policy.table import Policy
from aajax.runs.progress import Progress
from aajax.search.budget import OutOfTimeError
from aajax.search.methods.bayesian.strategy import BayesianSearch
from aajax.search.scorers import Reward
from aajax.search.space import FLIPS, is_built_in
from aajax.search.trials import derive_seed
from aajax.search.verdict.controls import FLIPS_AND_SHIFTS, LABELS, control, may_choose
from aajax.search.verdict.evaluator import Child, Evaluator

_LEADERS = 2  # they get a second child
_ESTIMATE_WEIGHT = 2  # the model's estimate for a finalist counts as so many children


def final_rounds(slots: int) -> float:
    """Returns the time of the finals, in rounds. TrivialAugment needs its own compilation."""
    return math.ceil(4 / slots) + 1.3 + math.ceil(_LEADERS / slots)


class Finals:
    """Each candidate trains one more child, and the two leaders then train another.

    The candidate without a policy reuses the search's first such child.
    """

    def __init__(self, strategy: BayesianSearch, evaluator: Evaluator, reward: Reward) -> None:
        self._strategy, self._evaluator, self._reward = strategy, evaluator, reward
        config, (best, *others) = evaluator.children.config, strategy.finalists()
        first = config.policy(best)
        flips = [name for name in first.operations if is_built_in(name, *FLIPS)]
        # In the order in which a short budget reaches them.
        each = {"first finalist": first, FLIPS_AND_SHIFTS: control(FLIPS_AND_SHIFTS, config, flips)}
        each |= {"second finalist": config.policy(others[0])} if others else {}
        each |= {name: control(name, config) for name in ("random", "trivialaugment", "none")}
        self._policies: dict[str, Policy] = {}
        for name, policy in each.items():
            if may_choose(policy, config) and policy not in self._policies.values():
                self._policies[name] = policy
        self._children: list[Child] = []

    def run(self, progress: Progress) -> Policy:
        """Returns the winner. If the budget ends first, a control without a child cannot win."""
        names = [name for name in self._policies if name != "none"]
        self._evaluator.begin("finals", len(names) + min(_LEADERS, len(self._policies)))
        try:
            self._train(names, 0)
            self._train(list(self._ranking())[:_LEADERS], 1)
        except OutOfTimeError:
            progress.say("The budget ended before the finals did")
        progress.say(self._describe(ranking := self._ranking()))
        return self._policies[next(iter(ranking))]

    def _train(self, names: Iterable[str], repeat: int) -> None:
        seed = derive_seed(self._evaluator.children.config.seed, "finals", repeat)
        self._children += (new := [Child(n, repeat, seed, self._policies[n]) for n in names])
        self._evaluator.train(new, "validation", self._reward)

    def _rewards(self, name: str) -> list[float]:
        trials = self._evaluator.finished([each for each in self._children if each.stage == name])
        first = [self._strategy.plain_reward] if name == "none" else []
        return first + [trial.reward for trial in trials]

    def _estimates(self, name: str) -> list[float]:
        table = self._policies[name].sub_policies
        return [self._strategy.predict(table)] if name.endswith("finalist") else []

    def _ranking(self) -> dict[str, float]:
        """Returns each mean less its standard error, so that one lucky child does not win."""
        known = {
            n: self._rewards(n) + self._estimates(n) * _ESTIMATE_WEIGHT for n in self._policies
        }
        bounds = {
            name: float(np.mean(rewards)) - self._strategy.noise() / math.sqrt(len(rewards))
            for name, rewards in known.items()
            if rewards
        }
        return dict(sorted(bounds.items(), key=lambda item: -item[1]))

    def _describe(self, ranking: dict[str, float]) -> str:
        rows = [["", "score", "its children", "estimate from the trials"]]
        for name, bound in ranking.items():
            figures = [bound], self._rewards(name), self._estimates(name)
            cells = (" ".join(f"{value:.1%}" for value in each) for each in figures)
            rows.append([LABELS.get(name, name), *cells])
        return (
            f"The finals, by {self._reward.label}. A score is the mean of the children and of "
            f"the estimate, which counts twice, less its standard error.\n"
            f"{textwrap.indent(in_columns(rows), '  ')}\nThe winner: {rows[1][0]}"
        )
