"""Arrays of images and labels, converted to NHWC and class indices.

The arrays of an .npz file go through the same conversion, so both give the same dataset.
"""

import hashlib
import sys
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from aajax.data.dataset import Dataset, Split
from aajax.data.decoding.array_pixels import NamedArray, channels_last, read_pixels, rows_per_block
from aajax.data.decoding.scale import PixelScale
from aajax.data.names import SPLIT_WORDS, SPLITS, shortened, some
from aajax.data.options import LoadOptions
from aajax.errors import InputError


def accepts(data: object) -> bool:
    return isinstance(data, tuple | list | Mapping)


def load(data: Any, options: LoadOptions) -> Dataset:
    dataset = dataset_from_arrays("arrays", _pairs_by_split(data), options)
    content = hashlib.sha256(repr((dataset.class_names, list(dataset.splits))).encode())
    for split in dataset.splits.values():
        content.update(split.digest())
    return replace(dataset, name=f"arrays-{content.hexdigest()[:6]}")


def dataset_from_arrays(
    name: str, pairs: Mapping[str, tuple[NamedArray, NamedArray]], options: LoadOptions
) -> Dataset:
    """Builds a dataset from the images and the labels of each split, training split first."""
    layouts = [channels_last(x, options.bands) for x, _ in pairs.values()]
    shapes = {layout.stored.name: layout.shape for layout in layouts}
    if len({shape[3] for shape in shapes.values()}) > 1:
        counts = some(f"{key} has {shape[3]}" for key, shape in shapes.items())
        raise InputError(f"the splits differ in their number of channels: {counts}.")
    for x, y in pairs.values():
        if y.shape[:1] != x.shape[:1]:
            found = f"{y.shape[0]} labels" if y.shape else "a single value"
            raise InputError(f"{x.name} has {x.shape[0]} images but {y.name} has {found}.")
    try:
        named = {y.name: y.read() for _, y in pairs.values()}
        class_names, labels = _labels(named, options.multi_label)
        if "train" in pairs and len(class_names) < options.fewest_classes:
            raise InputError(
                f"every image is of class {some(class_names)}, but at least two classes are needed."
            )
        images, scale = read_pixels(layouts, options.scale)
    except MemoryError:
        raise InputError(
            "the arrays do not fit in memory. Save the images as a folder, which is streamed."
        ) from None
    splits = {
        split: Split.from_arrays(x, y, scale)
        for split, x, y in zip(pairs, images, labels, strict=True)
    }
    (_, height, width, channels), *others = shapes.values()
    same_size = all(shape[1:3] == (height, width) for shape in others)
    dataset = Dataset.of(
        name, class_names, channels, (height, width) if same_size else None, splits
    )
    has_alpha = channels == 4 and _is_alpha(options, scale)
    return replace(
        dataset, scale=scale, bands=None if has_alpha or channels in (1, 3) else channels
    )


def _is_alpha(options: LoadOptions, scale: PixelScale) -> bool:
    """The model gets a fourth channel either way, but color operations leave alpha alone."""
    if options.bands or options.scale:
        return options.bands != 4
    if scale.limits:
        return False
    raise InputError(
        "the images have four 8-bit channels. Pass `bands=3` if the fourth is alpha, or `bands=4` "
        "if it is a band, such as near infrared."
    )


def _pairs_by_split(data: Any) -> dict[str, tuple[NamedArray, NamedArray]]:
    pairs = {}
    for key, pair in data.items() if isinstance(data, Mapping) else [("train", data)]:
        split = SPLIT_WORDS.get(str(key).lower(), "")
        if split not in SPLITS:
            raise InputError(
                f"`data` has the key {shortened(repr(key))}, which is not a split. Pass "
                '(images, labels), or a dict of such pairs under "train", "validation" and "test".'
            )
        if split in pairs:
            raise InputError(f"`data` has two keys for the {split} split. Keep one.")
        prefix = f"{key} " if isinstance(data, Mapping) else ""
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise InputError(f"The {prefix}images and labels in `data` must be a pair of arrays.")
        pairs[split] = _named(f"{prefix}images", pair[0]), _named(f"{prefix}labels", pair[1])
    if not pairs:
        raise InputError('`data` is an empty dict. It needs at least a "train" or a "test" pair.')
    return {split: pairs[split] for split in SPLITS if split in pairs}


