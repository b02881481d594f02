"""From the cells of a table to the class names of each row."""

import ast
import re
import unicodedata
import warnings
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from aajax.data.names import shortened, some
from aajax.data.options import TableOptions
from aajax.data.tables.columns import Columns, is_plural
from aajax.data.tables.table import MAX_CELL_LENGTH, Table, length_of, text_of, zero_or_one
from aajax.errors import InputError

Names = tuple[str, ...]

_ALWAYS_SEPARATORS = "[;|]"  # Class names often have commas and spaces, but rarely these.
_WHOLE_NUMBER = re.compile(r"(-?\d+)(?:\.00?)?")
_NUMBER = re.compile(r"-?\d+(\.\d+)?")
_FORMULA_ERROR = re.compile(r"#(N/A|REF!|VALUE!|NAME\?|DIV/0!|NUM!|NULL!|SPILL!)")
_MISSING_WORDS = ("na", "n/a", "nan", "null", "<na>", "inf", "?")
_NOT_UTF8 = re.compile("[\ud800-\udfff]")


def read_labels(
    table: Table, columns: Columns, options: TableOptions, notes: list[str]
) -> list[Names | None]:
    """Returns each row's classes, sorted. An empty cell gives None, and an empty list gives ()."""
    if len(columns.labels) > 1:
        return _from_0_and_1(table, columns.labels)
    (column,) = columns.labels
    cells = [_hashable(cell) for cell in table.columns[column]]
    # Equal cells are read only once. Messages name the first row that has such a cell.
    rows: dict[Any, int] = {}
    for row, cell in enumerate(cells):
        rows.setdefault(cell, row)
    if long := [row for cell, row in rows.items() if length_of(cell) > MAX_CELL_LENGTH]:
        raise InputError(
            f"the label in {table.places(long)} has over {MAX_CELL_LENGTH:,} characters."
        )
    if column in table.class_columns:
        return [_sorted([cell] if isinstance(cell, str) else cell) for cell in cells]
    parsed = {cell: _parts(cell, options) for cell in rows}
    if options.multi_label is not False:
        if options.label_separator is None:
            _refuse_unclear_labels(table, columns, parsed, rows, bool(options.multi_label))
        _refuse_lists_of_0_and_1(column, parsed.values())
    first_rows: dict[str, int] = {}
    for cell, row in rows.items():
        for name in parsed[cell] or ():
            first_rows.setdefault(name, row)
    spelling = _spellings(table, first_rows)
    names = {
        cell: None if parts is None else _sorted(spelling[part] for part in parts)
        for cell, parts in parsed.items()
    }
    notes.extend(
        f"The label {name}, as in {table.place(row)}, is a class like any other."
        for name, row in first_rows.items()
        if name.casefold() in _MISSING_WORDS
    )
    return [names[cell] for cell in cells]


def normalized(name: str) -> str:
    """Returns the same text for names that differ only as Cat and cat do, or as 07 and 7.0."""
    name = unicodedata.normalize("NFKC", name)
    if number := _WHOLE_NUMBER.fullmatch(name):
        return re.sub(r"^(-?)0+(?=\d)", r"\1", number[1])
    return " ".join(name.casefold().split())


def _hashable(cell: Any) -> str | Names | None:
    return tuple(map(text_of, cell)) if isinstance(cell, list) else text_of(cell) or None


def _sorted(names: Iterable[str] | None) -> Names | None:
    return None if names is None else tuple(sorted(set(names) - {""}))


def _parts(cell: str | Names | None, options: TableOptions) -> Names | None:
    if not isinstance(cell, str):
        return cell and tuple(filter(None, cell))
    if options.multi_label is False:
        return (cell,)
    if (listed := _written_list(cell)) is not None:
        return listed
    separator = options.label_separator
    parts = cell.split(separator) if separator else re.split(_ALWAYS_SEPARATORS, cell)
    return tuple(filter(None, map(str.strip, parts)))


def _written_list(cell: str) -> Names | None:
    """Reads ['cat', 'dog'], which is how pandas writes a list into a cell."""
    if not (cell.startswith("[") and cell.endswith("]")):
        return None
    # NumPy puts no commas between the items, and Python would join them into one.
    with_commas = re.sub(r"""(?<=['"])\s+(?=['"])""", ", ", cell)
    if re.fullmatch(r"\[[\d.\s]+\]", cell):
        return tuple(cell[1:-1].split())
    if not re.search(r"""[][()'"]""", cell[1:-1]):  # without quotes, as in [cat, dog]
        return tuple(filter(None, map(str.strip, re.split("[,;|]", cell[1:-1]))))
    try:
        with warnings.catch_warnings(action="ignore"):
            return tuple(filter(None, map(text_of, ast.literal_eval(with_commas))))
    except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
        return None


