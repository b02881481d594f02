"""The linear head that a mixture of views would train, as a ridge regression."""

import numpy as np
from scipy.linalg import solve
from scipy.optimize import minimize_scalar

from aajax.data.batches.balance import sampling_weights
from aajax.data.dataset import Examples
from aajax.search.methods.features.bank import CROPS
from aajax.train.metrics import log_likelihoods

MAX_DIMENSIONS = 512  # wider features keep their largest principal components

_RIDGE = 1.0  # times the mean variance of a feature
_LEAST_RIDGE = 1e-5  # times the features' squared length, to stay above float32's rounding errors
_ROWS_FOR_COMPONENTS = 8192


class LinearHead:
    """Least squares needs only the features' moments, and a mixture's are a weighted sum.

    Args:
        bank: features of shape (rows, CROPS + views, features), as `FeatureBank` gives them.
        labels: those of the rows.
        validation: features in place of images, with their labels.
        balance: whether every class counts alike, in training and in validation.

    Attributes:
        strengths: how far each view moves the features, as a mean square over their variance.
        weights: of the validation images, with a sum of one.
    """

    def __init__(
        self,
        bank: np.ndarray,
        labels: np.ndarray,
        validation: Examples,
        classes: int,
        balance: bool,
    ) -> None:
        center = bank[:, :CROPS].mean(axis=(0, 1), dtype=np.float32)
        axes = _principal_axes(bank, center)

        def reduced(features: np.ndarray) -> np.ndarray:
            return features - center if axes is None else (features - center) @ axes

        crops = reduced(bank[:, :CROPS])
        images, weights = crops.mean(axis=1), _weights(labels, balance)[:, None]
        targets = labels if labels.ndim == 2 else np.eye(classes, dtype=np.float32)[labels]
        self._targets = (weights * targets).sum(axis=0)
        # Training meets many crops of each image, which acts as noise with this covariance.
        noise = np.concatenate(np.sqrt(weights[:, None] / (CROPS - 1)) * (crops - images[:, None]))
        self._noise = noise.T @ noise
        variance = max(float(np.mean(np.square(crops))), 1e-12)
        self._ridge = _RIDGE * variance

        moments, strengths = [], []
        for column in (0, *range(CROPS, bank.shape[1])):
            change = reduced(bank[:, column]) - crops[:, 0]
            weighted = weights * (features := images + change)
            with_targets = weighted.T @ (targets - self._targets).astype(np.float32)
            moments.append((weighted.sum(axis=0), weighted.T @ features, with_targets))
            strengths.append(np.mean(np.square(change)) / variance)
        self._moments, self.strengths = moments, np.array(strengths[1:])
        self._reduced, (self._validation, self.labels) = reduced, validation
        self.weights = _weights(self.labels, balance and len(self.labels) > 0)

    def outputs(self, mixture: np.ndarray, features: np.ndarray) -> np.ndarray:
        """For images with these features, an estimate of the probability of each label."""
        shares = np.array([1 - mixture.sum(), *mixture], np.float32)
        used = [(share, each) for share, each in zip(shares, self._moments, strict=True) if share]
        mean, square, cross = (sum(share * each[n] for share, each in used) for n in range(3))
        covariance = (square - np.outer(mean, mean) + self._noise).astype(np.float64)
        ridge = max(self._ridge, _LEAST_RIDGE * np.trace(square))
        covariance[np.diag_indices_from(covariance)] += ridge
        head = solve(covariance, cross, assume_a="pos", check_finite=False)
        return (self._reduced(features) - mean) @ head + self._targets

    def logits(self, mixture: np.ndarray) -> np.ndarray:
        """On the validation images, at the temperature that suits them best."""
        outputs = self.outputs(mixture, self._validation) - 0.5  # It says "no" below one half.

        def loss(log_scale: float) -> float:
            return -self.weights @ log_likelihoods(np.exp(log_scale) * outputs, self.labels)

        # With every answer right, no scale is large enough. The bound keeps margins relevant.
        best = minimize_scalar(loss, bounds=(0, np.log(20)), options={"xatol": 1e-3})
        return np.exp(best.x) * outputs


def _weights(labels: np.ndarray, balance: bool) -> np.ndarray:
    weights = sampling_weights(labels) if balance else np.ones(len(labels)) / max(len(labels), 1)
    return weights.astype(np.float32)


def _principal_axes(bank: np.ndarray, center: np.ndarray) -> np.ndarray | None:
    if len(center) <= MAX_DIMENSIONS:
        return None
    rows = bank.reshape(-1, len(center))
    sample = rows[np.random.RandomState(0).permutation(len(rows))[:_ROWS_FOR_COMPONENTS]] - center
    return np.linalg.eigh(sample.T @ sample)[1][:, -MAX_DIMENSIONS:]
