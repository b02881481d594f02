"""Holding a small set of training files in memory, so that each is decoded once."""

import math
from dataclasses import replace

import numpy as np

from aajax.data.batches.crops import CROPS
from aajax.data.dataset import Dataset, Split, Store
from aajax.data.decoding.parallel import thread_map
from aajax.data.decoding.picture import Picture, to_array
from aajax.data.waiting import reported

MAX_HELD_BYTES = 2**29
_WORTH_SHRINKING = 1.25  # times the detail that is needed. Less would only blur an image
_SPARE = 3  # for that, for oblong images, and for the fourth channel that Pillow gives to RGB


def can_hold(values: float, dtype: str) -> bool:
    return values * np.dtype(dtype).itemsize <= MAX_HELD_BYTES


def held_for_training(
    dataset: Dataset, size: int | None, crop: str, whole_from: float | None
) -> Split:
    """Returns the training split, shrunk to the detail that this crop can use, if that fits.

    Without `whole_from`, an image's long side has no limit, so its files stay on the disk.
    """
    split, detail = dataset.train, math.ceil(CROPS[crop].detail * (size or 0))
    pixels = _SPARE * detail**2 if size else math.prod(dataset.image_shape or [math.inf])
    fits = can_hold(len(split) * pixels * dataset.channels, dataset.scale.dtype)
    if split.store.shape or (size and whole_from is None) or not fits:
        return split

    def read(index: int) -> Picture:
        if size is None:
            return split.open(index)
        image = split.open(index, detail)
        is_near = max(image.size) <= _WORTH_SHRINKING * detail
        return image if is_near else CROPS[crop].shrunk(image, size, whole_from)

    pictures = list(reported(thread_map(read, range(len(split))), "reading images", len(split)))
    if size is None:
        return Split.from_arrays(np.stack(list(map(to_array, pictures))), split.labels)
    return replace(split, store=_HeldStore(split, pictures), rows=np.arange(len(split)))


class _HeldStore(Store):
    def __init__(self, split: Split, pictures: list[Picture]) -> None:
        self._split, self._pictures = split, pictures

    def open(self, row: int, detail: int | None = None) -> Picture:
        return self._pictures[row]

    def digest(self, rows: np.ndarray) -> bytes:
        return self._split.store.digest(self._split.rows[rows])

    def processes_for(self, count: int) -> int:
        return 1
