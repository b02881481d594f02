"""Which split each row of a table is in."""

import itertools
from collections.abc import Hashable, Sequence

from aajax.data.dataset import NONE
from aajax.data.names import SPLITS, shortened, split_in, split_named
from aajax.data.options import TableOptions
from aajax.data.tables.columns import Columns, split_marked_by
from aajax.data.tables.table import Table, text_of, zero_or_one
from aajax.errors import InputError

_TO_IGNORE = 'pass `split_column="none"`.'


def row_splits(
    table: Table, columns: Columns, labels: Sequence[Hashable], options: TableOptions
) -> list[str]:
    """Returns each row's split, from the split column, the table's name or the image's path."""
    if columns.possible_split:
        raise InputError(
            f"the column {shortened(columns.possible_split)} looks like a column of splits. Pass "
            f'`split_column="{shortened(columns.possible_split)}"` if it is, or '
            '`split_column="none"` if it is not.'
        )
    of_files = [table.files[file][1] or "train" for file in table.file_of_row]
    # `datasets` also names its files train if the data was never split, so one name says nothing.
    has_split_files = len(set(of_files)) > 1
    if columns.split is None:
        if has_split_files or options.split_column == NONE:
            return of_files
        return _from_paths(table, columns.file, labels) or of_files
    splits = _from_column(table, columns.split)
    if has_split_files and splits != of_files:
        other = (row for row, split in enumerate(splits) if split != of_files[row])
        raise InputError(
            f"the column {shortened(columns.split)} gives another split than the file's name in "
            f"{table.places(other, splits)}. To ignore the column, {_TO_IGNORE}"
        )
    return splits


def _from_column(table: Table, column: str) -> list[str]:
    marked = split_marked_by(column)

    def split_of(cell: str) -> str:
        if marked and (is_marked := zero_or_one(cell)) is not None:
            return marked if is_marked else "test" if marked == "train" else "train"
        return split_in(cell) or ""

    cells = [text_of(cell) or "empty" for cell in table.columns[column]]
    meanings = {cell: split_of(cell) for cell in set(cells)}
    if unknown := [row for row, cell in enumerate(cells) if meanings[cell] not in SPLITS]:
        expected = "True or False" if marked else "train, val or test"
        raise InputError(
            f"the column {shortened(column)} must say {expected}, and does not in "
            f"{table.places(unknown, cells)}. To ignore the column, {_TO_IGNORE}"
        )
    return [meanings[cell] for cell in cells]


def _from_paths(table: Table, column: str, labels: Sequence[Hashable]) -> list[str] | None:
    """Reads paths such as train/cat/1.jpg and test/cat/2.jpg. That needs two different splits."""
    cells = table.columns.get(column, ())  # Embedded images have no paths.
    folders = [text_of(cell).replace("\\", "/").rpartition("/")[0] for cell in cells]
    parts = {folder: [x for x in folder.split("/") if x != "."] for folder in set(folders)}
    for level in itertools.zip_longest(*parts.values(), fillvalue=""):
        splits = {name: split for name in set(level) if (split := split_in(name)) in SPLITS}
        if len(set(splits.values())) < 2:
            continue
        name_of = dict(zip(parts, level, strict=True))
        names = [name_of[folder] for folder in folders]
        # Two folders such as pre-test and post-test are not one split.
        longer = [split for name, split in splits.items() if not split_named(name)]
        clear = {name: split for name, split in splits.items() if longer.count(split) < 2}
        if not (unclear := [row for row, name in enumerate(names) if name not in clear]):
            return [clear[name] for name in names]
        # Beside other folders, those with one label each are classes, such as "test tube".
        pairs = {pair for pair in zip(names, labels, strict=True) if pair[0] in splits}
        if len(pairs) > len(splits) or len(splits) == len(set(level)):
            raise InputError(
                "the paths seem to name splits, but the split is unclear in "
                f"{table.places(unclear, cells)}. Add a column named split. To let aajax cut "
                f"the splits, {_TO_IGNORE}"
            )
    return None
