"""From the rows of a table to a dataset.

The images are put in the order that class folders would give them. So the same images give the same
splits and batches from a folder and from a table, whatever the order of its rows.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from aajax.data.dataset import Dataset, Split
from aajax.data.names import SPLITS, counted, shortened, some
from aajax.data.options import NO_CLASS, LoadOptions, TableOptions, check_label_cells
from aajax.data.sources.image_files import dataset_from_files
from aajax.data.splits.hashes import hash_bytes
from aajax.data.tables.columns import Columns, find_columns, possible_groups, with_remembered
from aajax.data.tables.images import Location, locate, store_of
from aajax.data.tables.labels import Names, normalized, read_labels
from aajax.data.tables.row_splits import row_splits
from aajax.data.tables.table import Table, text_of
from aajax.errors import InputError

_USUAL_CLASS_SIZE = 5


def dataset_from_table(name: str, table: Table, options: LoadOptions) -> Dataset:
    if not len(table):
        raise InputError("it has no rows of images.")
    options = with_remembered(options, table.headers)
    columns = find_columns(table, options)
    notes: list[str] = []
    cells = read_labels(table, columns, options, notes)
    if options.keeps_unlabeled:
        cells = [cell or (NO_CLASS,) for cell in cells]
    splits = row_splits(table, columns, cells, options)
    rows = _labeled_rows(table, columns, cells, splits, notes)
    _refuse_minus_one(table, columns, rows, cells, options)
    several = _has_several_labels(table, rows, cells, options, notes)
    labels = {row: cells[row] or () for row in rows}
    groups = _groups(table, columns, rows, splits, options, notes)
    locations = locate(table, columns.file, rows, options.skip_unreadable)
    rows = _merge_repeats(table, locations, labels, splits, groups, several, notes)

    def sort_key(name: str) -> str:
        return table.sort_keys.get((columns.labels[0], name), name)

    class_names = sorted(
        sorted(_class_names(table, rows, labels, splits, several, options)), key=sort_key
    )
    notes += _describe_lone_classes(table, rows, labels)

    def order(row: int) -> tuple[object, ...]:
        path = locations[row].name.replace("/", "\0")  # This sorts folder by folder.
        first = path.rpartition("\0")[2] if several else sort_key(labels[row][0])
        return SPLITS.index(splits[row]), first, path

    rows.sort(key=order)
    store = store_of(table, rows, [locations[row] for row in rows])
    whole = Split.of(store, _encoded([labels[row] for row in rows], class_names, several))
    if groups:
        whole = replace(whole, groups=np.array([groups[row] for row in rows], np.uint64))
    which = np.array([splits[row] for row in rows])
    parts = {key: whole.take(np.flatnonzero(which == key)) for key in SPLITS if key in which}
    dataset = dataset_from_files(name, class_names, store, parts, notes, options)
    used = {columns.file, *columns.labels, columns.group, columns.split}
    spare = tuple(column for column in table.columns if column and column not in used)
    return replace(dataset, spare_columns=spare)


def _labeled_rows(
    table: Table,
    columns: Columns,
    cells: Sequence[Names | None],
    splits: Sequence[str],
    notes: list[str],
) -> list[int]:
    """Returns the rows to use.

    A test split whose labels are all empty or all -1 is left out. So is a row of a `ClassLabel`
    column that has no label.
    """
    tested = {cell or None for cell, split in zip(cells, splits, strict=True) if split == "test"}
    others = {cell for cell, split in zip(cells, splits, strict=True) if split != "test"}
    is_withheld = bool(others) and (tested == {None} or tested - others == tested == {("-1",)})
    is_declared = columns.labels[0] in table.class_columns
    rows = [
        row
        for row, (cell, split) in enumerate(zip(cells, splits, strict=True))
        if not (is_withheld and split == "test") and not (is_declared and cell is None)
    ]
    if not any(cells[row] for row in rows):
        raise InputError(f"no row has a label in {some(columns.labels)}.")
    if left_out := len(table) - len(rows):
        notes.append(f"Left out {counted(left_out, 'image')} without a label.")
    return rows


def _refuse_minus_one(
    table: Table,
    columns: Columns,
    rows: Sequence[int],
    cells: Sequence[Names | None],
    options: TableOptions,
) -> None:
    """Among class numbers, -1 may mean that there is no label. Beside only 1, it is a class."""
    names = {name for row in rows for name in cells[row] or ()}
    is_meant = options.multi_label is False or columns.labels[0] in table.class_columns
    if "-1" not in names or is_meant or names <= {"-1", "1"} or len(columns.labels) > 1:
        return
    if all(map(str.isdecimal, names - {"-1"})):
        found = (row for row in rows if "-1" in (cells[row] or ()))
        raise InputError(
            f"the label is -1 in {table.places(found)}, which often means that an image has no "
            "label. Remove such rows, or pass `multi_label=False` to read every cell as a class."
        )


def _has_several_labels(
    table: Table,
    rows: Sequence[int],
    cells: Sequence[Names | None],
    options: TableOptions,
    notes: list[str],
) -> bool:
    """Returns whether an image can have any number of labels. If not, each row needs one."""
    longer = [row for row in rows if len(cells[row] or ()) > 1]
    empty = [row for row in rows if not cells[row]]
    if longer and options.multi_label is False:
        raise InputError(f"`multi_label=False`, but there are several in {table.places(longer)}.")
    several = bool(longer or options.multi_label)
    if empty and not several:
        raise InputError(
            f"there is no label in {table.places(empty)}. Fill it in, or remove the row. If an "
            "image may have any number of labels, pass `multi_label=True`."
        )
    if longer and not options.multi_label:
        notes.append(f"Some images have several labels, as in {table.place(longer[0])}.")
    if empty:
        notes.append(
            f"No class applies to {counted(len(empty), 'image')}, as in {table.place(empty[0])}."
        )
    return several


def _groups(
    table: Table,
    columns: Columns,
    rows: Sequence[int],
    splits: Sequence[str],
    options: TableOptions,
    notes: list[str],
) -> dict[int, int]:
    """Returns a hash of each row's group, or nothing if there is no column of groups."""
    if columns.group is None:
        if options.group_column is None and (unused := possible_groups(table, columns)):
            notes.append(
                f"The column {shortened(unused[0])} is not used. If images that share its value "
                "are alike, name it as `group_column`, or the scores will be too high."
            )
        return {}
    cells = list(map(text_of, table.columns[columns.group]))
    to_ignore = 'To ignore the groups, pass `group_column="none"`.'
    if empty := [row for row in rows if not cells[row]]:
        raise InputError(
            f"the column {shortened(columns.group)} is empty in {table.places(empty)}. Give every "
            f"image a group, even if it is alone in it. {to_ignore}"
        )
    hashes = {
        cell: hash_bytes(normalized(cell).encode(errors="surrogatepass")) for cell in set(cells)
    }
    first_rows: dict[int, int] = {}
    for row in rows:
        first = first_rows.setdefault(hashes[cells[row]], row)
        if splits[first] != splits[row]:
            raise InputError(
                f"the group {shortened(cells[row])} is in the {splits[first]} split "
                f"({table.place(first)}) and in the {splits[row]} split ({table.place(row)}), so "
                "the scores would be too high. Put each group in one split, or let aajax cut the "
                f'splits with `split_column="none"`. {to_ignore}'
            )
    return {row: hashes[cells[row]] for row in rows}


