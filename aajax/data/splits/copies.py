"""Copies of an image. A score on images that the model has trained on would be too high."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from aajax.data.dataset import Dataset
from aajax.data.names import counted
from aajax.errors import InputError


def copy_ids(dataset: Dataset) -> dict[str, np.ndarray]:
    """Returns an id for each image of each split. Copies have the same id."""
    return {name: split.store.copy_ids(split.rows) for name, split in dataset.splits.items()}


def describe_copies(dataset: Dataset, ids: Mapping[str, np.ndarray]) -> tuple[str, ...]:
    """Returns a note that says how many copies there are, or nothing if there are none."""
    everything = np.concatenate(list(ids.values()))
    _, first, group = np.unique(everything, return_index=True, return_inverse=True)
    count = len(everything) - len(first)
    if not count:
        return ()
    labels = np.concatenate([split.labels for split in dataset.splits.values()])
    verb = "is a copy of another image" if count == 1 else "are copies of other images"
    note = f"{count:,} of the {len(everything):,} images {verb}"
    differs = labels != labels[first][group]
    if conflicts := np.count_nonzero(differs.reshape(len(labels), -1).any(axis=1)):
        note += f", {conflicts:,} of them with a different class"
    return (f"{note}.",)


def drop_held_out_copies(dataset: Dataset, ids: Mapping[str, np.ndarray]) -> Dataset:
    """Drops held-out copies of training images, and validation copies of test images.

    The test split keeps what it shares with validation, so that its score is the same with or
    without a validation split.
    """
    splits, notes, ids = dataset.splits, list(dataset.notes), dict(ids)
    for name, other in (("test", "train"), ("validation", "train"), ("validation", "test")):
        if name not in splits or other not in splits:
            continue
        kept = np.flatnonzero(~np.isin(ids[name], ids[other]))
        if other == "train" and not kept.size:
            raise InputError(
                f"All {name} images of {dataset.name} are copies of training images, so a score "
                f"on them would mean nothing. Remove that split, and aajax will cut one from the "
                "training images."
            )
        if dropped := len(splits[name]) - len(kept):
            notes.append(
                f"Left {counted(dropped, f'{name} image')} out of the scores, because the "
                f"{other} split has the same {'image' if dropped == 1 else 'images'}."
            )
            splits[name], ids[name] = splits[name].take(kept), ids[name][kept]
    validation, test = splits.get("validation") or None, splits.get("test")
    return replace(dataset, validation=validation, test=test, notes=tuple(notes))
