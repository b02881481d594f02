"""Children that are not trained, for tests of everything around them."""

from typing import NamedTuple

import numpy as np

from aajax.search.children import StepTiming


class Child(NamedTuple):
    split: str
    seed: int
    sub_policies: list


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
        self.trained += [Child(split, seed, policy.sub_policies) for seed, policy in each]
        return [self._score(policy) for policy in policies]

    def inheriting(self, programs, weights):
        return self

    def pace(self, policy):
        return StepTiming(step=0.01, scoring=0.1)
