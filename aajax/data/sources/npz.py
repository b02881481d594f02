"""An .npz file. Nothing in it is ever unpickled."""

import contextlib
import itertools
import math
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np

from aajax.data.dataset import Dataset
from aajax.data.decoding.array_pixels import NamedArray, rows_per_block
from aajax.data.decoding.formats import ARCHIVES, file_kind
from aajax.data.names import (
    SPLIT_WORDS,
    SPLITS,
    UNLABELED,
    printable,
    safe_name,
    shortened,
    some,
    words_of,
)
from aajax.data.options import LoadOptions, check_label_cells
from aajax.data.sources.arrays import dataset_from_arrays
from aajax.errors import InputError, verbatim

MAX_BYTES = 8 * 2**30

_USUAL_WORDS = {"images": ("images", "x"), "labels": ("labels", "y")}
_OTHER_WORDS = {
    "images": ("image", "imgs", "img", "data", "inputs", "features"),
    "labels": ("label", "targets", "target"),
}
_LISTS_OF_SPLITS = ("split", "splits", "subset", "partition")
_UNPACK = "Unzip it, and pass the folder or the .npz file inside as `data`."


def accepts(data: object) -> bool:
    """Takes any file, so that `load` can say what a wrong one is."""
    return isinstance(data, Path) and data.is_file()


def load(data: Path, options: LoadOptions) -> Dataset:
    try:
        with _open(data) as archive:
            pairs = _pairs(archive)
            _check_label_cells([labels for _, labels in pairs.values()])
            return dataset_from_arrays(safe_name(data.stem), pairs, options)
    except InputError as error:
        raise InputError(printable(f"{data}: {error}")) from None


def images_in(path: Path) -> list[np.ndarray]:
    """Returns a file's only array, or else the images of each split. It reads no labels."""
    try:
        with _open(path) as archive:
            keys = [name[:-4] for name in archive.namelist() if name.endswith(".npy")]
            words = _USUAL_WORDS["images"] + _OTHER_WORDS["images"]
            named = [key for split in SPLITS if (key := _find_key(keys, split, "images", words))]
            if not (named or len(keys) == 1):
                raise InputError(f"its arrays are: {some(keys, 10) or 'none'}. Name one images.")
            _check_size(archive, named or keys)
            return [_array(archive, key).read() for key in named or keys]
    except InputError as error:
        raise InputError(printable(f"{path}: {error}")) from None


def _open(path: Path) -> zipfile.ZipFile:
    kind = None
    try:
        with path.open("rb") as file:
            kind = file_kind(file)
        if kind in (None, "a zip archive"):
            return zipfile.ZipFile(path)
    except Exception as error:  # zipfile reports damage as many kinds of error
        raise InputError(
            f"it cannot be read as an .npz file ({shortened(error)}). Write it with numpy.savez, "
            "or pass a folder of images as `data`."
        ) from None
    if kind in ARCHIVES:
        raise InputError(f"it is {kind}. {_UNPACK.replace('Unzip', 'Unpack')}")
    raise InputError(f"it is {kind}. Pass a folder, a table or an .npz file as `data`.")


def _pairs(archive: zipfile.ZipFile) -> dict[str, tuple[NamedArray, NamedArray]]:
    """Returns the images and labels of each split, without reading their values."""
    files = list(map(verbatim, archive.namelist()))
    keys = [file.removesuffix(".npy") for file in files if file.endswith(".npy")]
    if files and (not keys or all("/" in key for key in keys)):
        raise InputError(f"it is a zip archive of other files, such as {some(files, 1)}. {_UNPACK}")
    pairs = _find_keys(keys)
    used = [key for pair in pairs.values() for key in pair]
    _check_size(archive, used)
    arrays = {split: (_array(archive, x), _array(archive, y)) for split, (x, y) in pairs.items()}
    unused = {key: _shape(archive, key) for key in keys if key not in used}
    if dropped := _dropped_splits(unused, arrays):
        raise InputError(
            f"{some(dropped)} may define a split that would be left out. Name each split's arrays "
            "train_images and train_labels, val_images and val_labels, or test_images and "
            "test_labels, and remove the others."
        )
    return arrays


def _check_size(archive: zipfile.ZipFile, used: list[str]) -> None:
    size = sum(archive.getinfo(f"{key}.npy").file_size for key in used)
    if size > MAX_BYTES:
        raise InputError(
            f"its arrays take {size / 2**30:.1f} GiB, and the limit for an .npz file is "
            f"{MAX_BYTES / 2**30:g} GiB. Save the images as a folder, which is streamed."
        )


def _check_label_cells(arrays: list[NamedArray]) -> None:
    """Applies the limit for several labels an image early, if the first rows have several."""
    first = arrays[0]
    if len(first.shape) == 2 and first.dtype.kind in "biuf":
        for _, block in itertools.islice(first.blocks(), 1):
            if (np.count_nonzero(block, axis=1) > 1).any():
                check_label_cells(sum(sum(each.shape[:1]) for each in arrays), first.shape[1])


