"""A dataset from folders of images: one a class, with or without a folder for each split."""

import os
import re
import unicodedata
from dataclasses import replace
from pathlib import Path

import numpy as np

from aajax.data.dataset import Dataset, Split, spread
from aajax.data.files import FileStore, entries, find_images, is_image
from aajax.data.names import SPLIT_SPELLINGS, safe_name, some
from aajax.errors import InputError

# A folder within both limits takes seconds to decode, so it is checked before any work starts.
MAX_INSPECTED_FILES = 100_000
MAX_INSPECTED_BYTES = 256 * 2**20
SAMPLED_FILES = 200  # of a larger one


def load_folder(root: Path, skip_unreadable: bool = False) -> Dataset:
    root = root.absolute()
    folders = {split: _class_folders(folder) for split, folder in _split_folders(root).items()}
    class_names = _common_classes(root, folders)
    store, splits = _scan(folders, class_names)

    rows = np.arange(len(store.sizes))
    small = len(rows) <= MAX_INSPECTED_FILES and store.sizes.sum() <= MAX_INSPECTED_BYTES
    shapes, faults = store.inspect(
        rows if small or skip_unreadable else spread(rows, SAMPLED_FILES)
    )
    if faults and not skip_unreadable:
        raise store.refusal(faults)
    for name, split in splits.items():
        splits[name] = split.take(np.flatnonzero(~np.isin(split.rows, list(faults))))
        if lost := sorted(set(range(len(class_names))) - set(np.unique(splits[name].labels))):
            emptied = some(folders[name][class_names[label]] for label in lost)
            raise InputError(f"No image in {emptied} can be read.")

    shape = store.usual_shape = shapes.pop() if len(shapes) == 1 else None
    dataset = Dataset.of(safe_name(root.resolve().name), class_names, 3, shape, splits)
    return replace(dataset, skipped=tuple(Path(store.path(row)) for row in faults))


def _subfolders(folder: Path) -> list[Path]:
    """Those that hold an image at some depth."""
    children = (Path(entry.path) for entry in entries(folder) if entry.is_dir())
    return [child for child in children if any(find_images(child))]


def _split_folders(root: Path) -> dict[str, Path]:
    children = _subfolders(root)
    named = _named_for_splits(children)
    others = [child.name for child in children if child not in named]
    # Beside `car`, a `train` that holds its images directly is a class.
    if not named or (others and all(map(_holds_images, named))):
        return {"train": root}
    if others:
        raise InputError(
            f"{root} has images in {some(others)}, outside its split folders "
            f"({some(child.name for child in named)}). Move them into a split, or away."
        )
    splits: dict[str, Path] = {}
    for child, split in named.items():
        if split in splits:
            raise InputError(f"Both {splits[split]} and {child} could be the {split} split.")
        splits[split] = child
    return {split: splits[split] for split in ("train", "validation", "test") if split in splits}


def _named_for_splits(folders: list[Path]) -> dict[Path, str]:
    """Longer names, such as `training_set` and `test_set`, count if there are two or more."""
    exact, longer = {}, {}
    for folder in folders:
        name = folder.name.lower()
        words = [word for word in re.findall("[a-z]+", name) if word in SPLIT_SPELLINGS]
        if name in SPLIT_SPELLINGS:
            exact[folder] = SPLIT_SPELLINGS[name]
        elif words and not _holds_images(folder):
            longer[folder] = SPLIT_SPELLINGS[words[0]]
    return exact | longer if len({*exact.values(), *longer.values()}) > 1 else exact


def _holds_images(folder: Path) -> bool:
    return any(map(is_image, entries(folder)))


def _class_folders(folder: Path) -> dict[str, Path]:
    # macOS spells an accent as a separate character; other systems do not.
    classes: dict[str, Path] = {}
    for child in _subfolders(folder):
        if classes.setdefault(unicodedata.normalize("NFC", child.name), child) != child:
            raise InputError(f"{folder} has two folders that read as {child.name}. Merge them.")
    if not classes:
        raise InputError(
            f"{folder} has no class folders with images in them. An image's class is the folder "
            f"it is in, as in {folder / 'cat' / '1.jpg'}; move unlabelled images away."
        )
    return classes


def _common_classes(root: Path, folders: dict[str, dict[str, Path]]) -> list[str]:
    (first, classes), *rest = folders.items()
    for split, found in rest:
        if differing := sorted(classes.keys() ^ found.keys()):
            places = (
                f"{name} (only in {first if name in classes else split})" for name in differing
            )
            raise InputError(f"The splits of {root} disagree about classes: {some(places)}.")
    if first == "train" and len(classes) < 2:
        raise InputError(
            f"{root} has a single class, {some(classes)}, and it takes two or more. If the class "
            f"folders are inside {some(classes.values())}, give that as the dataset."
        )
    return sorted(classes)


def _scan(
    folders: dict[str, dict[str, Path]], class_names: list[str]
) -> tuple[FileStore, dict[str, Split]]:
    """One store of every file, and each split's part of it."""
    paths, sizes = [], []
    for classes in folders.values():
        for name in class_names:
            files = list(find_images(classes[name]))
            paths.append(np.array([os.fsencode(file.path) for file in files]))
            sizes.append(np.array([file.stat().st_size if file.is_file() else 0 for file in files]))
    store = FileStore(np.concatenate(paths), np.concatenate(sizes))
    groups = np.repeat(np.arange(len(sizes)), [len(group) for group in sizes])
    which_split, labels = np.divmod(groups, len(class_names))
    whole = Split.of(store, labels)
    return store, {
        split: whole.take(np.flatnonzero(which_split == index))
        for index, split in enumerate(folders)
    }
