"""A model's scores on a split, in which every example counts once however the batches fall."""

from collections.abc import Sequence
from typing import Literal, NamedTuple, NotRequired, TypedDict

import jax
import jax.numpy as jnp
import numpy as np

from aajax.data.batches.balance import is_uneven
from aajax.data.names import some
from aajax.train.metrics import average_precisions

Metric = Literal["top1", "top5", "balanced", "map"]
METRIC_NAMES: dict[Metric, str] = {
    "top1": "top-1",
    "top5": "top-5",
    "balanced": "balanced accuracy",
    "map": "mean average precision",
}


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


class EvalCounts(NamedTuple):
    """Numbers of examples of each class, which add up over batches and devices."""

    examples: jax.Array
    top1: jax.Array
    top5: jax.Array
    not_finite: jax.Array

    def scores(self) -> Scores:
        examples, top1, top5, _ = map(np.asarray, self)
        count, present = int(examples.sum()), examples > 0
        return Scores(
            top1=int(top1.sum()) / count,
            top5=int(top5.sum()) / count,
            balanced=float(np.mean(top1[present] / examples[present])),
            count=count,
        )

    def by_class(self) -> list[float | None]:
        pairs = zip(self.top1.tolist(), self.examples.tolist(), strict=True)
        return [right / examples if examples else None for right, examples in pairs]


def count_correct(logits: jax.Array, labels: jax.Array) -> EvalCounts:
    """A label of -1 is padding. Ties go to the lower class, as in argmax."""
    classes, label = jnp.arange(logits.shape[-1])[None], labels[:, None]
    finite = jnp.isfinite(logits).all(axis=-1, keepdims=True)
    own = jnp.where(classes == label, logits, 0).sum(axis=-1, keepdims=True)
    rank = jnp.sum((logits > own) | ((logits == own) & (classes < label)), axis=-1, keepdims=True)
    counted = (True, finite & (rank < 1), finite & (rank < 5), ~finite)
    return EvalCounts(*(jnp.sum((classes == label) & each, axis=0) for each in counted))


def score_labels(probabilities: np.ndarray, labels: np.ndarray) -> SplitScores:
    """For several labels an image. A row of -1 is padding, and some image must have a label."""
    is_real = labels[:, 0] >= 0
    precisions = average_precisions(labels[is_real], np.nan_to_num(probabilities[is_real]))
    overall = Scores(map=float(np.nanmean(precisions)), count=int(is_real.sum()))
    return SplitScores(overall, [None if np.isnan(x) else x for x in precisions.tolist()])


def meaningful(scores: Scores, classes: int) -> Scores:
    """Leaves out top-5 where there are so few classes that it is always 100%."""
    kept = scores.copy()
    if classes <= 5:
        kept.pop("top5", None)
    return kept


def by_name(names: Sequence[str], by_class: Sequence[float | None]) -> dict[str, float]:
    """The scores of the classes that have one."""
    return {name: x for name, x in zip(names, by_class, strict=False) if x is not None}


def describe_classes(names: Sequence[str], training_labels: np.ndarray) -> str:
    text = f"{len(names):,}: {some(names)}"
    if training_labels.ndim == 2:
        labels, counts = np.arange(len(names)), training_labels.sum(axis=0)
        kind = f"several labels an image, {counts.sum() / len(training_labels):.1f} on average"
    elif is_uneven(training_labels):
        (labels, counts), kind = np.unique(training_labels, return_counts=True), "imbalanced"
    else:
        return text
    fewest, most = (f"{counts[at]:,} ({names[labels[at]]})" for at in counts.argsort()[[0, -1]])
    return f"{text}; {kind}, with from {fewest} to {most} training images"