def _find_keys(keys: list[str]) -> dict[str, tuple[str, str]]:
    """Returns the keys of each split's images and labels, with the training split first."""
    pairs = {}
    for split in SPLITS:
        usual = [_find_key(keys, split, role, words) for role, words in _USUAL_WORDS.items()]
        images, labels = (
            key or _find_key(keys, split, role, _OTHER_WORDS[role])
            for key, role in zip(usual, _USUAL_WORDS, strict=True)
        )
        if images and labels:
            pairs[split] = images, labels
        elif any(usual):
            raise InputError(
                f"{images or labels} has no {'labels' if images else 'images'} to go with it. "
                f"The arrays are: {some(keys, 10)}."
            )
    if not pairs:
        raise InputError(
            f"its arrays are: {some(keys, 10) or 'none'}. Name them images and labels; or "
            "train_images, train_labels, test_images and so on; or x_train, y_train and so on."
        )
    return pairs


def _find_key(keys: list[str], split: str, role: str, words: tuple[str, ...]) -> str | None:
    spellings = [spelling for spelling, meaning in SPLIT_WORDS.items() if meaning == split]
    names = {name for a in spellings for b in words for name in (a + b, b + a)}
    names.update(words if split == "train" else ())
    found = [key for key in keys if re.sub("[-_ ]", "", key.lower()) in names]
    if len(found) > 1:
        raise InputError(f"both {found[0]} and {found[1]} could be the {split} {role}. Keep one.")
    return found[0] if found else None


def _dropped_splits(
    unused: dict[str, tuple[int, ...]], used: dict[str, tuple[NamedArray, NamedArray]]
) -> list[str]:
    """Returns the unused arrays that look like a split. Masks, ids and class names do not."""
    lengths = {images.shape[:1] for images, _ in used.values()}
    label_words = {*_USUAL_WORDS["labels"], *_OTHER_WORDS["labels"]}
    unread = {word for word, split in SPLIT_WORDS.items() if split not in (*used, UNLABELED)}

    def is_labeled(shape: tuple[int, ...]) -> bool:
        return any(
            len(other) in (1, 2)
            and other[0] == shape[0]
            and (shape[:1] not in lengths or label_words.intersection(words_of(key)))
            for key, other in unused.items()
        )

    return [
        key
        for key, shape in unused.items()
        if (shape and unread.intersection(words_of(key)))
        or (len(used) == 1 and key.lower() in _LISTS_OF_SPLITS and shape in lengths)
        or (len(shape) >= 3 and is_labeled(shape))
    ]


@contextlib.contextmanager
def _member(archive: zipfile.ZipFile, key: str) -> Iterator[IO[bytes]]:
    try:
        with archive.open(f"{key}.npy") as file:
            yield file
    except (InputError, MemoryError):
        raise
    except (NotImplementedError, RuntimeError) as error:
        raise InputError(
            f"{key} is compressed or encrypted in a way that Python cannot read "
            f"({shortened(error)}). Write the file with numpy.savez_compressed."
        ) from None
    except Exception as error:  # zipfile and NumPy report damage as many kinds of error
        raise InputError(f"{key} is damaged ({shortened(error)}).") from None


def _header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    """Returns an array's shape, whether it is in Fortran order, and its dtype."""
    if np.lib.format.read_magic(file) == (1, 0):
        return np.lib.format.read_array_header_1_0(file)
    return np.lib.format.read_array_header_2_0(file)


def _shape(archive: zipfile.ZipFile, key: str) -> tuple[int, ...]:
    with _member(archive, key) as file:
        return _header(file)[0]


def _array(archive: zipfile.ZipFile, key: str) -> NamedArray:
    with _member(archive, key) as file:
        shape, fortran, dtype = _header(file)
        if dtype.hasobject:
            raise InputError(
                f"{key} holds Python objects, and unpickling those could run code. Save text "
                "labels with .astype(str), and images of mixed sizes as a folder."
            )
        size = archive.getinfo(f"{key}.npy").file_size - file.tell()
        valid = dtype.itemsize and not dtype.shape and min(shape, default=0) >= 0
        if not valid or math.prod(shape) * dtype.itemsize != size:
            raise ValueError(f"{size:,} bytes cannot hold shape {shape} of {dtype}")
    stored = shape[::-1] if fortran else shape

    def blocks() -> Iterator[tuple[Any, np.ndarray]]:
        step = rows_per_block(stored, dtype)
        with _member(archive, key) as file:
            _header(file)
            for start in range(0, stored[0] if size else 0, step):
                part = (min(step, stored[0] - start), *stored[1:])
                content = file.read(math.prod(part) * dtype.itemsize)
                block, rows = (
                    np.frombuffer(content, dtype).reshape(part),
                    slice(start, start + step),
                )
                yield ((..., rows), block.T) if fortran else (rows, block)

    return NamedArray(key, shape, dtype, blocks)
