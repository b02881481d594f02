"""A short search with a child model and an operation of your own. It writes policy.json."""

import flax.linen as nn
import jax
import jax.numpy as jnp

import aajax


class Child(nn.Module):
    @nn.compact
    def __call__(self, images: jax.Array, train: bool) -> jax.Array:
        features = nn.relu(nn.Conv(16, (5, 5), strides=3)(images)).reshape(len(images), -1)
        return nn.Dense(10)(nn.Dropout(0.1, deterministic=not train)(features))


def gamma(image: jax.Array, exponent: jax.Array) -> jax.Array:
    return jnp.round(255 * (image / 255) ** exponent).astype(jnp.uint8)


GAMMA = aajax.Operation("Gamma", gamma, low=0.3, high=3.0)

# A real search takes a budget such as "10m", and a folder of your images in place of "demo".
result = aajax.search.search(
    "demo",
    child_arch=Child(),
    child_learning_rate=0.02,
    operations=["Rotate", "ShearX", "TranslateY", GAMMA],
    child_epochs=80,
    samples=8,
    verdict_seeds=0,
)
print(result)
result.policy.save("policy.json")
print(aajax.load_policy("policy.json", custom=[GAMMA]))
