"""Hugging Face datasets on disk: Parquet, Arrow, or images with a metadata file."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from aajax.data.dataset import Dataset
from aajax.data.names import UNLABELED, printable, safe_name, some, split_in
from aajax.data.options import LoadOptions, TableOptions
from aajax.data.sources.folder import load_folder
from aajax.data.sources.layout import read_layout
from aajax.data.sources.listing import find_images, list_folder
from aajax.data.tables import arrow, text
from aajax.data.tables.card import DEPTH, Card, find_card
from aajax.data.tables.class_numbers import with_class_names
from aajax.data.tables.columns import Columns, find_columns, with_remembered
from aajax.data.tables.rows import dataset_from_table
from aajax.data.tables.shards import choose_shards, require_as_listed
from aajax.data.tables.table import Table, errors_in, text_of
from aajax.errors import InputError

_METADATA = ("metadata.csv", "metadata.jsonl", "metadata.parquet")
_MAX_ENTRIES = 32  # We do not search below a folder with more images or subfolders than this.
_TO_USE_SHARDS = "to use it, pass it or its own folder as `data`."


def accepts(data: object) -> bool:
    if not isinstance(data, Path):
        return False
    if data.is_dir():
        return bool(_metadata_files(data) or _shards(data))
    return data.suffix.lower() in arrow.SUFFIXES and data.is_file()


def load(data: Path, options: LoadOptions) -> Dataset:
    root = data.absolute()
    if root.is_file():
        with errors_in(data):
            table = arrow.read_table(root, None, options, find_card(root, [root]).class_names)
            return dataset_from_table(safe_name(root.stem), table, options)
    metadata = _metadata_files(root)
    files = metadata or _shards(root)
    if not options.given(TableOptions) and (reason := _why_class_folders(root, files, options)):
        dataset = load_folder(root, options)
        note = (
            f"The classes are the folders, and {files[0].relative_to(root)} is not used: {reason}"
        )
        return replace(dataset, notes=(printable(note), *dataset.notes))
    with errors_in(data):
        left_out = _unlisted_splits(root, metadata)
        table, notes = _read(root, files, options)
        dataset = dataset_from_table(safe_name(root.resolve().name), table, options)
    notes += [f"Left out {some(left_out)} as unlabeled."] * bool(left_out)
    return replace(dataset, notes=(*dataset.notes, *notes))


def _metadata_files(root: Path) -> list[Path]:
    """Returns the metadata file of the whole folder, or else those of its splits."""

    def inside(folder: Path) -> list[Path]:
        return [folder / name for name in _METADATA if os.path.isfile(folder / name)]  # noqa: PTH113

    def of_splits(folder: Path) -> list[Path]:
        children = [Path(entry.path) for entry in list_folder(folder).folders]
        return [file for child in children if split_in(child.name) for file in inside(child)]

    # Unlike pathlib, os.path raises nothing for a folder without access.
    for folder in filter(os.path.isdir, (root, root / "data")):
        if found := inside(folder) or of_splits(folder):
            return found
    return []


def _unlisted_splits(root: Path, metadata: Sequence[Path]) -> list[str]:
    """Returns the split folders that have no metadata file. Refuses those with class folders."""
    listed = {file.parent for file in metadata if file.parent != root}
    if not listed or not split_in((first := min(listed)).name):
        return []
    siblings = (Path(entry.path) for entry in list_folder(first.parent).folders)
    unlisted = [x for x in siblings if x not in listed and split_in(x.name) and any(find_images(x))]
    for folder in unlisted:
        if len(list_folder(folder).folders) > 1 and split_in(folder.name) != UNLABELED:
            raise InputError(
                f"{first.name} has a metadata file, and {folder.name} has none. Give every split "
                "one, or remove them all to use the class folders."
            )
    return [folder.name for folder in unlisted]


def _shards(folder: Path, depth: int = DEPTH) -> list[Path]:
    """Returns the Parquet and Arrow files in a folder, and below it unless it is full of images."""
    images, folders, others = list_folder(folder)
    found = [
        Path(entry.path)
        for entry in others
        # `datasets` leaves the results of `map` and `filter` beside a saved dataset.
        if entry.name.lower().endswith(arrow.SUFFIXES) and not entry.name.startswith("cache-")
    ]
    if depth and max(len(folders), len(images)) <= _MAX_ENTRIES:
        found += [file for entry in folders for file in _shards(Path(entry.path), depth - 1)]
    return found


def _why_class_folders(root: Path, files: Sequence[Path], options: LoadOptions) -> str | None:
    """Returns why the class folders are used and not `files`, or None if `files` are used.

    A metadata file is used if it has groups or splits, or if its labels differ from the folders.
    """
    try:
        classes = read_layout(root).classes
    except InputError:
        return None
    if max(map(len, classes.values()), default=0) < 2:
        return None
    is_metadata = files[0].name in _METADATA
    if not (is_metadata or options.remembered.given()):
        return _TO_USE_SHARDS
    try:
        table, _ = _read(root, files, options)
        options = with_remembered(options, table.headers)
        columns = find_columns(table, options)
    except InputError as error:
        return str(error)
    if options.given(TableOptions):
        return None
    if not is_metadata:
        return _TO_USE_SHARDS
    says_more = columns.group or columns.split or columns.possible_split or len(columns.labels) > 1
    if says_more or table.image_columns or not _labels_match_folders(table, columns, classes):
        return None
    return "its labels agree with the folders. To use it anyway, give `label_column`."


def _labels_match_folders(
    table: Table, columns: Columns, classes: dict[str, dict[str, Path]]
) -> bool:
    """Returns whether each label belongs to one class folder, and each folder to one label."""
    class_of = {path: name for found in classes.values() for name, path in found.items()}
    pairs = set()
    cells = zip(table.columns[columns.file], table.columns[columns.labels[0]], strict=True)
    for row, (file, label) in enumerate(cells):
        parents = (table.path(row).parent / str(file).replace("\\", "/")).parents
        folder = next((class_of[each] for each in parents if each in class_of), "")
        pairs.add((folder, text_of(label)))
    folders, labels = {folder for folder, _ in pairs}, {label for _, label in pairs}
    return "" not in folders and len(folders) == len(labels) == len(pairs)


def _read(root: Path, files: Sequence[Path], options: LoadOptions) -> tuple[Table, list[str]]:
    """Returns the rows of all splits, and notes on the files that are left out."""
    card = find_card(root, files)
    # Beside a metadata file, a card lists the images. A card above `root` lists more files.
    splits = card if card.folder == root and files[0].name not in _METADATA else Card()
    shards, notes = choose_shards(root, files, splits)
    tables = []
    for shard in shards:
        if shard.path.suffix.lower() in arrow.SUFFIXES:
            tables.append(arrow.read_table(shard.path, shard.split, options, card.class_names))
            continue
        with errors_in(Path(shard.shown)):
            table = text.read_table(shard.path, shard.split, options)
        tables.append(with_class_names(table, {}, card.class_names))
    require_as_listed(shards, tables, splits)
    return Table.joined(tables), notes
