"""A record of which images a training run used. It holds no paths or pixels."""

from __future__ import annotations

import hashlib
import json
from collections import Counter
from dataclasses import dataclass, replace

import numpy as np

from aajax.data.dataset import Dataset, Split
from aajax.data.decoding.scale import PixelScale
from aajax.data.names import SPLITS, counted
from aajax.data.splits.copies import MAX_OFFICIAL_IMAGES, Limits, distinct, near_copies_of
from aajax.data.splits.hashes import hash_bytes
from aajax.data.splits.signatures import SIGNATURE
from aajax.errors import InputError

MAX_MISSING_SHARE = 0.1  # of a run's images. If more are gone, it is no longer the same data.

# The stored form is this prefix, the version and a newline, a SHA-256 checksum of all that follows,
# a line of JSON, and then the arrays that the JSON lists, as little-endian uint64.
_PREFIX = b"aajax manifest "
_VERSIONS = b"1", b"2"  # Version 1 has no signatures.
_CHECKSUM_SIZE = 32
_DTYPE = np.dtype("<u8")
# Arrays beside those of the splits.
_TRAINED_ON, _PIXELS, _LOADED, _GROUPS = "trained_on", "pixels", "loaded", "groups"
_INHERITED = "inherited_"  # before one of those names
_SIGNATURES = "signatures_{}"  # with the number of a run in `_limits`