def _merge_repeats(
    table: Table,
    locations: dict[int, Location],
    labels: dict[int, Names],
    splits: Sequence[str],
    groups: dict[int, int],
    several: bool,
    notes: list[str],
) -> list[int]:
    """Returns the first row for each image, and adds the labels of its later rows to `labels`."""
    first_rows: dict[Location, int] = {}
    for row, location in locations.items():
        first = first_rows.setdefault(location, row)
        if first == row:
            continue
        where = f"{table.place(first)} and {table.place(row)} list {shortened(location.name)}"
        if splits[first] != splits[row] or groups.get(first) != groups.get(row):
            what = "splits" if splits[first] != splits[row] else "groups"
            raise InputError(f"{where} in different {what}. Keep one of the rows.")
        if labels[first] != labels[row] and not several:
            raise InputError(
                f"{where} with different labels, {some(labels[first] + labels[row])}. Keep one of "
                "the rows. If an image can have several labels, pass `multi_label=True`."
            )
        labels[first] = tuple(sorted({*labels[first], *labels[row]}))
    if repeats := len(locations) - len(first_rows):
        notes.append(f"Merged {counted(repeats, 'row')} with an earlier row for the same file.")
    return list(first_rows.values())


def _class_names(
    table: Table,
    rows: Sequence[int],
    labels: dict[int, Names],
    splits: Sequence[str],
    several: bool,
    options: LoadOptions,
) -> set[str]:
    """Returns the classes. A held-out split may lack some, but may not add any."""
    training = [row for row in rows if splits[row] == "train"]
    names = {name for row in training or rows for name in labels[row]}
    if training and len(names) < options.fewest_classes:
        raise InputError(
            f"the training images have the classes: {some(names) or 'none'}. At least two are "
            "needed."
        )
    extra = {row: some(new) for row in rows if (new := [x for x in labels[row] if x not in names])}
    if extra:
        raise InputError(
            f"no training image has the class in {table.places(extra, extra)}. The training "
            f"classes are {some(sorted(names))}."
        )
    if several:
        check_label_cells(len(rows), len(names))
    return names


def _describe_lone_classes(
    table: Table, rows: Sequence[int], labels: dict[int, Names]
) -> list[str]:
    """A class of one image among larger ones is often a typing error."""
    counts = Counter(name for row in rows for name in labels[row])
    lone = {row: name for row in rows for name in labels[row] if counts[name] == 1}
    if not lone or max(counts.values()) < _USUAL_CLASS_SIZE:
        return []
    return [f"No other image has the class in {table.places(lone, lone)}. Check its spelling."]


def _encoded(labels: Sequence[Names], class_names: Sequence[str], several: bool) -> np.ndarray:
    index = {name: position for position, name in enumerate(class_names)}
    classes = np.array([index[name] for names in labels for name in names], np.int32)
    if not several:
        return classes
    matrix = np.zeros((len(labels), len(class_names)), np.int32)
    matrix[np.repeat(np.arange(len(labels)), list(map(len, labels))), classes] = 1
    return matrix
