"""Reaching a verdict: choosing the controls, and training children for them and the candidates."""

from collections.abc import Mapping, Sequence

from aajax.policy.load import load_policy
from aajax.policy.published import PUBLISHED
from aajax.policy.table import Policy
from aajax.runs.progress import Progress
from aajax.search.children.rounds import no_policy
from aajax.search.children.training import Children
from aajax.search.config import SearchConfig
from aajax.search.space import PLAIN
from aajax.search.tidying import tidied
from aajax.search.trials import Trial, TrialLog
from aajax.search.verdict.controls import FLIP_SETS, FLIPS_AND_SHIFTS, control, may_choose
from aajax.search.verdict.evaluator import Arms, Evaluator, rewards_of
from aajax.search.verdict.verdict import BASELINES, FINE_TUNE_BASELINES, Verdict
from aajax.train.metrics import ClassScores


class Judge:
    """Chooses the published policy and the flips on validation images, and then tests all arms."""

    def __init__(self, children: Children, log: TrialLog, progress: Progress) -> None:
        self._evaluator = Evaluator(children, log, progress)
        self._config, self._setup = children.config, children.setup

    def verdict(
        self,
        candidates: Mapping[str, Policy],
        stored: Verdict | None = None,
        is_search: bool = False,
    ) -> Verdict:
        """Returns `stored` if it came from the same children.

        With `is_search`, the one candidate is a search's result, which a control may replace.
        """
        if stored and self._stands(stored, candidates):
            return stored
        evaluator, config = self._evaluator, self._config
        evaluator.announce(self.rounds_left(candidates))
        published, flips = self._choose(evaluator.evaluate(self._options, "validation", "controls"))
        arms = self._arms(published, flips, candidates)
        trials = evaluator.evaluate(arms, "test", "verdict")
        plain = tuple(name for name in candidates if name not in trials)
        trials |= dict.fromkeys(plain, trials["none"])
        classes = {name: [t.classes for t in each if t.classes] for name, each in trials.items()}
        controls = (name for name in arms if name not in (*candidates, "published"))
        allowed = [name for name in controls if name == "none" or may_choose(arms[name][0], config)]
        return Verdict(
            accuracies=rewards_of(trials),
            published=published,
            balanced=evaluator.balanced(trials),
            test_images=len(self._setup.data.test.labels),
            metric=evaluator.metric,
            plain=plain,
            classes={name: ClassScores.joined(each) for name, each in classes.items() if each},
            without={
                name: [list(t.without) for t in each if t.without]
                for name, each in trials.items()
                if all(t.without for t in each)
            },
            flips=flips,
            choices=(*candidates, *allowed) if is_search else (),
            target_labels=self._setup.data.target_labels if self._setup.data.target else None,
        )

    def rounds_left(self, candidates: Mapping[str, Policy]) -> list[Policy]:
        """Returns a policy of each round to come. A control that is not chosen yet is a guess."""
        if not self._evaluator.children.has_verdict:
            return []
        evaluator = self._evaluator
        if choosing := evaluator.rounds_left(self._options, "validation"):
            chosen = next(iter(PUBLISHED)), FLIP_SETS[0]
        else:
            tried = evaluator.children_of(self._options, "validation")
            chosen = self._choose({name: evaluator.finished(each) for name, each in tried.items()})
        return choosing + evaluator.rounds_left(self._arms(*chosen, candidates), "test")

    def _stands(self, stored: Verdict, candidates: Mapping[str, Policy]) -> bool:
        """Whether this verdict is of these candidates, with as many seeds as are asked for."""
        seeds, evaluator = self._config.verdict_seeds, self._evaluator
        plain = {name for name, policy in candidates.items() if policy.sub_policies == PLAIN}
        arms = {name: [each] * seeds for name, each in candidates.items() if name not in plain}
        logged = {n: evaluator.finished(c) for n, c in evaluator.children_of(arms, "test").items()}
        return (
            (stored.candidates, set(stored.plain)) == (list(candidates), plain)
            and len(stored.accuracies.get("none", ())) == seeds
            and rewards_of(logged) == {name: stored.accuracies[name] for name in arms}
        )

    @property
    def _options(self) -> Arms:
        """The controls of which only the best gets an arm."""
        if self._config.weights:
            return {}
        flipped = {
            _name_of(f): [control(FLIPS_AND_SHIFTS, self._config, f)] for f in self._flip_sets
        }
        return {name: [load_policy(name)] for name in PUBLISHED} | flipped

    @property
    def _flip_sets(self) -> list[tuple[str, ...]]:
        height, width, _ = self._setup.image_shape
        return [tuple(f for f in each if f != "Transpose" or height == width) for each in FLIP_SETS]

    def _choose(self, tried: Mapping[str, Sequence[Trial]]) -> tuple[str, tuple[str, ...]]:
        """Returns the best published policy and the best flips, among `_options`."""
        if not tried:
            return "", ()
        scores = (self._evaluator.balanced(tried) if self._config.balance else {}) or rewards_of(
            tried
        )
        flips = max(self._flip_sets, key=lambda each: scores[_name_of(each)])
        return max(PUBLISHED, key=lambda name: scores[name]), flips

    def _arms(self, published: str, flips: Sequence[str], candidates: Mapping[str, Policy]) -> Arms:
        """A candidate that changes no image gets no arm, since its children are those of "none"."""
        config, repeats = self._config, self._config.verdict_seeds
        arms = {"none": [no_policy(config)] * repeats}
        for name in (FINE_TUNE_BASELINES if config.weights else BASELINES)[1:]:
            arms[name] = [control(name, config, flips, repeat) for repeat in range(repeats)]
        if published and not config.weights:
            arms["published"] = [load_policy(published)] * repeats
        own = {name: policy for name, policy in candidates.items() if policy.sub_policies != PLAIN}
        return arms | {name: [policy] * repeats for name, policy in own.items()}


def recommended(
    verdict: Verdict, candidates: Mapping[str, Policy], config: SearchConfig, shape: Sequence[int]
) -> Policy:
    """Returns the policy of the arm that the verdict recommends, for images of this shape."""
    if (arm := verdict.recommendation) in candidates:
        return candidates[arm]
    if arm == "published":
        return load_policy(verdict.published)
    return tidied(control(arm, config, verdict.flips), shape)


def _name_of(flips: Sequence[str]) -> str:
    return ", ".join((*flips, "Shift"))
