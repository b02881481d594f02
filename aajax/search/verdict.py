"""Whether a policy helps: what the test accuracies of paired children allow one to say."""

from dataclasses import asdict, dataclass, field
from typing import Annotated, Any, Literal, Self

import msgspec
import numpy as np

from aajax.report.intervals import (
    Interval,
    accuracy_interval,
    accuracy_table,
    describe_accuracies,
    mean_interval,
)
from aajax.runs.config import Count, Fraction, convert
from aajax.search.scoring import METRIC_NAMES, ClassScores, Metric

FORMAT = 1
BASELINES = ("none", "random", "trivialaugment")
GIVEN_ARMS = (*BASELINES, "published")
FINE_TUNE_BASELINES = ("none", "randaugment", "trivialaugment")
NOTHING_HELPS = "The search found no policy that surely helps, so its result is the plain recipe."

_LABELS = {
    "none": "no policy",
    "random": "random policies",
    "randaugment": "RandAugment",
    "trivialaugment": "TrivialAugment",
    "found": "the found policy",
}

_FEW_TEST_IMAGES = 100

Accuracies = Annotated[list[Fraction], msgspec.Meta(min_length=1)]


@dataclass(frozen=True)
class _StoredArm:
    accuracies: Accuracies
    balanced: Accuracies | None = None
    classes: ClassScores | None = None


@dataclass(frozen=True)
class _StoredVerdict:
    format: Literal[1]
    arms: dict[str, _StoredArm]
    published: str
    test_images: Count | None = None
    metric: Metric = "accuracy"
    plain: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        seeds = {len(arm.accuracies) for arm in self.arms.values()}
        if self.metric == "balanced":
            seeds |= {len(arm.balanced or ()) for arm in self.arms.values()}
        names = self.arms.keys()
        is_whole = names > set(GIVEN_ARMS) if self.published else names >= set(FINE_TUNE_BASELINES)
        if not is_whole or len(seeds) > 1:
            raise ValueError("an arm or one of its accuracies is missing")


