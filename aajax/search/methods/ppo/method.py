"""The paper's search as a method. It also runs the other strategies that need many trials."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import flax.serialization
import jax
import numpy as np

from aajax.distributed.hosts import arrays_from_leader
from aajax.errors import InputError
from aajax.runs.config import is_custom
from aajax.search.children.training import Children
from aajax.search.config import SearchConfig
from aajax.search.methods.method import Cost, Outcome
from aajax.search.methods.ppo.capacity import CapacityCheck, with_larger_child
from aajax.search.methods.ppo.fine_tune import FineTuneConfig, train_shared_weights
from aajax.search.methods.ppo.selection import Pooled, findings_of, select
from aajax.search.methods.ppo.strategies import StrategyConfig, StrategyMethod
from aajax.search.scorers import FunctionScorer, Reward, Scorer, likelihood
from aajax.search.tidying import tidied
from aajax.search.trials import Trial
from aajax.train.step import Variables

if TYPE_CHECKING:
    from aajax.search.options import SearchOptions
    from aajax.search.task import Task

QUICK_POOL = 200  # sub-policies in the result
ENOUGH_SAMPLES = 100  # a child grows only if the budget still has room for this many
_SHARED_WEIGHTS = "checkpoints/shared.msgpack"


@dataclass(frozen=True, kw_only=True)
class PPOSearchConfig(StrategyConfig):
    """The settings of this method.

    Attributes:
        pooled: how many sub-policies the result has; 0 joins the best five trials instead.
        composed: whether they are made from the operations that help, and not taken from trials.
    """

    fine_tune: FineTuneConfig = FineTuneConfig()
    pooled: Pooled = 0
    composed: bool = False


class PPOMethod(StrategyMethod[PPOSearchConfig, CapacityCheck]):
    rewards = ("accuracy", "smooth_accuracy", "fine_tune")
    config_type = PPOSearchConfig
    state_type = CapacityCheck

    @classmethod
    def takes_reward(cls, reward: object) -> bool:
        return callable(reward) or super().takes_reward(reward)

    @classmethod
    def configure(cls, preset: SearchConfig, options: SearchOptions, task: Task) -> SearchConfig:
        if options.reward == "fine_tune" and task.weights:
            raise InputError('`reward="fine_tune"` works only without `weights`')
        config = super().configure(preset, options, task)
        assert isinstance(config, PPOSearchConfig)
        rates = config.child.learning_rate, options.child_learning_rate
        config = replace(config, fine_tune=config.fine_tune.scaled(*rates))
        # Composing assumes that the effects of operations add up, as they do for children.
        if preset.preset == "paper" or callable(options.reward):
            return config
        reward = "accuracy" if task.weights else "fine_tune"
        return replace(config, reward=reward, pooled=QUICK_POOL, composed=True)

    @classmethod
    def reward(cls, config: PPOSearchConfig) -> Reward:
        if is_custom(config.reward):
            return super().reward(config)._replace(label=config.reward)
        if config.reward != "fine_tune":
            return super().reward(config)
        details = f"after {config.fine_tune.of(config.child).epochs} epoch(s) from shared weights"
        return likelihood(config)._replace(details=details)

    @classmethod
    def warning(cls, config: PPOSearchConfig, state: CapacityCheck | None) -> str | None:
        return state.warning(config) if state else None

    def cost(self) -> Cost:
        if self.config.reward != "fine_tune":
            return Cost(None if is_custom(self.config.reward) else self.config.child)
        first = 0 if self.state else self.children.rounds_for(2)
        return Cost(self.config.fine_tune.of(self.config.child), True, first)

    def prepare(self) -> Scorer:
        if is_custom(self.config.reward):
            return FunctionScorer(self.context.options.reward)
        if self.config.reward != "fine_tune":
            return super().prepare()
        weights = self._stored_weights() or self._train_shared_weights()
        return self.config.fine_tune.scorer(self.children, weights)

    def conclude(self, trials: Sequence[Trial]) -> Outcome:
        config = self.config
        policy = config.policy(select(trials, config.pooled, config.composed))
        policy = tidied(policy, self.children.setup.image_shape)
        self.save_controller()
        is_own = is_custom(config.reward)
        return Outcome(policy, () if is_own else findings_of(trials, policy.sub_policies))

    def _stored_weights(self) -> Variables | None:
        outputs, shape = self.context.workdir.outputs, self.children.setup.image_shape
        if not (self.state and outputs.exists(_SHARED_WEIGHTS)):
            return None
        like = self.children.train_step.state_shapes(shape).variables

        def read() -> Variables:
            try:
                weights = flax.serialization.from_bytes(like, outputs.read_intact(_SHARED_WEIGHTS))
                if jax.tree.map(np.shape, weights) == jax.tree.map(np.shape, like):
                    return weights
            except (ValueError, TypeError, AttributeError, LookupError):
                pass
            raise InputError(f"{self.context.workdir.path / _SHARED_WEIGHTS} is damaged")

        try:
            return arrays_from_leader(read, like)
        except InputError as error:
            self.context.progress.say(f"{error}, so those weights are trained again")
            return None

    def _train_shared_weights(self) -> Variables:
        """If the child proves too small and the budget has room, the child grows."""
        context, say = self.context, self.context.progress.say
        check, weights = train_shared_weights(self.children, context.progress)
        context.workdir.outputs.overwrite(_SHARED_WEIGHTS, flax.serialization.to_bytes(weights))
        if self.state:
            return weights
        say(check.warning(self.config) or f"The child scores {check.describe()}")
        if check.is_too_small:
            allowed = with_larger_child(self.config, fixed=context.chosen)
            config = allowed or with_larger_child(self.config) or self.config
            seconds = self._seconds_with(replace(self.children, config=config))
            if allowed and context.budget and seconds < context.budget.left():
                say(f"Growing it to {allowed.describe_child()} within the budget")
                self.resize(allowed)
                return self._train_shared_weights()
            check = replace(check, advice=self._advice(config, seconds))
            say(f"The search goes on with this child. {check.advice}")
        self.save(check)
        return weights

    def _seconds_with(self, larger: Children) -> float:
        """Estimates a useful search with the larger child, from the FLOPs of its step."""
        ours, child = self.children, larger.config.child
        short = self.config.fine_tune.of(child)
        trials = ours.seconds_for(larger.rounds_for(ENOUGH_SAMPLES), short.epochs)
        first = ours.seconds_for(larger.rounds_for(2), child.epochs)
        return (trials + first) * larger.step_flops / ours.step_flops

    def _advice(self, larger: SearchConfig, seconds: float) -> str:
        options = [] if self.children.setup.module else [f'`child_arch="{larger.child_arch}"`']
        if larger.child != self.config.child:
            options.append(f"`child_epochs={larger.child.epochs}`")
        options.append(f'`budget="{math.ceil(seconds / 60) + 1}m"`')
        return f"A larger child needs a new search with {' '.join(options)}."
