"""The small, decoded copy of a dataset that a search keeps on its devices."""

import hashlib
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from aajax.data.batches.crops import CROPS, CenterCrop
from aajax.data.dataset import Dataset, Examples, Split
from aajax.data.decoding.parallel import thread_map
from aajax.data.decoding.picture import to_array
from aajax.data.decoding.scale import EIGHT_BITS, PixelScale
from aajax.data.splits.cuts import MAX_HELD_OUT, even_sample, hold_out, subset
from aajax.data.splits.manifest import Manifest
from aajax.data.splits.target_cut import cut_target
from aajax.errors import InputError

if TYPE_CHECKING:  # It imports the sources, and one of them imports this module.
    from aajax.data.target import Target

MAX_BYTES = 2 * 2**30
MIXED_IMAGE_SIZE = 32
CROP_MARGIN = 1.25  # training images that a child crops are this much larger than its input


@dataclass(frozen=True, eq=False)
class SearchData:
    """The decoded splits of a search. `test` is empty if none was cut.

    Attributes:
        target: the target photos that may choose a policy, decoded as the validation images are.
            Those with a label come first, and the others have `UNKNOWN`. With a target, `test`
            holds other labeled target photos, and none of the dataset's images.
        train_as_scored: for a pretrained model, some training images, decoded in that way too.
        target_labels: how many target photos the user labeled.
    """

    train: Examples
    validation: Examples
    test: Examples
    class_names: tuple[str, ...]
    fingerprint: dict[str, str]  # a hash of the pixels and labels of each split
    notes: tuple[str, ...] = ()  # as in `Dataset`
    validation_groups: np.ndarray | None = None  # as in `Split`
    test_groups: np.ndarray | None = None
    scale: PixelScale = EIGHT_BITS
    target: Examples | None = None
    train_as_scored: Examples | None = None
    target_labels: int = 0
    target_groups: np.ndarray | None = None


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
    target: "Target | None" = None,
) -> SearchData:
    """Decodes `reduce(dataset, train_size)`.

    With no `image_size`, images keep their size if they share one, and otherwise become
    `MIXED_IMAGE_SIZE` pixels square. `crop` is how a pretrained model wants the images that it
    scores. With it, training images are larger by `CROP_MARGIN`. `seen` has the images that this
    model trained on, which are not scored. `cuts_test` and `near_copies` are as for `hold_out`,
    and `whole_from` is as in `CenterCrop`. With a `target`, the test is cut from that.
    """

    def source(near_copies: bool) -> Dataset:
        reduced = reduce(dataset, train_size, held_out_size, cuts_test and not target, near_copies)
        return replace(reduced, test=None) if target else reduced

    def unseen(reduced: Dataset, near_copies: bool) -> Dataset:
        return seen.for_fine_tuning(reduced, near_copies) if seen else reduced

    if image_size is None and dataset.image_shape is not None:
        shape = dataset.image_shape
    else:
        shape = (MIXED_IMAGE_SIZE if image_size is None else image_size,) * 2
    larger = round(CROP_MARGIN * shape[0])
    # Looking for near copies decodes every image, so a refusal does not wait for that.
    largest = (larger, larger) if crop else shape
    _check_size(unseen(source(False), False), *largest)
    dataset, others = source(near_copies), {}
    if target:
        choosing, test = cut_target(target.photos, dataset, cuts_test)
        if test and seen:
            test = seen.without_training_images(test, dataset.scale, near_copies)
        test = subset(test, held_out_size) if test else None
        dataset = replace(dataset, test=test, notes=dataset.notes + target.notes)
        others["target"] = choosing
    if crop or target:
        others["train_as_scored"] = even_sample(dataset.train)
        _check_size(dataset, *largest, len(others["target"]) if target else 0)
    dataset = unseen(dataset, near_copies)
    assert dataset.validation

    square = (crop or CenterCrop())._replace(whole_from=whole_from)

    def read(name: str, split: Split) -> Examples:
        if crop and name == "train":
            return _read_resized(split, larger, square._replace(fraction=1.0))
        if crop or target or shape != dataset.image_shape:
            return _read_resized(split, shape[0], square)
        return split.read()

    examples = {name: read(name, split) for name, split in (dataset.splits | others).items()}
    hashes = {name: _hash(each) for name, each in examples.items() if name != "train_as_scored"}
    return SearchData(
        **{"test": Examples(*(each[:0] for each in examples["validation"]))} | examples,
        class_names=dataset.class_names,
        fingerprint=hashes,
        notes=dataset.notes,
        validation_groups=dataset.validation.groups,
        test_groups=dataset.test.groups if dataset.test else None,
        scale=dataset.scale,
        target_labels=len(target.labeled) if target else 0,
        target_groups=others["target"].groups if target else None,
    )


def _read_resized(split: Split, size: int, crop: CenterCrop) -> Examples:
    detail = round(CROPS["none"].detail * size)

    def read(index: int) -> np.ndarray:
        return to_array(crop(split.open(index, detail), size))

    return Examples(np.stack(list(thread_map(read, range(len(split))))), split.labels)


def _check_size(dataset: Dataset, height: int, width: int, others: int = 0) -> None:
    count = others + sum(len(split) for split in dataset.splits.values())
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
