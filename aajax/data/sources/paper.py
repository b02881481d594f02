"""The paper's datasets, with its splits and its reduced subsets."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from aajax.data.batches.reduced import reduce
from aajax.data.dataset import Dataset, Split, Store
from aajax.data.decoding.scale import EIGHT_BITS
from aajax.data.names import SPLITS, printable
from aajax.data.options import LoadOptions
from aajax.data.sources.folder import load_folder
from aajax.data.sources.tfds import TfdsSource, resolve_data_dir
from aajax.data.splits.cuts import fixed_permutation
from aajax.errors import InputError

SVHN_VALIDATION_SIZE = 7_325
REDUCED_IMAGENET_CLASSES = 120
REDUCED_SIZES = {"reduced_cifar10": 4_000, "reduced_svhn": 1_000, "reduced_imagenet": 6_000}

# The name in TFDS, and the splits, which are used as they come.
_TFDS = {
    "cifar10": ("cifar10", ("train", "test")),
    "cifar100": ("cifar100", ("train", "test")),
    "cifar10_1": ("cifar10_1/v4", ("test",)),
    "flowers102": ("oxford_flowers102", ("train", "validation", "test")),
    "caltech101": ("caltech101", ("train", "test")),
    "pets": ("oxford_iiit_pet", ("train", "test")),
}
# TFDS cannot download these.
_FOLDERS = {
    "aircraft": "FGVC Aircraft's train, val and test images there, as train/VARIANT/*.jpg",
    "cars": "Stanford Cars' train and test images there, as train/CLASS/*.jpg",
}

NAMES = (*_TFDS, "svhn", "imagenet", *REDUCED_SIZES, *_FOLDERS)

_SMALL = 32, 32
# The classes, the image size if there is only one, and the sizes of the three splits.
_SIZES = {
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


def accepts(data: object) -> bool:
    return isinstance(data, str) and data in NAMES


def load(data: str, options: LoadOptions) -> Dataset:
    name, data_dir = data.removeprefix("reduced_"), resolve_data_dir(options.data_dir)
    if name in _FOLDERS:
        dataset = _folder(name, data_dir, options.skip_unreadable)
    elif name == "svhn":
        dataset = _svhn(data_dir, extra=data == name)
    elif name == "imagenet":
        dataset = _imagenet(data_dir, options.skip_unreadable)
    else:
        tfds_name, splits = _TFDS[name]
        source = TfdsSource(tfds_name, data_dir)
        dataset = source.dataset(name, {split: source.split(split) for split in splits})
    return _finish(data, dataset)


def dummy_dataset(name: str) -> Dataset:
    """Returns one of `NAMES` with the right sizes and blank images, which is enough to compile."""
    whole = name.removeprefix("reduced_")
    classes, shape, *sizes = _SIZES[whole]
    dataset = _blank(whole, classes, shape, sizes)
    if whole == "imagenet":
        part = [size * REDUCED_IMAGENET_CLASSES // classes for size in sizes]
        dataset = replace(dataset, for_search=_blank(whole, REDUCED_IMAGENET_CLASSES, shape, part))
    return _finish(name, dataset)


def _finish(name: str, dataset: Dataset) -> Dataset:
    """Marks the splits as official, and reduces them if `name` asks for that."""
    part = dataset.for_search and replace(dataset.for_search, official=True)
    dataset = replace(dataset, official=True, for_search=part)
    if name not in REDUCED_SIZES:
        return dataset
    # This is what a search on the whole dataset uses, but with all of the test set.
    reduced, test = reduce(dataset, REDUCED_SIZES[name]), (part or dataset).test
    return replace(reduced, name=name, test=test, notes=dataset.notes, as_loaded=None)


def _svhn(data_dir: Path, extra: bool) -> Dataset:
    source = TfdsSource("svhn_cropped", data_dir)
    images = source.split("train")
    train, validation = map(images.take, np.split(np.arange(len(images)), [-SVHN_VALIDATION_SIZE]))
    splits = {"train": train, "validation": validation, "test": source.split("test")}
    core = source.dataset("svhn", splits)
    return replace(core, train=train + source.split("extra"), for_search=core) if extra else core


def _imagenet(data_dir: Path, skip_unreadable: bool) -> Dataset:
    """Papers report on ImageNet's official validation set, so here that is the test set."""
    root = data_dir / "imagenet"
    if root.is_dir():
        whole = _load_photos(root, skip_unreadable)
        if not (whole.train and whole.validation):
            raise InputError(f"{printable(root)} needs class folders in train/ and in val/.")
        whole = replace(whole, name="imagenet", validation=None, test=whole.validation)
    else:
        source = TfdsSource("imagenet2012", data_dir)
        splits = {"train": source.split("train"), "test": source.split("validation")}
        whole = source.dataset("imagenet", splits)
    classes = np.sort(fixed_permutation(len(whole.class_names))[:REDUCED_IMAGENET_CLASSES])
    assert whole.test
    part = replace(
        whole,
        class_names=tuple(whole.class_names[label] for label in classes),
        train=_only(whole.train, classes),
        test=_only(whole.test, classes),
    )
    return replace(whole, for_search=part)


def _only(split: Split, classes: np.ndarray) -> Split:
    kept = split.take(np.flatnonzero(np.isin(split.labels, classes)))
    return replace(kept, labels=np.searchsorted(classes, kept.labels).astype(np.int32))


def _folder(name: str, data_dir: Path, skip_unreadable: bool) -> Dataset:
    root = data_dir / name
    dataset = _load_photos(root, skip_unreadable) if root.is_dir() else None
    if not (dataset and dataset.train and dataset.test):
        raise InputError(
            f"{name} is read from {printable(root)} (see `data_dir`). Put {_FOLDERS[name]} and "
            "so on."
        )
    return replace(dataset, name=name)


def _load_photos(root: Path, skip_unreadable: bool) -> Dataset:
    options = LoadOptions(skip_unreadable=skip_unreadable, bands=3, scale=EIGHT_BITS)
    return load_folder(root, options)


class _BlankStore(Store):
    def open(self, row: int, detail: int | None = None) -> Image.Image:
        return Image.new("RGB", _SMALL, (125, 123, 114))

    def digest(self, rows: np.ndarray) -> bytes:
        return b""

    def pixel_hashes(self, rows: np.ndarray) -> np.ndarray:
        return rows.astype(np.uint64)  # so that the blank images do not count as copies


def _blank(name: str, classes: int, shape: tuple[int, int] | None, sizes: list[int]) -> Dataset:
    whole = Split.of(_BlankStore(), np.concatenate([np.arange(size) % classes for size in sizes]))
    parts = map(whole.take, np.split(np.arange(len(whole)), np.cumsum(sizes)[:-1]))
    splits = dict(zip(SPLITS, parts, strict=True))
    return Dataset.of(name, map(str, range(classes)), 3, shape, splits)
