"""A Bayesian linear model of rewards, whose prior comes from the probes.

It models the merit, -log(1 - reward), in which a move is worth about as much to a good child as to
a poor one. The constants were set on the validation images of four datasets. They only say where
to look first: a few children outweigh them.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.linalg import block_diag

from aajax.search.methods.bayesian.space import Space, Usage

_LEAST_ERROR = 0.01  # keeps the merit of a perfect child finite
_LEAST_STRANGENESS = 0.02  # less is noise
_OUTLIER = 0.7  # a child that is further below the median, such as a diverged one, counts as there
_NOISES = np.geomspace(0.015, 0.3, 12)  # of one child's merit; the data chooses among them
_USUAL_NOISE = 0.04


def merit_of(reward: float) -> float:
    return -math.log(1 + _LEAST_ERROR - min(max(reward, 0), 1))


def reward_of(merit: float) -> float:
    return 1 + _LEAST_ERROR - math.exp(-merit)


class RewardModel:
    """The posterior after these children.

    Attributes:
        mean: of the weights of `features`.
        covariance: of those weights.
        noise: the standard deviation of one child's merit.
    """

    def __init__(self, space: Space, usages: Sequence[Usage], rewards: Sequence[float]) -> None:
        self._columns = {p: n for n, p in enumerate((*space.involutions, *space.shifts), 1)}
        self._involutions, self._load = len(space.involutions), 1 + len(self._columns)
        for column, own in enumerate(space.pooled.values(), self._load + 1):
            self._columns |= dict.fromkeys(own, column)
        self._size = self._load + 1 + len(space.pooled)

        mean, covariance = _prior(space)
        x = np.array([self.features(usage) for usage in usages])
        merits = np.array([merit_of(reward) for reward in rewards])
        surprise = np.maximum(merits, np.median(merits) - _OUTLIER) - x @ mean
        prior_precision, gram, pull = np.linalg.inv(covariance), x.T @ x, x.T @ surprise

        def precision(noise: float) -> np.ndarray:
            return prior_precision + gram / noise**2

        def cost(noise: float) -> float:
            """Twice the negative log posterior, but for a constant."""
            explained = pull @ np.linalg.solve(precision(noise), pull) / noise**2
            misfit = (surprise @ surprise - explained) / noise**2
            volume = np.linalg.slogdet(precision(noise))[1] + 2 * len(x) * math.log(noise)
            return misfit + volume + (math.log(noise / _USUAL_NOISE) / 0.5) ** 2

        self.noise = float(min(_NOISES, key=cost))
        self.covariance = np.linalg.inv(precision(self.noise))
        self.mean = mean + self.covariance @ pull / self.noise**2

    def features(self, usage: Usage) -> np.ndarray:
        """Returns a constant, each involution, each shift, the load, and each pooled operation.

        With l = share * strangeness for each pooled operation, the load is sum(l), and an
        operation's own feature is sqrt(l). The load harms and the roots help, so several mild
        operations are worth more than one strong one, and a middle strength is best.
        """
        features = np.zeros(self._size)
        for probe, share in usage.items():
            column = self._columns[probe]
            features[column] += share * (
                max(probe.strangeness, _LEAST_STRANGENESS) if column > self._load else 1
            )
        loads = features[self._load + 1 :]
        features[0], features[self._load] = 1, loads.sum()
        features[1 : 1 + self._involutions] *= 2
        np.sqrt(loads, out=loads)
        return features

    def predict(self, usage: Usage) -> float:
        """The expected reward."""
        return reward_of(self.features(usage) @ self.mean)

    def sample(self, seed: int) -> np.ndarray:
        """Weights drawn from the posterior."""
        factor = np.linalg.cholesky(self.covariance + 1e-9 * np.eye(len(self.mean)))
        return self.mean + factor @ np.random.RandomState(seed).normal(size=len(self.mean))


def _prior(space: Space) -> tuple[np.ndarray, np.ndarray]:
    """The mean and the covariance of the weights, in the order of `features`."""
    of_flips = np.array([probe.strangeness for probe in space.involutions])
    sizes = np.array([probe.magnitude for probe in space.shifts], float)
    of_shifts, pooled = np.array([probe.strangeness for probe in space.shifts]), len(space.pooled)
    likeness = np.exp(-0.5 * (np.log(sizes[:, None] / sizes) / 0.6) ** 2)
    parts: list[tuple[Any, Any]] = [
        ([1.5], 2.0**2),
        (0.12 - 0.6 * of_flips - 1.2 * of_flips**2, np.diag((0.1 + 0.3 * of_flips) ** 2)),
        (0.2 * sizes / (sizes + 1) - 0.8 * of_shifts, 0.25**2 + 0.06**2 * likeness),
        ([-0.8], 0.4**2),
        ([0.1] * pooled, 0.12**2 + 0.12**2 * np.eye(pooled)),
    ]
    means, covariances = zip(*parts, strict=True)
    return np.concatenate(means), block_diag(*covariances)
