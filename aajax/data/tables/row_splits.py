"""Which split each row of a table is in."""

import itertools

from aajax.data.dataset import NONE
from aajax.data.names import shortened
from aajax.data.options import TableOptions
from aajax.data.sources.layout import split_named
from aajax.data.tables.columns import Columns
from aajax.data.tables.labels import text_of
from aajax.data.tables.table import Table
from aajax.errors import InputError


def row_splits(table: Table, columns: Columns, options: TableOptions) -> list[str]:
    """Returns each row's split: by its cell, its table's name, or its image's folder."""
    of_files = [table.files[file][1] for file in table.file_of_row]
    if (column := columns.split) is None:
        is_open = len(set(of_files)) == 1 and options.split_column != NONE
        of_folders = _of_folders(table, columns.file) if is_open else None
        return of_folders or [split or "train" for split in of_files]
    cells = list(map(text_of, table.columns[column]))
    meanings = {cell: split_named(cell) for cell in set(cells)}
    splits = [meanings[cell] or "" for cell in cells]
    if unknown := [row for row, split in enumerate(splits) if not split]:
        shown = [cell or "empty" for cell in cells]
        raise InputError(
            f"the column {shortened(column)} must say train, val or test, and does not in "
            f'{table.places(unknown, shown)}. To ignore it, pass `split_column="none"`.'
        )
    # A single file named train is how `datasets` saves data that was never divided.
    if len(set(of_files)) > 1 and splits != of_files:
        other = (row for row, split in enumerate(splits) if split != of_files[row])
        raise InputError(
            f"the column {shortened(column)} gives another split than the file's name in "
            f'{table.places(other, cells)}. To ignore it, pass `split_column="none"`.'
        )
    return splits


def _of_folders(table: Table, column: str) -> list[str] | None:
    """Reads paths such as train/cat/1.jpg and test/cat/2.jpg. One such folder alone is no split."""
    cells = table.columns.get(column, ())  # Embedded images have no paths.
    folders = [text_of(cell).replace("\\", "/").rpartition("/")[0] for cell in cells]
    parts = {folder: [x for x in folder.split("/") if x != "."] for folder in set(folders)}
    for names in itertools.zip_longest(*parts.values(), fillvalue=""):
        meanings = {name: split_named(name) or "" for name in set(names)}
        if len(set(meanings.values()) - {""}) < 2:
            continue
        of_folder = dict(zip(parts, map(meanings.__getitem__, names), strict=True))
        splits = [of_folder[folder] for folder in folders]
        if not (outside := [row for row, split in enumerate(splits) if not split]):
            return splits
        if 2 * len(outside) < len(splits):  # Otherwise they are classes, such as train and test.
            raise InputError(
                f"most images are in folders that name a split, but not in "
                f"{table.places(outside, cells)}. Add a column of splits, or let aajax cut them "
                'with `split_column="none"`.'
            )
    return None
