"""Times `aajax.augment` beside a Pillow loop: the same real images and policy, on one core.

    python benchmarks/augment.py DATASET [--policy cifar10] [--count 512] [--image-size N]

Both sides start from a uint8 array, draw their own choices and end with a uint8 array. The Pillow
loop is timed a second time on ready-made Pillow images, with no conversion either way.
"""

import argparse
import os
import random
import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
from PIL import Image, ImageEnhance, ImageOps

import aajax
from aajax.data.load import load_dataset
from aajax.data.stream import evaluation_batches
from aajax.ops.geometry import WARPS
from aajax.policy.scales import physical_value

REPEATS = 15
GREY = (128, 128, 128)

Transform = Callable[[Image.Image], Image.Image]


def pillow_operation(name: str, value: Any, height: int, width: int) -> Transform:
    if name == "Rotate":
        return lambda image: image.rotate(value, fillcolor=GREY)
    if name in WARPS:
        matrix = WARPS[name](value, height, width)
        return lambda image: image.transform(
            image.size, Image.Transform.AFFINE, matrix, fillcolor=GREY
        )
    if name in ("Solarize", "Posterize"):
        return lambda image: getattr(ImageOps, name.lower())(image, value)
    if name in ("AutoContrast", "Invert", "Equalize"):
        return getattr(ImageOps, name.lower())
    return lambda image: getattr(ImageEnhance, name)(image).enhance(value)


def pillow_policy(policy: aajax.Policy, height: int, width: int) -> Transform:
    """With every argument worked out beforehand, so that the loop is only Pillow's work."""
    value = partial(
        physical_value, scale=policy.scale, bins=policy.bins, height=height, width=width
    )
    table = [
        [
            (p, [pillow_operation(name, value(name, m, sign), height, width) for sign in (1, -1)])
            for name, p, m in row
        ]
        for row in policy.sub_policies
    ]

    def transform(image: Image.Image) -> Image.Image:
        for probability, by_sign in random.choice(table):
            if random.random() < probability:
                image = random.choice(by_sign)(image)
        return image

    return transform


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", help="RGB images, as for --dataset")
    parser.add_argument("--policy", default="cifar10", choices=("cifar10", "svhn", "imagenet"))
    parser.add_argument("--count", type=int, default=512)
    parser.add_argument("--image-size", type=int)
    flags = parser.parse_args()
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})  # before XLA sizes its thread pool
    split = load_dataset(flags.dataset).train
    split = split.take(np.arange(flags.count) % len(split))
    images = next(evaluation_batches(split, flags.count, image_size=flags.image_size)).images
    policy = aajax.load_policy(flags.policy)

    transform = pillow_policy(policy, *images.shape[1:3])
    pictures = [Image.fromarray(image) for image in images]
    augment = jax.jit(lambda images, seed: aajax.augment(images, policy, jax.random.key(seed)))
    contenders: dict[str, Callable[[int], object]] = {
        "aajax": lambda seed: np.asarray(augment(images, seed)),
        "Pillow": lambda _: np.stack([np.asarray(transform(Image.fromarray(x))) for x in images]),
        "Pillow, no conversions": lambda _: [transform(picture) for picture in pictures],
    }
    seconds: dict[str, list[float]] = {name: [] for name in contenders}
    for repeat in range(REPEATS + 1):  # in turns, so that a busy moment costs all alike
        for name, run in contenders.items():
            start = time.perf_counter()
            run(repeat)
            seconds[name].append(time.perf_counter() - start)

    print(f"{flags.policy} on {images.shape}; aajax's first call took {seconds['aajax'][0]:.1f} s")
    ours = statistics.median(seconds["aajax"][1:])
    for name, (_, *times) in seconds.items():
        low, median, high = (flags.count / t for t in statistics.quantiles(times)[::-1])
        print(
            f"{name:<24}{median:>9,.0f} images/s (quartiles {low:,.0f} to {high:,.0f}); "
            f"{statistics.median(times) / ours:.1f} times aajax's time"
        )


if __name__ == "__main__":
    main()
