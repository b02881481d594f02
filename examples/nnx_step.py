"""A policy inside a jitted Flax NNX training step, with a key from the step's `Rngs`."""

import jax
import numpy as np
import optax
from flax import nnx

import aajax
from aajax.data.sources.demo import read_digits  # stands in for your own data


class Net(nnx.Module):
    def __init__(self, rngs: nnx.Rngs) -> None:
        self.conv = nnx.Conv(1, 16, (5, 5), strides=3, rngs=rngs)
        self.linear = nnx.Linear(10 * 10 * 16, 10, rngs=rngs)

    def __call__(self, images: jax.Array) -> jax.Array:
        return self.linear(nnx.relu(self.conv(images)).reshape(len(images), -1))


policy = aajax.load_policy("cifar10")


@nnx.jit
def train_step(
    model: Net, optimizer: nnx.Optimizer, rngs: nnx.Rngs, images: jax.Array, labels: jax.Array
) -> None:
    inputs = aajax.augment(images, policy, rngs.augment()) / 255

    def loss(model: Net) -> jax.Array:
        return optax.softmax_cross_entropy_with_integer_labels(model(inputs), labels).mean()

    optimizer.update(model, nnx.grad(loss)(model))


images, labels = jax.device_put(read_digits())
rngs = nnx.Rngs(params=0, augment=1)
model = Net(rngs)
optimizer = nnx.Optimizer(model, optax.adam(3e-3), wrt=nnx.Param)

held_out, *batches = np.random.default_rng(0).permutation(len(images)).reshape(-1, 100)
for rows in batches * 2:
    train_step(model, optimizer, rngs, images[rows], labels[rows])

guesses = model(images[held_out] / 255).argmax(axis=1)
print(f"Accuracy: {np.mean(guesses == labels[held_out]):.0%}")