def _refuse_unclear_labels(
    table: Table,
    columns: Columns,
    parsed: Mapping[Any, Names | None],
    rows: Mapping[Any, int],
    multi_label: bool,
) -> None:
    """Refuses a label with a comma or a space in it, if it may be several labels.

    That is so for "cat dog" beside "cat" and "dog", and for "cat, fox" beside "cat". It is also so
    if the header or `multi_label` promises several labels, and no image has several in another way.
    """
    files = table.columns.get(columns.file, ())
    lists_are_missing = (
        (multi_label or is_plural(columns.labels[0]))
        and all(len(names or ()) < 2 for names in parsed.values())
        and len(set(map(str, files))) == len(files)
    )
    texts = {cell: row for cell, row in rows.items() if parsed[cell] == (cell,)}
    for separator, word, enough in ((",", "commas", any), (" ", "spaces", all)):
        for cell, row in texts.items():
            parts = {part.strip() for part in cell.split(separator)} - {""}
            if len(parts) > 1 and (lists_are_missing or enough(part in texts for part in parts)):
                raise InputError(
                    f"{table.place(row)} has the label {shortened(cell)}, which could be one "
                    f'class or several. Pass `label_separator="{separator}"` if {word} separate '
                    "labels, or `multi_label=False` if it is one class."
                )


def _refuse_lists_of_0_and_1(column: str, lists: Iterable[Names | None]) -> None:
    """A list such as [0, 1, 1] has a place for each class. It does not name the classes 0 and 1."""
    filled = [names for names in lists if names]
    if (
        len({len(names) for names in filled}) == 1
        and len(filled[0]) > 1
        and all(zero_or_one(name) is not None for names in filled for name in names)
    ):
        raise InputError(
            f"the column {shortened(column)} holds lists of 0 and 1, which do not name their "
            "classes. List the names of each image's classes, or give each class a column."
        )


def _spellings(table: Table, rows: dict[str, int]) -> dict[str, str]:
    """Returns the class for each name in `rows`, and refuses names that are probably mistakes."""
    words = [name for name in rows if not _NUMBER.fullmatch(name)]
    only_numbers = len(words) < len(rows) and all(
        word.casefold() in _MISSING_WORDS for word in words
    )
    for word in words:
        where = f"{table.place(rows[word])} has the label {shortened(word)}"
        if only_numbers or _FORMULA_ERROR.fullmatch(word):
            raise InputError(f"{where}, which means that it is missing. Fill it in.")
        if _NOT_UTF8.search(word):
            raise InputError(f"{where}, which is not UTF-8. Save the file as CSV UTF-8.")
    whole = {name: number[1] for name in rows if (number := _WHOLE_NUMBER.fullmatch(name))}
    spelling = whole if len(whole) == len(rows) else {name: name for name in rows}
    seen: dict[str, str] = {}
    for name in rows:
        other = seen.setdefault(normalized(name), name)
        if spelling[other] != spelling[name]:
            raise InputError(
                f"{table.place(rows[other])} has the label {shortened(other)}, and "
                f"{table.place(rows[name])} has {shortened(name)}. If they are one class, spell "
                "them the same. If not, give them names that differ more."
            )
    return spelling


def _from_0_and_1(table: Table, columns: Sequence[str]) -> list[Names | None]:
    names, result = list(map(text_of, columns)), []
    if same := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"two columns have the header {shortened(same[0])}. Rename one.")
    for row, cells in enumerate(zip(*(table.columns[name] for name in columns), strict=True)):
        values = list(map(zero_or_one, cells))
        if None not in values:
            result.append(
                _sorted(name for name, is_set in zip(names, values, strict=True) if is_set)
            )
        elif any(map(text_of, cells)):
            at = values.index(None)
            raise InputError(
                f"{table.place(row)} has {shortened(text_of(cells[at])) or 'nothing'} in the "
                f"column {shortened(columns[at])}. Each of {some(columns)} must hold 0 or 1."
            )
        else:
            result.append(None)
    return result
