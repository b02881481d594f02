"""The cells of one or more files, with the place of each row for messages."""

from __future__ import annotations

import itertools
import unicodedata
from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from aajax.data.names import printable, shortened
from aajax.errors import InputError

MAX_ROWS = 2_000_000
MAX_COLUMNS = 10_000
MAX_CELLS = 50_000_000
MAX_CELL_LENGTH = 10_000
MAX_BYTES = 256 * 2**20  # of a text file, or of the text in one column of another file

_SHOWN_ROWS = 5
_ODD_SPACES = str.maketrans("\xa0", " ", "\u200b\ufeff")
_ZERO_OR_ONE = dict.fromkeys(["0", "0.", "0.0", "false"], False)
_ZERO_OR_ONE |= dict.fromkeys(["1", "1.", "1.0", "true"], True)


@dataclass(frozen=True, eq=False)
class Table:
    """Columns of equal length. A cell is text, a number, a list or None.

    Attributes:
        files: where the rows come from, each with the split that its name gives, if any.
        file_of_row: for each row, a position in `files`.
        numbers: each row's number in its file, from 1, as a spreadsheet shows it.
        repeated: headers that more than one column has.
        class_columns: columns whose class names the file itself declares.
        image_columns: columns that hold encoded images. They are not among `columns`.
        faults: why a column cannot be used. That matters only if it is needed.
        sort_keys: by column and class, the text to sort that class by, if it is not its name.
    """

    columns: dict[str, Sequence[Any]]
    files: tuple[tuple[Path, str | None], ...]
    file_of_row: np.ndarray
    numbers: np.ndarray
    repeated: frozenset[str] = frozenset()
    class_columns: frozenset[str] = frozenset()
    image_columns: frozenset[str] = frozenset()
    faults: Mapping[str, str] = field(default_factory=dict)
    sort_keys: Mapping[tuple[str, str], str] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        path: Path,
        split: str | None,
        columns: dict[str, Sequence[Any]],
        numbers: Sequence[int],
        **details: Any,
    ) -> Table:
        rows = np.array(numbers, np.int64)
        return cls(columns, ((path, split),), np.zeros_like(rows), rows, **details)

    @classmethod
    def joined(cls, tables: Sequence[Table]) -> Table:
        """Puts tables of one file each below each other. A column that one lacks is empty there."""
        names = dict.fromkeys(name for table in tables for name in table.columns)
        check_size(sum(map(len, tables)), len(names))

        def column(name: str) -> list[Any]:
            parts = (table.columns.get(name) or [None] * len(table) for table in tables)
            return list(itertools.chain.from_iterable(parts))

        return cls(
            {name: column(name) for name in names},
            tuple(table.files[0] for table in tables),
            np.repeat(np.arange(len(tables)), list(map(len, tables))),
            np.concatenate([table.numbers for table in tables]),
            frozenset().union(*(table.repeated for table in tables)),
            frozenset().union(*(table.class_columns for table in tables)),
            frozenset().union(*(table.image_columns for table in tables)),
            dict(ChainMap(*(dict(table.faults) for table in tables))),
            dict(ChainMap(*(dict(table.sort_keys) for table in tables))),
        )

    def __len__(self) -> int:
        return len(self.numbers)

    @property
    def headers(self) -> list[str]:
        return [*sorted(self.image_columns), *self.columns]

    def path(self, row: int) -> Path:
        return self.files[self.file_of_row[row]][0]

    def place(self, row: int) -> str:
        """Returns "row 7", or "row 7 of train/metadata.csv" if there are several files."""
        path = self.path(row)
        file = f" of {path.parent.name}/{path.name}" if len(self.files) > 1 else ""
        return printable(f"row {self.numbers[row]}{file}")

    def places(self, rows: Iterable[int], values: Any = None) -> str:
        """Lists the first few rows for a message, each with its entry of `values`."""
        rows = list(rows)
        shown = [
            self.place(row) + ("" if values is None else f" ({shortened(values[row])})")
            for row in rows[:_SHOWN_ROWS]
        ]
        rest = len(rows) - len(shown)
        return ", ".join(shown) + (f" and {rest:,} more" if rest else "")


def text_of(cell: Any) -> str:
    """Returns a cell as text, with accents and spaces in one form. An empty cell gives ""."""
    if cell is None or cell != cell:  # NaN is how pandas writes an empty cell.
        return ""
    return unicodedata.normalize("NFC", str(cell)).translate(_ODD_SPACES).strip()


def length_of(cell: Any) -> int:
    """Returns the number of characters in a text, or in the texts of a list."""
    if isinstance(cell, list | tuple):
        return sum(length_of(each) or 1 for each in cell)
    return len(cell) if isinstance(cell, str | bytes) else 0


def zero_or_one(cell: Any) -> bool | None:
    """Reads a cell such as 0, 1.0 or TRUE. Any other cell gives None."""
    return _ZERO_OR_ONE.get(str(cell).lower())


@contextmanager
def errors_in(path: Path) -> Iterator[None]:
    """Puts the file's name before the message of an `InputError`."""
    try:
        yield
    except InputError as error:
        raise InputError(printable(f"{path}: {error}")) from None


def check_size(rows: int, columns: int) -> None:
    if rows > MAX_ROWS or columns > MAX_COLUMNS or rows * columns > MAX_CELLS:
        raise InputError(
            f"it is over the limit for a table, which is {MAX_ROWS:,} rows, {MAX_COLUMNS:,} "
            f"columns and {MAX_CELLS:,} cells."
        )
