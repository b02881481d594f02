"""From a model's logits on a split to the figures by which policies are compared."""

import math
from dataclasses import dataclass
from typing import Annotated, Literal, NamedTuple, Self

import msgspec
import numpy as np
from scipy.special import expit, log_expit, log_softmax

from aajax.runs.config import Count, Fraction
from aajax.train import metrics

Metric = Literal["accuracy", "balanced", "map"]
METRIC_NAMES: dict[Metric, str] = {
    "accuracy": "accuracy",
    "balanced": "balanced accuracy",
    "map": "mean average precision",
}

MOST_PARTS = 40  # of the test images, for the jackknife

_SMOOTHING = 0.2  # of the mean margin; chosen for the least noise between seeds

_Class = Annotated[int, msgspec.Meta(ge=0, le=10**6)]


@dataclass(frozen=True)
class ClassScores:
    """How a model does on each class.

    Attributes:
        values: each class's accuracy or, with several labels an image, its average precision. A
            class without images has None.
        confusion: a true class, an answer and how often it was given, for each pair that occurs.
            It is empty with several labels an image.
    """

    values: tuple[Fraction | None, ...]
    confusion: tuple[tuple[_Class, _Class, Count], ...] = ()

    def __post_init__(self) -> None:
        if any(max(cell[:2]) >= len(self.values) for cell in self.confusion):
            raise ValueError("the confusion matrix has a class that does not exist")

    @classmethod
    def of(cls, values: np.ndarray, matrix: np.ndarray | None) -> Self:
        known = tuple(None if math.isnan(value) else value for value in values.tolist())
        if matrix is None:
            return cls(known)
        cells = np.column_stack([*np.nonzero(matrix), matrix[matrix > 0]])
        return cls(known, tuple(map(tuple, cells.tolist())))

    @classmethod
    def joined(cls, each: list[Self]) -> Self:
        """Of several models on the same images: the mean of the values, and all their answers."""
        matrix = np.sum([one.matrix() for one in each], axis=0) if each[0].confusion else None
        return cls.of(np.array([one.values for one in each], float).mean(axis=0), matrix)

    def matrix(self) -> np.ndarray:
        matrix = np.zeros((len(self.values),) * 2, np.int64)
        for label, answer, count in self.confusion:
            matrix[label, answer] = count
        return matrix


class Score(NamedTuple):
    """How well a model does on a split. The figures are in 0..1.

    With several labels an image, all but the likelihood are the mean average precision.

    Attributes:
        likelihood: the geometric mean of the probabilities given to the right labels.
        balanced: the mean of the classes' accuracies.
        smooth: the accuracy, where an answer counts by a sigmoid of its margin.
        smooth_balanced: the mean of that over the classes.
        without: `accuracy` and `balanced` without each part of the images, if parts were given.
    """

    accuracy: float
    likelihood: float
    balanced: float
    classes: ClassScores | None = None
    smooth: float = 0.0
    smooth_balanced: float = 0.0
    without: tuple[tuple[float, float], ...] = ()


def jackknife_parts(count: int, groups: np.ndarray | None = None) -> np.ndarray:
    """A part for each of that many images. Images of one group are in one part."""
    group = np.arange(count) if groups is None else np.unique(groups, return_inverse=True)[1]
    return np.random.RandomState(0).permutation(group.max() + 1)[group] % MOST_PARTS


def score_of(
    logits: np.ndarray, labels: np.ndarray, parts: np.ndarray | None = None
) -> Score | None:
    """None if a logit is not finite. Ties go to the lower class."""
    if not np.isfinite(logits).all():
        return None
    likelihood = math.exp(log_likelihoods(logits.astype(np.float64), labels).mean())
    kept = [] if parts is None else [parts != part for part in np.unique(parts)]
    kept = (
        kept
        if all(rest.any() and (labels.ndim == 1 or labels[rest].any()) for rest in kept)
        else []
    )
    if labels.ndim == 2:
        mean = float(np.nanmean(precisions := metrics.average_precisions(labels, logits)))
        each = (metrics.mean_average_precision(labels[rest], logits[rest]) for rest in kept)
        without = tuple((value, value) for value in each)
        return Score(mean, likelihood, mean, ClassScores.of(precisions, None), mean, mean, without)

    def means(credits: np.ndarray, rest: np.ndarray | slice = slice(None)) -> tuple[float, float]:
        return float(credits[rest].mean()), metrics.balanced_accuracy(labels[rest], credits[rest])

    answers, classes = logits.argmax(axis=1), logits.shape[1]
    accuracies = metrics.class_accuracies(labels, is_right := answers == labels, classes)
    by_class = ClassScores.of(accuracies, metrics.confusion_matrix(labels, answers, classes))
    (accuracy, balanced), smooth = means(is_right), means(_smooth_credits(logits, labels))
    without = tuple(means(is_right, rest) for rest in kept)
    return Score(accuracy, likelihood, balanced, by_class, *smooth, without)


def _smooth_credits(logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The margins are scaled by their mean, so that a child gains nothing by being confident."""
    is_label = np.arange(logits.shape[1]) == labels[:, None]
    margins = logits[is_label] - np.where(is_label, logits.min(), logits).max(axis=1)
    return expit(margins / (_SMOOTHING * np.abs(margins).mean() + 1e-12)).astype(np.float64)


def log_likelihoods(logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """One for each image. With several labels, it is the mean over them."""
    if labels.ndim == 2:
        return log_expit(np.where(labels, logits, -logits)).mean(axis=1)
    return log_softmax(logits, axis=1)[np.arange(len(labels)), labels]
