"""The one dataset type that every source of images is loaded into."""

from __future__ import annotations

import hashlib
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from aajax.data.decoding.parallel import THREADS_PER_PROCESS, prefetch
from aajax.data.decoding.picture import Picture, to_array, to_picture
from aajax.data.decoding.scale import EIGHT_BITS, PixelScale
from aajax.data.names import printable
from aajax.data.splits.hashes import hash_pixels, hash_rows
from aajax.data.splits.signatures import DETAIL, MIN_SIDE, SIGNATURE, Thumbnail, signatures_of
from aajax.data.waiting import reported
from aajax.distributed.devices import CORES

NONE = "none"  # as the name of a column: there is no such column, whatever the headers say
UNKNOWN = -1  # the label of a target photo that has none
MIN_IMAGES_FOR_PROCESSES = 20_000  # Starting worker processes takes seconds.
_SIGNED_AT_ONCE = 32


class Examples(NamedTuple):
    images: np.ndarray  # NHWC: uint8, uint16 from 0 to 65535, or float32 from 0 to 1
    labels: np.ndarray  # int32: N classes, or (N, classes) of 0 and 1 for several labels an image


class Store(ABC):
    """Numbered images, wherever they are kept.

    Any number of threads may read at once. A store that decodes its images must be picklable,
    because worker processes get a copy of it.
    """

    shape: tuple[int, ...] | None = None
    """The height, width and channels of every image, if they are held decoded."""

    @abstractmethod
    def open(self, row: int, detail: int | None = None) -> Picture:
        """Returns one image. With `detail` it may be shrunk, but no side gets shorter than that."""

    @abstractmethod
    def digest(self, rows: np.ndarray) -> bytes:
        """Returns one hash of all these images. It needs no decoding and ignores their paths."""

    def check(self, rows: np.ndarray) -> None:  # noqa: B027
        """Raises now the `InputError` that `open` would raise later for one of these images."""

    def read(self, rows: np.ndarray) -> np.ndarray:
        """Returns images of one size as an NHWC array."""
        return np.stack([to_array(self.open(row)) for row in rows])

    def pixel_hashes(self, rows: np.ndarray) -> np.ndarray:
        """Returns a uint64 hash of the decoded pixels of each image."""
        return hash_rows(lambda row: hash_pixels(to_array(self.open(row))), rows)

    def cheap_pixel_hashes(self, rows: np.ndarray) -> np.ndarray:
        """Returns those of `pixel_hashes` that take little time, which may be none of them."""
        return self.pixel_hashes(rows)

    def file_hashes(self, rows: np.ndarray) -> np.ndarray | None:
        """Returns a uint64 hash of each encoded image, or None if the images are not encoded."""
        return None

    def copy_ids(self, rows: np.ndarray) -> np.ndarray:
        """Returns a uint64 for each image. Within one dataset, only copies share a value."""
        return self.pixel_hashes(rows)

    def thumbnail(self, row: int) -> Thumbnail:
        # A JPEG that is decoded smaller gains part of a pixel at two edges, so we ask for more.
        return Thumbnail.of(self.open(row, DETAIL))

    def signatures(self, rows: np.ndarray) -> np.ndarray:
        """Returns a `SIGNATURE` for each image, by which to find its near copies."""
        if self.shape and min(self.shape[:2]) < MIN_SIDE:
            return np.zeros(len(rows), SIGNATURE)
        done, found = _signatures.get(self, _NO_SIGNATURES)
        if (new := self.without_signatures(rows)).size:
            done, found = np.append(done, new), np.append(found, self._new_signatures(new))
            order = np.argsort(done)
            _signatures[self] = done, found = done[order], found[order]
        return found[np.searchsorted(done, rows)]

    def without_signatures(self, rows: np.ndarray) -> np.ndarray:
        """Returns the rows that `signatures` has not opened yet, in order."""
        return np.setdiff1d(rows, _signatures.get(self, _NO_SIGNATURES)[0])

    def _new_signatures(self, rows: np.ndarray) -> np.ndarray:
        chunks = np.array_split(rows, math.ceil(len(rows) / _SIGNED_AT_ONCE))
        sign = partial(self._sign_chunk, chunks)
        signed = prefetch(sign, 0, len(chunks), ahead=0, processes=self.processes_for(len(rows)))
        each = reported(chain.from_iterable(signed), "looking for copies", len(rows))
        return np.array(list(each), SIGNATURE)

    def _sign_chunk(self, chunks: Sequence[np.ndarray], index: int) -> np.ndarray:
        return signatures_of([self.thumbnail(row) for row in chunks[index].tolist()])

    def processes_for(self, count: int) -> int:
        """Returns how many processes should share the work of opening this many images."""
        # An array stays in this process, because every worker would need a copy of it.
        is_worth_it = count >= MIN_IMAGES_FOR_PROCESSES and self.shape is None
        return math.ceil(CORES / THREADS_PER_PROCESS) if is_worth_it else 1


