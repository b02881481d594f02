"""The trials of a search: ask a strategy, score, log, and tell it. `Searcher` runs on this too."""

import math
from collections.abc import Sequence
from typing import Protocol, runtime_checkable

from aajax.errors import InputError
from aajax.policy.table import Policy
from aajax.runs.config import is_custom
from aajax.runs.progress import Progress
from aajax.search.children.rounds import start_round
from aajax.search.config import SearchConfig
from aajax.search.scorers import Scorer
from aajax.search.space import PLAIN, Table
from aajax.search.trials import Trial, TrialLog, derive_seed

_SHOWN = 4  # rewards in a line of progress


@runtime_checkable
class Strategy(Protocol):
    """Only `tell` may change a strategy, so that replaying a run's log restores it."""

    def ask(self, seed: int) -> Table:
        """Returns sub-policies to try: lists of (operation, probability, magnitude from 0 to 9)."""

    def tell(self, tables: Sequence[Table], rewards: Sequence[float]) -> None:
        """One update, from what `ask` gave and the reward of each. Higher is better."""


class TrialRunner:
    """Trials that `log` already holds are replayed to the strategy, and not scored again."""

    def __init__(self, config: SearchConfig, strategy: Strategy, log: TrialLog) -> None:
        self.config, self.strategy, self.log = config, strategy, log
        self.asked = 0
        self._finished = {trial.trial: trial for trial in log.trials}
        self._best = max((t.reward for t in log.trials if t.status == "ok"), default=-math.inf)

    def run(self, scorer: Scorer, samples: int, progress: Progress) -> None:
        """Asks, scores and tells that many more policies, one update after another."""
        size, stop = self.config.samples_per_update, self.asked + samples
        for start in range(self.asked, stop, size):
            numbers = range(start, min(start + size, stop))
            asked = list(self.ask(len(numbers)).items())
            for indices in scorer.rounds([policy for _, policy in asked]):
                self._score(dict(asked[index] for index in indices), scorer, progress)
            self.tell(numbers)

    def ask(self, count: int) -> dict[int, Policy]:
        """Returns the next policies by their trial numbers, but for those that are finished."""
        numbers = range(self.asked, self.asked + count)
        self.asked += len(numbers)
        return {number: self._propose(number) for number in numbers if number not in self._finished}

    def record(
        self, policies: dict[int, Policy], rewards: Sequence[float | None], scorer: Scorer | None
    ) -> None:
        """Logs the rewards of policies that `ask` gave."""
        trials = []
        for (number, policy), value in zip(policies.items(), rewards, strict=True):
            update = number // self.config.samples_per_update
            epochs, seed = (scorer.epochs, self._seed(scorer, number)) if scorer else (0, 0)
            trial = Trial(number, update, "search", epochs, seed, policy.sub_policies, "ok", 0)
            trials.append(trial.scored(None if value is None else float(value)))
        self.log.append(trials)
        self._finished |= {trial.trial: trial for trial in trials}

    def tell(self, numbers: Sequence[int]) -> None:
        """One update of the strategy, from these recorded trials."""
        trials = [self._finished[n] for n in numbers if self._finished[n].status != "skipped"]
        if trials:
            self.strategy.tell([t.sub_policies for t in trials], [t.reward for t in trials])

    def _seed(self, scorer: Scorer, number: int) -> int:
        return derive_seed(self.config.seed, "child", 0 if scorer.shares_seed else number)

    def _score(self, policies: dict[int, Policy], scorer: Scorer, progress: Progress) -> None:
        on_progress = start_round(progress, len(policies), saved=len(self._finished))
        seeds = [self._seed(scorer, number) for number in policies]
        self.record(policies, scorer.score([*policies.values()], seeds, on_progress), scorer)
        latest = [self._finished[number] for number in policies]
        for trial in latest:
            if trial.status == "diverged":
                progress.say(f"search child {trial.trial} diverged and scores 0")
            elif trial.status == "ok":
                self._best = max(self._best, trial.reward)
        show = "{:.4g}".format if is_custom(self.config.reward) else "{:.1%}".format
        note = " ".join(
            "none" if t.status == "skipped" else show(t.reward) for t in latest[:_SHOWN]
        )
        progress.advance(len(latest), f"latest {note}, best {show(self._best)}")

    def _propose(self, number: int) -> Policy:
        """All policies have the same set of operations, so that they share a compilation."""
        config = self.config
        table = self.strategy.ask(derive_seed(config.seed, "policy", number))
        try:
            if isinstance(table, list) and table == PLAIN:
                return config.policy(PLAIN)
            return Policy.from_sub_policies(table, config.scale, operations=config.choices)
        except (TypeError, InputError) as error:
            raise InputError(f"the strategy's ask gave no valid policy: {error}") from None