@dataclass(frozen=True)
class Verdict:
    """Which policy to use, by the test accuracy of children that differ only in their policy.

    Each policy is an arm: "none", "random", "trivialaugment", "published", and then the candidates.
    For a pretrained model they are "none", "randaugment", "trivialaugment" and the candidates.
    A search has one candidate, "found". `print(verdict)` shows a table and the conclusion.

    Attributes:
        accuracies: for each arm, one test accuracy in 0..1 a seed. With several labels an image,
            it is the mean average precision.
        published: the name of the published policy in that arm; empty if there is no such arm.
        balanced: as `accuracies`, the mean over classes. It is empty if the classes are even.
        test_images: how many there are, if that is known.
        metric: what decides: "accuracy", "balanced" or "map".
        plain: the candidates that change no image.
        classes: for each arm, the `values` of each class and the confusion `matrix()`.

    Example:
        >>> from aajax.search import Verdict
        >>> arms = dict.fromkeys(["none", "random", "trivialaugment", "published"], [0.70, 0.72])
        >>> Verdict(arms | {"found": [0.80, 0.82]}, "svhn").recommendation
        'found'
    """

    accuracies: dict[str, list[float]]
    published: str
    balanced: dict[str, list[float]] = field(default_factory=dict)
    test_images: int | None = None
    metric: Metric = "accuracy"
    plain: tuple[str, ...] = ()
    classes: dict[str, ClassScores] = field(default_factory=dict, repr=False)

    @classmethod
    def from_json(cls, content: Any, source: object) -> Self:
        stored = convert(content, _StoredVerdict, source)
        accuracies = {name: arm.accuracies for name, arm in stored.arms.items()}
        balanced = {name: arm.balanced for name, arm in stored.arms.items() if arm.balanced}
        classes = {name: arm.classes for name, arm in stored.arms.items() if arm.classes}
        rest = stored.test_images, stored.metric, stored.plain
        return cls(accuracies, stored.published, balanced, *rest, classes)

    def as_json(self) -> dict[str, Any]:
        arms = {
            arm: {"mean": self.mean(arm), "interval": self.interval(arm), "accuracies": accuracies}
            | ({"balanced": self.balanced[arm]} if arm in self.balanced else {})
            | ({"classes": asdict(self.classes[arm])} if arm in self.classes else {})
            for arm, accuracies in self.accuracies.items()
        }
        choices = {"recommendation": self.recommendation, "published": self.published}
        facts = {"test_images": self.test_images, "metric": self.metric, "plain": self.plain}
        return {"format": FORMAT, "arms": arms, **choices, **facts}

    def __str__(self) -> str:
        measure = METRIC_NAMES["map" if self.metric == "map" else "accuracy"]
        lines = [f"Test {measure}, as a mean of {len(self.accuracies['none'])} seed(s):"]
        lines += [accuracy_table(self.rows()), self.sentence()]
        if self.test_images and self.test_images < _FEW_TEST_IMAGES:
            lines.append(
                f"With only {self.test_images} test images, each is worth "
                f"{100 / self.test_images:.1f} points, and other images could give another verdict."
            )
        return "\n".join(lines)

    def rows(self) -> dict[str, str]:
        """Each arm's label and its accuracy, as text."""
        return {
            self.label(arm): describe_accuracies(accuracies, self.balanced.get(arm))
            for arm, accuracies in self.accuracies.items()
        }

    def label(self, arm: str) -> str:
        if arm == "published":
            return f"the published {self.published} policy"
        return _LABELS.get(arm, arm)

    def mean(self, arm: str) -> float:
        return float(np.mean(self.accuracies[arm]))

    def interval(self, arm: str) -> Interval | None:
        return accuracy_interval(self.accuracies[arm])

    @property
    def deciding(self) -> dict[str, list[float]]:
        """Each arm's scores by `metric`."""
        return self.balanced if self.metric == "balanced" else self.accuracies

    @property
    def recommendation(self) -> str:
        """The arm to use. It is the best baseline, unless a policy surely beats that."""
        if self._best in self.plain:
            return self._rival if self._surely_beats(self._rival, "none") else "none"
        sure = [arm for arm in (self._best, "published") if self._surely_beats(arm, self._rival)]
        if len(sure) == 2 and self._surely_beats("published", self._best):
            return "published"
        return sure[0] if sure else self._rival

    def sentence(self) -> str:
        """The recommendation and its reason."""
        best, rival, chosen = self._best, self._rival, self.recommendation
        if best in self.plain:
            return self._sentence_for_plain()
        gain, size = self._merit(best) - self._merit(rival), self._describe_gain(best, rival)
        ours, theirs, published = map(self.label, (best, rival, "published"))
        if chosen == best:
            is_another = self.published not in ("", best.lower())
            is_matched = is_another and not self._surely_beats(best, "published")
            caveat = f", though {published} does as well, as far as these seeds can tell"
            return f"Use {ours}: it beats {theirs} by {size}{caveat if is_matched else ''}."
        if self._surely_beats(best, rival):
            return f"Use {published}: it beats {ours}, which beats {theirs} by {size}."
        start = f"Use {self.label(chosen)}: {ours} is"
        if gain > 0:
            return f"{start} {size} above {theirs}, which may be luck; more seeds would tell."
        if gain == 0:
            return f"{start} no better than {theirs}; they score the same."
        return f"{start} {size} below {theirs}."

    def _sentence_for_plain(self) -> str:
        rival, size = self._rival, self._describe_gain(self._rival, "none")
        found = NOTHING_HELPS if self._best == "found" else f"{self._best} is the plain recipe."
        if rival == "none":
            return f"{found} Use no policy: no other did better."
        if self.recommendation == rival:
            return f"{found} Use {self.label(rival)}: it beats no policy by {size}."
        return f"{found} Use no policy: {self.label(rival)} is {size} above it, which may be luck."

    def _describe_gain(self, arm: str, other: str) -> str:
        gain, bounds = self._merit(arm) - self._merit(other), self._gain(arm, other)
        size = (
            f"{100 * abs(gain):.1f} points{' of balanced accuracy' * (self.metric == 'balanced')}"
        )
        if not bounds:
            return size
        low, high = bounds if gain >= 0 else (-bounds[1], -bounds[0])
        return f"{size} (95% interval {100 * low:.1f} to {100 * high:.1f})"

    def _merit(self, arm: str) -> float:
        return float(np.mean(self.deciding[arm]))

    @property
    def _candidates(self) -> list[str]:
        """RandAugment is one if it is all that a comparison of fine-tunes was asked about."""
        given = GIVEN_ARMS if self.published else FINE_TUNE_BASELINES
        return [arm for arm in self.accuracies if arm not in given] or ["randaugment"]

    @property
    def _best(self) -> str:
        return max(self._candidates, key=self._merit)

    @property
    def _rival(self) -> str:
        baselines = BASELINES if self.published else FINE_TUNE_BASELINES
        return max((arm for arm in baselines if arm != self._best), key=self._merit)

    def _gain(self, arm: str, other: str) -> Interval | None:
        """The best of several candidates has had several chances, so its interval is wider."""
        chances = len(self._candidates) if arm in self._candidates else 1
        return mean_interval(np.subtract(self.deciding[arm], self.deciding[other]), 0.05 / chances)

    def _surely_beats(self, arm: str, other: str) -> bool:
        bounds = self._gain(arm, other) if {arm, other} <= self.accuracies.keys() else None
        return bounds is not None and bounds[0] > 0
