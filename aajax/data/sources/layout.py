"""Which folders of a dataset are splits, and which are classes."""

import re
import unicodedata
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from aajax.data.names import OTHER_SPLIT_WORDS, SPLIT_SPELLINGS, SPLITS, some, words_of
from aajax.data.sources.listing import find_images, list_folder
from aajax.errors import InputError

_SPLIT_WORD = "|".join(sorted([*SPLIT_SPELLINGS, *OTHER_SPLIT_WORDS], key=len, reverse=True))
_FILLER = "(?:sets?|data|images?|imgs?|photos?|pics|pictures|files|samples|split|folder|dir|v)*"
_ONLY_A_SPLIT = re.compile(f"{_FILLER}({_SPLIT_WORD}){_FILLER}")
# One of these alone among class folders is an ordinary class: a train, or "valid" and "invalid".
_ALSO_CLASS_NAMES = ("train", "training", "valid", "dev")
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
            classes[split] = _class_folders(folder)
            _refuse_splits_as_classes(folder, list(classes[split].values()))
    return Layout(classes, [root, *splits.values()])


def split_named(name: str) -> str | None:
    """Returns the split that a name such as `Training`, `valid_set` or `seg_test` stands for."""
    if match := _ONLY_A_SPLIT.fullmatch("".join(filter(str.isalpha, name.lower()))):
        return SPLIT_SPELLINGS.get(match[1])
    splits = {SPLIT_SPELLINGS[word] for word in words_of(name) if word in SPLIT_SPELLINGS}
    return splits.pop() if len(splits) == 1 else None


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


def _split_folders(root: Path, children: list[Path]) -> dict[str, Path]:
    """Returns the folder of each split, or nothing if the children of `root` are classes."""
    named = _clearly_splits(children)
    # A name such as `seg_train` also counts, if it holds folders and there is a second split.
    words = {child: word for child in children if (word := _split_word_in(child))}
    likely = {child: word for child, word in words.items() if not _holds_images(child)} | named
    if likely and len(words) == len(children):
        likely = words | likely
    if len({SPLIT_SPELLINGS.get(word, word) for word in likely.values()}) > 1:
        named = likely
    others = [child.name for child in children if child not in named]
    if len(named) == 1 and others:
        (only,) = named
        if _letters(only) in _ALSO_CLASS_NAMES and _holds_images(only):
            return {}
    if not named:
        return {}

    known = {
        child: SPLIT_SPELLINGS[word] for child, word in named.items() if word in SPLIT_SPELLINGS
    }
    if outside := [child.name for child in children if child not in known]:
        beside = f" ({some(child.name for child in known)})" if known else ""
        raise InputError(
            f"{root} has images in {some(outside)}, outside its split folders{beside}. Name the "
            "splits train, val and test, and move other images away. If all these folders are "
            f"classes, move them into {root / 'train'}."
        )
    splits: dict[str, Path] = {}
    for child, split in known.items():
        if split in splits:
            raise InputError(
                f"Both {splits[split]} and {child} could be the {split} split. Keep one folder "
                "for each split, with a folder for each class inside it."
            )
        splits[split] = child
    return {split: _unwrapped(splits[split]) for split in SPLITS if split in splits}


def _clearly_splits(folders: list[Path]) -> dict[Path, str]:
    """Returns the folders whose names can only mean a split, with the word that says which.

    Those are names such as `trainset` and `TestImages2`, and pairs that differ in nothing but that
    word, such as `dogs_train` and `dogs_test`.
    """
    found: dict[Path, str] = {}
    by_rest: dict[str, dict[Path, str]] = {}
    for folder in folders:
        letters = _letters(folder)
        if match := _ONLY_A_SPLIT.fullmatch(letters):
            found[folder] = match[1]
        for match in re.finditer(_SPLIT_WORD, letters):
            rest = f"{letters[: match.start()]} {letters[match.end() :]}"
            by_rest.setdefault(rest, {})[folder] = match[0]
    for group in by_rest.values():
        if len(set(group.values())) > 1:
            found = group | found
    return found


def _split_word_in(folder: Path) -> str | None:
    words = [*re.findall("[a-z]+", folder.name.lower()), *words_of(folder.name)]
    return next((word for word in words if word in SPLIT_SPELLINGS), None)


def _letters(folder: Path) -> str:
    return "".join(filter(str.isalpha, folder.name.lower()))


def _class_folders(folder: Path) -> dict[str, Path]:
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
        f"it is in, as in {folder / 'cat' / '1.jpg'}."
    )


def _refuse_splits_as_classes(folder: Path, children: list[Path]) -> None:
    named = _clearly_splits(children)
    if len(set(named.values())) > 1:
        raise InputError(
            f"{folder} is a split, but it has more splits inside it: "
            f"{some(child.name for child in named)}. Pass {folder} as `data`."
        )


def _splits_inside_classes(root: Path, children: list[Path]) -> dict[str, dict[str, Path]]:
    """Reads `cat/train` and `cat/test`. Returns nothing if that is not the layout."""
    inside = {child: _clearly_splits(_subfolders(child)) for child in children}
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

    Many folders with unrelated names are classes, and subfolders named for dates never are.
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
            "are splits, name them train, val and test, or pass one of them as `data`. If they "
            f"are classes, move them into {root / 'train'}."
        )
