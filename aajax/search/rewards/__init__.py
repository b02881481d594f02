"""Rewards: the ways to score a policy. To add one, write a class and list it in `REWARDS`."""

from collections.abc import Callable

from aajax.errors import InputError
from aajax.runs.arguments import is_custom
from aajax.search.config import SearchConfig
from aajax.search.rewards.accuracy import AccuracyReward
from aajax.search.rewards.features import FeatureReward
from aajax.search.rewards.fine_tune import FineTuneReward
from aajax.search.rewards.function import FunctionReward
from aajax.search.rewards.protocol import Reward
from aajax.search.rewards.smooth import SmoothAccuracyReward

REWARDS: dict[str, Callable[[SearchConfig], Reward]] = {
    "accuracy": AccuracyReward,
    "smooth_accuracy": SmoothAccuracyReward,
    "fine_tune": FineTuneReward,
    "features": FeatureReward,
}


def build_reward(config: SearchConfig, function: object = None) -> Reward:
    """The reward that `config` names. `function` is the user's argument, if it is their own."""
    if config.reward in REWARDS:
        return REWARDS[config.reward](config)
    if not is_custom(config.reward):
        raise InputError(f"this run has the reward {config.reward!r}, which this aajax lacks")
    return FunctionReward(config, function)
