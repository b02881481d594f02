"""The reward of the Bayesian search: a full-length child's accuracy, with less noise."""

from aajax.search.rewards.accuracy import AccuracyReward
from aajax.search.scoring import METRIC_NAMES, Score


class SmoothAccuracyReward(AccuracyReward):
    """An answer that is nearly a tie counts nearly half, whichever way it falls."""

    @property
    def label(self) -> str:
        smoothed = "" if self.config.multi_label else "smoothed "
        return f"{smoothed}validation {METRIC_NAMES[self.config.metric]}"

    def value(self, score: Score) -> float:
        return score.smooth_balanced if self.config.balance else score.smooth
