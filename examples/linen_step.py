"""A policy inside a jitted Flax Linen training step."""

from typing import Any

import flax.linen as nn
import jax
import numpy as np
import optax
from flax.training.train_state import TrainState

import aajax
from aajax.data.sources.demo import read_digits  # stands in for your own data


class Net(nn.Module):
    @nn.compact
    def __call__(self, images: jax.Array) -> jax.Array:
        features = nn.relu(nn.Conv(16, (5, 5), strides=3)(images))
        return nn.Dense(10)(features.reshape(len(images), -1))


policy = aajax.load_policy("cifar10")


@jax.jit
def train_step(state: TrainState, batch: dict[str, Any], rng: jax.Array) -> TrainState:
    batch = aajax.augment(batch, policy, jax.random.fold_in(rng, state.step))

    def loss(params: Any) -> jax.Array:
        logits = state.apply_fn(params, batch["image"] / 255)  # normalize after augmenting
        return optax.softmax_cross_entropy_with_integer_labels(logits, batch["label"]).mean()

    return state.apply_gradients(grads=jax.grad(loss)(state.params))


images, labels = read_digits()
init_key, rng = jax.random.split(jax.random.key(0))
params = Net().init(init_key, images[:1] / 255)
state = TrainState.create(apply_fn=Net().apply, params=params, tx=optax.adam(3e-3))

held_out, *batches = np.random.default_rng(0).permutation(len(images)).reshape(-1, 100)
for rows in batches * 2:
    state = train_step(state, {"image": images[rows], "label": labels[rows]}, rng)

guesses = state.apply_fn(state.params, images[held_out] / 255).argmax(axis=1)
print(f"Accuracy: {np.mean(guesses == labels[held_out]):.0%}")
