"""What each operation costs, beside Pillow's: on one core, with every image drawing it.

python benchmarks/operations.py DATASET [--count 512] [--image-size N] [--operations NAME ...]
    [--rounds N]
"""

import argparse
from functools import partial

import jax
import numpy as np
from contenders import GRAY, Run
from measuring import batch_of, keep_to_one_core, medians
from PIL import Image

import aajax
from aajax.interop.transform import apply_operation
from aajax.policy.operations import REGISTRY, physical_value
from aajax.policy.operations.kinds import NoOp

MAGNITUDE = 6
NAMES = [name for name, operation in REGISTRY.items() if not isinstance(operation, NoOp)]


def with_aajax(name: str, images: jax.Array) -> Run:
    """Times all of `augment`, including the random draw."""
    policy = aajax.Policy.from_sub_policies([[(name, 1.0, MAGNITUDE)]])
    policy, key = jax.device_put(policy), jax.random.key(0)
    return lambda: jax.jit(aajax.augment)(images, policy, key).block_until_ready()


def with_pillow(name: str, pictures: list[Image.Image]) -> Run:
    width, height = pictures[0].size
    value = physical_value(
        REGISTRY[name], MAGNITUDE, 1, scale="paper", bins=10, height=height, width=width
    )
    if name == "SamplePairing":
        operation = partial(Image.blend, im2=pictures[0], alpha=value)
    else:
        operation = partial(
            apply_operation, operation=REGISTRY[name], value=value, centre=(0.5, 0.5), fill=GRAY
        )
    return lambda: list(map(operation, pictures))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", help="RGB images, as for --dataset")
    parser.add_argument("--count", type=int, default=512)
    parser.add_argument("--image-size", type=int)
    parser.add_argument("--operations", nargs="+", choices=NAMES, default=NAMES)
    parser.add_argument("--rounds", type=int, default=5)
    flags = parser.parse_args()
    keep_to_one_core()
    batch: np.ndarray = batch_of(flags.dataset, flags.count, flags.image_size)
    images, pictures = jax.device_put(batch), list(map(Image.fromarray, batch))

    print(f"\nMicroseconds an image, on {batch.shape}\n")
    print("| Operation | aajax | Pillow | aajax's lead |\n|---|---|---|---|")
    leads = {}
    for name in flags.operations:
        runs = {"aajax": with_aajax(name, images), "Pillow": with_pillow(name, pictures)}
        ours, theirs = (1e6 * each / flags.count for each in medians(runs, flags.rounds).values())
        leads[name] = theirs / ours
        print(f"| {name} | {ours:,.1f} | {theirs:,.1f} | {leads[name]:.2f} |", flush=True)
    worst = min(leads, key=leads.__getitem__)
    print(f"\nThe least lead over Pillow, in {worst}: {leads[worst]:.2f} times the speed")


if __name__ == "__main__":
    main()
