"""A policy inside a step whose batch is sharded over every device. No image leaves its device.

On a CPU, JAX_NUM_CPU_DEVICES=4 makes four devices.
"""

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import AxisType, NamedSharding, PartitionSpec

import aajax
from aajax.data.sources.demo import read_digits  # stands in for your own data

mesh = jax.make_mesh((jax.device_count(),), ("data",), (AxisType.Auto,))
by_example = NamedSharding(mesh, PartitionSpec("data"))
policy = aajax.Policy.from_sub_policies([[("Rotate", 0.7, 3), ("ShearX", 0.5, 2)]])


def classify(weights: jax.Array, images: jax.Array) -> jax.Array:
    return (images.reshape(len(images), -1) / 255) @ weights


@jax.jit
def train_step(weights: jax.Array, batch: dict[str, jax.Array], rng: jax.Array) -> jax.Array:
    batch = aajax.augment(batch, policy, rng, fill=0)  # one key serves all devices

    def loss(weights: jax.Array) -> jax.Array:
        logits = classify(weights, batch["image"])
        return optax.softmax_cross_entropy(logits, jax.nn.one_hot(batch["label"], 10)).mean()

    return weights - 0.5 * jax.grad(loss)(weights)


images, labels = read_digits()
weights = jnp.zeros((28 * 28, 10), device=NamedSharding(mesh, PartitionSpec()))

held_out, rest = np.split(np.random.default_rng(0).permutation(len(images)), [500])
for step in range(100):
    rows = np.random.default_rng(step).choice(rest, 32 * jax.device_count())
    batch = jax.device_put({"image": images[rows], "label": labels[rows]}, by_example)
    weights = train_step(weights, batch, jax.random.key(step)).block_until_ready()

guesses = classify(weights, jnp.asarray(images[held_out])).argmax(axis=1)
print(f"Accuracy: {np.mean(guesses == labels[held_out]):.0%}")
