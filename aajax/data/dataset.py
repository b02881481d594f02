"""The one dataset type that every source of images is loaded into."""

from __future__ import annotations

import hashlib
import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from aajax.data.pixels import to_array, to_pillow


class Examples(NamedTuple):
    images: np.ndarray  # uint8, NHWC
    labels: np.ndarray  # int32, N


class Store(ABC):
    """Numbered images, wherever they are kept. Any number of threads may read at once."""

    shape: tuple[int, ...] | None = None
    """The height, width and channels of every image, if they are held decoded."""

    @abstractmethod
    def open(self, row: int, detail: int | None = None) -> Image.Image:
        """One image. With `detail` it may come smaller, but with no side shorter than that."""

    @abstractmethod
    def digest(self, rows: np.ndarray) -> bytes:
        """A hash of these images that needs no decoding and does not say where they are."""

    def check(self, rows: np.ndarray) -> None:  # noqa: B027
        """Refuses now any of these images that `open` would refuse later."""

    def read(self, rows: np.ndarray) -> np.ndarray:
        """Images of one size as an NHWC array."""
        return np.stack([to_array(self.open(row)) for row in rows])


def spread(rows: np.ndarray, count: int = 1000) -> np.ndarray:
    """At most `count` rows from all over, to hash in place of a large set."""
    return rows[:: math.ceil(len(rows) / count) or 1]


class ArrayStore(Store):
    """Images that are a uint8 NHWC array, in memory or mapped from a file."""

    def __init__(self, images: np.ndarray):
        self._images = images
        self.shape = images.shape[1:]

    def open(self, row: int, detail: int | None = None) -> Image.Image:
        return to_pillow(self._images[row])

    def digest(self, rows: np.ndarray) -> bytes:
        digest = hashlib.sha256(repr(self.shape).encode())
        for row in rows:
            digest.update(self._images[row].tobytes())
        return digest.digest()

    def read(self, rows: np.ndarray) -> np.ndarray:
        return self._images.take(rows, axis=0)


@dataclass(frozen=True, eq=False)
class Split:
    """Labelled images with random access: example `i` is row `rows[i]` of `store`."""

    store: Store
    rows: np.ndarray
    labels: np.ndarray  # int32

    @classmethod
    def of(cls, store: Store, labels: ArrayLike) -> Split:
        labels = np.asarray(labels, np.int32)
        return cls(store, np.arange(len(labels)), labels)

    @classmethod
    def from_arrays(cls, images: np.ndarray, labels: ArrayLike) -> Split:
        return cls.of(ArrayStore(np.ascontiguousarray(images)), labels)

    def __len__(self) -> int:
        return len(self.labels)

    def __add__(self, other: Split) -> Split:
        """This split's examples, then the other's."""
        return Split.of(_JoinedStore(self, other), np.concatenate([self.labels, other.labels]))

    def take(self, indices: ArrayLike) -> Split:
        indices = np.asarray(indices, np.intp)
        return Split(self.store, self.rows[indices], self.labels[indices])

    def open(self, index: int, detail: int | None = None) -> Image.Image:
        return self.store.open(int(self.rows[index]), detail)

    def image(self, index: int) -> np.ndarray:
        """One image at its own size: uint8, HWC."""
        return to_array(self.open(index))

    def read(self) -> Examples:
        """Every example, for images that share a size."""
        return Examples(self.store.read(self.rows), self.labels)

    def digest(self) -> bytes:
        return hashlib.sha256(self.store.digest(self.rows) + self.labels.tobytes()).digest()


class _JoinedStore(Store):
    def __init__(self, first: Split, second: Split):
        self._first, self._second = first, second
        self.shape = first.store.shape if first.store.shape == second.store.shape else None

    def open(self, row: int, detail: int | None = None) -> Image.Image:
        if row < len(self._first):
            return self._first.open(row, detail)
        return self._second.open(row - len(self._first), detail)

    def digest(self, rows: np.ndarray) -> bytes:
        return b"".join(part.digest() for _, part in self._parts(rows))

    def read(self, rows: np.ndarray) -> np.ndarray:
        if self.shape is None:
            return super().read(rows)
        images = np.empty((len(rows), *self.shape), np.uint8)
        for where, part in self._parts(rows):
            images[where] = part.read().images
        return images

    def _parts(self, rows: np.ndarray) -> list[tuple[np.ndarray, Split]]:
        early = rows < len(self._first)
        return [
            (early, self._first.take(rows[early])),
            (~early, self._second.take(rows[~early] - len(self._first))),
        ]


@dataclass(frozen=True, eq=False)
class Dataset:
    """The splits that a source gives. A source with only a test set has an empty `train`."""

    name: str  # short, and safe in a folder's name
    class_names: tuple[str, ...]
    channels: int
    image_shape: tuple[int, int] | None  # None if sizes are mixed or unknown
    train: Split
    validation: Split | None = None
    test: Split | None = None
    skipped: tuple[Path, ...] = ()  # unreadable files that were left out on request
    for_search: Dataset | None = None  # the part that a search draws on, if not the whole

    @classmethod
    def of(
        cls,
        name: str,
        class_names: Iterable[str],
        channels: int,
        image_shape: tuple[int, int] | None,
        splits: Mapping[str, Split],
    ) -> Dataset:
        """From whichever of the three splits there are, by name."""
        train = splits.get("train") or next(iter(splits.values())).take([])
        validation, test = splits.get("validation") or None, splits.get("test") or None
        return cls(name, tuple(class_names), channels, image_shape, train, validation, test)

    @property
    def splits(self) -> dict[str, Split]:
        """The splits that have examples, by name."""
        named = {"train": self.train, "validation": self.validation, "test": self.test}
        return {name: split for name, split in named.items() if split}
