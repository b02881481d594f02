"""Finding out whether classes differ much in size, and drawing them equally often."""

from collections.abc import Sequence

import numpy as np

from aajax.data.names import some

UNEVEN = 2  # Classes are uneven if one has this many times the images of another.
# No image is drawn more than this many times as often as another, so that a stray class of one or
# two images does not fill the batches.
MAX_OVERSAMPLING = 100


def strata(labels: np.ndarray) -> np.ndarray:
    """Returns one class for each image.

    An image with several labels gets its rarest one. Images without a label get an extra class.
    """
    if labels.ndim == 1:
        return labels
    order = np.argsort(labels.sum(axis=0), kind="stable")
    flags = labels.astype(bool)[:, order]
    return np.where(flags.any(axis=1), order[flags.argmax(axis=1)], labels.shape[1])


def is_uneven(labels: np.ndarray) -> bool:
    """Returns whether images with one label each are in classes of very different sizes."""
    if labels.ndim == 2:
        return False
    counts = np.unique(labels, return_counts=True)[1]
    return bool(counts.max() >= UNEVEN * counts.min())


def sampling_weights(labels: np.ndarray) -> np.ndarray:
    """Returns each image's probability, such that all classes are equally likely."""
    classes = strata(labels)
    counts = np.bincount(classes)
    weights = 1 / np.maximum(counts[classes], counts.max() / MAX_OVERSAMPLING)
    return weights / weights.sum()


def balanced_order(labels: np.ndarray, random: np.random.RandomState) -> np.ndarray:
    """Returns a shuffled epoch of the usual length, drawn by `sampling_weights`.

    The draws are evenly spaced, so each class and each image comes as often as expected, to
    within one.
    """
    count, classes = len(labels), strata(labels)
    shuffled = random.permutation(count)
    by_class = shuffled[np.argsort(classes[shuffled], kind="stable")]
    return by_class[_spaced(sampling_weights(classes)[by_class], count, random)]


def drawn_evenly(weights: np.ndarray, count: int, random: np.random.RandomState) -> np.ndarray:
    """Returns `count` shuffled indices. Each comes as often as its weight says, to within one."""
    shuffled = random.permutation(len(weights))
    return shuffled[_spaced(weights[shuffled] / weights.sum(), count, random)]


def _spaced(shares: np.ndarray, count: int, random: np.random.RandomState) -> np.ndarray:
    drawn = np.searchsorted(np.cumsum(shares), (np.arange(count) + random.random_sample()) / count)
    return random.permutation(drawn.clip(max=len(shares) - 1))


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
