"""Images and policies for the tests of the operations."""

import numpy as np
import pytest

import aajax
from aajax.policy.operations import PAPER_OPERATIONS

# The TPU's lowering is slow to compile for a CPU, so only the tests that ask for it run it.
every_lowering = pytest.mark.parametrize("lowering", ["cpu", "cuda", "tpu"], indirect=True)


def varied_images(count, height, width, channels=3, seed=0):
    """Noise with a random range a channel, so that AutoContrast and Equalize have work to do."""
    random = np.random.default_rng(seed)
    low, high = np.sort(random.integers(0, 256, (2, count, 1, 1, channels)), axis=0)
    shape = random.random((count, height, width, channels)) ** random.uniform(0.3, 3, low.shape)
    return (low + shape * (high - low + 1)).astype(np.uint8)


def always(name, magnitude=0, scale="paper"):
    return aajax.Policy.from_sub_policies([[(name, 1.0, magnitude)]], scale)


def random_chains(seed=0, scale="paper", rows=200, operations=PAPER_OPERATIONS):
    random = np.random.default_rng(seed)

    def entry():
        return str(random.choice(operations)), random.choice([0.5, 1.0]), random.integers(10)

    table = [[entry(), entry()] for _ in range(rows)]
    return aajax.Policy.from_sub_policies(table, scale, operations=operations)
