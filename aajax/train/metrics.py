"""Measures of a classifier's answers, with the same values as scikit-learn's.

A class without examples has no accuracy and no average precision. It is NaN in the results by
class, and is left out of the means.
"""

import numpy as np


def confusion_matrix(labels: np.ndarray, answers: np.ndarray, classes: int) -> np.ndarray:
    """Counts the images of each true class (row) that got each answer (column)."""
    cells = labels.astype(np.int64) * classes + answers
    return np.bincount(cells, minlength=classes**2).reshape(classes, classes)


def class_accuracies(labels: np.ndarray, is_right: np.ndarray, classes: int) -> np.ndarray:
    """Returns the share of each class's images that got the right answer, which is its recall."""
    examples = np.bincount(labels, minlength=classes)
    right = np.bincount(labels, is_right, minlength=classes)
    return np.divide(right, examples, out=np.full(classes, np.nan), where=examples > 0)


def balanced_accuracy(labels: np.ndarray, is_right: np.ndarray) -> float:
    """Returns the mean of the classes' accuracies."""
    return float(np.nanmean(class_accuracies(labels, is_right, labels.max() + 1)))


def average_precisions(labels: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Returns each class's average precision, for 0/1 `labels` and `scores` of shape (N, classes).

    That is the mean, over the images that have the label, of the precision among the images that
    score at least as high. So images with equal scores count together, in whatever order they are.
    """
    result = np.full(labels.shape[1], np.nan)
    for index in np.flatnonzero(labels.any(axis=0)):
        everyone = np.sort(scores[:, index])
        positives = np.sort(scores[labels[:, index] == 1, index])
        right = len(positives) - np.searchsorted(positives, positives)
        chosen = len(everyone) - np.searchsorted(everyone, positives)
        result[index] = np.mean(right / chosen)
    return result


def mean_average_precision(labels: np.ndarray, scores: np.ndarray) -> float:
    """Returns the mean of the classes' average precisions. Some image must have a label."""
    return float(np.nanmean(average_precisions(labels, scores)))
