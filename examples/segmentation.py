"""A small segmentation net, whose images and masks are augmented inside the jitted step.

    python examples/segmentation.py FOLDER [--epochs 100] [--no-augment]

FOLDER has train/ and val/, each with images/NAME.jpg and masks/NAME.png, all of one size. The
labels are CamVid's: 0 to 10 are classes, and 11 is void.

On 300 CamVid scenes of 96x128, one run took under seven minutes on one core, and gave a mean IoU
of 43% with the recipe and 40% without. After only 30 epochs, the recipe is behind: 30% against 35%.
"""

import argparse
from functools import partial
from pathlib import Path

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax.training.train_state import TrainState
from PIL import Image

from aajax import transforms as T

CLASSES = VOID = 11
BATCH_SIZE = 10

RECIPE = T.chain(
    T.affine(degrees=3, scale=(0.9, 1.2), translate=0.05),
    T.flip(),
    T.color_jitter(0.15, 0.15, 0.15),
    T.blur((0.1, 0.7), probability=0.1),
    T.noise((0.01, 0.03), probability=0.1),
    ignore_label=VOID,  # for the pixels that the affine transform uncovers
)

Batch = dict[str, jax.Array | np.ndarray]


class Net(nn.Module):
    """A U-Net of three levels. It predicts at half the images' size, to be quick on a CPU."""

    @nn.compact
    def __call__(self, images: jax.Array) -> jax.Array:
        def block(x: jax.Array, width: int, stride: int = 1) -> jax.Array:
            return nn.relu(nn.GroupNorm(4)(nn.Conv(width, (3, 3), stride)(x)))

        def enlarged(x: jax.Array, like: jax.Array) -> jax.Array:
            return jax.image.resize(x, (*like.shape[:3], x.shape[3]), "bilinear")

        half = block(images / 127.5 - 1, 16, stride=2)
        quarter = block(half, 32, stride=2)
        eighth = block(block(quarter, 32, stride=2), 32)
        x = block(quarter + enlarged(eighth, quarter), 16)
        x = block(half + enlarged(x, half), 16)
        return enlarged(nn.Dense(CLASSES)(x), images)


def read(folder: Path) -> Batch:
    paths = sorted((folder / "images").glob("*.jpg"))
    if len(paths) < BATCH_SIZE:
        raise SystemExit(f"{folder / 'images'} must have at least {BATCH_SIZE} .jpg files")
    images = [Image.open(path).convert("RGB") for path in paths]
    masks = [Image.open(folder / "masks" / f"{path.stem}.png") for path in paths]
    return {"image": np.array(images), "mask": np.array(masks)}


@partial(jax.jit, static_argnames="recipe", donate_argnames="state")
def train_step(state: TrainState, batch: Batch, recipe: T.Transform) -> TrainState:
    batch = recipe(batch, jax.random.fold_in(jax.random.key(1), state.step))

    def loss(params: dict) -> jax.Array:
        targets = jax.nn.one_hot(batch["mask"], CLASSES)  # zeros for void, which so has no loss
        return optax.softmax_cross_entropy(state.apply_fn(params, batch["image"]), targets).mean()

    return state.apply_gradients(grads=jax.grad(loss)(state.params))


def mean_iou(state: TrainState, data: Batch) -> float:
    """Averages over the classes that are in the masks or the guesses. Void pixels do not count."""
    predict = jax.jit(lambda params, image: state.apply_fn(params, image[None])[0].argmax(axis=-1))
    guesses = np.stack([predict(state.params, image) for image in data["image"]])
    is_labeled = data["mask"] != VOID
    truth, guessed = data["mask"][is_labeled], guesses[is_labeled]
    count = partial(np.bincount, minlength=CLASSES)
    both = count(truth[truth == guessed])
    either = count(truth) + count(guessed) - both
    return float(np.mean(both[either > 0] / either[either > 0]))


def main(folder: Path, epochs: int, augment: bool = True) -> float:
    train, validation = read(folder / "train"), read(folder / "val")
    steps = len(train["image"]) // BATCH_SIZE
    params = jax.jit(Net().init)(jax.random.key(0), jnp.asarray(train["image"][:1]))
    optimizer = optax.adamw(optax.cosine_decay_schedule(1e-2, epochs * steps))
    state = TrainState.create(apply_fn=Net().apply, params=params, tx=optimizer)
    recipe, shuffle = RECIPE if augment else T.chain(), np.random.default_rng(0).permutation
    for _ in range(epochs):
        for rows in shuffle(len(train["image"]))[: steps * BATCH_SIZE].reshape(steps, -1):
            state = train_step(state, {name: each[rows] for name, each in train.items()}, recipe)
    return mean_iou(state, validation)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--epochs", type=int, default=100, help="default: 100")
    parser.add_argument("--no-augment", dest="augment", action="store_false")
    print(f"Mean IoU on val/: {main(**vars(parser.parse_args())):.1%}")
