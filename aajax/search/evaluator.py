"""Policies side by side: full-length children that differ in nothing but their policy."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from aajax.data.balance import is_uneven
from aajax.policy.load import load_policy
from aajax.policy.published import PUBLISHED
from aajax.policy.table import Policy
from aajax.report.intervals import accuracy_table, describe_accuracies
from aajax.runs.progress import Progress
from aajax.search.children import SplitName
from aajax.search.config import SearchConfig, describe_operation
from aajax.search.plan import SearchPlan
from aajax.search.rounds import no_policy, pad_policy, split_into_rounds, start_round
from aajax.search.scoring import ClassScores
from aajax.search.space import MAGNITUDES, PLAIN, SearchSpace
from aajax.search.trials import Trial, TrialLog, derive_seed
from aajax.search.verdict import Verdict

Arms = Mapping[str, Sequence[Policy]]  # for each name, the policy of each repeat


class PolicyEvaluator:
    """Trains a child for each policy of each arm, unless its log already holds that child."""

    def __init__(self, plan: SearchPlan, log: TrialLog, progress: Progress) -> None:
        self._plan, self._log, self._progress = plan, log, progress

    def evaluate(self, arms: Arms, split: SplitName, stage: str) -> dict[str, list[Trial]]:
        """Repeat i of every arm has the same seed, so differences between arms are paired."""
        wanted = self._trials_of(arms, split)
        missing, policies = self._missing(wanted, arms)
        total = sum(map(len, arms.values()))
        self._progress.begin(stage, total, "children", done=total - len(missing))
        for indices in split_into_rounds(policies, self._plan.slots):
            self._train([missing[i] for i in indices], [policies[i] for i in indices], split)
        finished = {_identity(trial): trial for trial in self._log.trials}
        return {name: [finished[_identity(t)] for t in trials] for name, trials in wanted.items()}

    def verdict(self, candidates: Mapping[str, Policy]) -> Verdict:
        """The published policy is chosen on validation images. All arms are scored on the test."""
        config, data, published = self._plan.config, self._plan.data, ""
        if not config.weights:
            tried = self.evaluate(published_arms(), "validation", "published policies")
            scores = self._balanced(tried) if config.balance else {}
            scores = scores or _rewards(tried)
            published = max(scores, key=lambda name: scores[name])
        trials = self.evaluate(verdict_arms(config, published, candidates), "test", "verdict")
        plain = tuple(name for name in candidates if name not in trials)
        trials |= dict.fromkeys(plain, trials["none"])
        known = {name: [t.classes for t in each if t.classes] for name, each in trials.items()}
        return Verdict(
            _rewards(trials),
            published,
            self._balanced(trials),
            len(data.test.labels),
            config.metric,
            plain,
            {name: ClassScores.joined(each) for name, each in known.items() if each},
        )

    def test(self, arms: Arms, stage: str) -> tuple[dict[str, list[float]], str]:
        """The test accuracies, and a table of them."""
        trials = self.evaluate(arms, "test", stage)
        accuracies, balanced = _rewards(trials), self._balanced(trials)
        rows = {arm: describe_accuracies(accuracies[arm], balanced.get(arm)) for arm in arms}
        return accuracies, accuracy_table(rows)

    def rounds_left(self, arms: Arms, split: SplitName) -> list[Policy]:
        """A policy of each round that `evaluate` still has to train."""
        policies = self._missing(self._trials_of(arms, split), arms)[1]
        return [policies[first] for first, *_ in split_into_rounds(policies, self._plan.slots)]

    def verdict_rounds_left(self, candidates: Mapping[str, Policy]) -> list[Policy]:
        """Until a published policy is chosen, the rounds are counted for the first of them."""
        if not self._plan.config.verdict_seeds:
            return []
        if self._plan.config.weights:
            return self.rounds_left(verdict_arms(self._plan.config, "", candidates), "test")
        choosing = self.rounds_left(published_arms(), "validation")
        each = (verdict_arms(self._plan.config, name, candidates) for name in PUBLISHED)
        if choosing:
            return choosing + self.rounds_left(next(each), "test")
        return min((self.rounds_left(arms, "test") for arms in each), key=len)

    def _balanced(self, trials: Mapping[str, Sequence[Trial]]) -> dict[str, list[float]]:
        """Empty if the test classes are even. A log of format 1 does not have these figures."""
        is_known = all(t.balanced is not None for each in trials.values() for t in each)
        matters = self._plan.config.metric == "balanced" or is_uneven(self._plan.data.test.labels)
        if not (is_known and matters):
            return {}
        return {name: [t.balanced or 0.0 for t in each] for name, each in trials.items()}

    def _trials_of(self, arms: Arms, split: SplitName) -> dict[str, list[Trial]]:
        config = self._plan.config

        def trial(name: str, repeat: int, policy: Policy) -> Trial:
            stage, seed = name + _qualifier(policy, config), derive_seed(config.seed, split, repeat)
            return Trial(0, repeat, stage, config.child.epochs, seed, policy.sub_policies, "ok", 0)

        return {name: [trial(name, *each) for each in enumerate(arm)] for name, arm in arms.items()}

    def _missing(
        self, wanted: Mapping[str, Sequence[Trial]], arms: Arms
    ) -> tuple[list[Trial], list[Policy]]:
        finished = set(map(_identity, self._log.trials))
        trials: list[Trial] = []
        policies = []
        for name, repeats in arms.items():
            for trial, policy in zip(wanted[name], repeats, strict=True):
                if _identity(trial) not in finished:
                    trials.append(replace(trial, trial=len(self._log.trials) + len(trials)))
                    policies.append(pad_policy(policy, self._plan.config))
        return trials, policies

    def _train(self, trials: list[Trial], policies: list[Policy], split: SplitName) -> None:
        on_progress = start_round(self._progress, len(trials), saved=len(self._log.trials))
        scores = self._plan.children.train(policies, [t.seed for t in trials], split, on_progress)
        finished = []
        for trial, score in zip(trials, scores, strict=True):
            if score is None:
                self._progress.say(f"{trial.stage} child {trial.trial} diverged and scores 0")
            accuracy, _, balanced, classes = score or (None, None, 0.0, None)
            finished.append(replace(trial.scored(accuracy), balanced=balanced, classes=classes))
        self._log.append(finished)
        self._progress.advance(len(finished))


def published_arms() -> Arms:
    return {name: [load_policy(name)] for name in PUBLISHED}


def verdict_arms(config: SearchConfig, published: str, candidates: Mapping[str, Policy]) -> Arms:
    """Each seed has a new random policy, of the size of the first candidate.

    A fine-tune is measured against the recipes that people use for one. A candidate that is the
    plain recipe gets no arm, because its children would be those of "none".
    """
    space, repeats = SearchSpace(config.operations), config.verdict_seeds
    arms = {"none": [no_policy(config)] * repeats}
    if config.weights:
        arms["randaugment"] = [load_policy("randaugment")] * repeats
    else:
        size = len(next(iter(candidates.values())).codes)
        seeds = (derive_seed(config.seed, "random arm", repeat) for repeat in range(repeats))
        tables = (space.random(seed, size) for seed in seeds)
        arms["random"] = [Policy.from_sub_policies(table, config.scale) for table in tables]
    arms["trivialaugment"] = [load_policy("trivialaugment")] * repeats
    if published:
        arms["published"] = [load_policy(published)] * repeats
    own = {name: policy for name, policy in candidates.items() if policy.sub_policies != PLAIN}
    return arms | {name: [policy] * repeats for name, policy in own.items()}


def _rewards(trials: Mapping[str, Sequence[Trial]]) -> dict[str, list[float]]:
    return {name: [trial.reward for trial in each] for name, each in trials.items()}


def _qualifier(policy: Policy, config: SearchConfig) -> str:
    """What tells a policy from another one with the same name and sub-policies."""
    ranges = "".join(f" ({describe_operation(op)})" for op in policy.custom)
    if (policy.scale, policy.bins, policy.draws) == (config.scale, MAGNITUDES, 1):
        return ranges
    return f" ({policy.scale} scale, {policy.bins} bins, {policy.draws} draws){ranges}"


def _identity(trial: Trial) -> tuple[object, ...]:
    return trial.stage, trial.seed, trial.epochs, str(trial.sub_policies)
