"""Tables that are text files: CSV and TSV as spreadsheets save them, and JSON Lines."""

import csv
import io
import itertools
import json
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from aajax.data.decoding.formats import file_kind
from aajax.data.names import shortened
from aajax.data.options import LoadOptions
from aajax.data.tables.columns import header_score, no_file_column
from aajax.data.tables.table import MAX_BYTES, Table, check_size
from aajax.errors import InputError

MAX_ROWS_ABOVE_HEADER = 100
SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".jsonl")

_DELIMITERS = ",;\t|"


def read_table(path: Path, split: str | None, options: LoadOptions) -> Table:
    """Reads a file with one of `SUFFIXES`. Its header is the row that names the column of files."""
    text = _read_text(path)
    if path.suffix.lower() == ".jsonl":
        return _json_lines(path, split, text)
    return _delimited(path, split, text, options)


def _read_text(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"it is over the limit of {MAX_BYTES >> 20} MiB for a table.")
        content = path.read_bytes()
        # A byte that is not UTF-8 is kept, because it does no harm in a column that is not used.
        return content.decode(json.detect_encoding(content), "surrogateescape")
    except OSError as error:
        raise InputError(f"it cannot be read ({error.strerror}).") from None
    except UnicodeError as error:
        raise InputError(f"it is not text ({error}). Save it as CSV UTF-8.") from None


def _rows(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Yields the number and the cells of each row that is not blank."""
    # Without `strict`, a quote that is never closed would swallow the rows below it.
    lines = io.StringIO(text, newline="")
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    number = 0
    try:
        for number, row in enumerate(reader, 1):
            cells = [cell.strip() for cell in row]
            if any(cells):
                yield number, cells
    except csv.Error as error:
        raise InputError(
            f"row {number + 1} cannot be read ({shortened(error)}). Check its quotation marks."
        ) from None


def _find_header(text: str, options: LoadOptions) -> tuple[str, int]:
    """Returns the delimiter and the row's number of the best `header_score`."""
    start = text[: 2**20]
    found: list[tuple[int, int, str]] = []
    for delimiter in _DELIMITERS:
        with suppress(InputError):  # Quotes look misplaced if this is the wrong delimiter.
            for number, cells in itertools.islice(
                _rows(start, delimiter), MAX_ROWS_ABOVE_HEADER + 1
            ):
                if score := header_score(cells, options):
                    found.append((score, -number, delimiter))
    if found:
        _, number, delimiter = max(found)
        return delimiter, -number
    if kind := file_kind(io.BytesIO(start[:512].encode(errors="surrogateescape"))):
        raise InputError(f"it is {kind}. Save the table as CSV UTF-8.")
    first = next((line for line in start.splitlines() if line.strip()), "")
    raise no_file_column(f"It begins with: {shortened(first[:200])}", options.file_column)


def _delimited(path: Path, split: str | None, text: str, options: LoadOptions) -> Table:
    delimiter, header_number = _find_header(text, options)
    rows = itertools.dropwhile(lambda row: row[0] < header_number, _rows(text, delimiter))
    _, header = next(rows)
    width = max(index for index, name in enumerate(header) if name) + 1
    columns: list[list[str]] = [[] for _ in range(width)]
    numbers: list[int] = []
    for number, cells in rows:
        if any(cells[width:]):
            raise InputError(
                f"row {number} has more cells than the header in row {header_number}. Give every "
                f"column a name, and put quotation marks around a cell with {delimiter!r} in it."
            )
        if cells == header:  # where two files were joined
            continue
        for column, cell in zip(
            columns, itertools.chain(cells, itertools.repeat("")), strict=False
        ):
            column.append(cell)
        numbers.append(number)
        check_size(len(numbers), width)
    named: dict[str, Sequence[Any]] = {
        name: column for name, column in zip(header, columns, strict=False) if name
    }
    repeated = frozenset(name for name, count in Counter(header).items() if count > 1)
    return Table.of(path, split, named, numbers, repeated=repeated)


def _json_lines(path: Path, split: str | None, text: str) -> Table:
    records, numbers, names = [], [], {}
    for number, line in enumerate(io.StringIO(text, newline=None), 1):
        if not line.strip():
            continue
        try:
            record = json.loads(line)
        except (ValueError, RecursionError) as error:
            raise InputError(f"row {number} is not JSON ({shortened(error)}).") from None
        if not isinstance(record, dict):
            raise InputError(f'row {number} is not an object such as {{"file_name": ...}}.')
        records.append(record)
        numbers.append(number)
        names.update(dict.fromkeys(record))
        check_size(len(numbers), len(names))
    columns: dict[str, Sequence[Any]] = {
        name: [record.get(name) for record in records] for name in names
    }
    return Table.of(path, split, columns, numbers)
