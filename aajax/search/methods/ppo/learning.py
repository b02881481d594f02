"""Proximal Policy Optimization (Schulman et al. 2017) of the controller, behind ask and tell."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.typing import ArrayLike

from aajax.distributed.forecast import Program
from aajax.runs.config import Count, Fraction, Rate
from aajax.search.methods.ppo.controller import Controller
from aajax.search.space import SLOTS, SearchSpace, Table

_BATCH_MULTIPLE = 8
# On a GPU, XLA otherwise picks matrix kernels by timing them, so two runs may round differently.
_SAME_KERNELS = {"xla_gpu_autotune_level": 0}


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class PPOConfig:
    """The first three are the paper's. It does not publish the others, so they are usual values."""

    learning_rate: Rate = 0.00035
    entropy_weight: Rate = 1e-5
    baseline_decay: Fraction = 0.95
    clip: Rate = 0.2
    epochs: Count = 4  # gradient steps on each batch of rewards
    standardize: bool = False  # whether advantages are standardized within each batch


# The paper's rate needs thousands of rewards to move the controller. Fine-tunes tell good policies
# from bad, but among the good they prefer mild ones, so the controller must stay varied.
QUICK_PPO = PPOConfig(learning_rate=0.005, entropy_weight=0.05, standardize=True)


class Batch(NamedTuple):
    """The policies of one update, with a row each."""

    decisions: np.ndarray
    advantages: np.ndarray
    weights: np.ndarray


def clipped_objective(ratios: jax.Array, advantages: ArrayLike, clip: float) -> jax.Array:
    """The mean of min(r A, clip(r, 1 - e, 1 + e) A): equation 7 of the PPO paper."""
    clipped = jnp.clip(ratios, 1 - clip, 1 + clip)
    return jnp.mean(jnp.minimum(ratios * advantages, clipped * advantages))


class PPO:
    """The controller as it learns. Its state follows from its seed and what it has been told."""

    def __init__(self, space: SearchSpace, config: PPOConfig, seed: int) -> None:
        self._space, self._config = space, config
        self._controller = Controller(space.options)
        self.params, self._opt_state = init_controller(self._controller, seed)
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
        decisions = np.stack([self._space.encode(table) for table in tables])
        batch = pad_batch(decisions, advantages)
        self.params, self._opt_state = ppo_update(
            self._controller, self._config, self.params, self._opt_state, batch
        )
        for reward in rewards:
            baseline += (1 - self._config.baseline_decay) * (reward - baseline)
        self.baseline = baseline

    def programs(self, samples: int, device: Any) -> dict[str, Program]:
        """They count no calls, because their time is nothing beside a child's."""
        sharding = jax.sharding.make_single_device_sharding(device)
        batch = pad_batch(np.zeros((samples, SLOTS, 3), np.int32), np.zeros(samples))
        params, *rest = jax.tree.map(
            lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding),
            (self.params, self._opt_state, batch),
        )
        update = self._controller, self._config, params, *rest
        return {
            "controller": Program(sample_decisions, (self._controller, params, 0), calls=0),
            "PPO update": Program(ppo_update, update, calls=0),
        }


def pad_batch(decisions: np.ndarray, advantages: np.ndarray) -> Batch:
    """Padding has no weight. With it, a short update needs no compilation of its own."""
    count = len(decisions)
    rows = np.arange(math.ceil(count / _BATCH_MULTIPLE) * _BATCH_MULTIPLE)
    weights = np.where(rows < count, 1 / count, 0).astype(np.float32)
    return Batch(decisions[rows % count], advantages[rows % count].astype(np.float32), weights)


def init_controller(controller: Controller, seed: int) -> tuple[Any, Any]:
    """Its weights and Adam's state. Unlike `init`, `lazy_init` does not compile the whole LSTM."""
    given = jax.ShapeDtypeStruct((SLOTS, 3), jnp.int32)
    noise = jax.ShapeDtypeStruct((SLOTS, 3, max(controller.options)), jnp.float32)
    params = controller.lazy_init(jax.random.key(seed), given, noise)
    return params, jax.jit(optax.scale_by_adam().init)(params)


@partial(jax.jit, static_argnums=0, compiler_options=_SAME_KERNELS)
def sample_decisions(controller: Controller, params: Any, seed: int) -> jax.Array:
    rollout: Any = controller.apply(params, jax.random.key(seed), method="sample")
    return rollout.decisions


@partial(jax.jit, static_argnums=0, compiler_options=_SAME_KERNELS)
def ppo_update(
    controller: Controller, config: PPOConfig, params: Any, opt_state: Any, batch: Batch
) -> tuple[Any, Any]:
    def loss(params: Any, before: jax.Array, is_first: jax.Array) -> tuple[jax.Array, jax.Array]:
        now: Any = jax.vmap(partial(controller.apply, params, method="score"))(batch.decisions)
        # The first epoch still has the weights that sampled these policies.
        before = jax.lax.stop_gradient(jnp.where(is_first, now.log_probabilities, before))
        # Every softmax is one action, and all 30 of a policy share its advantage.
        ratios = jnp.exp(now.log_probabilities - before)
        gains = jax.vmap(clipped_objective, (0, 0, None))(ratios, batch.advantages, config.clip)
        bonuses = config.entropy_weight * now.entropies.mean(axis=(1, 2))
        return -jnp.sum(batch.weights * (gains + bonuses)), before

    def descend(epoch: jax.Array, state: tuple[Any, Any, Any]) -> tuple[Any, Any, Any]:
        params, opt_state, before = state
        gradients, before = jax.grad(loss, has_aux=True)(params, before, epoch == 0)
        updates, opt_state = optax.scale_by_adam().update(gradients, opt_state)
        return optax.tree.add_scale(params, -config.learning_rate, updates), opt_state, before

    start = params, opt_state, jnp.zeros(batch.decisions.shape)
    return jax.lax.fori_loop(0, config.epochs, descend, start)[:2]
