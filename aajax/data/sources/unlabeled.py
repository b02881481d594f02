"""Photos without labels: files, folders and arrays. A folder's name is never read as a label."""

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from aajax.data.dataset import Dataset, Split
from aajax.data.decoding.files import FileStore
from aajax.data.names import shortened, some
from aajax.data.options import LoadOptions
from aajax.data.sources import arrays, npz, spreadsheet
from aajax.data.sources.listing import file_size, find_images
from aajax.errors import InputError, first_line

_HAS_LABELS = "so pass it as `target_labels`."


def load(photos: Any, options: LoadOptions) -> list[Dataset]:
    """Returns a dataset of one class for all files, and one for each size of array."""
    if isinstance(photos, Mapping) or _is_labeled_pair(photos):
        raise InputError(f"it holds images and labels, {_HAS_LABELS}")
    is_list = isinstance(photos, list | tuple)
    files: dict[str, int] = {}
    batches: list[np.ndarray] = []
    by_shape = defaultdict(list)
    for each in photos if is_list else [photos]:
        if isinstance(each, str | os.PathLike):
            found, sizes = _at(os.fsdecode(each))
            batches, files = batches + found, files | sizes
        elif not hasattr(each, "shape"):
            raise InputError(f"it takes paths and arrays, and not a {type(each).__name__}.")
        elif is_list and len(each.shape) < 4:
            by_shape[each.shape, each.dtype].append(np.asarray(each))
        else:
            batches.append(np.asarray(each))
    parts = [_of_array(batch, options) for batch in (*batches, *map(np.stack, by_shape.values()))]
    if files:
        parts.append(_of_files(files, options))
    if not parts:
        raise InputError("it is empty. Give at least one photo.")
    return parts


def _is_labeled_pair(photos: Any) -> bool:
    if not isinstance(photos, list | tuple) or len(photos) != 2:
        return False
    images, labels = (getattr(each, "shape", ()) for each in photos)
    is_one_hot = len(images) == 4 and len(labels) == 2
    return isinstance(photos[1], list | tuple | range) or len(labels) == 1 or is_one_hot


def _at(text: str) -> tuple[list[np.ndarray], dict[str, int]]:
    """Returns the arrays at a path, and the size of each image file there."""
    # Unlike pathlib, os.path raises nothing for an unknown user or a name that is too long.
    if not os.path.exists(text := os.path.expanduser(text)):  # noqa: PTH110, PTH111
        raise InputError(f"there is no file or folder {shortened(text)}.")
    path = Path(text).absolute()
    if path.is_dir():
        if not (sizes := {entry.path: file_size(entry) for entry in find_images(path)}):
            raise InputError(f"there are no images in {shortened(text)}.")
        return [], sizes
    if spreadsheet.accepts(path) or path.suffix.lower() in (".parquet", ".arrow"):
        raise InputError(f"{shortened(text)} is a table, {_HAS_LABELS}")
    if path.is_file() and path.suffix.lower() in (".npz", ".npy"):
        return npz.images_in(path) if path.suffix.lower() == ".npz" else [_mapped(path)], {}
    return [], {str(path): path.stat().st_size}


def _mapped(path: Path) -> np.ndarray:
    try:
        return np.asarray(np.lib.format.open_memmap(path, "r"))
    except Exception as error:  # NumPy reports damage as many kinds of error
        raise InputError(
            f"{shortened(path)} cannot be read as an array ({first_line(error)})."
        ) from None


def _of_files(sizes: dict[str, int], options: LoadOptions) -> Dataset:
    store = FileStore(np.array(list(map(os.fsencode, sizes))), np.array([*sizes.values()]))
    shape, unreadable = store.survey(options.skip_unreadable, options.bands, options.scale)
    if not (rows := np.setdiff1d(np.arange(len(sizes)), unreadable)).size:
        raise InputError(f"none of its files can be read: {some(sizes)}.")
    photos = Split(store, rows, np.zeros(len(rows), np.int32))
    skipped = tuple(Path(store.path(row)) for row in unreadable)
    return store.with_pixel_format(Dataset("target", ("",), 3, shape, photos, skipped=skipped))


def _of_array(images: np.ndarray, options: LoadOptions) -> Dataset:
    shape: Sequence[int] = images.shape
    if len(shape) == 3 and shape[2] in (1, 3, 4, options.bands):
        raise InputError(f"an array of shape {shape} looks like one photo. Put it in a list.")
    return arrays.load((images, np.zeros(shape[:1])), options)
