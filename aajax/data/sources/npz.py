"""A dataset from an .npz file, without ever unpickling."""

import zipfile
import zlib
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from aajax.data.dataset import Dataset, Split
from aajax.data.names import SPLIT_SPELLINGS, safe_name, some
from aajax.data.sources.arrays import clean_images, clean_labels
from aajax.errors import InputError

MAX_BYTES = 8 * 2**30

_ROLES = {"images": "images", "x": "images", "labels": "labels", "y": "labels"}
_KEYS = {word: ("train", role) for word, role in _ROLES.items()} | {
    key: (split, role)
    for spelling, split in SPLIT_SPELLINGS.items()
    for word, role in _ROLES.items()
    for key in (f"{spelling}_{word}", f"{word}_{spelling}")
}


def load_npz(path: Path) -> Dataset:
    try:
        with zipfile.ZipFile(path) as archive:
            return _load(archive, safe_name(path.stem))
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except (OSError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(
            f"{path} cannot be read as an .npz file ({error}). Write it with numpy.savez."
        ) from None


def _load(archive: zipfile.ZipFile, name: str) -> Dataset:
    keys = _find_keys(
        file.removesuffix(".npy") for file in archive.namelist() if file.endswith(".npy")
    )
    size = sum(archive.getinfo(f"{key}.npy").file_size for pair in keys.values() for key in pair)
    if size > MAX_BYTES:
        raise InputError(
            f"its arrays take {size / 2**30:.1f} GiB and an .npz is read into memory, up to "
            f"{MAX_BYTES / 2**30:g} GiB. Save the images as a folder, which is streamed."
        )
    images = clean_images({key: _read(archive, key) for key, _ in keys.values()})
    class_names, labels = clean_labels({key: _read(archive, key) for _, key in keys.values()})
    splits = {}
    for (split, pair), x, y in zip(keys.items(), images, labels, strict=True):
        if len(x) != len(y):
            raise InputError(f"{pair[0]} has {len(x)} images but {pair[1]} has {len(y)} labels.")
        splits[split] = Split.from_arrays(x, y)
    if "train" in splits and len(class_names) < 2:
        raise InputError(f"every image is of class {class_names[0]}; it takes two classes or more.")
    _, height, width, channels = images[0].shape
    same_size = len({x.shape[1:] for x in images}) == 1
    return Dataset.of(name, class_names, channels, (height, width) if same_size else None, splits)


def _find_keys(keys: Iterable[str]) -> dict[str, tuple[str, str]]:
    """The keys of each split's images and labels, with the training split first."""
    keys = list(keys)
    found: dict[tuple[str, str], str] = {}
    for key in keys:
        if meaning := _KEYS.get(key.lower()):
            if meaning in found:
                raise InputError(
                    f"both {found[meaning]} and {key} could be the {' '.join(meaning)}. Keep one."
                )
            found[meaning] = key
    pairs = {}
    for split in ("train", "validation", "test"):
        images, labels = found.get((split, "images")), found.get((split, "labels"))
        if images and labels:
            pairs[split] = images, labels
        elif images or labels:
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


def _read(archive: zipfile.ZipFile, key: str) -> np.ndarray:
    try:
        with archive.open(f"{key}.npy") as file:
            return np.lib.format.read_array(file, allow_pickle=False)
    except (ValueError, MemoryError) as error:
        if "allow_pickle" not in str(error):
            raise InputError(f"{key} is damaged ({error}).") from None
        raise InputError(
            f"{key} holds Python objects, and unpickling those could run code. Save text labels "
            "with .astype(str), and images of mixed sizes as a folder."
        ) from None