# Each store's sorted rows and their signatures. Kept apart, they are not sent to worker processes.
_signatures: WeakKeyDictionary[Store, tuple[np.ndarray, np.ndarray]] = WeakKeyDictionary()
_NO_SIGNATURES = np.empty(0, np.intp), np.empty(0, SIGNATURE)


def spread(rows: np.ndarray, count: int = 1000) -> np.ndarray:
    """Returns at most `count` evenly spaced rows, as a sample of a large set."""
    return rows[:: math.ceil(len(rows) / count) or 1]


class ArrayStore(Store):
    """Images that are an NHWC array, in memory or mapped from a file.

    With a `scale`, the array has the stored values, which are put on that scale as they are read.
    Hashes are of the stored values, so an image keeps its hash on any scale.
    """

    def __init__(self, images: np.ndarray, scale: PixelScale | None = None):
        self._images, self._scale = images, scale
        self.shape = images.shape[1:]

    def open(self, row: int, detail: int | None = None) -> Picture:
        return to_picture(self._scaled(self._images[row]))

    def digest(self, rows: np.ndarray) -> bytes:
        digest = hashlib.sha256(repr(self.shape).encode())
        for row in rows:
            digest.update(self._images[row].tobytes())
        return digest.digest()

    def read(self, rows: np.ndarray) -> np.ndarray:
        return self._scaled(self._images.take(rows, axis=0))

    def pixel_hashes(self, rows: np.ndarray) -> np.ndarray:
        return np.fromiter((hash_pixels(self._images[row]) for row in rows), np.uint64, len(rows))

    def _scaled(self, values: np.ndarray) -> np.ndarray:
        return self._scale.convert(values) if self._scale else values


@dataclass(frozen=True, eq=False)
class Split:
    """Labeled images with random access: example `i` is row `rows[i]` of `store`."""

    store: Store
    rows: np.ndarray
    labels: np.ndarray  # as in `Examples`
    groups: np.ndarray | None = None  # a uint64 hash of the name of each example's group

    @classmethod
    def of(cls, store: Store, labels: ArrayLike) -> Split:
        labels = np.asarray(labels, np.int32)
        return cls(store, np.arange(len(labels)), labels)

    @classmethod
    def from_arrays(
        cls, images: np.ndarray, labels: ArrayLike, scale: PixelScale | None = None
    ) -> Split:
        return cls.of(ArrayStore(np.ascontiguousarray(images), scale), labels)

    def __len__(self) -> int:
        return len(self.labels)

    def __add__(self, other: Split) -> Split:
        """Returns this split's examples, followed by the other's."""
        labels, groups = np.concatenate([self.labels, other.labels]), None
        if self.groups is not None and other.groups is not None:
            groups = np.concatenate([self.groups, other.groups])
        return Split(_JoinedStore(self, other), np.arange(len(labels)), labels, groups)

    def take(self, indices: ArrayLike) -> Split:
        indices = np.asarray(indices, np.intp)
        groups = None if self.groups is None else self.groups[indices]
        return Split(self.store, self.rows[indices], self.labels[indices], groups)

    def class_counts(self, classes: int) -> np.ndarray:
        """Returns the number of examples that have each class."""
        if self.labels.ndim == 2:
            return self.labels.sum(axis=0)
        return np.bincount(self.labels, minlength=classes)

    def open(self, index: int, detail: int | None = None) -> Picture:
        return self.store.open(int(self.rows[index]), detail)

    def image(self, index: int) -> np.ndarray:
        """Returns one image at its own size, as an HWC array."""
        return to_array(self.open(index))

    def read(self) -> Examples:
        """Returns every example. The images must have one size."""
        return Examples(self.store.read(self.rows), self.labels)

    def digest(self) -> bytes:
        return hashlib.sha256(self.store.digest(self.rows) + self.labels.tobytes()).digest()