@dataclass(frozen=True, eq=False)
class Manifest:
    """Which images are in each split of a training run.

    Example:
        >>> from aajax.data.load import load_dataset
        >>> dataset = load_dataset("demo")
        >>> manifest = Manifest.from_bytes(Manifest.of(dataset).to_bytes())
        >>> len(manifest.without_training_images(dataset.train + dataset.validation))
        1500
    """

    _class_names: tuple[str, ...]
    _image_shape: tuple[int, ...] | None
    _official_digests: tuple[str, ...]  # of the held-out splits, for one of the paper's datasets
    # A key is an image's hash plus its label. The arrays are:
    # - a split's name: the key of each of its images, in order;
    # - _TRAINED_ON and _PIXELS: hashes of the training files, and of their pixels;
    # - _LOADED: the key of each image before `hold_out`, plus a number for its split;
    # - _GROUPS, if the data has groups: hashes of the names of the training groups;
    # - _INHERITED + _TRAINED_ON, _PIXELS or _GROUPS: that array, for the runs that trained the
    #   model before this run;
    # - _SIGNATURES: those of a run's training images.
    _arrays: dict[str, np.ndarray]
    _limits: tuple[Limits, ...]  # of the pixels of this run, and of the runs before it
    is_table: bool  # whether the labels came from a table. Version 1 does not say.

    @classmethod
    def of(cls, dataset: Dataset, earlier: Manifest | None = None) -> Manifest:
        """Records the final splits of a run, as `hold_out` returned them.

        `earlier` is the record of the run whose model this one starts from.
        """
        train, hashes = dataset.train, _Hashes()
        arrays = {name: hashes.keys(split) for name, split in dataset.splits.items()}
        arrays[_LOADED] = _keys_by_split(dataset.as_loaded or dataset, hashes)
        if _has_files(train):
            arrays[_TRAINED_ON] = hashes.of(train)
            arrays[_PIXELS] = train.store.cheap_pixel_hashes(train.rows)
        else:
            arrays[_TRAINED_ON], arrays[_PIXELS] = np.empty(0, _DTYPE), hashes.of(train)
        if train.groups is not None:
            arrays[_GROUPS] = np.unique(train.groups)
        rows = (
            train.rows[:0] if dataset.official and len(train) > MAX_OFFICIAL_IMAGES else train.rows
        )
        signatures = [train.store.signatures(rows[distinct(train.store.copy_ids(rows))[0]])]
        if earlier:
            signatures += map(earlier._signatures, range(len(earlier._limits)))
            known = earlier._for_classes_of(dataset)
            arrays |= {_INHERITED + n: known._seen(n) for n in (_TRAINED_ON, _PIXELS, _GROUPS)}
        arrays |= {
            _SIGNATURES.format(run): each.view(_DTYPE) for run, each in enumerate(signatures)
        }
        limits = dataset.scale.limits, *(earlier._limits if earlier else ())
        held_out = filter(None, (dataset.validation, dataset.test)) if dataset.official else ()
        digests = tuple(map(_digest, held_out))
        is_table = dataset.spare_columns is not None
        return cls(dataset.class_names, dataset.image_shape, digests, arrays, limits, is_table)

    def to_bytes(self) -> bytes:
        header = {
            "class_names": self._class_names,
            "image_shape": self._image_shape,
            "official_digests": self._official_digests,
            "limits": self._limits,
            "is_table": self.is_table,
            "lengths": {name: len(array) for name, array in self._arrays.items()},
        }
        arrays = (array.astype(_DTYPE).tobytes() for array in self._arrays.values())
        body = b"".join([json.dumps(header).encode(), b"\n", *arrays])
        return b"".join([_PREFIX, _VERSIONS[-1], b"\n", hashlib.sha256(body).digest(), body])

    @classmethod
    def from_bytes(cls, content: bytes) -> Manifest:
        """Reads what `to_bytes` wrote. Raises an `InputError` if it is damaged."""
        damaged = InputError("The record of the run's images is damaged.")
        first_line, _, rest = content.partition(b"\n")
        version = first_line.removeprefix(_PREFIX)
        checksum, body = rest[:_CHECKSUM_SIZE], rest[_CHECKSUM_SIZE:]
        if version == first_line or hashlib.sha256(body).digest() != checksum:
            raise damaged
        if version not in _VERSIONS:
            raise InputError(
                "The record of the run's images is in a format that this aajax cannot read. "
                "Upgrade aajax."
            )
        try:
            line, _, values = body.partition(b"\n")
            header = json.loads(line)
            lengths, shape = header["lengths"], header["image_shape"]
            *parts, extra = np.split(np.frombuffer(values, _DTYPE), np.cumsum([*lengths.values()]))
            arrays = dict(zip(lengths, parts, strict=True))
            complete = all(len(arrays[name]) == lengths[name] for name in lengths)
            if extra.size or not complete or {"train", _TRAINED_ON, _PIXELS, _LOADED} - {*arrays}:
                raise ValueError("the arrays do not match their list")
            names, digests = tuple(header["class_names"]), tuple(header["official_digests"])
            stored = header["limits"] if version != b"1" else ()
            limits = tuple(PixelScale(limits=each and tuple(each)).limits for each in stored)
            if any(
                arrays[_SIGNATURES.format(run)].nbytes % SIGNATURE.itemsize
                for run in range(len(limits))
            ):
                raise ValueError("a signature is cut short")
            is_table = bool(header.get("is_table"))
            return cls(names, tuple(shape) if shape else None, digests, arrays, limits, is_table)
        except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
            raise damaged from None

    def without_training_images(
        self, split: Split, scale: PixelScale | None = None, near_copies: bool = True
    ) -> Split:
        """Drops every image that the run trained on, and every copy of one.

        An official held-out split of the run's own dataset stays whole, so that its score can be
        compared with published ones. The result may be empty.

        `scale` is that of `split`, if it is not the run's own. `near_copies` is as for `hold_out`.
        """
        if self._official_digests and _digest(split) in self._official_digests:
            return split
        if (files := self._seen(_TRAINED_ON)).size and _has_files(split):
            split = _without(split, _Hashes().of(split), files)
        if (pixels := self._seen(_PIXELS)).size:
            split = _without(split, split.store.pixel_hashes(split.rows), pixels)
        for run, limits in enumerate(self._limits if near_copies else ()):
            if split and (known := self._signatures(run)).size:
                own = scale.limits if scale else self._limits[0]
                split = split.take(np.flatnonzero(~near_copies_of(known, limits, split, own)))
        return split

    def without_training_groups(self, split: Split, unseen: Split) -> Split:
        """Drops the groups that the run trained on from `unseen`.

        `unseen` is `without_training_images(split)`. A group counts as trained on if it has the
        name of a training group, or if `split` has a training image in it.
        """
        if split.groups is None or unseen.groups is None:
            return unseen
        of_images = split.groups[~np.isin(split.rows, unseen.rows)]
        return _without(unseen, unseen.groups, np.concatenate([of_images, self._seen(_GROUPS)]))

    @property
    def has_groups(self) -> bool:
        return bool(self._seen(_GROUPS).size)

    @property
    def is_official(self) -> bool:
        """Whether the run trained on one of the paper's datasets."""
        return bool(self._official_digests)

    def for_fine_tuning(self, dataset: Dataset, near_copies: bool = True) -> Dataset:
        """Drops the run's training images and groups from the held-out splits of `dataset`.

        `near_copies` is as for `hold_out`.
        """
        known, splits, notes = self._for_classes_of(dataset), dataset.splits, dataset.notes
        for name, split in dataset.splits.items():
            if name == "train":
                continue
            unseen = known.without_training_images(split, dataset.scale, near_copies)
            splits[name] = known.without_training_groups(split, unseen)
            if not splits[name]:
                raise InputError(
                    f"The model in `weights` was trained on all {name} images of {dataset.name}, "
                    "or on images of the same groups, so their score would be too high. Give new "
                    f"images as the {name} split, or start from other weights."
                )
            if seen := len(split) - len(splits[name]):
                notes += (
                    f"Left out {counted(seen, f'{name} image')} that the starting model was "
                    "trained on, or that share a group with one.",
                )
        validation, test = splits.get("validation"), splits.get("test")
        return replace(dataset, validation=validation, test=test, notes=notes)

    def _seen(self, kind: str) -> np.ndarray:
        names = kind, _INHERITED + kind
        return np.concatenate([self._arrays.get(name, np.empty(0, _DTYPE)) for name in names])

    def _signatures(self, run: int) -> np.ndarray:
        return self._arrays[_SIGNATURES.format(run)].view(SIGNATURE)

    def _for_classes_of(self, dataset: Dataset) -> Manifest:
        """Forgets the groups if `dataset` has none of the run's classes.

        Such data is about something else, so its group 7 is not the run's group 7.
        """
        if not set(self._class_names).isdisjoint(dataset.class_names):
            return self
        arrays = {name: each for name, each in self._arrays.items() if not name.endswith(_GROUPS)}
        return replace(self, _arrays=arrays)

    def changed_splits(self, dataset: Dataset) -> list[str]:
        """Returns the names of the splits whose images or labels differ from the run's."""
        keys = {name: _Hashes().keys(split) for name, split in dataset.splits.items()}
        return [name for name in keys if not np.array_equal(keys[name], self._arrays.get(name, ()))]

    def restore(self, dataset: Dataset) -> Dataset | None:
        """Rebuilds the run's splits from data in which some files are now missing.

        Args:
            dataset: the data as `load_dataset` returns it now.

        Returns:
            The final splits, which need no `hold_out`. The training split has its original
            length, order and labels: another image of the same class takes the place of each
            missing one. Missing held-out images are dropped. None if the data has changed in any
            other way, or if too much of it is gone.
        """
        hashes = _Hashes()
        if dataset.class_names != self._class_names or not self._is_same_data(dataset, hashes):
            return None
        pool = _joined(list(dataset.splits.values()))
        keys = np.concatenate([hashes.keys(split) for split in dataset.splits.values()])
        found = {name: _find(self._arrays[name], keys) for name in SPLITS if name in self._arrays}
        lost = {name: int(np.sum(indices < 0)) for name, indices in found.items()}

        # A key is the image's hash plus its label, so this is the label of every training image.
        images = self._arrays[_TRAINED_ON if self._arrays[_TRAINED_ON].size else _PIXELS]
        labels = self._arrays["train"] - images
        train = found["train"]
        for label in np.unique(labels[train < 0]):
            gaps, others = (train < 0) & (labels == label), train[(train >= 0) & (labels == label)]
            if not others.size and dataset.multi_label:  # Few images share all their labels.
                others = train[train >= 0]
            if not others.size:
                return None
            train[gaps] = np.resize(others, np.count_nonzero(gaps))
        splits = {name: pool.take(indices[indices >= 0]) for name, indices in found.items()}
        if not all(splits.values()):
            return None
        shape = self._image_shape
        return replace(
            dataset,
            image_shape=(shape[0], shape[1]) if shape else None,
            train=splits["train"],
            validation=splits.get("validation"),
            test=splits.get("test"),
            notes=dataset.notes + _describe_losses(lost),
        )

    def _is_same_data(self, dataset: Dataset, hashes: _Hashes) -> bool:
        """Returns whether this is the run's data, apart from a few missing files."""
        before = self._arrays[_LOADED]
        missing = len(before) - sum(map(len, dataset.splits.values()))
        allowed = max(MAX_MISSING_SHARE * len(before), 1) if _has_files(dataset.train) else 0
        if not 0 <= missing <= allowed:
            return False
        return Counter(_keys_by_split(dataset, hashes).tolist()) <= Counter(before.tolist())


