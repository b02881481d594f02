"""Images and policies for the tests of the operations."""

import numpy as np
import pytest

import aajax
from aajax.policy.operations import PAPER_OPERATIONS

WARPS = ("ShearX", "ShearY", "TranslateX", "TranslateY", "Rotate")
WHITE_BALANCE = ("Temperature", "Tint")

# When a case runs. Every case compiles a program, which takes longest for the TPU's code. So CI
# covers each backend and each form of input, but leaves some pairs of them to `make test-slow`.
ALWAYS, IN_CI = (), pytest.mark.integration

CHAINS = {  # shape, scale and fill; the tests that use one of these share its compiled program
    "square": ((32, 32, 3), "authors", 128),
    "tall": ((41, 19, 3), "torchvision", (0, 9, 255)),
    "gray": ((28, 28, 1), "paper", 7),
    "alpha": ((20, 24, 4), "authors", (1, 2, 3)),
    "one pixel": ((1, 1, 3), "paper", 128),
}
BATCH_SIZE = 100


def backends(*values, cpu=None, cuda=None, tpu=None):
    """Cases of a test, one for each backend that is named, with the marks given for it."""
    chosen = {"cpu": cpu, "cuda": cuda, "tpu": tpu}
    return [
        pytest.param(name, *values, marks=marks)
        for name, marks in chosen.items()
        if marks is not None
    ]


def on_backends(**marks):
    return pytest.mark.parametrize("backend", backends(**marks), indirect=True)


def varied_images(count, height, width, channels=3, seed=0):
    """Noise with a random range a channel, so that AutoContrast and Equalize have work to do."""
    random = np.random.default_rng(seed)
    low, high = np.sort(random.integers(0, 256, (2, count, 1, 1, channels)), axis=0)
    shape = random.random((count, height, width, channels)) ** random.uniform(0.3, 3, low.shape)
    return (low + shape * (high - low + 1)).astype(np.uint8)


def always(name, magnitude=0, scale="paper"):
    return aajax.Policy.from_sub_policies([[(name, 1.0, magnitude)]], scale)


def random_chains(seed=0, scale="paper", rows=200, operations=PAPER_OPERATIONS, length=2):
    random = np.random.default_rng(seed)

    def entry():
        return str(random.choice(operations)), random.choice([0.5, 1.0]), random.integers(10)

    table = [[entry() for _ in range(length)] for _ in range(rows)]
    return aajax.Policy.from_sub_policies(table, scale, operations=operations)


def random_choices(policy, count, seed=0):
    """Like `aajax.draw`, but in NumPy, so that there is nothing to compile."""
    random = np.random.default_rng(seed)
    sub_policy = random.integers(len(policy.codes), size=(count, policy.draws), dtype=np.int32)
    probabilities = policy.probabilities[sub_policy]
    return aajax.Choices(
        sub_policy=sub_policy,
        fired=random.random(probabilities.shape) < probabilities,
        sign=random.choice(np.int32([1, -1]), probabilities.shape),
        centre=random.random((*probabilities.shape, 2), np.float32),
        partner=random.random(probabilities.shape, np.float32),
    )


def every_entry(names, scale="paper", bins=10):
    """A policy, and choices that give each operation at each bin and sign to one image."""
    rows = [[(name, 1.0, magnitude)] for name in names for magnitude in range(bins)]
    policy, count = aajax.Policy.from_sub_policies(rows, scale, bins=bins), 2 * len(rows)
    return policy, random_choices(policy, count)._replace(
        sub_policy=np.arange(count, dtype=np.int32)[:, None] // 2,
        sign=np.resize(np.int32([1, -1]), (count, 1, 1)),
    )
