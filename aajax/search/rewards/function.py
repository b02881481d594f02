"""A user's own reward: a function from a policy to a number."""

from collections.abc import Sequence
from typing import Any

from aajax.distributed.hosts import on_leader
from aajax.errors import InputError, short_repr
from aajax.policy.table import Policy
from aajax.search.config import SearchConfig
from aajax.search.rewards.protocol import Reward
from aajax.search.rounds import OnProgress


class FunctionReward(Reward):
    label = "reward"

    def __init__(self, config: SearchConfig, function: Any) -> None:
        self.config, self._function = config, function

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

    def describe(self) -> str:
        return self.config.reward