class _Hashes:
    """Hashes each image's file, or its pixels if it has no file. No image is read twice."""

    def __init__(self) -> None:
        self._known: dict[object, np.ndarray] = {}  # a store's hashes by row, or 0 if not read

    def of(self, split: Split) -> np.ndarray:
        store, known = split.store, self._known.get(split.store, np.empty(0, _DTYPE))
        known = np.pad(known, (0, max(split.rows.max(initial=0) + 1 - len(known), 0)))
        rows = split.rows[known[split.rows] == 0]
        known[rows] = store.file_hashes(rows) if _has_files(split) else store.pixel_hashes(rows)
        self._known[store] = known
        return known[split.rows]

    def keys(self, split: Split) -> np.ndarray:
        """Returns a key for each example, which identifies its image and its label."""
        if split.labels.ndim == 1:
            return self.of(split) + split.labels.astype(_DTYPE)
        rows = np.packbits(split.labels.astype(bool), axis=1)
        return self.of(split) + np.array([hash_bytes(row.tobytes()) for row in rows], _DTYPE)


def _keys_by_split(dataset: Dataset, hashes: _Hashes) -> np.ndarray:
    return np.concatenate(
        [
            hashes.keys(split) + np.uint64(SPLITS.index(name) << 32)
            for name, split in dataset.splits.items()
        ]
    )


def _has_files(split: Split) -> bool:
    return split.store.file_hashes(split.rows[:0]) is not None


def _digest(split: Split) -> str:
    return split.store.digest(split.rows).hex()


def _without(split: Split, hashes: np.ndarray, unwanted: np.ndarray) -> Split:
    return split.take(np.flatnonzero(~np.isin(hashes, unwanted)))


def _joined(splits: list[Split]) -> Split:
    store = splits[0].store
    if any(split.store is not store for split in splits):
        return sum(splits[1:], splits[0])
    rows = np.concatenate([split.rows for split in splits])
    return replace(sum(splits[1:], splits[0]), store=store, rows=rows)


def _find(wanted: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Returns the position in `keys` of each wanted key, or -1."""
    order = np.argsort(keys, kind="stable")
    positions = order[np.searchsorted(keys[order], wanted).clip(max=len(keys) - 1)]
    return np.where(keys[positions] == wanted, positions, -1)


def _describe_losses(lost: dict[str, int]) -> tuple[str, ...]:
    return tuple(
        f"Replaced {counted(count, 'missing training image')} with others of the same class."
        if name == "train"
        else f"Left {counted(count, f'missing {name} image')} out of the scores."
        for name, count in lost.items()
        if count
    )
