"""The small, decoded copy of a dataset that a search keeps on its devices."""

import hashlib
from dataclasses import dataclass, replace

import numpy as np

from aajax.data.batches.crops import CROPS, CenterCrop
from aajax.data.dataset import Dataset, Examples, Split
from aajax.data.decoding.parallel import thread_map
from aajax.data.decoding.picture import to_array
from aajax.data.decoding.scale import EIGHT_BITS, PixelScale
from aajax.data.splits.cuts import MAX_HELD_OUT, hold_out, subset
from aajax.data.splits.manifest import Manifest
from aajax.errors import InputError

MAX_BYTES = 2 * 2**30
MIXED_IMAGE_SIZE = 32
CROP_MARGIN = 1.25  # training images that a child crops are this much larger than its input


@dataclass(frozen=True, eq=False)
class SearchData:
    """The decoded splits of a search. `test` is empty if none was cut."""

    train: Examples
    validation: Examples
    test: Examples
    class_names: tuple[str, ...]
    fingerprint: dict[str, str]  # a hash of the pixels and labels of each split
    notes: tuple[str, ...] = ()  # as in `Dataset`
    validation_groups: np.ndarray | None = None  # as in `Split`
    test_groups: np.ndarray | None = None
    scale: PixelScale = EIGHT_BITS


def reduce(
    dataset: Dataset,
    train_size: int,
    held_out_size: int = MAX_HELD_OUT,
    cuts_test: bool = True,
    near_copies: bool = True,
) -> Dataset:
    """Returns the disjoint splits of a search, without decoding them."""
    dataset = hold_out(
        replace(dataset.for_search or dataset, notes=dataset.notes),
        cuts_test=cuts_test,
        near_copies=near_copies,
    )
    assert dataset.validation
    if train_size < len(dataset.class_names):
        raise InputError(
            f"`train_size={train_size}` is less than one image for each of the "
            f"{len(dataset.class_names)} classes of {dataset.name}."
        )
    return replace(
        dataset,
        train=subset(dataset.train, train_size),
        validation=subset(dataset.validation, held_out_size),
        test=subset(dataset.test, held_out_size) if dataset.test else None,
    )


def search_data(
    dataset: Dataset,
    train_size: int,
    image_size: int | None,
    held_out_size: int = MAX_HELD_OUT,
    crop: CenterCrop | None = None,
    seen: Manifest | None = None,
    cuts_test: bool = True,
    near_copies: bool = True,
    whole_from: float | None = None,
) -> SearchData:
    """Decodes `reduce(dataset, train_size)`.

    With no `image_size`, images keep their size if they share one, and otherwise become
    `MIXED_IMAGE_SIZE` pixels square. `crop` is how a pretrained model wants the images that it
    scores. With it, training images are larger by `CROP_MARGIN`. `seen` has the images that this
    model trained on, which are not scored. `cuts_test` and `near_copies` are as for `hold_out`,
    and `whole_from` is as in `CenterCrop`.
    """

    def splits(near_copies: bool) -> Dataset:
        reduced = reduce(dataset, train_size, held_out_size, cuts_test, near_copies)
        return seen.for_fine_tuning(reduced, near_copies) if seen else reduced

    if image_size is None and dataset.image_shape is not None:
        shape = dataset.image_shape
    else:
        shape = (MIXED_IMAGE_SIZE if image_size is None else image_size,) * 2
    larger = round(CROP_MARGIN * shape[0])
    # Looking for near copies decodes every image, so a refusal does not wait for that.
    _check_size(splits(False), *((larger, larger) if crop else shape))
    dataset = splits(near_copies)
    assert dataset.validation

    square = (crop or CenterCrop())._replace(whole_from=whole_from)

    def read(name: str, split: Split) -> Examples:
        if crop and name == "train":
            return _read_resized(split, larger, square._replace(fraction=1.0))
        if crop or shape != dataset.image_shape:
            return _read_resized(split, shape[0], square)
        return split.read()

    examples = {name: read(name, split) for name, split in dataset.splits.items()}
    return SearchData(
        **{"test": Examples(*(each[:0] for each in examples["validation"]))} | examples,
        class_names=dataset.class_names,
        fingerprint={name: _hash(split) for name, split in examples.items()},
        notes=dataset.notes,
        validation_groups=dataset.validation.groups,
        test_groups=dataset.test.groups if dataset.test else None,
        scale=dataset.scale,
    )


def _read_resized(split: Split, size: int, crop: CenterCrop) -> Examples:
    detail = round(CROPS["none"].detail * size)

    def read(index: int) -> np.ndarray:
        return to_array(crop(split.open(index, detail), size))

    return Examples(np.stack(list(thread_map(read, range(len(split))))), split.labels)


def _check_size(dataset: Dataset, height: int, width: int) -> None:
    count = sum(len(split) for split in dataset.splits.values())
    size = count * height * width * dataset.channels * np.dtype(dataset.scale.dtype).itemsize
    if size > MAX_BYTES:
        raise InputError(
            f"A search keeps its images on each device, at most {MAX_BYTES / 2**30:g} GiB of them. "
            f"{count:,} images of {height}x{width} ({len(dataset.train):,} to train on) take "
            f"{size / 2**30:.1f} GiB. Lower `image_size` or `train_size`."
        )


def _hash(examples: Examples) -> str:
    digest = hashlib.sha256(repr(examples.images.shape).encode())
    digest.update(examples.images.data)
    digest.update(examples.labels.data)
    return digest.hexdigest()[:16]
