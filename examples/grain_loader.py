"""A recipe in a grain pipeline, whose NumPy Generator serves as the key."""

import grain
import jax
import numpy as np
import optax

import aajax
from aajax import transforms as T
from aajax.data.sources.demo import read_digits  # stands in for your own data

recipe = T.chain(
    T.pad_and_crop(2),
    T.policy(aajax.load_policy("cifar10").without("Invert"), fill=0),
    T.normalize(mean=0, std=1),
)

images, labels = read_digits()
held_out, rows = np.split(np.random.default_rng(0).permutation(len(images)), [100])
examples = [{"image": images[row], "label": labels[row]} for row in rows]
batches = (
    grain.MapDataset.source(examples)
    .shuffle(seed=0)
    .repeat(2)
    .batch(100)  # before the recipe, which is much faster on whole batches
    .random_map(recipe, seed=0)
    .to_iter_dataset(grain.ReadOptions(num_threads=1, prefetch_buffer_size=2))
)

optimizer = optax.adam(3e-3)


def scores(weights: jax.Array, inputs: jax.Array) -> jax.Array:
    return inputs.reshape(len(inputs), -1) @ weights


@jax.jit
def train_step(weights: jax.Array, state: optax.OptState, batch: dict) -> tuple:
    def loss(weights: jax.Array) -> jax.Array:
        logits = scores(weights, batch["image"])
        return optax.softmax_cross_entropy_with_integer_labels(logits, batch["label"]).mean()

    updates, state = optimizer.update(jax.grad(loss)(weights), state)
    return optax.apply_updates(weights, updates), state


weights = jax.numpy.zeros((28 * 28, 10))
state = optimizer.init(weights)
for batch in batches:
    weights, state = train_step(weights, state, batch)

guesses = scores(weights, images[held_out] / 255).argmax(axis=1)
print(f"Accuracy: {np.mean(guesses == labels[held_out]):.0%}")
