"""Copies of an image. A score on images that the model has trained on would be too high."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from aajax.data.dataset import Dataset, Split
from aajax.data.decoding.measurement import white_of
from aajax.data.decoding.parallel import thread_map
from aajax.data.names import counted
from aajax.data.splits.groups import linked
from aajax.data.splits.near_copies import CROWD, Pairs
from aajax.data.splits.signatures import signatures_of
from aajax.errors import InputError

# The paper's datasets keep their copies. We count and record them, unless that means opening all
# of ImageNet.
MAX_OFFICIAL_IMAGES = 100_000
_MAX_LOOK_ALIKES = 32  # in one group
_MIN_GROUPS_IN_A_CLASS = 5

Limits = tuple[float, float] | None  # as in `PixelScale`


class Likeness(NamedTuple):
    copies: dict[str, np.ndarray]  # as `copy_ids`, but near copies have the same id too
    look_alikes: np.ndarray  # an id for each training image, which its look-alikes share


# For a training split: the held-out splits that it was last compared with, and the result.
_compared: WeakKeyDictionary[Split, tuple[object, Likeness]] = WeakKeyDictionary()


def copy_ids(dataset: Dataset) -> dict[str, np.ndarray]:
    """Returns an id for each image of each split. Copies have the same id."""
    return {name: split.store.copy_ids(split.rows) for name, split in dataset.splits.items()}


def distinct(ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns where each id first occurs, in order, and for each image its place in that list.

    So nothing that follows depends on the values of the ids.
    """
    _, first, inverse = np.unique(ids, return_index=True, return_inverse=True)
    return np.unique(first[inverse], return_inverse=True)


def likeness(dataset: Dataset) -> Likeness:
    """Finds near copies and look-alikes. A second call for the same splits costs nothing."""
    held_out = dataset.validation, dataset.test
    if dataset.train not in _compared or _compared[dataset.train][0] != held_out:
        _compared[dataset.train] = held_out, _likeness(dataset)
    return _compared[dataset.train][1]


def _likeness(dataset: Dataset) -> Likeness:
    splits = dataset.splits
    # In this order, a file is opened once for both.
    signatures = np.concatenate([split.store.signatures(split.rows) for split in splits.values()])
    first, image = distinct(np.concatenate(list(copy_ids(dataset).values())))
    pairs = Pairs.among(signatures[first])
    class_size = len(dataset.train) // len(dataset.class_names)
    limit = min(max(class_size // _MIN_GROUPS_IN_A_CLASS, CROWD), _MAX_LOOK_ALIKES)
    copies = pairs.copies()
    ids = np.split(copies[image], np.cumsum(list(map(len, splits.values())))[:-1])
    look_alikes = linked(copies, pairs.look_alikes(limit))[image[: len(dataset.train)]]
    return Likeness(dict(zip(splits, ids, strict=True)), look_alikes)


def shared_ids(*splits: Split) -> list[np.ndarray]:
    """Returns an id for each image of each split, which its copies and near copies share.

    Unlike `likeness`, it takes splits from different sources. It decodes every image.
    """
    first, image = distinct(np.concatenate([each.store.pixel_hashes(each.rows) for each in splits]))
    signatures = np.concatenate([each.store.signatures(each.rows) for each in splits])
    ids = Pairs.among(signatures[first]).copies()[image]
    return np.split(ids, np.cumsum(list(map(len, splits)))[:-1])


def near_copies_of(known: np.ndarray, limits: Limits, split: Split, own: Limits) -> np.ndarray:
    """Returns a mask of the images in `split` that are near copies of those with these signatures.

    `limits` are of the scale on which the signatures were made, and `own` of that of `split`.
    """
    first, image = distinct(split.store.copy_ids(split.rows))
    store, rows = split.store, split.rows[first]
    if limits and own and limits != own:

        def rescaled(row: int) -> np.ndarray:
            small = store.thumbnail(row)
            values = own[0] + small.pixels * np.float64(own[1] - own[0]) / white_of(
                small.pixels.dtype
            )
            pixels = (values - limits[0]) / (limits[1] - limits[0])
            return signatures_of([small._replace(pixels=pixels.clip(0, 1))])

        signatures = np.concatenate(list(thread_map(rescaled, rows.tolist())))
    else:
        signatures = store.signatures(rows)
    ids = Pairs.among(np.concatenate([known, signatures])).copies()
    return np.isin(ids[len(known) :], ids[: len(known)])[image]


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
