"""Policies side by side: full-length children that differ in nothing but their policy."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from aajax.data.batches.balance import is_uneven
from aajax.policy.table import Policy
from aajax.report.intervals import Scores, accuracy_table, describe_accuracies, score_interval
from aajax.runs.progress import Progress, duration
from aajax.search.budget import Budget
from aajax.search.children.rounds import start_round
from aajax.search.children.setup import SplitName
from aajax.search.children.training import Children
from aajax.search.config import SearchConfig, describe_operation
from aajax.search.scorers import Reward
from aajax.search.space import MAGNITUDES
from aajax.search.trials import Trial, TrialLog, derive_seed
from aajax.train.metrics import Metric, Score

Arms = Mapping[str, Sequence[Policy]]  # for each name, the policy of each repeat


class Child(NamedTuple):
    """One child to train. `stage` is the name under which the log has it."""

    stage: str
    repeat: int
    seed: int
    policy: Policy


@dataclass(frozen=True)
class Evaluator:
    """Trains each child that its log does not hold yet. With a `budget`, it may run out of time."""

    children: Children
    log: TrialLog
    progress: Progress
    budget: Budget | None = None

    @property
    def metric(self) -> Metric:
        """What decides on the test images. A target may be uneven although the dataset is not."""
        data = self.children.setup.data
        is_on_uneven_target = data.target and len(data.test.labels) and is_uneven(data.test.labels)
        return "balanced" if is_on_uneven_target else self.children.config.metric

    def begin(self, stage: str, total: int) -> None:
        limit = self.budget.left() if self.budget else math.inf
        self.progress.begin(stage, total, "children", limit=limit)

    def train(
        self, wanted: Sequence[Child], split: SplitName, reward: Reward | None = None
    ) -> None:
        """Logs each child's `reward` on that split, or else its accuracy with all the details."""
        missing = self._missing(wanted)
        if len(missing) < len(wanted):
            self.progress.advance(len(wanted) - len(missing))
        for indices in self.children.rounds([child.policy for child in missing]):
            own = [missing[index] for index in indices]
            on_progress = start_round(self.progress, len(own), saved=len(self.log.trials))
            on_progress = self.budget.enforcing(on_progress) if self.budget else on_progress
            trained = self.children.fit([c.policy for c in own], [c.seed for c in own], on_progress)
            each = enumerate(zip(own, trained.scores(split), strict=True), len(self.log.trials))
            self.log.append([self._scored(n, child, score, reward) for n, (child, score) in each])
            self.progress.advance(len(own))

    def finished(self, wanted: Sequence[Child]) -> list[Trial]:
        """Returns the trials of those that the log holds."""
        logged = {_identity(trial): trial for trial in self.log.trials}
        found = (logged.get(_identity(self._trial(child))) for child in wanted)
        return [trial for trial in found if trial]

    def evaluate(self, arms: Arms, split: SplitName, stage: str) -> dict[str, list[Trial]]:
        """Returns a trial for each policy of each arm."""
        wanted = self.children_of(arms, split)
        if everyone := [child for each in wanted.values() for child in each]:
            missing = self._missing(everyone)
            self.progress.begin(stage, len(everyone), "children", len(everyone) - len(missing))
            self.train(missing, split)
        return {name: self.finished(each) for name, each in wanted.items()}

    def test(self, arms: Arms, stage: str) -> tuple[dict[str, list[float]], str]:
        """Returns each arm's test accuracies, and a table of them."""
        self.announce(self.rounds_left(arms, "test"))
        trials = self.evaluate(arms, "test", stage)
        accuracies, balanced = rewards_of(trials), self.balanced(trials)
        count = len(self.children.setup.data.test.labels)
        rows = {
            arm: describe_accuracies(each, score_interval(Scores(each), count), balanced.get(arm))
            for arm, each in accuracies.items()
        }
        return accuracies, accuracy_table(rows)

    def children_of(self, arms: Arms, split: SplitName) -> dict[str, list[Child]]:
        """Repeat i of every arm has the same seed, so differences between arms are paired."""
        config = self.children.config

        def child(name: str, repeat: int, policy: Policy) -> Child:
            seed = derive_seed(config.seed, split, repeat)
            return Child(name + _qualifier(policy, config), repeat, seed, policy)

        return {name: [child(name, *each) for each in enumerate(arm)] for name, arm in arms.items()}

    def rounds_left(self, arms: Arms, split: SplitName) -> list[Policy]:
        """Returns a policy of each round that `evaluate` still has to train."""
        wanted = [child for each in self.children_of(arms, split).values() for child in each]
        policies = [child.policy for child in self._missing(wanted)]
        return [policies[first] for first, *_ in self.children.rounds(policies)]

    def announce(self, rounds: Sequence[Policy]) -> None:
        if rounds:
            seconds = duration(self.children.seconds_for(len(rounds)))
            self.progress.table({"time": f"about {seconds} to train the children, plus compiling"})

    def balanced(self, trials: Mapping[str, Sequence[Trial]]) -> dict[str, list[float]]:
        """Returns the balanced accuracies; none if the classes are even or the log lacks one."""
        is_known = all(t.balanced is not None for each in trials.values() for t in each)
        is_balanced = self.metric == "balanced"
        labels = self.children.setup.data.test.labels
        if is_known and (is_balanced or (len(labels) and is_uneven(labels))):
            return {name: [t.balanced or 0.0 for t in each] for name, each in trials.items()}
        return {}

    def _missing(self, wanted: Sequence[Child]) -> list[Child]:
        logged = set(map(_identity, self.log.trials))
        return [child for child in wanted if _identity(self._trial(child)) not in logged]

    def _trial(self, child: Child, number: int = 0) -> Trial:
        epochs, rows = self.children.config.child.epochs, child.policy.sub_policies
        return Trial(number, child.repeat, child.stage, epochs, child.seed, rows, "ok", 0)

    def _scored(
        self, number: int, child: Child, score: Score | None, reward: Reward | None
    ) -> Trial:
        trial = self._trial(child, number)
        if score is None:
            self.progress.say(f"{child.stage} child {number} diverged and scores 0")
            return replace(trial.scored(None), balanced=None if reward else 0.0)
        if reward:
            return trial.scored(reward.value(score))
        is_balanced = self.metric == "balanced"
        without = tuple(round(both[is_balanced], 6) for both in score.without)
        trial = replace(trial, balanced=score.balanced, classes=score.classes)
        return replace(trial, without=without or None).scored(score.accuracy)


def rewards_of(trials: Mapping[str, Sequence[Trial]]) -> dict[str, list[float]]:
    return {name: [trial.reward for trial in each] for name, each in trials.items()}


def _qualifier(policy: Policy, config: SearchConfig) -> str:
    """Returns what tells a policy from another one with the same name and sub-policies."""
    ranges = "".join(f" ({describe_operation(op)})" for op in policy.custom)
    ranges += "".join(f" ({name} {value})" for name, value in policy.sampling.changed().items())
    if (policy.scale, policy.bins, policy.draws) == (config.scale, MAGNITUDES, 1):
        return ranges
    return f" ({policy.scale} scale, {policy.bins} bins, {policy.draws} draws){ranges}"


def _identity(trial: Trial) -> tuple[object, ...]:
    return trial.stage, trial.seed, trial.epochs, str(trial.sub_policies)
