"""DeiT's training recipe, ported from timm. Above each line is the line that it replaces.

The augmentation has DeiT's settings. So that it runs in a minute on a CPU, a small network learns
28-pixel digits for a few hundred steps, at a higher learning rate. DeiT trains a ViT with drop path
on 224-pixel images for 300 epochs, and keeps a moving average of the weights. Expect about
50% here: small crops and flips are far too strong for digits.

What differs from timm:

- timm's Mixup draws once a batch by default. Here every image has its own draw, as with
  mode="elem", and its partner is its neighbor, not the image at the other end of the batch.
- Repeated augmentation is the sampler's work, in timm too. Here it is one line of NumPy.
- timm crops each file at its own size. A batch on the device has one size.
- A resized pixel can differ from Pillow's, by one level or, at a sharp edge, by more.
- timm sets the learning rate once an epoch, and its cosine starts during the warmup.
- The random numbers are JAX's: they have the same distributions, but no seed gives timm's images.
"""

from typing import Any

import flax.linen as nn
import jax
import numpy as np
import optax
from flax.training.train_state import TrainState

from aajax import transforms as T
from aajax.data.sources.demo import read_digits  # stands in for your own data

SIZE, CLASSES, BATCH_SIZE, STEPS, LEARNING_RATE = 28, 10, 96, 300, 5e-3
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)

# create_transform(SIZE, is_training=True, color_jitter=0.4, auto_augment="rand-m9-mstd0.5-inc1",
#                  interpolation="bicubic", re_prob=0.25, re_mode="pixel", re_count=1)
augment = T.chain(
    # RandomResizedCropAndInterpolation(SIZE, (0.08, 1.0), (3 / 4, 4 / 3), "bicubic")
    T.random_resized_crop(SIZE, scale=(0.08, 1.0), ratio=(3 / 4, 4 / 3), interpolation="bicubic"),
    # RandomHorizontalFlip(p=0.5)
    T.flip(0.5),
    # rand_augment_transform("rand-m9-mstd0.5-inc1", {"img_mean": (124, 116, 104), ...})
    T.policy("rand-m9-mstd0.5-inc1", fill=(124, 116, 104), interpolation="bicubic"),
    # There is no ColorJitter: with RandAugment, create_transform ignores color_jitter.
    # ToTensor(), Normalize(MEAN, STD)
    T.normalize(MEAN, STD),
    # RandomErasing(0.25, mode="pixel", max_count=1)
    T.erase(0.25, mode="pixel"),
)

# Mixup(mixup_alpha=0.8, cutmix_alpha=1.0, prob=1.0, switch_prob=0.5, label_smoothing=0.1)
mix = T.choice(
    T.mixup(CLASSES, alpha=0.8, label_smoothing=0.1),
    T.cutmix(CLASSES, alpha=1.0, label_smoothing=0.1),
    weights=(0.5, 0.5),
)

for_evaluation = T.chain(
    # Resize(int(SIZE / 0.875), interpolation=BICUBIC)
    T.resize(int(SIZE / 0.875), interpolation="bicubic"),
    # CenterCrop(SIZE)
    T.center_crop(SIZE),
    # ToTensor(), Normalize(MEAN, STD)
    T.normalize(MEAN, STD),
)

# CosineLRScheduler(optimizer, t_initial=300, lr_min=1e-5, warmup_t=5, warmup_lr_init=1e-6)
schedule = optax.warmup_cosine_decay_schedule(1e-6, LEARNING_RATE, STEPS * 5 // 300, STEPS, 1e-5)
# create_optimizer_v2(model, "adamw", weight_decay=0.05), which does not decay biases and scales
optimizer = optax.adamw(
    schedule, weight_decay=0.05, mask=lambda params: jax.tree.map(lambda p: p.ndim > 1, params)
)


class Net(nn.Module):
    @nn.compact
    def __call__(self, images: jax.Array) -> jax.Array:
        features = nn.relu(nn.Conv(16, (5, 5), strides=2)(images))
        features = nn.relu(nn.Conv(32, (5, 5), strides=2)(features))
        return nn.Dense(CLASSES)(features.reshape(len(images), -1))


@jax.jit
def train_step(state: TrainState, batch: dict[str, Any], rng: jax.Array) -> TrainState:
    # for samples, targets in loader: samples, targets = mixup_fn(samples, targets)
    batch = T.chain(augment, mix)(batch, jax.random.fold_in(rng, state.step))

    def loss(params: Any) -> jax.Array:
        # SoftTargetCrossEntropy()(model(samples), targets)
        logits = state.apply_fn(params, batch["image"])
        return optax.softmax_cross_entropy(logits, batch["label"]).mean()

    return state.apply_gradients(grads=jax.grad(loss)(state.params))


digits, labels = read_digits()
images = digits.repeat(3, axis=-1)
init_key, rng = jax.random.split(jax.random.key(0))
params = Net().init(init_key, images[:1] / 255)
state = TrainState.create(apply_fn=Net().apply, params=params, tx=optimizer)

sampler = np.random.default_rng(0)
held_out, rest = np.split(sampler.permutation(len(images)), [500])
for _ in range(STEPS):
    # RepeatAugSampler(dataset, num_repeats=3)
    # The copies of an image must not be neighbors, or they would be mixed with each other.
    rows = np.tile(sampler.choice(rest, BATCH_SIZE // 3, replace=False), 3)
    state = train_step(state, {"image": images[rows], "label": labels[rows]}, rng)

guesses = state.apply_fn(state.params, for_evaluation(images[held_out], rng)).argmax(axis=1)
print(f"Accuracy: {np.mean(guesses == labels[held_out]):.0%}")
