"""Ways to choose which policy to try next."""

from collections import deque
from collections.abc import Sequence
from typing import Protocol

import numpy as np

from aajax.errors import InputError
from aajax.search.ppo import PPO, PPOSettings
from aajax.search.space import SLOTS, SearchSpace, Table
from aajax.search.trials import derive_seed

STRATEGIES = ("ppo", "random", "evolution")

POPULATION = 32
TOURNAMENT = 8


class Strategy(Protocol):
    """Only `tell` changes a strategy, so replaying a log restores it."""

    def ask(self, seed: int) -> Table: ...

    def tell(self, tables: Sequence[Table], rewards: Sequence[float]) -> None: ...


class RandomSearch:
    """The control: it learns nothing."""

    def __init__(self, space: SearchSpace) -> None:
        self._space = space

    def ask(self, seed: int) -> Table:
        return self._space.random(seed)

    def tell(self, tables: Sequence[Table], rewards: Sequence[float]) -> None:
        pass


class Evolution:
    """Regularised evolution (Real et al. 2019): a tournament's winner mutates, the oldest dies."""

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


def build_strategy(name: str, space: SearchSpace, controller: PPOSettings, seed: int) -> Strategy:
    match name:
        case "ppo":
            return PPO(space, controller, derive_seed(seed, "controller"))
        case "random":
            return RandomSearch(space)
        case "evolution":
            return Evolution(space)
    raise InputError(f"unknown strategy {name!r}; use one of {', '.join(STRATEGIES)}")
