"""From a model's logits on a split to the figures by which policies are compared."""

import math
from dataclasses import dataclass
from typing import Annotated, Literal, NamedTuple, Self

import msgspec
import numpy as np
from scipy.special import log_expit, log_softmax

from aajax.runs.config import Count, Fraction
from aajax.train import metrics

Metric = Literal["accuracy", "balanced", "map"]
METRIC_NAMES: dict[Metric, str] = {
    "accuracy": "accuracy",
    "balanced": "balanced accuracy",
    "map": "mean average precision",
}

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
    """How well a model does on a split. The first three are in 0..1.

    With several labels an image, `accuracy` and `balanced` are the mean average precision.

    Attributes:
        likelihood: the geometric mean of the probabilities given to the right labels.
        balanced: the mean of the classes' accuracies.
    """

    accuracy: float
    likelihood: float
    balanced: float
    classes: ClassScores | None = None


def score_of(logits: np.ndarray, labels: np.ndarray) -> Score | None:
    """None if a logit is not finite. Ties go to the lower class."""
    if not np.isfinite(logits).all():
        return None
    likelihood = math.exp(log_likelihoods(logits.astype(np.float64), labels).mean())
    if labels.ndim == 2:
        mean = float(np.nanmean(precisions := metrics.average_precisions(labels, logits)))
        return Score(mean, likelihood, mean, ClassScores.of(precisions, None))
    answers, classes = logits.argmax(axis=1), logits.shape[1]
    accuracies = metrics.class_accuracies(labels, answers == labels, classes)
    by_class = ClassScores.of(accuracies, metrics.confusion_matrix(labels, answers, classes))
    accuracy = float(np.mean(answers == labels))
    return Score(accuracy, likelihood, float(np.nanmean(accuracies)), by_class)


def log_likelihoods(logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """One for each image. With several labels, it is the mean over them."""
    if labels.ndim == 2:
        return log_expit(np.where(labels, logits, -logits)).mean(axis=1)
    return log_softmax(logits, axis=1)[np.arange(len(labels)), labels]
