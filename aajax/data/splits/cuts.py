"""Choosing the images to train on and to score. No choice depends on a run's seed."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from aajax.data.batches.balance import strata
from aajax.data.dataset import Dataset, Split
from aajax.data.names import counted, some
from aajax.data.splits.copies import (
    MAX_OFFICIAL_IMAGES,
    copy_ids,
    describe_copies,
    distinct,
    drop_held_out_copies,
    likeness,
)
from aajax.data.splits.groups import assign_groups, linked
from aajax.errors import InputError

HELD_OUT_PARTS = 5  # A split that we cut takes a fifth of the training images.
MAX_HELD_OUT = 10_000  # the most images in a split that we cut
IMAGES_A_CLASS, _EVEN_SAMPLE = 24, (256, 1024)  # in an even sample; its least and largest size

# An image with this many times the usual number of copies, such as a blank frame, is never held
# out, because it would dominate the score.
_MANY_COPIES = 10
_TO_IGNORE_SPLITS = ' To ignore the splits in the table, pass `split_column="none"`.'


def fixed_permutation(count: int) -> np.ndarray:
    # RandomState, unlike Generator, promises the same numbers in every NumPy release.
    return np.random.RandomState(0).permutation(count)


def stratified_order(labels: np.ndarray) -> np.ndarray:
    """Returns a fixed shuffle in which any run of neighbors has the classes in proportion.

    It begins with one image of every class.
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
    return split.take(np.sort(stratified_order(strata(split.labels))[:size]))


def even_sample(split: Split) -> Split:
    """Returns enough examples to show how a split looks, with each class as often as it can."""
    order = fixed_permutation(len(split))
    classes, ranks = strata(split.labels)[order], np.empty(len(split), int)
    for label in (present := np.unique(classes)):
        ranks[classes == label] = np.arange(np.sum(classes == label))
    count = np.clip(IMAGES_A_CLASS * len(present), *_EVEN_SAMPLE)
    return split.take(np.sort(order[np.argsort(ranks, kind="stable")[:count]]))


def hold_out(
    dataset: Dataset,
    names: Sequence[str] = ("validation", "test"),
    cuts_test: bool = True,
    near_copies: bool = True,
) -> Dataset:
    """Returns the final splits for a training run or a search.

    Each split in `names` that the dataset lacks is cut from the training images. No image and
    no group ends up in two splits, except that the paper's datasets keep their copies. Images that
    only look alike stay on one side of a cut.

    Without `cuts_test`, the images that would be cut for the test stay training images, and the
    validation images are the same as with it.

    Without `near_copies`, only images with the same pixels are copies. Older runs were cut so.
    """
    if not dataset.train:
        advice = "" if dataset.spare_columns is None else _TO_IGNORE_SPLITS
        raise InputError(
            f"{dataset.name} has only {' and '.join(dataset.splits)} images, so there is nothing "
            f"to train on.{advice}"
        )
    result = replace(dataset, as_loaded=dataset.as_loaded or dataset)
    is_first_call = dataset.as_loaded is None  # Later calls must not repeat the notes.
    if dataset.official:
        is_counted = is_first_call and len(dataset.train) <= MAX_OFFICIAL_IMAGES
        if is_counted and (notes := describe_copies(dataset, copy_ids(dataset))):
            result = _with_notes(result, *notes, "The official splits are kept as they are.")
        return _cut(result, names, np.arange(len(dataset.train)))
    ids, look_alikes = likeness(dataset) if near_copies else (copy_ids(dataset), None)
    notes = describe_copies(dataset, ids) if is_first_call else ()
    result = drop_held_out_copies(_with_notes(result, *notes), ids)
    if notes and len(np.unique(ids["train"])) < len(dataset.train):
        is_cut = any(name not in result.splits for name in names)
        fate = "stay together in one split" if is_cut else "are all trained on"
        result = _with_notes(result, f"Copies among the training images {fate}.")
    # Look-alikes would chain the user's groups together, and they are no reason for a refusal.
    if look_alikes is not None and dataset.train.groups is None:
        with suppress(InputError):
            result, names = _cut(result, names, look_alikes, cuts_test), ()
    result = _cut(result, names, ids["train"], cuts_test)
    _refuse_splits_without_labels(result)
    return _with_notes(result, *_describe_cut(result, dataset)) if is_first_call else result


def _with_notes(dataset: Dataset, *notes: str) -> Dataset:
    return replace(dataset, notes=dataset.notes + notes)


def _cut(
    dataset: Dataset, names: Sequence[str], ids: np.ndarray, cuts_test: bool = True
) -> Dataset:
    """Cuts the missing splits. Training images with the same id or group stay together."""
    missing = [name for name in names if name not in dataset.splits]
    if not missing:
        return dataset
    is_plain = dataset.train.groups is None and not dataset.multi_label
    spares_test = not cuts_test and missing[-1] == "test"
    try:
        parts = (_parts_of_images if is_plain else _parts_of_groups)(dataset, missing, ids)
    except InputError:
        if not spares_test or dataset.train.groups is None:
            raise
        return _cut(dataset, missing[:-1], ids)  # Two groups are enough without a test.
    if spares_test:
        parts[parts == len(missing)] = 0
        missing.pop()
    splits = dataset.splits | {
        name: dataset.train.take(np.flatnonzero(parts == part))
        for part, name in enumerate(["train", *missing])
    }
    return replace(
        dataset, train=splits["train"], validation=splits.get("validation"), test=splits.get("test")
    )


