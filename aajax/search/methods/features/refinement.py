"""From a shortlist of views to a policy, or to none if none helps."""

import math
from collections import Counter
from collections.abc import Sequence
from functools import cache

import numpy as np
from scipy.special import stdtrit

from aajax.search.methods.features.head import LinearHead
from aajax.search.methods.features.views import View
from aajax.search.space import PLAIN, Table
from aajax.train.metrics import log_likelihoods

RISK = 0.05  # that a gain which counts as sure is luck
SLOTS = 10  # each is a tenth of the images

_FINALISTS = 8  # views
_FOLDS = 4

Chosen = tuple[int, ...]  # the view in each slot that has one, sorted


def refine(
    head: LinearHead,
    views: Sequence[View],
    allowed: Sequence[int],
    groups: np.ndarray | None = None,
    risk: float = RISK,
) -> tuple[Table, np.ndarray]:
    """The sub-policies and their mixture. Slots go one by one to the allowed view that gains most.

    Choosing on the validation images always gains on them. So the choice is also made without
    each quarter of them and scored on that quarter, and it counts only if that gain is sure.
    Validation images with the same value in `groups` stay together, and count as one observation.
    """

    def mixture_of(chosen: Chosen) -> np.ndarray:
        return np.bincount(chosen, minlength=len(views)) / SLOTS

    @cache
    def fit(chosen: Chosen) -> np.ndarray:
        return log_likelihoods(head.logits(mixture_of(chosen)), head.labels)

    def choose(weights: np.ndarray) -> Chosen:
        finalists = sorted(allowed, key=lambda view: -weights @ fit((view,)))[:_FINALISTS]
        chosen: Chosen = ()
        while len(chosen) < SLOTS:
            options = [chosen, *(tuple(sorted((*chosen, view))) for view in finalists)]
            if (best := max(options, key=lambda option: weights @ fit(option))) == chosen:
                break
            chosen = best
        return chosen

    group = np.arange(len(head.labels))
    group = group if groups is None else np.unique(groups, return_inverse=True)[1]
    if (count := group.max() + 1) < 2 or not allowed:
        return PLAIN, mixture_of(())
    folds = np.random.RandomState(0).permutation(count)[group] % _FOLDS
    gains = np.zeros(len(folds))
    for held_out in (folds == fold for fold in range(_FOLDS)):
        gains[held_out] = (fit(choose(head.weights * ~held_out)) - fit(()))[held_out]
    gain = head.weights @ gains
    deviations = np.bincount(group, head.weights * (gains - gain))
    error = np.linalg.norm(deviations) * math.sqrt(count / (count - 1))
    chosen = choose(head.weights) if gain > stdtrit(count - 1, 1 - risk) * error else ()
    return _table(chosen, views), mixture_of(chosen)


def _table(chosen: Chosen, views: Sequence[View]) -> Table:
    counts, probability = Counter(chosen), len(chosen) / SLOTS
    common = math.gcd(*counts.values())
    each = (views[view].sub_policies(probability) * (n // common) for view, n in counts.items())
    return [row for rows in each for row in rows] or PLAIN
