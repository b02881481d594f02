"""Stratified subsets that depend on the labels alone, never on a run's seed."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from aajax.data.dataset import Dataset, Split
from aajax.errors import InputError

HELD_OUT_PARTS = 5  # a split that is cut takes a fifth of the training images...
MAX_HELD_OUT = 10_000  # ...but no more than this


def fixed_permutation(count: int) -> np.ndarray:
    # RandomState, unlike Generator, promises the same numbers in every NumPy release.
    return np.random.RandomState(0).permutation(count)


def stratified_order(labels: np.ndarray) -> np.ndarray:
    """A fixed shuffle in which any stretch has each class in proportion.

    It begins with one example of every class.
    """
    shuffled = fixed_permutation(len(labels))
    by_class = np.argsort(labels[shuffled], kind="stable")
    counts = np.bincount(labels)
    ranks = np.arange(len(labels)) - np.repeat(np.cumsum(counts) - counts, counts)
    progress = np.empty(len(labels))
    progress[by_class] = ranks / np.repeat(counts, counts)
    return shuffled[np.argsort(progress, kind="stable")]


def subset(split: Split, size: int) -> Split:
    """At most `size` examples, stratified, in the split's own order."""
    return split.take(np.sort(stratified_order(split.labels)[:size]))


def hold_out(dataset: Dataset, names: Sequence[str] = ("validation", "test")) -> Dataset:
    """Cuts from `train` each of the named splits that the dataset lacks."""
    if not dataset.train:
        raise InputError(f"{dataset.name} has only test images: there is nothing to train on.")
    missing = [name for name in names if name not in dataset.splits]
    if not missing:
        return dataset
    total, classes = len(dataset.train), len(dataset.class_names)
    if total < HELD_OUT_PARTS * classes:
        raise InputError(
            f"{dataset.name} has {total} training images in {classes} classes, too few to cut "
            f"{' and '.join(missing)} images from. That takes {HELD_OUT_PARTS} a class, "
            f"{HELD_OUT_PARTS * classes} in all: add images, or give the splits yourself."
        )
    size = min(total // HELD_OUT_PARTS, MAX_HELD_OUT)
    edges = total - size * np.arange(len(missing), 0, -1)
    parts = np.split(stratified_order(dataset.train.labels), edges)
    train, *held_out = (dataset.train.take(np.sort(part)) for part in parts)
    splits = dataset.splits | dict(zip(missing, held_out, strict=True))
    return replace(
        dataset, train=train, validation=splits.get("validation"), test=splits.get("test")
    )
