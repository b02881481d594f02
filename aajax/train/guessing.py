"""Guessing the classes of target photos, from a model's answers and from which photos look alike.

On unlike photos a model favors some classes wrongly, but photos of one class still lie close
together in its features. So each class gets a center among the target's own photos, and a photo
moves toward the class whose center is near (Liang et al. 2020). Nothing evens out the classes.
"""

import math

import numpy as np
from scipy.special import softmax

from aajax.data.dataset import UNKNOWN
from aajax.distributed.devices import one_thread

_PASSES = 3
_LIKENESS = 20.0  # the logits that a cosine of 1 to a class's center is worth
_FIRST_SHARPNESS = 2.0  # so that the first centers come from the photos that the model is sure of


def guess_labels(
    features: np.ndarray, logits: np.ndarray, labels: np.ndarray, share: float
) -> np.ndarray:
    """Returns `labels` with guesses in place of some that are `UNKNOWN`.

    Args:
        features: what the model's head gets, for each photo.
        logits: what that head gives.
        labels: known ones stay, and pull the center of their class toward their photos.
        share: of the photos that are guessed to be of a class, this many of the surest get it.
    """
    with one_thread():
        scores = _refined(features.astype(np.float64), logits.astype(np.float64), labels)
    second, first = np.sort(scores, axis=1)[:, -2:].T
    surest_first = np.argsort(second - first, kind="stable")
    answers = np.where(labels == UNKNOWN, scores.argmax(axis=1), UNKNOWN)[surest_first]
    guessed = labels.copy()
    for label in np.unique(answers[answers != UNKNOWN]):
        photos = surest_first[answers == label]
        guessed[photos[: math.ceil(share * len(photos))]] = label
    return guessed


def directions(features: np.ndarray) -> np.ndarray:
    """Returns rows of length one. A row of zeros stays as it is."""
    return features / np.maximum(np.linalg.norm(features, axis=1, keepdims=True), 1e-12)


def _refined(features: np.ndarray, logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    classes, is_known = logits.shape[1], (labels != UNKNOWN)[:, None]
    known = labels[:, None] == np.arange(classes)
    # The mean is what all target photos share, and is removed. But the more of them are of one
    # class, the more of the mean is that class itself.
    largest = np.bincount(logits.argmax(axis=1)).max() / len(logits)
    photos = directions(features - (1 - largest) * features.mean(axis=0))
    scores = _FIRST_SHARPNESS * logits
    for _ in range(_PASSES):
        weights = np.where(is_known, known, softmax(scores, axis=1))
        scores = logits + _LIKENESS * _cosines_to_centers(photos, weights)
    return scores


def _cosines_to_centers(photos: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Compares each photo with the weighted sum of all the others, for each class.

    The 1 under the root shortens the center of a class that has hardly any photos.
    """
    sums = weights.T @ photos
    products = photos @ sums.T
    squares = np.square(sums).sum(axis=1) - 2 * weights * products + np.square(weights)
    return (products - weights) / np.sqrt(np.maximum(squares, 0) + 1)
