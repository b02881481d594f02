"""Whether a policy helps: what the test accuracies of paired children allow one to say."""

from dataclasses import dataclass, field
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

FORMAT = 1
BASELINES = ("none", "random", "trivialaugment")
GIVEN_ARMS = (*BASELINES, "published")

_LABELS = {
    "none": "no policy",
    "random": "random policies",
    "trivialaugment": "TrivialAugment",
    "found": "the found policy",
}

_FEW_TEST_IMAGES = 100

Accuracies = Annotated[list[Fraction], msgspec.Meta(min_length=1)]


@dataclass(frozen=True)
class _StoredArm:
    accuracies: Accuracies
    balanced: Accuracies | None = None


@dataclass(frozen=True)
class _StoredVerdict:
    format: Literal[1]
    arms: dict[str, _StoredArm]
    published: str
    test_images: Count | None = None

    def __post_init__(self) -> None:
        seeds = {len(arm.accuracies) for arm in self.arms.values()}
        if not self.arms.keys() > set(GIVEN_ARMS) or len(seeds) > 1:
            raise ValueError("an arm or one of its accuracies is missing")


@dataclass(frozen=True)
class Verdict:
    """Which policy to use, by the test accuracy of children that differ only in their policy.

    Each policy is an arm: "none", "random", "trivialaugment", "published", and then the candidates.
    A search has one candidate, "found". `print(verdict)` shows a table and the conclusion.

    Attributes:
        accuracies: for each arm, one test accuracy in 0..1 a seed.
        published: the name of the published policy in that arm.
        balanced: as `accuracies`, the mean over classes. It is empty if the classes are even.
        test_images: how many there are, if that is known.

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

    @classmethod
    def from_json(cls, content: Any, source: object) -> Self:
        stored = convert(content, _StoredVerdict, source)
        accuracies = {name: arm.accuracies for name, arm in stored.arms.items()}
        balanced = {name: arm.balanced for name, arm in stored.arms.items() if arm.balanced}
        return cls(accuracies, stored.published, balanced, stored.test_images)

    def as_json(self) -> dict[str, Any]:
        arms = {
            arm: {"mean": self.mean(arm), "interval": self.interval(arm), "accuracies": accuracies}
            | ({"balanced": self.balanced[arm]} if arm in self.balanced else {})
            for arm, accuracies in self.accuracies.items()
        }
        choices = {"recommendation": self.recommendation, "published": self.published}
        return {"format": FORMAT, "arms": arms, **choices, "test_images": self.test_images}

    def __str__(self) -> str:
        lines = [f"Test accuracy, as a mean of {len(self.accuracies['none'])} seed(s):"]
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
    def recommendation(self) -> str:
        """The arm to use. It is the best baseline, unless a policy surely beats that."""
        sure = [arm for arm in (self._best, "published") if self._surely_beats(arm, self._rival)]
        if len(sure) == 2 and self._surely_beats("published", self._best):
            return "published"
        return sure[0] if sure else self._rival

    def sentence(self) -> str:
        """The recommendation and its reason."""
        best, rival, chosen = self._best, self._rival, self.recommendation
        gain, bounds = 100 * (self.mean(best) - self.mean(rival)), self._gain(best, rival)
        size = f"{abs(gain):.1f} points"
        if bounds:
            low, high = bounds if gain >= 0 else (-bounds[1], -bounds[0])
            size += f" (95% interval {100 * low:.1f} to {100 * high:.1f})"
        ours, theirs, published = map(self.label, (best, rival, "published"))
        if chosen == best:
            is_matched = best.lower() != self.published and not self._surely_beats(
                best, "published"
            )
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

    @property
    def _candidates(self) -> list[str]:
        return [arm for arm in self.accuracies if arm not in GIVEN_ARMS]

    @property
    def _best(self) -> str:
        return max(self._candidates, key=self.mean)

    @property
    def _rival(self) -> str:
        return max(BASELINES, key=self.mean)

    def _gain(self, arm: str, other: str) -> Interval | None:
        """The best of several candidates has had several chances, so its interval is wider."""
        chances = len(self._candidates) if arm in self._candidates else 1
        return mean_interval(
            np.subtract(self.accuracies[arm], self.accuracies[other]), 0.05 / chances
        )

    def _surely_beats(self, arm: str, other: str) -> bool:
        bounds = self._gain(arm, other)
        return bounds is not None and bounds[0] > 0