def _parts_of_groups(dataset: Dataset, missing: Sequence[str], ids: np.ndarray) -> np.ndarray:
    train = dataset.train
    together = ids if train.groups is None else linked(ids, train.groups)
    first, group = distinct(together)
    share = min(1 / HELD_OUT_PARTS, MAX_HELD_OUT / len(train))
    parts = assign_groups(train.labels, group, [1 - share * len(missing), *[share] * len(missing)])
    held_out = (train.take(np.flatnonzero(parts == part + 1)) for part in range(len(missing)))
    # A model that always gives the same answer would be perfect on a split with one class.
    if all(np.count_nonzero(part.class_counts(0)) > 1 for part in held_out):
        return parts
    cut = f"to cut {' and '.join(missing)} images of at least two classes from"
    if train.groups is None:
        raise InputError(
            f"{dataset.name} has {len(first):,} different training images, which is too few {cut}. "
            "Add images, or give the splits yourself."
        )
    joined = ", once groups that share an image are joined" * (len(first) < len(set(train.groups)))
    raise InputError(
        f"{dataset.name} has {counted(len(first), 'group')} of training images{joined}, which is "
        f"too few {cut}. A class needs to be in {len(missing) + 1} groups for that. Add groups, or "
        'pass `group_column="none"` if the images of a group are no more alike than others.'
    )


def _parts_of_images(dataset: Dataset, missing: Sequence[str], ids: np.ndarray) -> np.ndarray:
    labels, classes = dataset.train.labels, len(dataset.class_names)
    _, first, group = np.unique(ids, return_index=True, return_inverse=True)
    originals = first[group]  # for each image, the first image that is equal to it
    parts = _assign(labels, len(missing))
    divides_copies = (parts != parts[originals]).any()
    if divides_copies:
        parts = _assign_copies(labels, originals, len(missing))
    count = len(first) if divides_copies else len(labels)
    if count < HELD_OUT_PARTS * classes or len(np.unique(parts)) <= len(missing):
        raise InputError(
            f"{dataset.name} has {count} {'different ' if divides_copies else ''}training images "
            f"in {classes} classes, which is too few to cut {' and '.join(missing)} images from. "
            f"That needs {HELD_OUT_PARTS} for each class. Add images, or give the splits yourself."
        )
    return parts


def _refuse_splits_without_labels(dataset: Dataset) -> None:
    for name, split in dataset.splits.items():
        if dataset.multi_label and not split.labels.any():
            raise InputError(f"No {name} image of {dataset.name} has a label.")


def _describe_cut(dataset: Dataset, uncut: Dataset) -> tuple[str, ...]:
    """Returns notes on the groups of each split, and on classes that a cut split did not get."""
    notes = []
    if dataset.train.groups is not None:
        sizes = (
            f"{len(np.unique(split.groups)):,} in {name}"
            for name, split in dataset.splits.items()
            if split.groups is not None
        )
        notes.append(f"Each group is in only one split: {', '.join(sizes)}.")
    for name, split in dataset.splits.items():
        absent = np.flatnonzero(split.class_counts(len(dataset.class_names)) == 0)
        if name not in uncut.splits and absent.size:
            notes.append(
                f"The {name} scores leave out {some(dataset.class_names[at] for at in absent)}, "
                f"with too few {'images' if split.groups is None else 'groups'} to hold any out."
            )
    return tuple(notes)


def _assign(labels: np.ndarray, held_out: int) -> np.ndarray:
    """Returns each example's part: 0 for training, and 1 to `held_out` for the others."""
    size = min(len(labels) // HELD_OUT_PARTS, MAX_HELD_OUT)
    sizes = [len(labels) - held_out * size] + [size] * held_out
    parts = np.empty(len(labels), np.int8)
    parts[stratified_order(labels)] = np.repeat(np.arange(held_out + 1), sizes)
    return parts


def _assign_copies(labels: np.ndarray, originals: np.ndarray, held_out: int) -> np.ndarray:
    """Like `_assign`, but each copy goes to the same part as its original."""
    candidates, sizes = np.unique(originals, return_counts=True)
    candidates = candidates[sizes <= _MANY_COPIES * np.median(sizes)]
    parts = np.zeros(len(labels), np.int8)
    parts[candidates] = _assign(labels[candidates], held_out)
    # A class whose images are all copies from other classes still needs a training image.
    for label in np.setdiff1d(labels, labels[parts[originals] == 0]):
        parts[originals[np.argmax(labels == label)]] = 0
    return parts[originals]
