"""The end of a Bayesian search: its best policies and the controls meet with new children."""

import math
from collections.abc import Iterable, Mapping

import numpy as np

from aajax.policy.table import Policy
from aajax.runs.progress import Progress
from aajax.search.bayesian.strategy import BayesianSearch
from aajax.search.budget import Budget, OutOfTimeError
from aajax.search.controls import FLIPS_AND_SHIFTS, control, may_choose
from aajax.search.core import policy_from
from aajax.search.rewards import Reward
from aajax.search.rounds import pad_policy, split_into_rounds, start_round
from aajax.search.space import FLIPS, is_built_in
from aajax.search.trials import Trial, TrialLog, derive_seed

_LEADERS = 2  # they get a second child
_ESTIMATE_WEIGHT = 2  # the model's estimate for a finalist counts as so many children


def final_rounds(slots: int) -> float:
    """The time of the finals, in rounds. TrivialAugment has a round and a compilation to itself."""
    return math.ceil(4 / slots) + 1.3 + math.ceil(_LEADERS / slots)


class Finals:
    """Children that `log` already holds are not trained again."""

    def __init__(
        self, strategy: BayesianSearch, reward: Reward, log: TrialLog, none: float
    ) -> None:
        """`none` is the reward of the search's first child with no policy."""
        self._reward, self._log, self._noise = reward, log, strategy.noise()
        config, (best, *others) = reward.config, strategy.finalists()
        first = policy_from(best, config)
        flips = [name for name in first.operations if is_built_in(name, *FLIPS)]
        # In the order in which a short budget reaches them.
        arms = {"first finalist": first, FLIPS_AND_SHIFTS: control(FLIPS_AND_SHIFTS, config, flips)}
        if others:
            arms["second finalist"] = policy_from(others[0], config)
        arms |= {name: control(name, config) for name in ("random", "trivialaugment", "none")}
        self._arms: dict[str, Policy] = {}
        for name, policy in arms.items():
            if may_choose(policy, config) and policy not in self._arms.values():
                self._arms[name] = policy
        self._rewards = {name: [none] * (name == "none") for name in self._arms}
        self._estimates = {
            name: [strategy.predict(policy.sub_policies)] * _ESTIMATE_WEIGHT
            for name, policy in self._arms.items()
            if name.endswith("finalist")
        }

    def run(self, budget: Budget | None, progress: Progress) -> Policy:
        """The winner. If the budget ends first, a control that had no child cannot win."""
        names = [name for name in self._arms if name != "none"]
        progress.begin("finals", len(names) + min(_LEADERS, len(self._arms)), "children")
        try:
            self._train(names, 0, budget, progress)
            self._train(self._ranking()[:_LEADERS], 1, budget, progress)
        except OutOfTimeError:
            progress.say("The budget ended before the finals did")
        ranking = self._ranking()
        measured = ((n.replace("_", " "), self._rewards[n]) for n in ranking if self._rewards[n])
        means = ", ".join(f"{name} {np.mean(rewards):.1%}" for name, rewards in measured)
        progress.say(f"The finals' children, by {self._reward.label}: {means or 'none'}")
        return self._arms[ranking[0]]

    def _ranking(self) -> list[str]:
        """By the mean less its standard error, so that one lucky child does not win."""
        known = {name: own + self._estimates.get(name, []) for name, own in self._rewards.items()}
        bounds = {
            name: float(np.mean(rewards)) - self._noise / math.sqrt(len(rewards))
            for name, rewards in known.items()
            if rewards
        }
        return sorted(bounds, key=lambda name: -bounds[name])

    def _train(
        self, names: Iterable[str], leg: int, budget: Budget | None, progress: Progress
    ) -> None:
        config, missing = self._reward.config, []
        seed = derive_seed(config.seed, "finals", leg)
        for name in names:
            wanted = name, seed, self._arms[name].sub_policies
            if done := [t for t in self._log.trials if (t.stage, t.seed, t.sub_policies) == wanted]:
                self._record({name: done[0]}, progress)
            else:
                missing.append(name)
        padded = [pad_policy(self._arms[name], config) for name in missing]
        for indices in split_into_rounds(padded, self._reward.round_size):
            own = {missing[index]: self._arms[missing[index]] for index in indices}
            on_progress = start_round(progress, len(own), saved=len(self._log.trials))
            on_progress = budget.enforcing(on_progress) if budget else on_progress
            rewards = self._reward.score([*own.values()], [seed] * len(own), on_progress)
            trials: dict[str, Trial] = {}
            for (name, policy), reward in zip(own.items(), rewards, strict=True):
                number, rows = len(self._log.trials) + len(trials), policy.sub_policies
                trial = Trial(number, leg, name, config.child.epochs, seed, rows, "ok", 0)
                trials[name] = trial.scored(reward)
            self._log.append(list(trials.values()))
            self._record(trials, progress)

    def _record(self, trials: Mapping[str, Trial], progress: Progress) -> None:
        for name, trial in trials.items():
            self._rewards[name].append(trial.reward)
        progress.advance(len(trials))
