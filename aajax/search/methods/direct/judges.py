"""What a view is worth: how much better the linear head does on new photos if it trains on it."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from aajax.search.methods.features.head import LinearHead
from aajax.train.guessing import directions
from aajax.train.metrics import log_likelihoods

_SHARE = 2 / 3  # of the training images, that get the view which labeled photos score
_NEIGHBORS = 5
_SHARPNESS = 2.0  # of the answers, whose outputs have a standard deviation of one
_FOR_STRENGTH = 0.05  # the agreement that a strength of 1 is worth
_ACCURACY_FOR_AGREEMENT = 0.4
# Errors that more photos would not remove, because a linear head is not a fine-tune.
_DOUBT_WITH_LABELS, _DOUBT_WITHOUT = 0.005, 0.01


class Gains(NamedTuple):
    """For each view, an estimate of what it adds to the accuracy, and its standard error."""

    means: np.ndarray
    errors: np.ndarray


Judge = Callable[[LinearHead], Gains]


def by_labels(head: LinearHead) -> Gains:
    """Judges by the probability of the right answer, on the head's own labeled photos."""

    def scores(mixture: np.ndarray) -> np.ndarray:
        return np.exp(log_likelihoods(head.logits(mixture), head.labels))

    means, errors = _differences(scores, _SHARE * np.eye(len(head.strengths)), head.weights)
    return Gains(means, np.hypot(errors, _DOUBT_WITH_LABELS))


class ByNeighbors:
    """Judges without labels, by whether target photos that look alike get the same answer.

    Such photos mostly have one class. A head's **agreement** is the correlation between its answers
    for a photo and for the photo's nearest neighbors. One answer for all does not raise it, and the
    classes need not be even.

    The head trains on the view alone. If its agreement is as high as without the view, the view
    shows what the target has. A fine-tune gains the more from such a view, the more it differs from
    the plain images, so its strength is added.
    """

    def __init__(self, features: np.ndarray) -> None:
        photos = directions(features - features.mean(axis=0))
        likeness = photos @ photos.T
        np.fill_diagonal(likeness, -np.inf)
        nearest = np.argsort(-likeness, axis=1, kind="stable")[:, :_NEIGHBORS]
        links = np.zeros_like(likeness)
        np.put_along_axis(links, nearest, 1, axis=1)
        links += links.T
        self._features, self._neighbors = features, links / links.sum(axis=1, keepdims=True)

    def __call__(self, head: LinearHead) -> Gains:
        def scores(mixture: np.ndarray) -> np.ndarray:
            return self.agreement(head.outputs(mixture, self._features))

        count = len(self._features)
        means, errors = _differences(scores, np.eye(len(head.strengths)), np.ones(count) / count)
        means = _ACCURACY_FOR_AGREEMENT * (means + _FOR_STRENGTH * np.minimum(head.strengths, 2))
        return Gains(means, np.hypot(_ACCURACY_FOR_AGREEMENT * errors, _DOUBT_WITHOUT))

    def agreement(self, outputs: np.ndarray) -> np.ndarray:
        """Returns a score for each photo. Their mean is the agreement."""
        spread = max(float((outputs - outputs.mean(axis=0)).std()), 1e-12)
        answers = softmax(_SHARPNESS * outputs / spread, axis=1)
        answers -= answers.mean(axis=0)
        shared = np.sum(answers * (self._neighbors @ answers), axis=1)
        own = np.square(answers).sum(axis=1)
        variance = max(own.mean(), 1e-12)
        # The second term has a mean of zero. It gives the scores the spread that a ratio has.
        return (shared - shared.mean() * (own / variance - 1)) / variance


def combined(estimates: Sequence[Gains]) -> Gains:
    """Returns the mean in which each estimate counts by its precision."""
    means, errors = (np.array(each) for each in zip(*estimates, strict=True))
    precision = np.sum(errors**-2, axis=0)
    return Gains(np.sum(means / errors**2, axis=0) / precision, precision**-0.5)


def _differences(
    scores: Callable[[np.ndarray], np.ndarray], mixtures: np.ndarray, weights: np.ndarray
) -> Gains:
    """Compares each mixture's scores with those of no view, photo by photo."""
    plain = scores(0 * mixtures[0])
    each = np.array([scores(mixture) - plain for mixture in mixtures])
    means = each @ weights
    errors = np.linalg.norm((each - means[:, None]) * weights, axis=1)
    # A few photos can all have the same gain by chance, so half a photo's weight is added.
    return Gains(means, np.hypot(errors, weights @ weights / 2))
