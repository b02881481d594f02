"""A Bayesian linear model of rewards, whose prior comes from the probes.

It models the merit, -log(1 - reward), in which a move is worth about as much to a good child as to
a poor one. The constants were set on the validation images of SVHN, CIFAR-10, Fashion-MNIST,
EuroSAT and two sets of plant photos. They only say where to look first: a few children outweigh
them.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.linalg import block_diag

from aajax.policy.operations import REGISTRY
from aajax.policy.operations.kinds import Recolor
from aajax.search.methods.bayesian.probes import Probe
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
        self._columns = {probe: n for n, probe in enumerate(space.moves, 1)}
        self._halves = {name: n for n, name in enumerate(space.graded, 1 + len(self._columns))}
        self._load = 1 + len(self._columns) + len(self._halves)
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
        """Returns a constant, each move, each half, the load, and each pooled operation.

        A half says that a graded operation meets only some of the images.

        With l = share * strangeness for each pooled operation, the load is sum(l), and an
        operation's own feature is sqrt(l). The load harms and the roots help, so several mild
        operations are worth more than one strong one, and a middle strength is best.
        """
        features = np.zeros(self._size)
        for probe, share in usage.items():
            if (column := self._columns[probe]) > self._load:
                features[column] += share * max(probe.strangeness, _LEAST_STRANGENESS)
            else:
                features[column] = 1
            if probe.operation in self._halves:
                features[self._halves[probe.operation]] = share < 1
        loads = features[self._load + 1 :]
        features[0], features[self._load] = 1, loads.sum()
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
    kinds = np.array([isinstance(REGISTRY.get(name), Recolor) for name in space.pooled], bool)
    is_same_kind, graded = kinds[:, None] == kinds, len(space.graded)
    parts: list[tuple[Any, Any]] = [
        ([1.5], 2.0**2),
        (0.12 - 0.6 * of_flips - 1.2 * of_flips**2, np.diag((0.1 + 0.3 * of_flips) ** 2)),
        *(_prior_of_graded(probes) for probes in space.graded.values()),
        ([0.0] * graded, 0.04**2 * np.eye(graded)),
        ([-0.8], 0.4**2),
        (
            [0.0 if name in space.extras else 0.1 for name in space.pooled],
            0.1**2 + 0.07**2 * is_same_kind + 0.12**2 * np.eye(len(kinds)),
        ),
    ]
    means, covariances = zip(*parts, strict=True)
    return np.concatenate(means), block_diag(*covariances)


def _prior_of_graded(probes: Sequence[Probe]) -> tuple[np.ndarray, np.ndarray]:
    """Near magnitudes are worth about the same. A shift matters far more than a zoom."""
    sizes = np.array([probe.magnitude for probe in probes], float)
    strangeness = np.array([probe.strangeness for probe in probes])
    likeness = np.exp(-0.5 * (np.log(sizes[:, None] / sizes) / 0.6) ** 2)
    if probes[0].operation == "Shift":
        return 0.2 * sizes / (sizes + 1) - 0.8 * strangeness, 0.25**2 + 0.06**2 * likeness
    return 0.02 - 0.3 * strangeness, 0.05**2 + 0.03**2 * likeness
