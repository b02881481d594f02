"""Proximal Policy Optimization (Schulman et al. 2017) of the controller, behind ask and tell."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from aajax.runs.config import Count, Fraction, Rate
from aajax.search.controller import Controller, Rollout
from aajax.search.space import SearchSpace, Table


@dataclass(frozen=True)
class PPOConfig:
    """The first three are the paper's. It does not publish the others, so they are usual values."""

    learning_rate: Rate = 0.00035
    entropy_weight: Rate = 1e-5
    baseline_decay: Fraction = 0.95
    clip: Rate = 0.2
    epochs: Count = 4  # gradient steps on each batch of rewards
    standardize: bool = False  # whether advantages are standardized within each batch


def clipped_objective(ratios: jax.Array, advantages: jax.Array, clip: float) -> jax.Array:
    """The mean of min(r A, clip(r, 1 - e, 1 + e) A): equation 7 of the PPO paper."""
    clipped = jnp.clip(ratios, 1 - clip, 1 + clip)
    return jnp.mean(jnp.minimum(ratios * advantages, clipped * advantages))


class PPO:
    """The controller as it learns. Its state follows from its seed and what it has been told."""

    def __init__(self, space: SearchSpace, config: PPOConfig, seed: int) -> None:
        self._space, self._config = space, config
        self._controller = Controller(space.options)
        self.params, self._opt_state = init_controller(self._controller, config, seed)
        self.baseline: float | None = None

    def ask(self, seed: int) -> Table:
        """A policy sampled from the controller as it is now."""
        return self._space.decode(np.asarray(sample_decisions(self._controller, self.params, seed)))

    def tell(self, tables: Sequence[Table], rewards: Sequence[float]) -> None:
        """One update, from policies that were asked for since the last."""
        # Starting from zero, the average would make every early policy look good.
        baseline = float(np.mean(rewards)) if self.baseline is None else self.baseline
        advantages = np.asarray(rewards) - baseline
        if self._config.standardize and len(rewards) > 1:
            advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-12)
        self.params, self._opt_state = ppo_update(
            self._controller,
            self._config,
            self.params,
            self._opt_state,
            np.stack([self._space.encode(table) for table in tables]),
            advantages.astype(np.float32),
        )
        for reward in rewards:
            baseline += (1 - self._config.baseline_decay) * (reward - baseline)
        self.baseline = baseline


@partial(jax.jit, static_argnums=(0, 1))
def init_controller(controller: Controller, config: PPOConfig, seed: int) -> tuple[Any, Any]:
    key = jax.random.key(seed)
    params = controller.init(key, key, method="sample")
    return params, optax.adam(config.learning_rate).init(params)


@partial(jax.jit, static_argnums=0)
def sample_decisions(controller: Controller, params: Any, seed: int) -> jax.Array:
    rollout: Any = controller.apply(params, jax.random.key(seed), method="sample")
    return rollout.decisions


@partial(jax.jit, static_argnums=(0, 1))
def ppo_update(
    controller: Controller,
    config: PPOConfig,
    params: Any,
    opt_state: Any,
    decisions: jax.Array,
    advantages: jax.Array,
) -> tuple[Any, Any]:
    def score(params: Any) -> Rollout:
        rollouts: Any = jax.vmap(partial(controller.apply, params, method="score"))(decisions)
        return rollouts

    before = score(params)

    def loss(params: Any) -> jax.Array:
        # Every softmax is one action, and all 30 of a policy share its advantage.
        now = score(params)
        ratios = jnp.exp(now.log_probabilities - before.log_probabilities)
        gain = clipped_objective(ratios, advantages[:, None, None], config.clip)
        return -(gain + config.entropy_weight * now.entropies.mean())

    def descend(_: int, state: tuple[Any, Any]) -> tuple[Any, Any]:
        params, opt_state = state
        optimizer = optax.adam(config.learning_rate)
        updates, opt_state = optimizer.update(jax.grad(loss)(params), opt_state)
        return optax.apply_updates(params, updates), opt_state

    return jax.lax.fori_loop(0, config.epochs, descend, (params, opt_state))
