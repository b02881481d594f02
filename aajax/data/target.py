"""The target: photos from where a model will be used, of which few or none have a label."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from aajax.data.batches.stream import channel_statistics
from aajax.data.classes import evaluation_split
from aajax.data.dataset import NONE, UNKNOWN, Dataset, Split, Store, joined
from aajax.data.decoding.picture import Picture, to_array, to_picture, with_channels
from aajax.data.load import Data, load_dataset
from aajax.data.names import counted, printable, some
from aajax.data.options import NO_CLASS, DataOptions, LoadOptions, TableOptions
from aajax.data.sources import unlabeled
from aajax.data.splits.copies import shared_ids
from aajax.errors import InputError
from aajax.options import Kind, option


@dataclass(frozen=True, kw_only=True)
class TargetOptions(DataOptions):
    """The target: photos from where the model will be used (needs pretrained weights)."""

    target: Any = option(
        "such photos, without labels: folders, which are searched with their subfolders, image "
        "files, or an .npz or .npy file. In Python also an NHWC array or a list of arrays",
        Kind(lambda _, value: value, {"action": "extend", "nargs": "+", "metavar": "PATH"}),
    )
    target_labels: Data | None = option(
        "such photos with labels, in any form that `data` takes. Some classes may be missing, "
        "and a row of a table may have an empty label",
        Kind(lambda _, value: value, {"metavar": "DATASET"}),
    )

    @property
    def has_target(self) -> bool:
        return self.target is not None or self.target_labels is not None


@dataclass(frozen=True, eq=False)
class Target:
    """The photos of both options, each once.

    Attributes:
        photos: with the channels, pixel scale and classes of the dataset, and `UNKNOWN` where there
            is no label. They are in the order of their hashes, so their names do not matter. If
            the labels come with groups, each other photo is a group of its own.
        fingerprint: a hash of their pixels, labels and groups.
        notes: as in `Dataset`.
        labeled_as_given: those with a label, as `evaluate` would read them again.
    """

    photos: Split
    fingerprint: str
    notes: tuple[str, ...] = ()
    labeled_as_given: Split | None = None

    @property
    def labeled(self) -> Split:
        return self.photos.take(np.flatnonzero(self.photos.labels != UNKNOWN))

    @property
    def unlabeled(self) -> Split:
        return self.photos.take(np.flatnonzero(self.photos.labels == UNKNOWN))


def load_target(options: TargetOptions, dataset: Dataset) -> Target | None:
    """Loads the target that the options name, if they name one. Every photo is decoded once.

    Copies and near copies of the validation and test images of `dataset` are left out. So a run
    that trains on the target passes its final splits, as `hold_out` returns them. Unlabeled copies
    of training images are left out too, because they would hide how the target differs.
    """
    if not options.has_target:
        return None
    if not getattr(options, "weights", True):  # A command has that option from another group.
        raise InputError(
            f"`{'target_labels' if options.target is None else 'target'}` needs a pretrained "
            'model. Pass one as `weights`, such as `weights="timm/resnet18.a1_in1k"`'
        )
    if dataset.multi_label:
        raise InputError(
            f"the images of {dataset.name} can have several labels, and `target` and "
            "`target_labels` need one class for each image. Leave them out."
        )
    parts, notes, as_given = [], [], None
    for name, own, split in _read(options, dataset):
        with _errors_in(name):
            parts.append(_with_channels_of(dataset, split, own.channels))
            split.store.check(split.rows)
        if name == "target_labels":
            as_given = split.take(np.flatnonzero(split.labels != UNKNOWN))
        if own.skipped:
            files = counted(len(own.skipped), "unreadable target file")
            notes.append(f"Skipped {files}: {some(own.skipped, 1)}.")
    photos = _each_once(parts)
    ids, *theirs = shared_ids(photos, *dataset.splits.values())
    is_copy = np.zeros(len(photos), bool)
    for name, own_ids in zip(dataset.splits, theirs, strict=True):
        is_copy |= np.isin(ids, own_ids) & ((photos.labels == UNKNOWN) | (name != "train"))
    copies = f"copies of images of {dataset.name}"
    if is_copy.all():
        raise InputError(
            f"all target photos are {copies}, which are trained on or scored already. Give other "
            "photos, or take these out of `data`."
        )
    if is_copy.any():
        notes.append(f"Left out {counted(int(is_copy.sum()), 'target photo')}: {copies}.")
    photos = photos.take(np.flatnonzero(~is_copy))
    content = photos.store.pixel_hashes(photos.rows), photos.labels, photos.groups
    digest = hashlib.sha256(b"".join(each.tobytes() for each in content if each is not None))
    return Target(photos, digest.hexdigest()[:16], tuple(notes), as_given)


def _read(options: TargetOptions, dataset: Dataset) -> Iterator[tuple[str, Dataset, Split]]:
    """Yields an option's name, a dataset that it gave, and that dataset's photos."""
    scale = dataset.scale
    if dataset.train and not scale.limits:  # The mean shows if deeper photos are nearly black.
        scale = replace(scale, mean=255 * max(channel_statistics(dataset.train)[0]))
    keywords: dict[str, Any] = {
        "scale": scale,
        "bands": None if dataset.channels in (1, 3) else dataset.channels,
        "skip_unreadable": options.skip_unreadable,
        "data_dir": options.data_dir,
    }
    if options.target_labels is not None:
        table = replace(TableOptions(**options.given(TableOptions)), split_column=NONE)
        with _errors_in("target_labels"):
            own = load_dataset(
                options.target_labels, remembered=table, keeps_unlabeled=True, **keywords
            )
            split = _in_classes_of(dataset, own)
        yield "target_labels", own, split
    if options.target is not None:
        with _errors_in("target"):
            parts = unlabeled.load(options.target, LoadOptions(**keywords))
        for own in parts:
            yield "target", own, replace(own.train, labels=np.full_like(own.train.labels, UNKNOWN))


@contextmanager
def _errors_in(name: str) -> Iterator[None]:
    """The sources of data speak of `data`, which here is the option with this name."""
    try:
        yield
    except InputError as error:
        message = str(error).replace("`data`", f"`{name}`").replace('`data="', f'`{name}="')
        prefix = "" if message.startswith(f"`{name}") else f"`{name}`: "
        raise InputError(printable(prefix + message)) from None


def _in_classes_of(dataset: Dataset, own: Dataset) -> Split:
    """Returns all splits of `own` as one, with labels that index the classes of `dataset`."""
    photos = joined(list(own.splits.values()))
    names = tuple(dataset.class_names[0] if n == NO_CLASS else n for n in own.class_names)
    # A table's classes are in no known order, so numbers cannot stand for them.
    columns = own.spare_columns if dataset.spare_columns is None else ()
    whole = Dataset(own.name, names, own.channels, None, photos, spare_columns=columns)
    labels = evaluation_split(whole, dataset.class_names).labels
    labels[np.array([name == NO_CLASS for name in own.class_names])[photos.labels]] = UNKNOWN
    return replace(photos, labels=labels)


def _each_once(parts: list[Split]) -> Split:
    """Joins the parts. A photo that is there with and without a label keeps its label."""
    photos = joined(parts)
    hashes, labels = photos.store.pixel_hashes(photos.rows), photos.labels
    if (groups := parts[0].groups) is not None:
        photos = replace(photos, groups=np.concatenate([groups, hashes[len(groups) :]]))
    order = np.lexsort((-labels, hashes))
    hashes, labels = hashes[order], labels[order]
    is_repeat = (hashes[1:] == hashes[:-1]) & ((labels[1:] == labels[:-1]) | (labels[1:] < 0))
    return photos.take(order[np.append(True, ~is_repeat)])


def _with_channels_of(dataset: Dataset, split: Split, channels: int) -> Split:
    if channels == dataset.channels:
        return split
    if {channels, dataset.channels} != {1, 3}:
        raise InputError(
            f"the photos have {counted(channels, 'channel')}, and the images of {dataset.name} "
            f"have {dataset.channels}. Save both in the same way."
        )
    return replace(split, store=_ConvertedStore(split.store, dataset.channels))


class _ConvertedStore(Store):
    """Gray images as RGB, or RGB images as gray."""

    def __init__(self, store: Store, channels: int):
        self._store, self._channels = store, channels

    def open(self, row: int, detail: int | None = None) -> Picture:
        return to_picture(with_channels(to_array(self._store.open(row, detail)), self._channels))

    def digest(self, rows: np.ndarray) -> bytes:
        return self._store.digest(rows)
