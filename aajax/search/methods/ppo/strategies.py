"""The strategies that choose among the paper's policies, and a base for methods that use them."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

import flax.serialization
import numpy as np

from aajax.distributed.forecast import Program
from aajax.runs.config import is_custom
from aajax.search.config import SearchConfig
from aajax.search.methods.method import Method, State
from aajax.search.methods.ppo.learning import PPO, QUICK_PPO, PPOConfig
from aajax.search.runner import Strategy
from aajax.search.space import SLOTS, SearchSpace, Table
from aajax.search.trials import derive_seed

if TYPE_CHECKING:
    from aajax.search.options import SearchOptions
    from aajax.search.task import Task

_CONTROLLER = "checkpoints/controller.msgpack"
POPULATION = 32
TOURNAMENT = 8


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


STRATEGIES: dict[str, Callable[[SearchSpace, PPOConfig, int], Strategy]] = {
    "ppo": lambda space, config, seed: PPO(space, config, derive_seed(seed, "controller")),
    "random": lambda space, config, seed: RandomSearch(space),
    "evolution": lambda space, config, seed: Evolution(space),
}


@dataclass(frozen=True, kw_only=True)
class StrategyConfig(SearchConfig):
    controller: PPOConfig = PPOConfig()


Config = TypeVar("Config", bound=StrategyConfig)


class StrategyMethod(Method[Config, State]):
    """A method whose trials are chosen by one of `STRATEGIES`, or by a user's own strategy."""

    strategies = tuple(STRATEGIES)
    config_type: ClassVar[type[SearchConfig]] = StrategyConfig

    @classmethod
    def accepts(cls, options: SearchOptions) -> bool:
        return super().accepts(options) or not isinstance(options.strategy, str)

    @classmethod
    def configure(cls, preset: SearchConfig, options: SearchOptions, task: Task) -> SearchConfig:
        config: Any = super().configure(preset, options, task)
        return replace(config, controller=QUICK_PPO) if preset.preset == "quick" else config

    @cached_property
    def strategy(self) -> Any:
        if is_custom((config := self.config).strategy):
            return self.context.options.strategy
        space = SearchSpace(config.operations)
        return STRATEGIES[config.strategy](space, config.controller, config.seed)

    def ask(self, seed: int) -> Table:
        return self.strategy.ask(seed)

    def tell(self, tables: Sequence[Table], rewards: Sequence[float]) -> None:
        self.strategy.tell(tables, rewards)

    def programs(self) -> dict[str, Program]:
        if self.config.strategy != "ppo":
            return {}
        device = self.children.cluster.local_devices[0]
        return self.strategy.programs(self.config.samples_per_update, device)

    def save_controller(self) -> None:
        if self.config.strategy == "ppo":
            content = flax.serialization.to_bytes(self.strategy.params)
            self.context.workdir.outputs.overwrite(_CONTROLLER, content)
