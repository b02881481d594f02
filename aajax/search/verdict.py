"""Whether a policy helps: what the test accuracies of paired children allow one to say."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.special import stdtrit

FORMAT = 1
BASELINES = ("none", "random", "trivialaugment")
GIVEN_ARMS = (*BASELINES, "published")

_LABELS = {
    "none": "no policy",
    "random": "random policies",
    "trivialaugment": "TrivialAugment",
    "found": "the found policy",
}

Interval = tuple[float, float]


@dataclass(frozen=True)
class Verdict:
    """Arms beyond `GIVEN_ARMS` are the candidates; a search has one, `found`."""

    accuracies: dict[str, list[float]]  # by arm, in the order of the seeds
    published: str  # the policy of that arm

    @classmethod
    def from_json(cls, content: Mapping[str, Any]) -> Self:
        arms = {name: arm["accuracies"] for name, arm in content["arms"].items()}
        return cls(arms, content["published"])

    def as_json(self) -> dict[str, Any]:
        arms = {
            arm: {"mean": self.mean(arm), "interval": self.interval(arm), "accuracies": accuracies}
            for arm, accuracies in self.accuracies.items()
        }
        choices = {"recommendation": self.recommendation, "published": self.published}
        return {"format": FORMAT, "arms": arms, **choices}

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
        """The best baseline, unless a policy surely beats it. Of two such, ours wins a tie."""
        sure = [arm for arm in (self._best, "published") if self._surely_beats(arm, self._rival)]
        if len(sure) == 2 and self._surely_beats("published", self._best):
            return "published"
        return sure[0] if sure else self._rival

    def sentence(self) -> str:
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
            return f"{start} no gain, and level with {theirs}."
        return f"{start} no gain, at {size} below {theirs}."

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


def describe_accuracies(accuracies: Sequence[float]) -> str:
    bounds = accuracy_interval(accuracies)
    spread = f"  (95% interval {bounds[0]:.1%} to {bounds[1]:.1%})" if bounds else ""
    return f"{np.mean(accuracies):6.1%}{spread}"


def accuracy_interval(accuracies: Sequence[float]) -> Interval | None:
    """95%, and within 0 to 1."""
    bounds = mean_interval(np.asarray(accuracies))
    return None if bounds is None else (max(bounds[0], 0.0), min(bounds[1], 1.0))


def mean_interval(values: np.ndarray, risk: float = 0.05) -> Interval | None:
    """Student's interval for the mean; None for a single value."""
    if len(values) < 2:
        return None
    mean, error = np.mean(values), np.std(values, ddof=1) / np.sqrt(len(values))
    reach = stdtrit(len(values) - 1, 1 - risk / 2) * error
    return float(mean - reach), float(mean + reach)