def _named(name: str, values: Any) -> NamedArray:
    try:
        array = np.asarray(values)
        if array.dtype == object:  # as pandas holds text
            array = np.array(array.tolist())
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(
            f"{name} cannot be made into one array ({shortened(error)}). Images of mixed sizes "
            "must be saved as a folder."
        ) from None
    if array.dtype.kind == "V" and np.can_cast(array.dtype, np.float32):  # JAX's bfloat16
        array = array.astype(np.float32)

    def blocks() -> Iterator[tuple[slice, np.ndarray]]:
        step = rows_per_block(array.shape, array.dtype)
        for start in range(0, len(array), step):
            yield slice(start, start + step), array[start : start + step]

    return NamedArray(name, array.shape, array.dtype, blocks, array)


def _labels(
    arrays: dict[str, np.ndarray], multi_label: bool | None
) -> tuple[list[str], list[np.ndarray]]:
    """Rows of 0 and 1 are several labels an image if any row has two, and otherwise one-hot."""
    flags = [array for array in arrays.values() if _is_flags(array)]
    if multi_label is None:
        multi_label = any((array.sum(axis=1) > 1).any() for array in flags)
    if not (multi_label and flags):
        return _class_indices(arrays)
    if len(flags) < len(arrays) or len({array.shape[1] for array in flags}) > 1:
        shapes = some(f"{name} has shape {array.shape}" for name, array in arrays.items())
        raise InputError(
            "with several labels an image, all splits need rows of 0 and 1 with a column for each "
            f"class, but {shapes}."
        )
    return list(map(str, range(flags[0].shape[1]))), flags


def _class_indices(arrays: dict[str, np.ndarray]) -> tuple[list[str], list[np.ndarray]]:
    """Returns the sorted classes of the first array, and every array as indices into them."""
    labels = {name: _flat_labels(name, array) for name, array in arrays.items()}
    first = next(iter(arrays))
    classes = np.unique(labels[first])
    for name, values in labels.items():
        if values.dtype.kind != classes.dtype.kind:
            raise InputError(f"one of {first} and {name} holds numbers and the other text.")
        if (unknown := np.setdiff1d(values, classes)).size:
            raise InputError(f"{name} has classes that {first} lacks: {some(unknown)}.")
    return list(map(str, classes)), [np.searchsorted(classes, each) for each in labels.values()]


def _flat_labels(name: str, labels: np.ndarray) -> np.ndarray:
    """Returns one int64 or one string for each example."""
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    elif _is_flags(labels):
        if (others := np.flatnonzero(labels.sum(axis=1) != 1)).size:
            raise InputError(
                f"{name} is not one-hot in the rows {some(others)}. If an image may have any "
                "number of labels, pass `multi_label=True`."
            )
        labels = labels.argmax(axis=1)
    if labels.ndim != 1:
        raise InputError(
            f"{name} has shape {labels.shape} and is not rows of 0 and 1. Give each image one "
            "class, with shape (N,), or a 0 or a 1 for every class, with shape (N, classes)."
        )
    if labels.dtype.kind == "S":
        return np.char.decode(labels, "utf-8", "surrogateescape")
    if labels.dtype.kind == "U" and _is_unicode(labels):
        return labels
    if labels.dtype.kind in "biuf":
        with np.errstate(invalid="ignore"):
            numbers = labels.astype(np.int64)
        if (numbers == labels).all():
            return numbers
    raise InputError(f"{name} holds {labels.dtype} values that are not whole numbers or text.")


def _is_unicode(labels: np.ndarray) -> bool:
    """NumPy does not check the code points of text that it reads from a file."""
    native = labels.astype(labels.dtype.newbyteorder("="))
    return bool((native.view(np.uint32) <= sys.maxunicode).all())


def _is_flags(labels: np.ndarray) -> bool:
    is_matrix = labels.ndim == 2 and labels.shape[1] > 1 and labels.dtype.kind in "biuf"
    return is_matrix and bool(((labels == 0) | (labels == 1)).all())
