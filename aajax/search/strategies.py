"""Ways to choose which policy to try next."""

from collections import deque
from collections.abc import Callable, Sequence
from typing import Protocol, runtime_checkable

import numpy as np

from aajax.errors import InputError
from aajax.search.bayesian.strategy import BayesianSearch
from aajax.search.config import BAYESIAN, SearchConfig
from aajax.search.ppo import PPO
from aajax.search.space import SLOTS, SearchSpace, Table
from aajax.search.trials import derive_seed

POPULATION = 32
TOURNAMENT = 8


@runtime_checkable
class Strategy(Protocol):
    """Only `tell` may change a strategy, so that replaying a run's log restores it."""

    def ask(self, seed: int) -> Table:
        """Sub-policies to try, as lists of (operation, probability, magnitude from 0 to 9)."""

    def tell(self, tables: Sequence[Table], rewards: Sequence[float]) -> None:
        """One update, from what `ask` gave and the reward of each. Higher is better."""


class RandomSearch:
    """Samples uniformly and learns nothing. It is the control for the others."""

    def __init__(self, space: SearchSpace) -> None:
        self._space = space

    def ask(self, seed: int) -> Table:
        return self._space.random(seed)

    def tell(self, tables: Sequence[Table], rewards: Sequence[float]) -> None:
        pass


class Evolution:
    """Regularized evolution (Real et al. 2019): it mutates the winner of a tournament."""

    def __init__(self, space: SearchSpace) -> None:
        self._space = space
        self._population: deque[tuple[Table, float]] = deque(maxlen=POPULATION)

    def ask(self, seed: int) -> Table:
        if len(self._population) < POPULATION:
            return self._space.random(seed)
        random = np.random.RandomState(seed)
        rivals = [self._population[n] for n in random.permutation(POPULATION)[:TOURNAMENT]]
        decisions = self._space.encode(max(rivals, key=lambda rival: rival[1])[0])
        # A whole slot, since a magnitude or a probability suits only the operation it came with.
        decisions[random.randint(SLOTS)] = random.randint(0, self._space.options)
        return self._space.decode(decisions)

    def tell(self, tables: Sequence[Table], rewards: Sequence[float]) -> None:
        self._population.extend(zip(tables, rewards, strict=True))


STRATEGIES: dict[str, Callable[[SearchSpace, SearchConfig], Strategy]] = {
    BAYESIAN: lambda space, config: BayesianSearch(config),
    "ppo": lambda space, config: PPO(
        space, config.controller, derive_seed(config.seed, "controller")
    ),
    "random": lambda space, config: RandomSearch(space),
    "evolution": lambda space, config: Evolution(space),
}


def build_strategy(config: SearchConfig, own: object = None) -> Strategy:
    """The strategy that `config` names. `own` is the user's argument, which may be an object."""
    if config.strategy in STRATEGIES:
        return STRATEGIES[config.strategy](SearchSpace(config.operations), config)
    if isinstance(own, type) or not isinstance(own, Strategy):
        raise InputError(
            f"`strategy` must be one of {', '.join(STRATEGIES)}, or an object with the methods "
            f"ask and tell; got {config.strategy!r}"
        )
    return own
