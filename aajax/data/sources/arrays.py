"""Arrays of images and labels, converted to uint8 NHWC and class indices.

The arrays of an .npz file go through the same conversion, so both give the same dataset.
"""

import hashlib
import math
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from aajax.data.dataset import Dataset, LoadOptions, Split
from aajax.data.names import SPLIT_SPELLINGS, SPLITS, shortened, some
from aajax.errors import InputError

BLOCK_BYTES = 2**22  # Images are converted in blocks of this size, to keep memory near the result.

_CHANNELS = (1, 3, 4)
_ROUNDING = 0.4  # how many levels a value may lie outside 0..255, as 1.0000001 does outside 0..1


class NamedArray(NamedTuple):
    """An array that can be read in blocks, and its name for messages."""

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    blocks: Callable[[], Iterator[tuple[Any, np.ndarray]]]  # yields each index, and `array[index]`
    whole: np.ndarray | None = None  # if it is in memory already

    def read(self) -> np.ndarray:
        array = np.empty(self.shape, self.dtype)
        for index, block in self.blocks():
            array[index] = block
        return array


def accepts(data: object) -> bool:
    return isinstance(data, tuple | list | Mapping)


def load(data: Any, options: LoadOptions) -> Dataset:
    dataset = dataset_from_arrays("arrays", _pairs_by_split(data), options.table.multi_label)
    content = hashlib.sha256(repr((dataset.class_names, list(dataset.splits))).encode())
    for split in dataset.splits.values():
        content.update(split.digest())
    return replace(dataset, name=f"arrays-{content.hexdigest()[:6]}")


def dataset_from_arrays(
    name: str, pairs: Mapping[str, tuple[NamedArray, NamedArray]], multi_label: bool | None = None
) -> Dataset:
    """Builds a dataset from the images and the labels of each split, training split first."""
    shapes = {x.name: _nhwc_shape(x) for x, _ in pairs.values()}
    if len({shape[3] for shape in shapes.values()}) > 1:
        counts = some(f"{key} has {shape[3]}" for key, shape in shapes.items())
        raise InputError(f"the splits differ in their number of channels: {counts}.")
    for x, y in pairs.values():
        if y.shape[:1] != x.shape[:1]:
            found = f"{y.shape[0]} labels" if y.shape else "a single value"
            raise InputError(f"{x.name} has {x.shape[0]} images but {y.name} has {found}.")
    try:
        class_names, labels = _labels({y.name: y.read() for _, y in pairs.values()}, multi_label)
        if "train" in pairs and len(class_names) < 2:
            raise InputError(
                f"every image is of class {some(class_names)}, but at least two classes are needed."
            )
        images = _pixels([x for x, _ in pairs.values()])
    except MemoryError:
        raise InputError(
            "the arrays do not fit in memory. Save the images as a folder, which is streamed."
        ) from None
    splits = dict(zip(pairs, map(Split.from_arrays, images, labels), strict=True))
    (_, height, width, channels), *others = shapes.values()
    same_size = all(shape[1:3] == (height, width) for shape in others)
    return Dataset.of(name, class_names, channels, (height, width) if same_size else None, splits)


def rows_per_block(shape: tuple[int, ...], dtype: np.dtype[Any]) -> int:
    return max(BLOCK_BYTES // max(math.prod(shape[1:]) * dtype.itemsize, 1), 1)


def _pairs_by_split(data: Any) -> dict[str, tuple[NamedArray, NamedArray]]:
    pairs = {}
    for key, pair in data.items() if isinstance(data, Mapping) else [("train", data)]:
        split = SPLIT_SPELLINGS.get(str(key).lower())
        if split is None:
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


def _is_nchw(shape: tuple[int, ...]) -> bool:
    return len(shape) == 4 and shape[3] not in _CHANNELS and shape[1] in _CHANNELS


def _nhwc_shape(images: NamedArray) -> tuple[int, ...]:
    shape = images.shape
    if 0 in shape:
        raise InputError(f"{images.name} is empty: its shape is {shape}.")
    if len(shape) == 3:
        return (*shape, 1)
    if _is_nchw(shape):
        return shape[0], shape[2], shape[3], shape[1]
    if len(shape) == 4 and shape[3] in _CHANNELS:
        return shape
    raise InputError(
        f"{images.name} has shape {shape}. Reshape it to (N, height, width), or to "
        "(N, height, width, channels) with 1, 3 or 4 channels."
    )


def _pixels(arrays: list[NamedArray]) -> list[np.ndarray]:
    """Converts the images of all splits. Integers that are all 0 or 1 are read as booleans."""
    images = [_to_uint8(array) for array in arrays]
    tops = [
        int(pixels.max()) if array.dtype.kind in "iu" else 0
        for array, pixels in zip(arrays, images, strict=True)
    ]
    if 1 in tops and max(tops) > 1:
        raise InputError(
            f"{arrays[tops.index(1)].name} holds only 0 and 1, but {arrays[np.argmax(tops)].name} "
            f"goes up to {max(tops)}. Save all splits on the same scale."
        )
    for index, array in enumerate(arrays):
        if tops[index] == 1:
            # An array that is in memory belongs to the user, so it is not changed in place.
            out = images[index] if array.whole is None else None
            images[index] = np.multiply(images[index], 255, out=out)
    return images


def _to_uint8(images: NamedArray) -> np.ndarray:
    shape = _nhwc_shape(images)
    if images.dtype == np.uint8 and images.whole is not None and not _is_nchw(images.shape):
        return images.whole.reshape(shape)
    scale = _scale(images)
    result = np.empty(shape, np.uint8)
    as_stored = result.transpose(0, 3, 1, 2) if _is_nchw(images.shape) else result
    as_stored = as_stored[..., 0] if len(images.shape) == 3 else as_stored
    for index, block in images.blocks():
        is_float = block.dtype.kind == "f"
        as_stored[index] = np.rint(block * np.float32(scale)) if is_float else block
    if images.dtype == bool:
        result *= 255
    return result


def _scale(images: NamedArray) -> int:
    """Returns the factor that brings the values to 0..255, if we can tell what white is."""
    if images.dtype in (np.uint8, bool):
        return 1
    if images.dtype.kind not in "iuf":
        raise InputError(f"{images.name} holds {images.dtype} values, which are not pixels.")
    low, high, whole = math.inf, -math.inf, True
    for _, block in images.blocks():
        least, most = float(block.min()), float(block.max())
        if not (math.isfinite(least) and math.isfinite(most)):
            raise InputError(f"{images.name} contains NaN or infinity.")
        low, high = min(low, least), max(high, most)
        whole = whole and (block.dtype.kind != "f" or bool((block == np.rint(block)).all()))
    for scale in (255, 1) if images.dtype.kind == "f" else (1,):
        fits = low * scale >= -_ROUNDING and high * scale <= 255 + _ROUNDING
        # Fractions that stop far short of 255 may just as well be a rescaled 0..1 image.
        if fits and (scale == 255 or high > 32 or whole):
            return scale
    raise InputError(
        f"{images.name} has values from {low:.4g} to {high:.4g}, so black and white are unknown. "
        "Use the images before any normalization, as 0..255 or as floats in 0..1."
    )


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
