"""From the cells of a table to the class names of each row."""

import ast
import re
import unicodedata
import warnings
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from aajax.data.names import shortened, some
from aajax.data.options import TableOptions
from aajax.data.tables.columns import flag, is_plural
from aajax.data.tables.table import Table
from aajax.errors import InputError

Names = tuple[str, ...]

MAX_CELL_LENGTH = 10_000

_ALWAYS_SEPARATORS = "[;|]"  # A class name often has a comma or a space in it, but hardly these.
_WHOLE_NUMBER = re.compile(r"(-?\d+)(?:\.00?)?")
_NUMBER = re.compile(r"-?\d+(\.\d+)?")
_FORMULA_ERROR = re.compile(r"#(N/A|REF!|VALUE!|NAME\?|DIV/0!|NUM!|NULL!|SPILL!)")
_MISSING_WORDS = ("na", "n/a", "nan", "null", "<na>", "inf", "?")
_ODD_SPACES = str.maketrans("\xa0", " ", "\u200b\ufeff")
_NOT_UTF8 = re.compile("[\ud800-\udfff]")


class Labels(NamedTuple):
    """Each row's classes, sorted. None is a cell that says nothing, and () says "no class"."""

    names: list[Names | None]
    notes: tuple[str, ...] = ()


def read_labels(table: Table, columns: Sequence[str], options: TableOptions) -> Labels:
    if len(columns) > 1:
        return Labels(_from_flags(table, columns))
    (column,) = columns
    cells = [_hashable(cell) for cell in table.columns[column]]
    # Each different cell is read once, and its first row stands for it in messages.
    rows = {cell: row for row, cell in reversed(list(enumerate(cells)))}
    rows = dict(sorted(rows.items(), key=lambda item: item[1]))
    if long := [row for cell, row in rows.items() if len(cell or "") > MAX_CELL_LENGTH]:
        raise InputError(
            f"the label in {table.places(long)} has over {MAX_CELL_LENGTH:,} characters."
        )
    if column in table.class_columns:
        return Labels([_tidy([cell] if isinstance(cell, str) else cell) for cell in cells])
    parsed = {cell: _parts(cell, options) for cell in rows}
    if options.label_separator is None and options.multi_label is not False:
        texts = {cell: row for cell, row in rows.items() if parsed[cell] == (cell,)}
        _refuse_unsplit_lists(table, texts, is_plural(column) or bool(options.multi_label))
    if options.multi_label is not False:
        _refuse_lists_of_flags(table, column, parsed.values())
    first_rows: dict[str, int] = {}
    for cell, row in rows.items():
        for name in parsed[cell] or ():
            first_rows.setdefault(name, row)
    spelling = _spellings(table, first_rows)
    names = {
        cell: None if parts is None else _tidy(spelling[part] for part in parts)
        for cell, parts in parsed.items()
    }
    notes = tuple(
        f"The label {name}, as in {table.place(row)}, is a class like any other."
        for name, row in first_rows.items()
        if name.casefold() in _MISSING_WORDS
    )
    return Labels([names[cell] for cell in cells], notes)


def text_of(cell: Any) -> str:
    """Returns a cell as text, with accents and spaces in one form. An empty cell gives ""."""
    if cell is None or cell != cell:  # NaN is how pandas writes an empty cell.
        return ""
    return unicodedata.normalize("NFC", str(cell)).translate(_ODD_SPACES).strip()


def plain(name: str) -> str:
    """Returns what all the usual spellings of a name share, such as Cat and cat, or 07 and 7.0."""
    name = unicodedata.normalize("NFKC", name)
    if number := _WHOLE_NUMBER.fullmatch(name):
        return re.sub(r"^(-?)0+(?=\d)", r"\1", number[1])
    return " ".join(name.casefold().split())


def _hashable(cell: Any) -> str | Names | None:
    return tuple(map(text_of, cell)) if isinstance(cell, list) else text_of(cell) or None


def _tidy(names: Iterable[str] | None) -> Names | None:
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


def _refuse_unsplit_lists(table: Table, rows: dict[Any, int], is_expected: bool) -> None:
    """Refuses labels such as "cat dog" beside "cat" and "dog". They may be one class or two."""
    for separator, word in ((",", "commas"), (" ", "spaces")):
        parts = {cell: {part.strip() for part in cell.split(separator)} - {""} for cell in rows}
        uses = Counter(part for each in parts.values() for part in each)
        # Lists have more combinations than words, and differ in length. Names rarely do both.
        are_combined = len(parts) > len(uses) and len(set(map(len, parts.values()))) > 1
        for cell, each in parts.items():
            is_shared = any(uses[part] > 1 for part in each)
            is_likely = is_expected or are_combined
            alone = [part in rows for part in each]
            if len(each) > 1 and (
                all(alone) or (separator == "," and any(alone)) or (is_likely and is_shared)
            ):
                raise InputError(
                    f"{table.place(rows[cell])} has the label {shortened(cell)}, which could be "
                    f"one class or several. If {word} separate labels, pass "
                    f'`label_separator="{separator}"`. If it is one class, pass '
                    "`multi_label=False`."
                )


def _refuse_lists_of_flags(table: Table, column: str, lists: Iterable[Names | None]) -> None:
    """A list such as [0, 1, 1] has a place for each class. It does not name the classes 0 and 1."""
    filled = [names for names in lists if names]
    if (
        len({len(names) for names in filled}) == 1
        and len(filled[0]) > 1
        and all(flag(name) is not None for names in filled for name in names)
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
        other = seen.setdefault(plain(name), name)
        if spelling[other] != spelling[name]:
            raise InputError(
                f"{table.place(rows[other])} has the label {shortened(other)}, and "
                f"{table.place(rows[name])} has {shortened(name)}. If they are one class, spell "
                "them the same. If not, give them names that differ more."
            )
    return spelling


def _from_flags(table: Table, columns: Sequence[str]) -> list[Names | None]:
    names, result = list(map(text_of, columns)), []
    for row, cells in enumerate(zip(*(table.columns[name] for name in columns), strict=True)):
        flags = list(map(flag, cells))
        if None not in flags:
            result.append(_tidy(name for name, is_set in zip(names, flags, strict=True) if is_set))
        elif any(map(text_of, cells)):
            at = flags.index(None)
            raise InputError(
                f"{table.place(row)} has {shortened(text_of(cells[at])) or 'nothing'} in the "
                f"column {shortened(columns[at])}. Each of {some(columns)} must hold 0 or 1."
            )
        else:
            result.append(None)
    return result
