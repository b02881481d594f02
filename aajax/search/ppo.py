"""Proximal Policy Optimization (Schulman et al. 2017) of the controller, behind ask and tell."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from aajax.distributed.compiling import Program
from aajax.search.controller import Controller, Rollout
from aajax.search.space import SLOTS, SearchSpace, Table


@dataclass(frozen=True)
class PPOSettings:
    """The first three are the paper's. It does not publish the others, so they are usual values."""

    learning_rate: float = 0.00035
    entropy_weight: float = 1e-5
    baseline_decay: float = 0.95
    clip: float = 0.2
    epochs: int = 4  # gradient steps on each batch of rewards
    standardise: bool = False  # advantages, within each batch


def clipped_objective(ratios: jax.Array, advantages: jax.Array, clip: float) -> jax.Array:
    """The mean of min(r A, clip(r, 1 - e, 1 + e) A): equation 7 of the PPO paper."""
    clipped = jnp.clip(ratios, 1 - clip, 1 + clip)
    return jnp.mean(jnp.minimum(ratios * advantages, clipped * advantages))


class PPO:
    """The controller as it learns. Its state follows from its seed and what it has been told."""

    def __init__(self, space: SearchSpace, settings: PPOSettings, seed: int) -> None:
        self._space, self._settings = space, settings
        self._controller = Controller(space.options)
        self.params, self._opt_state = _start(self._controller, settings, seed)
        self.baseline: float | None = None

    def ask(self, seed: int) -> Table:
        """A policy sampled from the controller as it is now."""
        return self._space.decode(np.asarray(_sample(self._controller, self.params, seed)))

    def tell(self, tables: Sequence[Table], rewards: Sequence[float]) -> None:
        """One update, from policies that were asked for since the last."""
        # Starting from zero, the average would make every early policy look good.
        baseline = float(np.mean(rewards)) if self.baseline is None else self.baseline
        advantages = np.asarray(rewards) - baseline
        if self._settings.standardise and len(rewards) > 1:
            advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-12)
        self.params, self._opt_state = _improve(
            self._controller,
            self._settings,
            self.params,
            self._opt_state,
            np.stack([self._space.encode(table) for table in tables]),
            advantages.astype(np.float32),
        )
        for reward in rewards:
            baseline += (1 - self._settings.baseline_decay) * (reward - baseline)
        self.baseline = baseline


def controller_programs(
    space: SearchSpace, settings: PPOSettings, batch: int, device: Any
) -> dict[str, Program]:
    """What `ask` and `tell` run. Their time is not counted: it is nothing beside a child's."""
    controller, sharding = Controller(space.options), jax.sharding.SingleDeviceSharding(device)
    params, opt_state, decisions, advantages = jax.tree.map(
        lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding),
        (
            *_start.eval_shape(controller, settings, 0),
            np.zeros((batch, SLOTS, 3), np.int32),
            np.zeros(batch, np.float32),
        ),
    )
    update = controller, settings, params, opt_state, decisions, advantages
    return {
        "controller": Program(_sample, (controller, params, 0), calls=0),
        "PPO update": Program(_improve, update, calls=0),
    }


@partial(jax.jit, static_argnums=(0, 1))
def _start(controller: Controller, settings: PPOSettings, seed: int) -> tuple[Any, Any]:
    key = jax.random.key(seed)
    params = controller.init(key, key, method="sample")
    return params, optax.adam(settings.learning_rate).init(params)


@partial(jax.jit, static_argnums=0)
def _sample(controller: Controller, params: Any, seed: int) -> jax.Array:
    rollout: Any = controller.apply(params, jax.random.key(seed), method="sample")
    return rollout.decisions


@partial(jax.jit, static_argnums=(0, 1))
def _improve(
    controller: Controller,
    settings: PPOSettings,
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
        gain = clipped_objective(ratios, advantages[:, None, None], settings.clip)
        return -(gain + settings.entropy_weight * now.entropies.mean())

    def descend(_: int, state: tuple[Any, Any]) -> tuple[Any, Any]:
        params, opt_state = state
        optimiser = optax.adam(settings.learning_rate)
        updates, opt_state = optimiser.update(jax.grad(loss)(params), opt_state)
        return optax.apply_updates(params, updates), opt_state

    return jax.lax.fori_loop(0, settings.epochs, descend, (params, opt_state))
