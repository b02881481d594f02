"""Measures of a classifier's answers, for final models and for a search's children alike.

They have the same values as scikit-learn's. A class without examples has no accuracy and no average
precision. It is NaN or None in the results by class, and is left out of the means.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Literal, NamedTuple, NotRequired, Self, TypedDict

import jax
import jax.numpy as jnp
import msgspec
import numpy as np
from scipy.special import expit, log_expit, log_softmax

from aajax.runs.config import Count, Fraction

Metric = Literal["accuracy", "balanced", "map"]  # what decides between policies
ScoreName = Literal["top1", "top5", "balanced", "map"]  # the keys of `Scores`
METRIC_NAMES = {
    "accuracy": "accuracy",
    "top1": "top-1",
    "top5": "top-5",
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


class Scores(TypedDict):
    """Scores in 0..1 on `count` images. `balanced` is the mean of the classes' accuracies.

    With several labels an image, the only score is `map`, the mean average precision.
    """

    top1: NotRequired[float]
    top5: NotRequired[float]
    balanced: NotRequired[float]
    map: NotRequired[float]
    count: int


class SplitScores(NamedTuple):
    """`by_class` has each class's accuracy or average precision, or None if it has no images."""

    overall: Scores
    by_class: list[float | None]


def ranks_of(logits: jax.Array, labels: jax.Array) -> jax.Array:
    """Returns how many classes come before each example's own. Ties go to the lower class.

    An example whose logits are not finite gets a rank that no top-k counts.
    """
    classes, label = jnp.arange(logits.shape[-1])[None], labels[:, None]
    own = jnp.where(classes == label, logits, 0).sum(axis=-1, keepdims=True)
    ranks = jnp.sum((logits > own) | ((logits == own) & (classes < label)), axis=-1)
    return jnp.where(jnp.isfinite(logits).all(axis=-1), ranks, np.iinfo(np.int32).max)


def split_scores(answers: np.ndarray, labels: np.ndarray, classes: int) -> SplitScores:
    """Scores `ranks_of`, or probabilities for several labels an image. Label -1 is padding."""
    is_real = labels.reshape(len(labels), -1)[:, 0] >= 0
    answers, labels = answers[is_real], labels[is_real]
    if labels.ndim == 2:
        by_class = average_precisions(labels, np.nan_to_num(answers))
        overall = Scores(map=float(np.nanmean(by_class)), count=len(labels))
    else:
        by_class = class_accuracies(labels, answers < 1, classes)
        top1, top5 = (float(np.mean(answers < k)) for k in (1, 5))
        overall = Scores(
            top1=top1, top5=top5, balanced=float(np.nanmean(by_class)), count=len(labels)
        )
    return SplitScores(overall, list(ClassScores.of(by_class, None).values))


def meaningful(scores: Scores, classes: int) -> Scores:
    """Leaves out top-5 where there are so few classes that it is always 100%."""
    kept = scores.copy()
    if classes <= 5:
        kept.pop("top5", None)
    return kept


def by_name(names: Sequence[str], by_class: Sequence[float | None]) -> dict[str, float]:
    """The scores of the classes that have one."""
    return {name: x for name, x in zip(names, by_class, strict=False) if x is not None}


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
        mean = float(np.nanmean(precisions := average_precisions(labels, logits)))
        each = (mean_average_precision(labels[rest], logits[rest]) for rest in kept)
        without = tuple((value, value) for value in each)
        return Score(mean, likelihood, mean, ClassScores.of(precisions, None), mean, mean, without)

    def means(credits: np.ndarray, rest: np.ndarray | slice = slice(None)) -> tuple[float, float]:
        return float(credits[rest].mean()), balanced_accuracy(labels[rest], credits[rest])

    answers, classes = logits.argmax(axis=1), logits.shape[1]
    accuracies = class_accuracies(labels, is_right := answers == labels, classes)
    by_class = ClassScores.of(accuracies, confusion_matrix(labels, answers, classes))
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
