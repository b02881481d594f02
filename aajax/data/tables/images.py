"""Where the image of each row is: in a file of its own, or inside the table."""

import io
import itertools
import os
from collections.abc import Callable, Sequence
from functools import cache
from typing import BinaryIO, NamedTuple, TypeVar

import numpy as np

from aajax.data.decoding.files import FileStore, read_file
from aajax.data.names import shortened
from aajax.data.tables.arrow import unpack
from aajax.data.tables.paths import FileFinder
from aajax.data.tables.table import Table
from aajax.data.waiting import reported
from aajax.errors import InputError

T = TypeVar("T")

_WHOLE_FILE = -1


class Location(NamedTuple):
    """Rows with equal locations have the same image."""

    name: str  # the image's own path or file name, by which the images are sorted
    path: str
    offset: int
    size: int


def locate(
    table: Table, column: str, rows: Sequence[int], skip_unreadable: bool
) -> dict[int, Location]:
    """Returns the location for each row. Missing files are refused unless `skip_unreadable`."""
    finder_of = cache(lambda index: FileFinder(table.files[index][0].parent))
    contents_of = cache(lambda index: _contents(table, index, column))
    found: dict[int, Location] = {}
    empty, missing = [], {}
    for row in reported(rows, "finding images", len(rows)):
        file = int(table.file_of_row[row])
        if column in table.image_columns:
            cell = contents_of(file)[table.numbers[row] - 1]
        else:
            cell = table.columns[column][row]
        if isinstance(cell, Location):
            found[row] = cell
        elif cell is None or not str(cell).strip():
            empty.append(row)
        else:
            path, size = finder_of(file).find(str(cell).strip())
            found[row] = Location(path, path, _WHOLE_FILE, size or 0)
            if size is None:
                missing[row] = cell
    if empty:
        raise InputError(f"the column {shortened(column)} is empty in {table.places(empty)}.")
    is_every_file = len(missing) == len(found)
    if missing and (is_every_file or not skip_unreadable):
        folder = table.path(next(iter(missing))).parent
        advice = "" if is_every_file else " To leave such rows out, pass `skip_unreadable=True`."
        raise InputError(
            f"there is no file for {table.places(missing, missing)}. A path must start from "
            f"{folder}, and include the extension.{advice}"
        )
    return found


def store_of(table: Table, rows: Sequence[int], locations: Sequence[Location]) -> FileStore:
    """Returns a store of these images, in this order."""
    paths = np.array([os.fsencode(each.path) for each in locations])
    sizes = np.array([each.size for each in locations], np.int64)
    offsets = np.array([each.offset for each in locations], np.int64)
    return _TableStore(paths, sizes, offsets, table, np.array(rows))


def _contents(table: Table, file: int, column: str) -> list[Location | str | None]:
    """Returns each row's embedded image, or the path that it has instead."""
    path, names, sizes = unpack(table.files[file][0], column)
    offsets, text = itertools.accumulate((size or 0 for size in sizes), initial=0), os.fspath(path)
    return [
        name if size is None else Location(name or "", text, offset, size)
        for name, size, offset in zip(names, sizes, offsets, strict=False)
    ]


class _TableStore(FileStore):
    """Images that are files or parts of files. A message about one names its row."""

    def __init__(
        self,
        paths: np.ndarray,
        sizes: np.ndarray,
        offsets: np.ndarray,
        table: Table,
        rows: np.ndarray,
    ):
        super().__init__(paths, sizes)
        self._offsets = offsets
        self._places = Table({}, table.files, table.file_of_row[rows], table.numbers[rows])

    def describe(self, row: int) -> str:
        place = f"row {self._places.numbers[row]} of {self._places.path(row)}"
        if self._offsets[row] == _WHOLE_FILE:
            return f"{self.path(row)} in {place}"
        return f"the image in {place}"

    def _open(self, row: int, read: Callable[[BinaryIO], T]) -> T:
        if self._offsets[row] == _WHOLE_FILE:
            return super()._open(row, read)

        def read_part(file: BinaryIO) -> T:
            file.seek(self._offsets[row])
            return read(io.BytesIO(file.read(self._sizes[row])))

        return read_file(self.path(row), read_part)
