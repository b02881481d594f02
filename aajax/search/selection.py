"""From the trials of a search to its result."""

from collections.abc import Sequence

import numpy as np

from aajax.errors import DivergedError
from aajax.policy.operations import WITHOUT_MAGNITUDE
from aajax.search.space import MAGNITUDES, Table
from aajax.search.trials import Trial, best_first

JOINED = 5  # the best policies, whose sub-policies make up the paper's result
ENOUGH_TO_FIT = 100  # trials

_REACH = 1.5  # bins: magnitudes this near each other have like effects
_RIDGE = 1.0


def select(trials: Sequence[Trial], pooled: int = 0) -> Table:
    """The best five policies, joined. With `pooled` and enough trials, so many sub-policies.

    `pooled` is halved until it is at most a fifth of those that were tried.
    """
    if not (ranked := best_first(trials)):
        raise DivergedError("every child diverged, so there is no policy; try another --child-arch")
    if not pooled or len(ranked) < ENOUGH_TO_FIT:
        return [row for trial in ranked[:JOINED] for row in trial.sub_policies]
    while pooled > len(ranked):
        pooled //= 2
    rows = [tuple(row) for trial in ranked for row in trial.sub_policies]
    credit = dict(zip(rows, credits_of(ranked).ravel(), strict=True))
    best = sorted(credit, key=lambda row: -credit[row])
    # A search of few operations may have tried fewer that differ.
    return [list(best[index % len(best)]) for index in range(pooled)]


def credits_of(trials: Sequence[Trial]) -> np.ndarray:
    """What each sub-policy of each trial added to its reward, by a ridge regression over them all.

    A trial's reward is noisy, and its five sub-policies share it. But each operation is in many
    trials, so its effect is known well: its probability times a smooth curve over the magnitudes.
    """
    names = sorted({name for trial in trials for row in trial.sub_policies for name, _, _ in row})
    bins = np.arange(MAGNITUDES)
    likeness = 0.5 + np.exp(-0.5 * ((bins[:, None] - bins) / _REACH) ** 2)
    curves = np.linalg.cholesky(likeness)

    features = np.zeros((len(trials), len(trials[0].sub_policies), len(names), MAGNITUDES))
    for trial, own in zip(trials, features, strict=True):
        for row, effects in zip(trial.sub_policies, own, strict=True):
            for name, probability, magnitude in row:
                curve = curves[0 if name in WITHOUT_MAGNITUDE else magnitude]
                effects[names.index(name)] += probability * curve
    of_rows = features.reshape(*features.shape[:2], -1)
    of_trials = of_rows.sum(axis=1)
    of_trials -= of_trials.mean(axis=0)
    rewards = np.array([trial.reward for trial in trials])
    gram = of_trials.T @ of_trials + _RIDGE * np.eye(of_trials.shape[1])
    return of_rows @ np.linalg.solve(gram, of_trials.T @ (rewards - rewards.mean()))
