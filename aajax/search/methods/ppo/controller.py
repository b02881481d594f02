"""The controller: an LSTM that writes a policy one softmax at a time."""

import math
import operator
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from aajax.ops.indexing import take_one_hot
from aajax.search.space import SLOTS

UNITS = 100


class Rollout(NamedTuple):
    """One policy, with a value for each of its (SLOTS, 3) softmaxes."""

    decisions: jax.Array
    log_probabilities: jax.Array
    entropies: jax.Array


def _uniform(key: jax.Array, shape: Any, dtype: Any = jnp.float32) -> jax.Array:
    # The generator is slow to compile, most of all for a short last axis. This way it is once.
    size = math.prod(shape)
    return jax.random.uniform(key, (max(size, UNITS**2),), dtype, -0.1, 0.1)[:size].reshape(shape)


def _row(table: jax.Array, index: jax.Array) -> jax.Array:
    """`table[index]`, with a gradient that is the same in every run.

    The gradient of indexing is a scatter-add. A CPU adds in order, but a GPU does not, so a resumed
    search would not rebuild the same controller there. An accelerator gets a masked sum.
    """
    table = jnp.asarray(table)
    return jax.lax.platform_dependent(table, index, cpu=operator.getitem, default=take_one_hot)


class Slot(nn.Module):
    """Three LSTM steps: an operation, its magnitude and its probability.

    Each choice is embedded and becomes the next step's input. All slots share their weights, so
    what the controller learns about an operation in one place it knows in all ten.
    """

    options: tuple[int, ...]

    @nn.compact
    def __call__(self, carry: Any, given: jax.Array, noise: jax.Array) -> tuple[Any, Rollout]:
        cell = nn.OptimizedLSTMCell(UNITS, kernel_init=_uniform, recurrent_kernel_init=_uniform)
        memory, fed_back = carry
        steps = []
        for kind, options in enumerate(self.options):
            memory, output = cell(memory, fed_back)
            log_p = nn.log_softmax(nn.Dense(options, kernel_init=_uniform)(output))
            sampled = jnp.argmax(log_p + noise[kind, :options])  # the Gumbel-max trick
            choice = jnp.where(given[kind] < 0, sampled, given[kind])
            fed_back = _row(nn.Embed(options, UNITS, embedding_init=_uniform).embedding, choice)
            steps.append((choice, _row(log_p, choice), -jnp.sum(jnp.exp(log_p) * log_p)))
        return (memory, fed_back), Rollout(*map(jnp.stack, zip(*steps, strict=True)))


class Controller(nn.Module):
    """Sampling and scoring run the same 30 steps, so that they cannot disagree."""

    options: tuple[int, ...]

    def sample(self, key: jax.Array) -> Rollout:
        noise = jax.random.gumbel(key, (SLOTS * 3 * max(self.options),))
        return self(jnp.full((SLOTS, 3), -1), noise.reshape(SLOTS, 3, -1))

    def score(self, decisions: jax.Array) -> Rollout:
        return self(decisions, jnp.zeros((SLOTS, 3, max(self.options))))

    @nn.compact
    def __call__(self, given: jax.Array, noise: jax.Array) -> Rollout:
        slots = nn.scan(Slot, variable_broadcast="params", split_rngs={"params": False})
        memory = jnp.zeros(UNITS), jnp.zeros(UNITS)
        start = self.param("start", _uniform, (UNITS,))
        return slots(self.options, name="slot")((memory, start), given, noise)[1]
