"""The ask-and-tell core of a search. `search` and `Searcher` both run on it."""

import math
from collections.abc import Sequence
from dataclasses import replace

from aajax.errors import InputError
from aajax.policy.operations import Operation
from aajax.policy.table import Policy
from aajax.runs.progress import Progress
from aajax.search.config import BAYESIAN, SearchConfig
from aajax.search.rewards import Reward
from aajax.search.rounds import pad_policy, split_into_rounds, start_round
from aajax.search.selection import select
from aajax.search.space import MAGNITUDES, Table
from aajax.search.strategies import Strategy
from aajax.search.trials import Trial, TrialLog, best_first, derive_seed
from aajax.search.workdir import Conclusion, StoredSearch

_SHOWN = 4  # rewards in a line of progress


class SearchCore:
    """Asks a strategy for policies and tells it their rewards.

    Trials that `log` already holds are replayed to the strategy, and not scored again.
    """

    def __init__(self, config: SearchConfig, strategy: Strategy, log: TrialLog) -> None:
        self.config, self.strategy, self.log = config, strategy, log
        self.asked = 0
        self._finished = {trial.trial: trial for trial in log.trials}
        self._best = max((t.reward for t in log.trials if t.status == "ok"), default=-math.inf)

    def ask(self, count: int) -> dict[int, Policy]:
        """The next policies by their trial numbers, without those that are finished already."""
        numbers = range(self.asked, self.asked + count)
        self.asked += len(numbers)
        return {number: self._propose(number) for number in numbers if number not in self._finished}

    def record(
        self, policies: dict[int, Policy], rewards: Sequence[float | None], reward: Reward | None
    ) -> None:
        """Logs the rewards of policies that `ask` gave."""
        epochs = reward.child.epochs if reward and reward.child else 0
        trials = []
        for (number, policy), value in zip(policies.items(), rewards, strict=True):
            update = number // self.config.samples_per_update
            seed = reward.seed(number) if reward else 0
            trial = Trial(number, update, "search", epochs, seed, policy.sub_policies, "ok", 0)
            trials.append(trial.scored(None if value is None else float(value)))
        self.log.append(trials)
        self._finished |= {trial.trial: trial for trial in trials}

    def tell(self, numbers: Sequence[int]) -> None:
        """One update of the strategy, from these recorded trials."""
        trials = [self._finished[n] for n in numbers if self._finished[n].status != "skipped"]
        if trials:
            self.strategy.tell([t.sub_policies for t in trials], [t.reward for t in trials])

    def run(self, reward: Reward, samples: int, progress: Progress) -> None:
        """Asks, scores and tells that many more policies, one update after another."""
        size, stop = self.config.samples_per_update, self.asked + samples
        for start in range(self.asked, stop, size):
            numbers = range(start, min(start + size, stop))
            asked = list(self.ask(len(numbers)).items())
            policies = [pad_policy(p, self.config) if reward.child else p for _, p in asked]
            for indices in split_into_rounds(policies, reward.round_size):
                self._score(dict(asked[index] for index in indices), reward, progress)
            self.tell(numbers)

    def _score(self, policies: dict[int, Policy], reward: Reward, progress: Progress) -> None:
        on_progress = start_round(progress, len(policies), saved=len(self._finished))
        rewards = reward.score([*policies.values()], [*map(reward.seed, policies)], on_progress)
        self.record(policies, rewards, reward)
        latest = [self._finished[number] for number in policies]
        for trial in latest:
            if trial.status == "diverged":
                progress.say(f"search child {trial.trial} diverged and scores 0")
            elif trial.status == "ok":
                self._best = max(self._best, trial.reward)
        show = "{:.1%}".format if reward.is_fraction else "{:.4g}".format
        note = " ".join(
            "none" if t.status == "skipped" else show(t.reward) for t in latest[:_SHOWN]
        )
        progress.advance(len(latest), f"latest {note}, best {show(self._best)}")

    def _propose(self, number: int) -> Policy:
        table = self.strategy.ask(derive_seed(self.config.seed, "policy", number))
        try:
            return policy_from(table, self.config, self.config.choices)
        except (TypeError, InputError) as error:
            raise InputError(f"the strategy's ask gave no valid policy: {error}") from None


def best_policy(trials: Sequence[Trial], config: SearchConfig) -> Policy:
    """The result of a search with these trials."""
    if config.strategy == BAYESIAN and (ranked := best_first(trials)):
        return policy_from(ranked[0].sub_policies, config)
    return policy_from(select(trials, config.pooled, config.composed), config)


def conclusion_of(run: StoredSearch, trials: Sequence[Trial]) -> Conclusion | None:
    """The stored conclusion, unless there are other trials by now."""
    return run.conclusion if run.conclusion and run.conclusion.trials == len(trials) else None


def result_of(run: StoredSearch, trials: Sequence[Trial], config: SearchConfig) -> Policy:
    """What the run concluded from these trials, or else the best that they give."""
    if conclusion := conclusion_of(run, trials):
        scaled = replace(config, scale=conclusion.scale or config.scale)
        return policy_from(conclusion.sub_policies, scaled, bins=conclusion.bins)
    return best_policy(trials, config)


def policy_from(
    table: Table,
    config: SearchConfig,
    operations: Sequence[str] | None = None,
    bins: int = MAGNITUDES,
) -> Policy:
    """A log names a user's operations, and `config` has the operations themselves."""
    own = [name for name in config.operations if isinstance(name, Operation)]
    return Policy.from_sub_policies(
        table, config.scale, bins=bins, operations=operations, custom=own
    )
