"""Counting right answers, so that every example counts once however the batches fall."""

from collections.abc import Sequence
from typing import NamedTuple, NotRequired, TypedDict

import jax
import jax.numpy as jnp
import numpy as np

from aajax.data.names import some

UNEVEN = 2  # classes are uneven if one has this many times the images of another


class Scores(TypedDict):
    """Accuracies in 0..1 on `count` images. `balanced` is the mean of the classes' accuracies."""

    top1: float
    top5: NotRequired[float]
    balanced: NotRequired[float]
    count: int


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


def count_correct(logits: jax.Array, labels: jax.Array) -> EvalCounts:
    """A label of -1 is padding. Ties go to the lower class, as in argmax."""
    classes, label = jnp.arange(logits.shape[-1])[None], labels[:, None]
    finite = jnp.isfinite(logits).all(axis=-1, keepdims=True)
    own = jnp.where(classes == label, logits, 0).sum(axis=-1, keepdims=True)
    rank = jnp.sum((logits > own) | ((logits == own) & (classes < label)), axis=-1, keepdims=True)
    counted = (True, finite & (rank < 1), finite & (rank < 5), ~finite)
    return EvalCounts(*(jnp.sum((classes == label) & each, axis=0) for each in counted))


def meaningful(scores: Scores, classes: int) -> Scores:
    """Leaves out top-5 where there are so few classes that it is always 100%."""
    kept = scores.copy()
    if classes <= 5:
        kept.pop("top5", None)
    return kept


def is_uneven(labels: np.ndarray) -> bool:
    counts = np.unique(labels, return_counts=True)[1]
    return bool(counts.max() >= UNEVEN * counts.min())


def describe_classes(names: Sequence[str], training_labels: np.ndarray) -> str:
    text = f"{len(names):,}: {some(names)}"
    if not is_uneven(training_labels):
        return text
    labels, counts = np.unique(training_labels, return_counts=True)
    fewest, most = (f"{counts[at]:,} ({names[labels[at]]})" for at in counts.argsort()[[0, -1]])
    return f"{text}; imbalanced, with from {fewest} to {most} training images"
