"""A Bayesian linear model of rewards, whose prior comes from the probes.

It models the merit, -log(1 - reward), in which a move is worth about as much to a good child as to
a poor one. The constants were set on the validation images of four datasets. They only say where
to look first: a few children outweigh them.
"""

import math
from collections.abc import Sequence

import numpy as np
from scipy.linalg import block_diag

from aajax.search.bayesian.affinity import Probe
from aajax.search.bayesian.space import Space, Usage

_LEAST_ERROR = 0.01  # keeps the merit of a perfect child finite
_LEAST_LOSS = 0.02  # smaller losses of a probe are noise
_OUTLIER = 0.7  # a child that is further below the median, such as a diverged one, counts as there
_NOISES = np.geomspace(0.015, 0.3, 12)  # of one child's merit; the data chooses among them
_USUAL_NOISE = 0.04


def merit_of(reward: float) -> float:
    return -math.log(1 + _LEAST_ERROR - reward)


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
        self._space = space
        mean, covariance = _prior(space)
        x = np.array([self.features(usage) for usage in usages])
        merits = np.array([merit_of(reward) for reward in rewards])
        surprise = np.maximum(merits, np.median(merits) - _OUTLIER) - x @ mean

        def spread(noise: float) -> np.ndarray:
            return x @ covariance @ x.T + noise**2 * np.eye(len(x))

        def cost(noise: float) -> float:
            """Twice the negative log posterior."""
            misfit = surprise @ np.linalg.solve(spread(noise), surprise)
            unusual = (math.log(noise / _USUAL_NOISE) / 0.5) ** 2
            return misfit + np.linalg.slogdet(spread(noise))[1] + unusual

        self.noise = float(min(_NOISES, key=cost))
        gain = np.linalg.solve(spread(self.noise), x @ covariance).T
        self.mean = mean + gain @ surprise
        self.covariance = covariance - gain @ x @ covariance

    def features(self, usage: Usage) -> np.ndarray:
        """A pool pays for the sum of its operations' losses, and gains by the sum of their roots.

        So many operations gain more than one, and some strength is best.
        """
        space = self._space
        loads = np.array([sum(_load(p, usage) for p in own) for own in space.pooled.values()])
        involutions = [2 * usage.get(probe, 0) for probe in space.involutions]
        shifts = [usage.get(probe, 0) for probe in space.shifts]
        return np.array([1, *involutions, *shifts, loads.sum(), *np.sqrt(loads)])

    def predict(self, usage: Usage) -> float:
        """The expected reward."""
        return reward_of(self.features(usage) @ self.mean)

    def sample(self, seed: int) -> np.ndarray:
        """Weights drawn from the posterior."""
        factor = np.linalg.cholesky(self.covariance + 1e-9 * np.eye(len(self.mean)))
        return self.mean + factor @ np.random.RandomState(seed).normal(size=len(self.mean))


def _load(probe: Probe, usage: Usage) -> float:
    return usage.get(probe, 0) * max(probe.loss, _LEAST_LOSS)


def _prior(space: Space) -> tuple[np.ndarray, np.ndarray]:
    """The mean and the covariance of the weights, in the order of `features`."""
    losses = np.array([probe.loss for probe in space.involutions])
    sizes = np.array([probe.magnitude for probe in space.shifts], float)
    shift_losses, pooled = np.array([probe.loss for probe in space.shifts]), len(space.pooled)
    likeness = np.exp(-0.5 * (np.log(sizes[:, None] / sizes) / 0.6) ** 2)
    means, covariances = zip(
        ([1.5], 2.0**2),
        (0.12 - 0.6 * losses - 1.2 * losses**2, np.diag((0.1 + 0.3 * losses) ** 2)),
        (0.2 * sizes / (sizes + 1) - 0.8 * shift_losses, 0.25**2 + 0.06**2 * likeness),
        ([-0.8], 0.4**2),
        ([0.1] * pooled, 0.12**2 + 0.12**2 * np.eye(pooled)),
        strict=True,
    )
    return np.concatenate(means), block_diag(*covariances)
