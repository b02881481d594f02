"""Whether a policy helps: what the test accuracies of paired children allow one to say."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from typing import Annotated, Any, Literal, Self

import msgspec
import numpy as np

from aajax.report.intervals import (
    Interval,
    Scores,
    accuracy_table,
    describe_accuracies,
    gain_interval,
    image_reach,
    score_interval,
)
from aajax.runs.config import Count, Fraction, Whole, convert
from aajax.search.verdict.controls import LABELS
from aajax.search.verdict.unverified import photos_to_label, why_unverified
from aajax.train.metrics import METRIC_NAMES, ClassScores, Metric

FORMAT, FORMAT_WITH_TARGET = 2, 3
BASELINES = ("none", "flips_and_shifts", "random", "trivialaugment")
GIVEN_ARMS = (*BASELINES, "published")
FINE_TUNE_BASELINES = ("none", "randaugment", "trivialaugment")
NOTHING_HELPS = "The search found no policy that surely helps, so its result is the plain recipe."

_HEAD_START = 0.01  # of a found policy, which has the evidence of the validation images too


Accuracies = Annotated[list[Fraction], msgspec.Meta(min_length=1)]


@dataclass(frozen=True)
class _StoredArm:
    accuracies: Accuracies
    balanced: Accuracies | None = None
    classes: ClassScores | None = None
    without: list[Accuracies] | None = None


@dataclass(frozen=True)
class _StoredVerdict:
    format: Literal[1, 2, 3]
    arms: dict[str, _StoredArm]
    published: str
    test_images: Count | None = None
    metric: Metric = "accuracy"
    plain: tuple[str, ...] = ()
    flips: tuple[Literal["FlipX", "FlipY", "Transpose"], ...] = ()
    choices: tuple[str, ...] = ()
    target_labels: Whole | None = None

    def __post_init__(self) -> None:
        if self.target_labels is not None and not (self.arms or self.choices):
            return
        seeds = {len(arm.accuracies) for arm in self.arms.values()}
        if self.metric == "balanced":
            seeds |= {len(arm.balanced or ()) for arm in self.arms.values()}
        names = self.arms.keys()
        given = set(GIVEN_ARMS) - ({"flips_and_shifts"} - names)
        is_whole = names > given if self.published else names >= set(FINE_TUNE_BASELINES)
        without = [arm.without for arm in self.arms.values() if arm.without]
        seeds |= set(map(len, without))
        parts = {len(row) for rows in without for row in rows}
        is_whole &= names >= set(self.choices) and len(self.choices) != 1
        if not is_whole or len(seeds) > 1 or len(parts) > 1 or 1 in parts:
            raise ValueError("an arm or one of its accuracies is missing")


@dataclass(frozen=True)
class Verdict:
    """Which policy to use, by the test accuracy of children that differ only in their policy.

    Each policy is an arm: "none", "flips_and_shifts", "random", "trivialaugment", "published", and
    then the candidates. For a pretrained model they are "none", "randaugment", "trivialaugment" and
    the candidates. A search has one, "found". `print(verdict)` shows a table and the conclusion.

    Attributes:
        accuracies: for each arm, one test accuracy in 0..1 a seed. With several labels an image,
            it is the mean average precision.
        published: the name of the published policy in that arm; empty if there is no such arm.
        balanced: as `accuracies`, the mean over classes. It is empty if the classes are even.
        test_images: how many there are, if that is known.
        metric: what decides: "accuracy", "balanced" or "map".
        plain: the candidates that change no image.
        classes: for each arm, the `values` of each class and the confusion `matrix()`.
        without: for each arm and seed, the deciding score without each part of the test images.
        flips: those of the arm "flips_and_shifts".
        choices: in a search, the arms that `policy.json` may hold. The first is the search's.
        target_labels: in a search for a target, how many of its photos have a label. The test
            images are then about half of those. If there was no test, there are no arms.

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
    without: dict[str, list[list[float]]] = field(default_factory=dict, repr=False)
    flips: tuple[str, ...] = ()
    choices: tuple[str, ...] = ()
    target_labels: int | None = None

    @classmethod
    def unverified(cls, target_labels: int, is_plain: bool) -> Self:
        """The verdict of a search whose target had no test. The found policy stays."""
        return cls({}, "", plain=("found",) * is_plain, target_labels=target_labels)

    @classmethod
    def from_json(cls, content: Any, source: object) -> Self:
        stored = convert(content, _StoredVerdict, source)
        arms = stored.arms.items()
        return cls(
            accuracies={name: arm.accuracies for name, arm in arms},
            published=stored.published,
            balanced={name: arm.balanced for name, arm in arms if arm.balanced},
            test_images=stored.test_images,
            metric=stored.metric,
            plain=stored.plain,
            classes={name: arm.classes for name, arm in arms if arm.classes},
            without={name: arm.without for name, arm in arms if arm.without},
            flips=stored.flips,
            choices=stored.choices,
            target_labels=stored.target_labels,
        )

    def as_json(self) -> dict[str, Any]:
        arms = {
            arm: {"mean": self.mean(arm), "interval": self.interval(arm), "accuracies": accuracies}
            | ({"balanced": self.balanced[arm]} if arm in self.balanced else {})
            | ({"classes": asdict(self.classes[arm])} if arm in self.classes else {})
            | ({"without": self.without[arm]} if arm in self.without else {})
            for arm, accuracies in self.accuracies.items()
        }
        choices = {"recommendation": self.recommendation, "published": self.published}
        more = {"flips": self.flips, "choices": self.choices}
        facts = {"test_images": self.test_images, "metric": self.metric, "plain": self.plain}
        content = {"format": FORMAT, "arms": arms, **choices, **facts, **more}
        if self.target_labels is None:
            return content
        return content | {
            "format": FORMAT_WITH_TARGET,
            "target_labels": self.target_labels,
            "status": "unverified" if self.is_unverified else "tested",
            "photos_to_label": {str(points): photos_to_label(points / 100) for points in (10, 5)},
            "conclusion": self.conclusion(),
        }

    def __str__(self) -> str:
        if not self.accuracies:
            return self.conclusion()
        measure = METRIC_NAMES["map" if self.metric == "map" else "accuracy"]
        lines = [
            f"Test {measure}{self._on_target}, as a mean of {len(self.accuracies['none'])} seed(s):"
        ]
        return "\n".join([*lines, accuracy_table(self.rows()), self.conclusion()])

    def rows(self) -> dict[str, str]:
        """Each arm's label and its accuracy, as text."""
        return {
            self.label(arm): describe_accuracies(each, self.interval(arm), self.balanced.get(arm))
            for arm, each in self.accuracies.items()
        }

    def label(self, arm: str) -> str:
        if arm == "published":
            return f"the published {self.published} policy"
        if arm == "flips_and_shifts":
            return f"flips and shifts ({', '.join(self.flips) or 'no flip'})"
        return LABELS.get(arm, arm)

    def mean(self, arm: str) -> float:
        return float(np.mean(self.accuracies[arm]))

    def interval(self, arm: str, deciding: bool = False) -> Interval | None:
        """The 95% interval of the arm's accuracy or `deciding` score, over seeds and images."""
        is_deciding = deciding or self.metric != "balanced"
        scores = self._scores(arm) if is_deciding else Scores(self.accuracies[arm])
        return score_interval(scores, self.test_images)

    @property
    def deciding(self) -> dict[str, list[float]]:
        """Each arm's scores by `metric`."""
        return self.balanced if self.metric == "balanced" else self.accuracies

    @property
    def candidates(self) -> list[str]:
        """RandAugment is one if it is all that a comparison of fine-tunes was asked about."""
        given = GIVEN_ARMS if self.published else FINE_TUNE_BASELINES
        own = [arm for arm in self.accuracies or ["found"] if arm not in given]
        return own or ["randaugment"]

    @property
    def is_unverified(self) -> bool:
        """Whether a search for a target recommends a policy that no held-out photo has tested.

        That is also so if the test photos replaced the found policy, because then they chose.
        """
        return self.target_labels is not None and (not self.accuracies or self.replaces_found)

    @property
    def is_sure_gain(self) -> bool:
        """Whether the best candidate surely beats the best policy that needs no search."""
        if self.is_unverified:
            return False
        return self._surely_beats(self._best, self._best_of(self._baselines))

    @property
    def recommendation(self) -> str:
        """The arm to use.

        A search's policy stays unless a baseline surely beats it, or is over a point ahead. In a
        comparison, the best baseline stays unless a policy surely beats that.
        """
        if not self.accuracies:
            return "none" if self.plain else "found"
        best, rival = self._best, self._rival
        if best in self.plain:
            return rival if self._surely_beats(rival, "none") else "none"
        if self.choices:
            is_behind = self._merit(rival) - self._merit(best) > _HEAD_START
            return rival if is_behind or self._surely_beats(rival, best) else best
        sure = [arm for arm in (best, "published") if self._surely_beats(arm, rival)]
        if len(sure) == 2 and self._surely_beats("published", best):
            return "published"
        return sure[0] if sure else rival

    @property
    def replaces_found(self) -> bool:
        """Whether this is a search's verdict, and recommends another policy than the found one."""
        if not self.choices:
            return False
        return self.recommendation != ("none" if self._best in self.plain else self._best)

    def sentence(self) -> str:
        """What to use, and by how much it wins."""
        if not self.accuracies:
            return why_unverified(self.target_labels or 0)
        chosen, best, rival = self.recommendation, self._best, self._rival
        if best in self.plain:
            best = "none"
        other = best if chosen == rival else rival
        use, theirs = f"Use {self.label(chosen)}", self.label(other)
        gain, size = self._merit(chosen) - self._merit(other), self._describe_gain(chosen, other)
        if self.is_unverified:
            return (
                f"{use}: it scored higher than {theirs}{self._on_target}. Its gain is unverified, "
                f"because those photos chose it. To tell a gain of 10 points, score it on about "
                f"{photos_to_label(0.1) // 2} other labeled target photos."
            )
        if other == chosen:
            return f"{use}: no other did better."
        if self._surely_beats(chosen, other):
            return f"{use}: it beats {theirs} by {size}."
        if gain == 0:
            return f"{use}: it scores the same as {theirs}."
        side = "above" if gain > 0 else "below"
        return f"{use}: it is {size} {side} {theirs}, which may be luck."

    def conclusion(self) -> str:
        """`sentence`, and what else one should know before following it."""
        if self.is_unverified:
            is_plain = self.plain and not self.replaces_found
            return f"{NOTHING_HELPS} {self.sentence()}" if is_plain else self.sentence()
        chosen, best, notes = self.recommendation, self._best, [self.sentence()]
        if self._on_target:
            notes.append(f"This was measured{self._on_target}.")
        if best in self.plain and not self.replaces_found:
            notes.append(NOTHING_HELPS if best == "found" else f"{best} is the plain recipe.")
        others = [arm for arm in self.accuracies if self.choices and arm not in self.choices]
        notes += [
            f"This search could not choose {self.label(arm)}, which is "
            f"{self._describe_gain(arm, chosen)} better."
            for arm in others
            if self._surely_beats(arm, chosen)
        ]
        if not self.choices and chosen == best and self.published not in ("", best.lower()):
            is_matched = not self._surely_beats(best, "published")
            notes += [f"As far as this tells, {self.label('published')} does as well."] * is_matched
        return " ".join(notes + self._doubts())

    @property
    def _on_target(self) -> str:
        if self.target_labels is None:
            return ""
        return f" on {self.test_images or 0:,} held-out labeled target photos"

    def _doubts(self) -> list[str]:
        """Why the best candidate and its rival cannot be told apart, if they cannot."""
        pair = "none" if self._best in self.plain else self._best, self._rival
        is_same = self.deciding[pair[0]] == self.deciding[pair[1]]
        if is_same or self._surely_beats(*pair) or self._surely_beats(*pair[::-1]):
            return []
        reach = image_reach(self._scores(pair[0]), self._scores(pair[1]), self.test_images)
        if reach < abs(self._merit(pair[0]) - self._merit(pair[1])) or not self.test_images:
            return ["More seeds may tell."]
        return [
            f"The test set is too small to tell: {self.test_images:,} images cannot show a "
            f"difference of under {100 * reach:.1f} points."
        ]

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

    def _scores(self, arm: str) -> Scores:
        return Scores(self.deciding[arm], self.without.get(arm))

    def _best_of(self, arms: Iterable[str]) -> str:
        return max(arms, key=self._merit)

    @property
    def _best(self) -> str:
        return self._best_of(self.candidates)

    @property
    def _baselines(self) -> list[str]:
        given = BASELINES if self.published else FINE_TUNE_BASELINES
        return [arm for arm in given if arm in self.accuracies and arm != self._best]

    @property
    def _rival(self) -> str:
        return self._best_of(self.choices[1:] or self._baselines)

    def _gain(self, arm: str, other: str) -> Interval | None:
        """The best of several candidates has had several chances, so its interval is wider."""
        chances = len(self.candidates) if {arm, other} & set(self.candidates) else 1
        return gain_interval(
            self._scores(arm), self._scores(other), self.test_images, 0.05 / chances
        )

    def _surely_beats(self, arm: str, other: str) -> bool:
        bounds = self._gain(arm, other) if {arm, other} <= self.accuracies.keys() else None
        return bounds is not None and bounds[0] > 0
