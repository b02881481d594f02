"""Rewards: which figure rates a policy, and the scorers that measure it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from aajax.distributed.hosts import on_leader
from aajax.errors import InputError, short_repr
from aajax.policy.table import Policy
from aajax.search.children.rounds import OnProgress, split_into_rounds
from aajax.search.children.training import Children
from aajax.search.config import ChildConfig
from aajax.train.metrics import METRIC_NAMES, Score


class Reward(NamedTuple):
    """A figure of a model's `Score` on the validation images.

    Attributes:
        label: a few words for the plan and for the axis of a plot.
        details: what the plan adds to them.
    """

    label: str
    value: Callable[[Score], float]
    details: str = ""

    def describe(self) -> str:
        return ", ".join(filter(None, (self.label, self.details)))


def accuracy(config: ChildConfig) -> Reward:
    label = f"validation {METRIC_NAMES[config.metric]}"
    return Reward(label, lambda score: score.balanced if config.balance else score.accuracy)


def smooth_accuracy(config: ChildConfig) -> Reward:
    """An answer that is nearly a tie counts nearly half, so this is less noisy than accuracy."""
    label = "smoothed " * (not config.multi_label) + accuracy(config).label
    return Reward(label, lambda score: score.smooth_balanced if config.balance else score.smooth)


def likelihood(config: ChildConfig) -> Reward:
    """It replaces only plain accuracy: not balanced accuracy, nor mean average precision."""
    if config.metric != "accuracy":
        return accuracy(config)
    return Reward("validation likelihood", lambda score: score.likelihood)


class Scorer(ABC):
    """Gives policies their rewards. Higher is better.

    Attributes:
        round_size: the most policies that one call of `score` takes.
        epochs: how long a trial's child trains; 0 if there is no child.
        shares_seed: whether all trials get the same seed.
    """

    round_size = 1
    epochs = 0
    shares_seed = False

    @abstractmethod
    def score(
        self, policies: Sequence[Policy], seeds: Sequence[int], on_progress: OnProgress
    ) -> Sequence[float | None]:
        """Returns a reward for each policy. It must never use the test images.

        None means that a child diverged, and counts as 0. A reward that is not finite is left out.
        """

    def rounds(self, policies: Sequence[Policy]) -> list[list[int]]:
        """Returns the indices of the policies for each call of `score`."""
        return split_into_rounds(policies, self.round_size)


class ChildScorer(Scorer):
    """Trains a child with each policy, and scores it on the validation images."""

    def __init__(self, children: Children, reward: Reward, shares_seed: bool = False) -> None:
        self._children, self._reward = children, reward
        self.epochs, self.shares_seed = children.config.child.epochs, shares_seed

    def score(
        self, policies: Sequence[Policy], seeds: Sequence[int], on_progress: OnProgress
    ) -> list[float | None]:
        scores = self._children.fit(policies, seeds, on_progress).scores("validation")
        return [self._reward.value(score) if score else None for score in scores]

    def rounds(self, policies: Sequence[Policy]) -> list[list[int]]:
        return self._children.rounds(policies)


class FunctionScorer(Scorer):
    """Calls a user's function from a policy to a number."""

    def __init__(self, function: Any) -> None:
        self._function = function

    def score(
        self, policies: Sequence[Policy], seeds: Sequence[int], on_progress: OnProgress
    ) -> list[float]:
        rewards = list(map(self._function, policies))
        try:
            own = list(map(float, rewards))
        except (TypeError, ValueError):
            got = short_repr(rewards[0])
            raise InputError(f"the `reward` function must return one number, got {got}") from None
        return on_leader(lambda: own)()  # every host must learn from the same rewards
