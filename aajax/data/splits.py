"""Choosing the images to train on and to score. No choice depends on a run's seed."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from aajax.data.copies import copy_ids, describe_copies, drop_held_out_copies
from aajax.data.dataset import Dataset, Split
from aajax.data.names import printable, some
from aajax.errors import InputError

HELD_OUT_PARTS = 5  # A split that we cut takes a fifth of the training images...
MAX_HELD_OUT = 10_000  # ...but no more than this.

# The paper's datasets keep their copies. We count them, unless that means opening all of ImageNet.
_MAX_COUNTED_IMAGES = 100_000
# An image with this many times the usual number of copies, such as a blank frame, is never held
# out, because it would dominate the score.
_MANY_COPIES = 10


def fixed_permutation(count: int) -> np.ndarray:
    # RandomState, unlike Generator, promises the same numbers in every NumPy release.
    return np.random.RandomState(0).permutation(count)


def stratified_order(labels: np.ndarray) -> np.ndarray:
    """Returns a fixed shuffle in which every stretch has the classes in proportion.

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
    """Returns a stratified sample of at most `size` examples, in the split's own order."""
    return split.take(np.sort(stratified_order(split.labels)[:size]))


def hold_out(dataset: Dataset, names: Sequence[str] = ("validation", "test")) -> Dataset:
    """Returns the final splits for a training run or a search.

    Each split in `names` that the dataset lacks is cut from the training images. No image ends
    up in two splits, except in the paper's datasets, whose copies stay where they are.
    """
    if not dataset.train:
        raise InputError(f"{dataset.name} has only test images, so there is nothing to train on.")
    result = replace(dataset, as_loaded=dataset.as_loaded or dataset)
    if dataset.official and len(dataset.train) > _MAX_COUNTED_IMAGES:
        return _cut(result, names, np.arange(len(dataset.train)))
    ids = copy_ids(dataset)
    notes = () if dataset.as_loaded else describe_copies(dataset, ids)
    if dataset.official:
        notes += ("The official splits are kept as they are.",) if notes else ()
        result = replace(result, notes=dataset.notes + notes)
        return _cut(result, names, np.arange(len(dataset.train)))
    result = drop_held_out_copies(replace(result, notes=dataset.notes + notes), ids)
    if notes and len(np.unique(ids["train"])) < len(dataset.train):
        is_cut = any(name not in result.splits for name in names)
        note = "Copies among the training images " + (
            "stay together in one split." if is_cut else "are all trained on."
        )
        result = replace(result, notes=(*result.notes, note))
    return _cut(result, names, ids["train"])


def evaluation_split(dataset: Dataset, class_names: Sequence[str]) -> Split:
    """Returns the split to score a trained model on, with labels that index `class_names`.

    That is the test split, or else validation, or else train. Classes are matched by name. If the
    model's classes are words, numbered classes (as in CIFAR-10.1) are positions in that list.
    """
    *_, split = dataset.splits.values()
    known = {printable(name): index for index, name in enumerate(class_names)}
    if not any(name.isdecimal() for name in class_names):
        known |= {str(index): index for index in range(len(class_names))}
    if unknown := [name for name in dataset.class_names if name not in known]:
        raise InputError(
            f"{dataset.name} has classes that the model was not trained on: {some(unknown)}. "
            f"The model's classes are {some(class_names)}."
        )
    indices = np.array([known[name] for name in dataset.class_names], np.int32)
    return replace(split, labels=indices[split.labels])


def _cut(dataset: Dataset, names: Sequence[str], groups: np.ndarray) -> Dataset:
    """Cuts the missing splits. Training images with the same value in `groups` stay together."""
    missing = [name for name in names if name not in dataset.splits]
    if not missing:
        return dataset
    labels, classes = dataset.train.labels, len(dataset.class_names)
    _, first, group = np.unique(groups, return_index=True, return_inverse=True)
    leaders = first[group]  # the first image of each image's group
    parts = _assign(labels, len(missing))
    is_mixed = (parts != parts[leaders]).any()
    if is_mixed:
        parts = _assign_groups(labels, leaders, len(missing))
    count = len(first) if is_mixed else len(labels)
    if count < HELD_OUT_PARTS * classes or len(np.unique(parts)) <= len(missing):
        raise InputError(
            f"{dataset.name} has {count} {'different ' if is_mixed else ''}training images in "
            f"{classes} classes, which is too few to cut {' and '.join(missing)} images from. "
            f"That needs {HELD_OUT_PARTS} for each class. Add images, or give the splits yourself."
        )
    splits = dataset.splits | {
        name: dataset.train.take(np.flatnonzero(parts == part))
        for part, name in enumerate(["train", *missing])
    }
    return replace(
        dataset, train=splits["train"], validation=splits.get("validation"), test=splits.get("test")
    )


def _assign(labels: np.ndarray, held_out: int) -> np.ndarray:
    """Returns each example's part: 0 for training, and 1 to `held_out` for the others."""
    size = min(len(labels) // HELD_OUT_PARTS, MAX_HELD_OUT)
    sizes = [len(labels) - held_out * size] + [size] * held_out
    parts = np.empty(len(labels), np.int8)
    parts[stratified_order(labels)] = np.repeat(np.arange(held_out + 1), sizes)
    return parts


def _assign_groups(labels: np.ndarray, leaders: np.ndarray, held_out: int) -> np.ndarray:
    """Like `_assign`, but only the leaders are divided, and every example follows its leader."""
    candidates, sizes = np.unique(leaders, return_counts=True)
    candidates = candidates[sizes <= _MANY_COPIES * np.median(sizes)]
    parts = np.zeros(len(labels), np.int8)
    parts[candidates] = _assign(labels[candidates], held_out)
    # A class whose images are all copies from other classes still needs a training image.
    for label in np.setdiff1d(labels, labels[parts[leaders] == 0]):
        parts[leaders[np.argmax(labels == label)]] = 0
    return parts[leaders]
