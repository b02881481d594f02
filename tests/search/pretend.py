"""Children that are not trained, for tests of everything around them."""

from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

from aajax import Policy
from aajax.search.children import StepTiming
from aajax.search.scoring import Score


class Child(NamedTuple):
    split: str
    seed: int
    policy: Policy


def mean_probability(policy):
    """Above 0.6 the child diverges."""
    score = float(np.mean(policy.probabilities))
    return None if score > 0.6 else score


class PretendChildren:
    slots = 4

    def __init__(self, score=mean_probability):
        self.trained, self._score = [], score

    def train(self, policies, seeds, split, on_progress):
        each = zip(seeds, policies, strict=True)
        self.trained += [Child(split, seed, policy) for seed, policy in each]
        scores = list(map(self._score, policies))
        on_progress(0.9)
        return [None if s is None else Score(s, s, s / 2, None, s, s / 2) for s in scores]

    def warm_start(self, steps, weights):
        return self

    def measure_timing(self, policy):
        return StepTiming(step=0.01, scoring=0.1)


def pretend_plan(config, children, test_labels=(0, 1)):
    data = SimpleNamespace(test=SimpleNamespace(labels=np.array(test_labels)))
    return SimpleNamespace(
        config=config, children=children, slots=children.slots, data=data, image_shape=(8, 8, 3)
    )
