"""Time and memory at ten times the batch, and at ten times the pixels. It runs on one core.

python benchmarks/scaling.py DATASET [--policy cifar10] [--count 512] [--image-size 32]
"""

import argparse
from itertools import count

import jax
from contenders import Run
from measuring import batch_of, keep_to_one_core, medians

import aajax


def compiled(images: jax.Array, policy: aajax.Policy) -> tuple[Run, int]:
    """A call with a new key each time, and the bytes that it needs beside its input and result."""
    augment = jax.jit(lambda images, seed: aajax.augment(images, policy, jax.random.key(seed)))
    program, seeds = augment.lower(images, 0).compile(), count()
    memory = program.memory_analysis()
    assert memory
    return lambda: program(images, next(seeds)).block_until_ready(), memory.temp_size_in_bytes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", help="as for --dataset")
    parser.add_argument("--policy", default="cifar10")
    parser.add_argument("--count", type=int, default=512)
    parser.add_argument("--image-size", type=int, default=32)
    flags = parser.parse_args()
    keep_to_one_core()
    policy, count, side = aajax.load_policy(flags.policy), flags.count, flags.image_size
    sizes = [(count, side), (10 * count, side), (count, round(side * 10**0.5))]
    programs = {
        size: compiled(jax.device_put(batch_of(flags.dataset, *size)), policy) for size in sizes
    }
    seconds = medians({size: run for size, (run, _) in programs.items()})

    print(f"\n{flags.policy}\n")
    print("| Batch | Milliseconds | Against the first | Temporary memory |\n|---|---|---|---|")
    for size, (_, temporary) in programs.items():
        print(
            f"| {size[0]:,} of {size[1]} px | {1e3 * seconds[size]:,.1f} "
            f"| {seconds[size] / seconds[sizes[0]]:.1f} | {temporary / 2**20:.2f} MiB |"
        )


if __name__ == "__main__":
    main()
