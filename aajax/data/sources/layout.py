"""Which folders of a dataset are splits, and which are classes."""

import re
import unicodedata
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from aajax.data.names import SPLITS, is_also_a_class, some, split_in, split_named
from aajax.data.sources.listing import find_images, list_folder
from aajax.errors import InputError

_DATE = re.compile(r"(19|20)\d\d")
_ARCHIVE_SUFFIXES = (".zip", ".tar", ".tgz", ".gz", ".bz2", ".xz", ".7z", ".rar", ".zst")


class Layout(NamedTuple):
    classes: dict[str, dict[str, Path]]  # the folder of each class, by split and class name
    unlabeled: list[Path]  # folders whose own images have no class, and are left out


def read_layout(root: Path) -> Layout:
    """Finds the class folders of each split, or raises an `InputError` if the layout is unclear."""
    root = _unwrapped(root)
    children = _subfolders(root)
    splits = _split_folders(root, children)
    if not splits:
        return Layout(_splits_inside_classes(root, children) or _one_split(root), [root])
    classes = {}
    for split, folder in splits.items():
        # Competitions often give the test images without their classes.
        if split == "train" or "train" not in splits or _subfolders(folder):
            classes[split] = _class_folders(folder, advice=f" {_if_classes(root)}")
            _refuse_splits_as_classes(folder, list(classes[split]))
    return Layout(classes, [root, *splits.values()])


def _subfolders(folder: Path) -> list[Path]:
    """Returns the subfolders that hold an image at some depth."""
    children = (Path(entry.path) for entry in list_folder(folder).folders)
    return [child for child in children if any(find_images(child))]


def _holds_images(folder: Path) -> bool:
    return bool(list_folder(folder).images)


def _unwrapped(folder: Path) -> Path:
    """Steps into `name/name`, which is what unpacking an archive often makes."""
    while len(children := _subfolders(folder)) == 1 and not _holds_images(folder):
        (child,) = children
        if child.name.lower() != folder.name.lower():
            break
        folder = child
    return folder


def _named_splits(folders: list[Path]) -> dict[Path, str]:
    """Returns the folders whose names mean a split. If all are classes, the result is empty."""
    # A longer name may be a split (`seg_train`) or a class (`test tube`). It takes two different
    # splits to count, and either no other folder beside them or class folders inside one.
    named = {folder: split for folder in folders if (split := split_in(folder.name))}
    if len(set(named.values())) > 1 and (
        len(named) == len(folders) or not all(map(_holds_images, named))
    ):
        return named
    plain = {folder: split for folder, split in named.items() if split_named(folder.name)}
    if len(plain) == 1 < len(folders):
        (only,) = plain
        if is_also_a_class(only.name) and _holds_images(only):
            return {}
    return plain


def _split_folders(root: Path, children: list[Path]) -> dict[str, Path]:
    """Returns the folder of each split, or nothing if the children of `root` are classes."""
    if not (named := _named_splits(children)):
        return {}
    if outside := [child.name for child in children if named.get(child) not in SPLITS]:
        raise InputError(
            f"{root} has images in {some(outside)}, outside its split folders. Name the splits "
            f"train, val and test, and move other images away. {_if_classes(root)}"
        )
    splits: dict[str, Path] = {}
    for child, split in named.items():
        if splits.setdefault(split, child) != child:
            raise InputError(
                f"Both {splits[split]} and {child} could be the {split} split. Keep one folder "
                f"for each split, with a folder for each class inside it. {_if_classes(root)}"
            )
    return {split: _unwrapped(splits[split]) for split in SPLITS if split in splits}


def _if_classes(root: Path) -> str:
    return f"If the folders in {root} are classes, move them into {root / 'train'}."


def _class_folders(folder: Path, advice: str = "") -> dict[str, Path]:
    classes: dict[str, Path] = {}
    for child in _subfolders(folder):
        # macOS stores an accent as a separate character, and other systems do not.
        if classes.setdefault(unicodedata.normalize("NFC", child.name), child) != child:
            raise InputError(f"{folder} has two folders that read as {child.name}. Merge them.")
    if classes:
        return classes
    others = (entry.name for entry in list_folder(folder).others)
    if archives := [name for name in others if name.lower().endswith(_ARCHIVE_SUFFIXES)]:
        raise InputError(
            f"{folder} has no class folders with images in them. Unzip {some(archives)} first."
        )
    raise InputError(
        f"{folder} has no class folders with images in them. An image's class is the folder that "
        f"it is in, as in {folder / 'cat' / '1.jpg'}.{advice}"
    )


def _refuse_splits_as_classes(folder: Path, names: list[str]) -> None:
    named = {name: split for name in names if (split := split_named(name))}
    if len(set(named.values())) > 1:
        raise InputError(
            f"{folder} is a split, but it has more splits inside it: {some(named)}. "
            f"Pass {folder} as `data`."
        )


def _splits_inside_classes(root: Path, children: list[Path]) -> dict[str, dict[str, Path]]:
    """Reads `cat/train` and `cat/test`. Returns nothing if that is not the layout."""
    inside = {child: _named_splits(_subfolders(child)) for child in children}
    if len(children) < 2 or all(len(set(named.values())) < 2 for named in inside.values()):
        return {}
    classes: dict[str, dict[str, Path]] = {split: {} for split in SPLITS}
    for name, child in _class_folders(root).items():
        splits = _split_folders(child, _subfolders(child))
        if not splits or _holds_images(child):
            raise InputError(
                f"Some folders in {root} are divided into splits, but {child} has images outside "
                "of any split. Move those into a split folder."
            )
        for split, folder in splits.items():
            classes[split][name] = folder
    _refuse_shared_subfolders(root, list(classes["train"].values()), children)
    return {split: found for split, found in classes.items() if found}


def _one_split(root: Path) -> dict[str, dict[str, Path]]:
    classes = _class_folders(root)
    children = list(classes.values())
    _refuse_shared_subfolders(root, children, children)
    return {"train": classes}


def _refuse_shared_subfolders(root: Path, folders: list[Path], children: list[Path]) -> None:
    """Refuses `a/{cat,dog}` beside `b/{cat,dog}`, where `a` and `b` may be splits or folds.

    More than four outer folders are classes, unless they are numbered as folds are. Subfolders
    named for a date are never classes.
    """
    numbered = len({re.sub(r"\d+", "", child.name) for child in children}) == 1
    if len(children) > len(SPLITS) + 1 and not numbered:
        return
    nested = [folder for folder in folders if not _holds_images(folder)]
    counts = Counter(inner.name.lower() for folder in nested for inner in _subfolders(folder))
    shared = [name for name, count in counts.items() if count > 1 and not _DATE.match(name)]
    if len(shared) > 1:
        outer = some(child.name for child in children)
        raise InputError(
            f"The classes of {root} could be {outer}, or they could be {some(shared)}. If {outer} "
            "are splits, name them train, val and test, or pass one of them as `data`. "
            + _if_classes(root)
        )
