"""The paper's datasets in outline: the right sizes and blank images, which is enough to compile."""

from dataclasses import replace

import numpy as np
from PIL import Image

from aajax.data.dataset import Dataset, Split, Store
from aajax.data.reduced import reduce
from aajax.data.sources.paper import REDUCED_IMAGENET_CLASSES, REDUCED_SIZES, SVHN_VALIDATION_SIZE

_SMALL = 32, 32
# Classes, the images' size if they share one, and the training, validation and test images.
_OUTLINES = {
    "cifar10": (10, _SMALL, 50_000, 0, 10_000),
    "cifar100": (100, _SMALL, 50_000, 0, 10_000),
    "cifar10_1": (10, _SMALL, 0, 0, 2_021),
    "svhn": (10, _SMALL, 597_063, SVHN_VALIDATION_SIZE, 26_032),
    "imagenet": (1000, None, 1_281_167, 0, 50_000),
    "flowers102": (102, None, 1_020, 1_020, 6_149),
    "caltech101": (102, None, 3_060, 0, 6_084),
    "pets": (37, None, 3_680, 0, 3_669),
    "aircraft": (100, None, 3_334, 3_333, 3_333),
    "cars": (196, None, 8_144, 0, 8_041),
}


class _Blank(Store):
    def open(self, row: int, detail: int | None = None) -> Image.Image:
        return Image.new("RGB", _SMALL, (125, 123, 114))

    def digest(self, rows: np.ndarray) -> bytes:
        return b""


def dummy_dataset(name: str) -> Dataset:
    """As `load_paper(name)` would be, with no files."""
    if name in REDUCED_SIZES:
        whole = dummy_dataset(name.removeprefix("reduced_"))
        test = (whole.for_search or whole).test
        return replace(reduce(whole, REDUCED_SIZES[name]), name=name, test=test)
    classes, shape, *sizes = _OUTLINES[name]
    whole = _blank(name, classes, shape, sizes)
    if name != "imagenet":
        return whole
    part = [size * REDUCED_IMAGENET_CLASSES // classes for size in sizes]
    return replace(whole, for_search=_blank(name, REDUCED_IMAGENET_CLASSES, shape, part))


def _blank(name: str, classes: int, shape: tuple[int, int] | None, sizes: list[int]) -> Dataset:
    splits = {
        split: Split.of(_Blank(), np.arange(size) % classes)
        for split, size in zip(("train", "validation", "test"), sizes, strict=True)
    }
    return Dataset.of(name, map(str, range(classes)), 3, shape, splits)
