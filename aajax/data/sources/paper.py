"""The paper's datasets, with its splits and its reduced subsets."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from aajax.data.dataset import Dataset, Split
from aajax.data.reduced import reduce
from aajax.data.sources.folder import load_folder
from aajax.data.sources.tfds import TfdsSource
from aajax.data.splits import fixed_permutation
from aajax.errors import InputError

SVHN_VALIDATION_SIZE = 7_325
REDUCED_IMAGENET_CLASSES = 120
REDUCED_SIZES = {"reduced_cifar10": 4_000, "reduced_svhn": 1_000, "reduced_imagenet": 6_000}

# Name in TFDS, and the splits that are used as they come.
_TFDS = {
    "cifar10": ("cifar10", ("train", "test")),
    "cifar100": ("cifar100", ("train", "test")),
    "cifar10_1": ("cifar10_1/v4", ("test",)),
    "flowers102": ("oxford_flowers102", ("train", "validation", "test")),
    "caltech101": ("caltech101", ("train", "test")),
    "pets": ("oxford_iiit_pet", ("train", "test")),
}
# TFDS cannot fetch these.
_FOLDERS = {
    "aircraft": "FGVC Aircraft's train, val and test images there, as train/VARIANT/*.jpg",
    "cars": "Stanford Cars' train and test images there, as train/CLASS/*.jpg",
}

NAMES = (*_TFDS, "svhn", "imagenet", *REDUCED_SIZES, *_FOLDERS)


def load_paper(name: str, data_dir: Path, skip_unreadable: bool = False) -> Dataset:
    if name in REDUCED_SIZES:
        return _reduced(name, data_dir, skip_unreadable)
    if name in _FOLDERS:
        return _folder(name, data_dir, skip_unreadable)
    if name == "svhn":
        return _svhn(data_dir, extra=True)
    if name == "imagenet":
        return _imagenet(data_dir, skip_unreadable)
    tfds_name, splits = _TFDS[name]
    source = TfdsSource(tfds_name, data_dir)
    return source.dataset(name, {split: source.split(split) for split in splits})


def _reduced(name: str, data_dir: Path, skip_unreadable: bool) -> Dataset:
    """What a search on the whole dataset uses, but with all of the test set."""
    if name == "reduced_svhn":
        whole = _svhn(data_dir, extra=False)
    else:
        whole = load_paper(name.removeprefix("reduced_"), data_dir, skip_unreadable)
    pool = whole.for_search or whole
    return replace(reduce(pool, REDUCED_SIZES[name]), name=name, test=pool.test)


def _svhn(data_dir: Path, extra: bool) -> Dataset:
    source = TfdsSource("svhn_cropped", data_dir)
    images = source.split("train")
    train, validation = map(images.take, np.split(np.arange(len(images)), [-SVHN_VALIDATION_SIZE]))
    splits = {"train": train, "validation": validation, "test": source.split("test")}
    core = source.dataset("svhn", splits)
    return replace(core, train=train + source.split("extra"), for_search=core) if extra else core


def _imagenet(data_dir: Path, skip_unreadable: bool) -> Dataset:
    """Its official validation set is what papers report on, so here that is the test set."""
    if (data_dir / "imagenet").is_dir():
        whole = load_folder(data_dir / "imagenet", skip_unreadable)
        if not (whole.train and whole.validation):
            raise InputError(f"{data_dir / 'imagenet'} needs class folders in train/ and in val/.")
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
    dataset = load_folder(root, skip_unreadable) if root.is_dir() else None
    if not (dataset and dataset.train and dataset.test):
        raise InputError(
            f"{name} is read from {root} (see --data-dir). Put {_FOLDERS[name]} and so on."
        )
    return replace(dataset, name=name)
