"""Policies side by side: full-length children that differ in nothing but their policy."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from aajax.data.batches.balance import is_uneven
from aajax.policy.load import load_policy
from aajax.policy.published import PUBLISHED
from aajax.policy.table import Policy
from aajax.report.intervals import Scores, accuracy_table, describe_accuracies, score_interval
from aajax.runs.progress import Progress
from aajax.search.children import SplitName
from aajax.search.config import SearchConfig, describe_operation
from aajax.search.controls import FLIP_SETS, FLIPS_AND_SHIFTS, control, may_choose
from aajax.search.plan import SearchPlan
from aajax.search.rounds import no_policy, pad_policy, split_into_rounds, start_round
from aajax.search.scoring import ClassScores
from aajax.search.space import MAGNITUDES, PLAIN
from aajax.search.trials import Trial, TrialLog, derive_seed
from aajax.search.verdict import BASELINES, FINE_TUNE_BASELINES, Verdict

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
        if total:
            self._progress.begin(stage, total, "children", done=total - len(missing))
        for indices in split_into_rounds(policies, self._plan.slots):
            self._train([missing[i] for i in indices], [policies[i] for i in indices], split)
        return self._finished(wanted)

    def verdict(
        self, candidates: Mapping[str, Policy], stored: Verdict | None = None, own: bool = False
    ) -> Verdict:
        """The published policy and the flips are chosen on validation images.

        All arms are scored on the test images. A `stored` verdict on the same children stands.
        `own` says that the one candidate is the search's, which a control may replace.
        """
        if stored and self.stands(stored, candidates):
            return stored
        config, data = self._plan.config, self._plan.data
        published, flips = self._choose(self.evaluate(self._options(), "validation", "controls"))
        arms = verdict_arms(config, published, flips, candidates)
        trials = self.evaluate(arms, "test", "verdict")
        plain = tuple(name for name in candidates if name not in trials)
        trials |= dict.fromkeys(plain, trials["none"])
        known = {name: [t.classes for t in each if t.classes] for name, each in trials.items()}
        controls = (n for n in arms if n not in (*candidates, "published"))
        allowed = [n for n in controls if n == "none" or may_choose(arms[n][0], config)]
        return Verdict(
            _rewards(trials),
            published,
            self._balanced(trials),
            len(data.test.labels),
            config.metric,
            plain,
            {name: ClassScores.joined(each) for name, each in known.items() if each},
            {
                name: [list(t.without) for t in each if t.without]
                for name, each in trials.items()
                if all(t.without for t in each)
            },
            flips,
            (*candidates, *allowed) if own else (),
        )

    def stands(self, stored: Verdict, candidates: Mapping[str, Policy]) -> bool:
        """Whether this verdict is of these candidates, with as many seeds as are asked for."""
        seeds = self._plan.config.verdict_seeds
        plain = {name for name, policy in candidates.items() if policy.sub_policies == PLAIN}
        arms = {name: [each] * seeds for name, each in candidates.items() if name not in plain}
        logged = {_identity(trial): trial.reward for trial in self._log.trials}
        return (
            (stored.candidates, set(stored.plain)) == (list(candidates), plain)
            and len(stored.accuracies["none"]) == seeds
            and all(
                stored.accuracies[name] == [logged.get(_identity(trial)) for trial in trials]
                for name, trials in self._trials_of(arms, "test").items()
            )
        )

    def test(self, arms: Arms, stage: str) -> tuple[dict[str, list[float]], str]:
        """The test accuracies, and a table of them."""
        trials = self.evaluate(arms, "test", stage)
        accuracies, balanced = _rewards(trials), self._balanced(trials)
        count = len(self._plan.data.test.labels)
        rows = {
            arm: describe_accuracies(each, score_interval(Scores(each), count), balanced.get(arm))
            for arm, each in accuracies.items()
        }
        return accuracies, accuracy_table(rows)

    def rounds_left(self, arms: Arms, split: SplitName) -> list[Policy]:
        """A policy of each round that `evaluate` still has to train."""
        policies = self._missing(self._trials_of(arms, split), arms)[1]
        return [policies[first] for first, *_ in split_into_rounds(policies, self._plan.slots)]

    def verdict_rounds_left(
        self, candidates: Mapping[str, Policy], stored: Verdict | None = None
    ) -> list[Policy]:
        """Until the controls are chosen, the rounds are counted for the first of each."""
        config, options = self._plan.config, self._options()
        if not config.verdict_seeds or (stored and self.stands(stored, candidates)):
            return []
        if choosing := self.rounds_left(options, "validation"):
            chosen = next(iter(PUBLISHED)), FLIP_SETS[0]
        else:
            chosen = self._choose(self._finished(self._trials_of(options, "validation")))
        return choosing + self.rounds_left(verdict_arms(config, *chosen, candidates), "test")

    def _options(self) -> Arms:
        """The controls of which only the best gets an arm."""
        if (config := self._plan.config).weights:
            return {}
        flipped = {
            _name_of(flips): [control(FLIPS_AND_SHIFTS, config, flips)] for flips in self._flip_sets
        }
        return {name: [load_policy(name)] for name in PUBLISHED} | flipped

    @property
    def _flip_sets(self) -> list[tuple[str, ...]]:
        height, width, _ = self._plan.image_shape
        return [tuple(f for f in each if f != "Transpose" or height == width) for each in FLIP_SETS]

    def _choose(self, tried: Mapping[str, Sequence[Trial]]) -> tuple[str, tuple[str, ...]]:
        """The best published policy and the best flips, among `_options`."""
        if not tried:
            return "", ()
        scores = (self._balanced(tried) if self._plan.config.balance else {}) or _rewards(tried)
        flips = max(self._flip_sets, key=lambda each: scores[_name_of(each)])
        return max(PUBLISHED, key=lambda name: scores[name]), flips

    def _finished(self, wanted: Mapping[str, Sequence[Trial]]) -> dict[str, list[Trial]]:
        finished = {_identity(trial): trial for trial in self._log.trials}
        return {name: [finished[_identity(t)] for t in trials] for name, trials in wanted.items()}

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
                finished.append(replace(trial.scored(None), balanced=0.0))
                continue
            without = tuple(round(both[self._plan.config.balance], 6) for both in score.without)
            trial = replace(trial, balanced=score.balanced, classes=score.classes)
            finished.append(replace(trial, without=without or None).scored(score.accuracy))
        self._log.append(finished)
        self._progress.advance(len(finished))


def verdict_arms(
    config: SearchConfig, published: str, flips: Sequence[str], candidates: Mapping[str, Policy]
) -> Arms:
    """Each seed has a new random policy.

    A fine-tune is measured against the recipes that people use for one. A candidate that is the
    plain recipe gets no arm, because its children would be those of "none".
    """
    repeats = config.verdict_seeds
    arms = {"none": [no_policy(config)] * repeats}
    for name in (FINE_TUNE_BASELINES if config.weights else BASELINES)[1:]:
        arms[name] = [control(name, config, flips, repeat) for repeat in range(repeats)]
    if published:
        arms["published"] = [load_policy(published)] * repeats
    own = {name: policy for name, policy in candidates.items() if policy.sub_policies != PLAIN}
    return arms | {name: [policy] * repeats for name, policy in own.items()}


def _name_of(flips: Sequence[str]) -> str:
    return ", ".join((*flips, "Shift"))


def _rewards(trials: Mapping[str, Sequence[Trial]]) -> dict[str, list[float]]:
    return {name: [trial.reward for trial in each] for name, each in trials.items()}


def _qualifier(policy: Policy, config: SearchConfig) -> str:
    """What tells a policy from another one with the same name and sub-policies."""
    ranges = "".join(f" ({describe_operation(op)})" for op in policy.custom)
    ranges += "".join(f" ({name} {value})" for name, value in policy.sampling.changed().items())
    if (policy.scale, policy.bins, policy.draws) == (config.scale, MAGNITUDES, 1):
        return ranges
    return f" ({policy.scale} scale, {policy.bins} bins, {policy.draws} draws){ranges}"


def _identity(trial: Trial) -> tuple[object, ...]:
    return trial.stage, trial.seed, trial.epochs, str(trial.sub_policies)
