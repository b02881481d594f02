"""The search from Python, with a reward or a child model of the user's own."""

import math
import os
import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

import flax.linen as nn

from aajax.data.load import load_dataset
from aajax.data.reduced import search_data
from aajax.distributed.devices import Cluster
from aajax.errors import InputError
from aajax.policy.operations import operation_set
from aajax.policy.table import Policy
from aajax.search.config import preset_config
from aajax.search.plan import SearchPlan
from aajax.search.probe import run_probe
from aajax.search.rounds import for_children, in_rounds
from aajax.search.run import child_seed
from aajax.search.selection import select
from aajax.search.space import SearchSpace
from aajax.search.strategies import build_strategy
from aajax.search.trials import Trial, derive_seed
from aajax.train.progress import Progress


class Searcher:
    """Proposes policies of five sub-policies, and learns from their rewards. Higher is better.

    Args:
        strategy: "ppo", "random" or "evolution".
        operations: those to search; by default the paper's, less SamplePairing.
        scale: what the magnitudes mean.
        seed: the same seed and rewards give the same policies.
    """

    def __init__(
        self,
        strategy: str = "ppo",
        *,
        operations: Iterable[str] | None = None,
        scale: str = "paper",
        seed: int = 0,
    ) -> None:
        quick = preset_config("quick", "")
        names = quick.operations if operations is None else operation_set(operations)
        if not names:
            raise InputError("operations is empty, so there is nothing to search")
        self._config = replace(quick, strategy=strategy, operations=names, scale=scale, seed=seed)
        self._strategy = build_strategy(strategy, SearchSpace(names), quick.controller, seed)
        self._asked = self._pooled = 0
        self._waiting: list[Policy] = []
        self._trials: list[Trial] = []

    def ask(self, count: int = 8) -> list[Policy]:
        """Policies to try. They share one compilation, as arguments of a jitted function."""
        config, numbers = self._config, range(self._asked, self._asked + count)
        tables = [self._strategy.ask(derive_seed(config.seed, "policy", n)) for n in numbers]
        policies = [
            Policy.from_sub_policies(table, config.scale, operations=config.operations)
            for table in tables
        ]
        self._asked += len(policies)
        self._waiting += policies
        return policies

    def tell(self, policies: Sequence[Policy], rewards: Sequence[float]) -> None:
        """One update, from policies that `ask` gave. A reward that is not finite is left out."""
        if len(policies) != len(rewards):
            raise InputError(f"got {len(policies)} policies and {len(rewards)} rewards")
        scored, waiting = list(zip(policies, map(float, rewards), strict=True)), [*self._waiting]
        for policy in policies:
            if policy not in waiting:
                raise InputError("tell takes each policy that ask gave, once")
            waiting.remove(policy)
        self._waiting = waiting
        tables = [policy.sub_policies for policy, reward in scored if math.isfinite(reward)]
        rewards = [reward for _, reward in scored if math.isfinite(reward)]
        if tables:
            self._strategy.tell(tables, rewards)
        for table, reward in zip(tables, rewards, strict=True):
            self._trials.append(Trial(len(self._trials), 0, "search", 0, 0, table, "ok", reward))

    def best(self) -> Policy:
        """The five best policies so far, joined; after `run_children`, a quick search's result."""
        if not self._trials:
            raise InputError("no policy has had a finite reward yet")
        table = select(self._trials, self._pooled, self._config.composed)
        return Policy.from_sub_policies(table, self._config.scale)

    def run(self, reward: Callable[[Policy], float], samples: int) -> Policy:
        """Asks and tells until `reward` has scored that many more policies. Returns `best`."""
        return self._run(lambda policies: list(map(reward, policies)), samples)

    def run_children(
        self,
        model: nn.Module,
        dataset: str | os.PathLike[str],
        samples: int,
        *,
        epochs: int | None = None,
        learning_rate: float | None = None,
        image_size: int | None = None,
    ) -> Policy:
        """As `run`, with the rewards of a quick search that has `model` as its child.

        Args:
            model: `model(images, train=...)` gives logits for a batch of standardised images.
            dataset: whatever `--dataset` takes.
            samples: how many policies to try.
            epochs: of a full child; by default the quick preset's, as is its `learning_rate`.
                Fine-tunes follow both in proportion.
            image_size: makes the images so many pixels square.
        """
        source = load_dataset(os.fspath(dataset))
        own, preset = self._config, preset_config("quick", source.name)
        child = replace(
            preset.child,
            epochs=epochs or preset.child.epochs,
            learning_rate=learning_rate or preset.child.learning_rate,
        )
        assert preset.fine_tune
        rate = preset.fine_tune.learning_rate / preset.child.learning_rate * child.learning_rate
        tuning = replace(preset.fine_tune, learning_rate=rate)
        config = replace(preset, child=child, fine_tune=tuning, child_arch=type(model).__name__)
        config = replace(config, operations=own.operations, scale=own.scale, seed=own.seed)
        data = search_data(source, config.train_size, image_size)
        plan = SearchPlan(config, data, Cluster(Cluster.found().local_devices), model=model)
        probe, weights = run_probe(config, full := plan.children(), Progress())
        if probe.is_too_small:
            warnings.warn(probe.warning(config), stacklevel=2)
        children = full.inheriting(plan.rewarded, weights)

        def rewards(policies: list[Policy]) -> list[float]:
            policies = [for_children(policy, config) for policy in policies]
            seed, scores = child_seed(config, self._asked), []
            for indices in in_rounds(policies, children.slots):
                scores += children.train([policies[i] for i in indices], [seed], "validation")
            return [math.nan if score is None else score for score in scores]

        self._pooled = config.pooled
        return self._run(rewards, samples)

    def _run(self, rewards: Callable[[list[Policy]], list[float]], samples: int) -> Policy:
        size = self._config.samples_per_update
        for start in range(0, samples, size):
            policies = self.ask(min(size, samples - start))
            self.tell(policies, rewards(policies))
        return self.best()
