"""An ImageNet-sized training step on a mesh of two axes: 224 pixels, and timm's whole recipe.

The batch is sharded over "data", and the model's wide layers over "model". Every device augments
its own images, and none leaves its device. So that this runs in half a minute on a CPU, the model
is shallow, and it learns four textures in place of photos.

On a CPU, JAX_NUM_CPU_DEVICES=8 makes eight devices. On a pod slice, run it on every host.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

from aajax import transforms as T

SIZE, PATCH, WIDTH, CLASSES, STEPS = 224, 16, 128, 1000, 60
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
Batch = dict[str, jax.Array]

# On Explicit axes, a device runs a warp only on those of its images that drew one.
model_size = 2 if jax.device_count() % 2 == 0 else 1
data_size = jax.device_count() // model_size
mesh = jax.make_mesh((data_size, model_size), ("data", "model"), (AxisType.Explicit,) * 2)
batch_size = 8 * data_size  # Mixup pairs neighbors, so a device needs an even number

for_training = T.chain(
    T.random_resized_crop(SIZE),
    T.flip(),
    T.policy("rand-m9-mstd0.5-inc1", interpolation="bilinear"),
    T.normalize(MEAN, STD),
    T.erase(0.25),
    T.choice(T.mixup(CLASSES, label_smoothing=0.1), T.cutmix(CLASSES, label_smoothing=0.1)),
)
for_evaluation = T.chain(T.center_crop(SIZE), T.normalize(MEAN, STD))
optimizer = optax.adamw(optax.warmup_cosine_decay_schedule(0, 1e-2, STEPS // 10, STEPS))


def read_batch(step: int) -> Batch:
    """Stands in for your loader: stripes in two directions and two widths, at 256 pixels."""
    random = np.random.default_rng(step)
    labels = random.integers(4, size=batch_size, dtype=np.int32)
    phases = random.uniform(0, 7, (batch_size, 1))
    waves = np.sin(np.arange(256) / np.where(labels < 2, 0.7, 4)[:, None] + phases)
    lines = (128 + 100 * waves).astype(np.uint8)[:, :, None, None].repeat(256, 2).repeat(3, 3)
    images = np.where((labels % 2 == 0)[:, None, None, None], lines, lines.swapaxes(1, 2))
    return jax.device_put({"image": images, "label": labels}, NamedSharding(mesh, P("data")))


@jax.jit
def init(key: jax.Array) -> dict[str, jax.Array]:
    def matrix(number: int, rows: int, columns: int, spec: P) -> jax.Array:
        own_key = jax.random.fold_in(key, number)
        return jax.random.normal(own_key, (rows, columns), out_sharding=spec) / rows**0.5

    return {
        "in": matrix(0, PATCH * PATCH * 3, WIDTH, P(None, "model")),
        "hidden": matrix(1, WIDTH, WIDTH, P("model", None)),
        "head": matrix(2, WIDTH, CLASSES, P(None, "model")),
    }


def classify(params: dict[str, jax.Array], images: jax.Array) -> jax.Array:
    side = SIZE // PATCH
    patches = images.reshape(-1, side, PATCH, side, PATCH * 3, out_sharding=P("data"))
    tokens = jax.nn.gelu(patches.swapaxes(2, 3).reshape(len(images), side, side, -1) @ params["in"])
    features = jnp.dot(tokens.mean(axis=(1, 2)), params["hidden"], out_sharding=P("data"))
    return jnp.dot(jax.nn.standardize(features), params["head"], out_sharding=P("data"))


@jax.jit
def train_step(params: Any, state: Any, batch: Batch, key: jax.Array) -> tuple[Any, Any]:
    batch = for_training(batch, key)  # one key serves all devices

    def loss(params: Any) -> jax.Array:
        return optax.softmax_cross_entropy(classify(params, batch["image"]), batch["label"]).mean()

    updates, state = optimizer.update(jax.grad(loss)(params), state, params)
    return optax.apply_updates(params, updates), state


@jax.jit
def accuracy(params: Any, batch: Batch, key: jax.Array) -> jax.Array:
    guesses = classify(params, for_evaluation(batch["image"], key)).argmax(axis=1)
    return jnp.mean(guesses == batch["label"])


with jax.set_mesh(mesh):
    init_key, rng = jax.random.split(jax.random.key(0))
    params = init(init_key)
    state = optimizer.init(params)
    for step in range(STEPS):
        key = jax.random.fold_in(rng, step)
        params, state = jax.block_until_ready(train_step(params, state, read_batch(step), key))
    scores = [float(accuracy(params, read_batch(STEPS + each), rng)) for each in range(4)]
print(f"Accuracy: {np.mean(scores):.0%}")