def joined(splits: Sequence[Split]) -> Split:
    """Returns the sum of the splits. Adding them by halves keeps it shallow."""
    half = len(splits) // 2
    return joined(splits[:half]) + joined(splits[half:]) if half else splits[0]


class _JoinedStore(Store):
    """The examples of two splits, numbered one after the other."""

    def __init__(self, first: Split, second: Split):
        self._first, self._second = first, second
        self.shape = first.store.shape if first.store.shape == second.store.shape else None

    def open(self, row: int, detail: int | None = None) -> Picture:
        if row < len(self._first):
            return self._first.open(row, detail)
        return self._second.open(row - len(self._first), detail)

    def digest(self, rows: np.ndarray) -> bytes:
        return b"".join(part.digest() for _, part in self._parts(rows))

    def read(self, rows: np.ndarray) -> np.ndarray:
        if self.shape is None:
            return super().read(rows)
        parts = [(where, part.read().images) for where, part in self._parts(rows)]
        images = np.empty((len(rows), *self.shape), parts[0][1].dtype)
        for where, part in parts:
            images[where] = part
        return images

    def pixel_hashes(self, rows: np.ndarray) -> np.ndarray:
        return self._gather(rows, lambda part: part.store.pixel_hashes(part.rows))

    def cheap_pixel_hashes(self, rows: np.ndarray) -> np.ndarray:
        parts = (part for _, part in self._parts(rows))
        return np.concatenate([part.store.cheap_pixel_hashes(part.rows) for part in parts])

    def file_hashes(self, rows: np.ndarray) -> np.ndarray | None:
        if any(part.store.file_hashes(rows[:0]) is None for part in (self._first, self._second)):
            return None
        return self._gather(rows, lambda part: part.store.file_hashes(part.rows))

    def copy_ids(self, rows: np.ndarray) -> np.ndarray:
        return self._gather(rows, lambda part: part.store.copy_ids(part.rows))

    def signatures(self, rows: np.ndarray) -> np.ndarray:
        return self._gather(rows, lambda part: part.store.signatures(part.rows), SIGNATURE)

    def _gather(
        self, rows: np.ndarray, of: Callable[[Split], Any], dtype: DTypeLike = np.uint64
    ) -> np.ndarray:
        hashes = np.empty(len(rows), dtype)
        for where, part in self._parts(rows):
            hashes[where] = of(part)
        return hashes

    def _parts(self, rows: np.ndarray) -> list[tuple[np.ndarray, Split]]:
        early = rows < len(self._first)
        return [
            (early, self._first.take(rows[early])),
            (~early, self._second.take(rows[~early] - len(self._first))),
        ]


@dataclass(frozen=True, eq=False)
class Dataset:
    """The splits of a dataset. One that has only a test set has an empty `train`."""

    name: str  # short, and safe in a folder's name
    class_names: tuple[str, ...]
    channels: int
    image_shape: tuple[int, int] | None  # None if sizes are mixed or unknown
    train: Split
    validation: Split | None = None
    test: Split | None = None
    skipped: tuple[Path, ...] = ()  # unreadable files that were left out on request
    for_search: Dataset | None = None  # the part that a search uses, if that is not the whole
    notes: tuple[str, ...] = ()  # sentences for the user about anything that was left out
    official: bool = False  # whether it is one of the paper's, whose splits must stay as they are
    as_loaded: Dataset | None = None  # what `hold_out` made this dataset from
    spare_columns: tuple[str, ...] | None = None  # the unused columns, if the data is a table
    scale: PixelScale = EIGHT_BITS
    bands: int | None = None  # `channels`, unless the images are gray, RGB or RGBA

    @classmethod
    def of(
        cls,
        name: str,
        class_names: Iterable[str],
        channels: int,
        image_shape: tuple[int, int] | None,
        splits: Mapping[str, Split],
    ) -> Dataset:
        """Builds a dataset from any of the three splits, and makes the class names printable."""
        names = tuple(map(printable, class_names))
        train = splits.get("train") or next(iter(splits.values())).take([])
        validation, test = splits.get("validation") or None, splits.get("test") or None
        return cls(name, names, channels, image_shape, train, validation, test)

    @property
    def multi_label(self) -> bool:
        """Whether an image can have any number of labels."""
        return self.train.labels.ndim == 2

    @property
    def splits(self) -> dict[str, Split]:
        """The splits that have examples, by name."""
        named = {"train": self.train, "validation": self.validation, "test": self.test}
        return {name: split for name, split in named.items() if split}
