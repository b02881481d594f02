"""Tables in Parquet and Arrow files, as the Hugging Face `datasets` library writes them.

Reading one image from a Parquet file means decompressing many. So the encoded images are copied
once, a few at a time, into a plain file in the cache folder, where each can be read by itself.
"""

import json
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from aajax.data.cache import CHECKSUM_SIZE, cached_file
from aajax.data.decoding.formats import file_kind
from aajax.data.names import safe_name, shortened
from aajax.data.options import LoadOptions
from aajax.data.tables.class_numbers import ClassNames, declared_names, with_class_names
from aajax.data.tables.columns import may_hold_labels, with_remembered
from aajax.data.tables.table import (
    MAX_BYTES,
    MAX_CELL_LENGTH,
    MAX_CELLS,
    Table,
    check_size,
    length_of,
)
from aajax.data.waiting import reported
from aajax.errors import InputError, first_line

SUFFIXES = (".parquet", ".arrow")

_IMAGES_AT_ONCE = 16
_ROWS_AT_ONCE = 64  # A cell may be huge, however small the file is.
_BUFFER_BYTES = 2**20
_OFFSET_SIZE = 8


class _TooLongError(Exception):
    """Its arguments are a column's name, and the limit that the column is over."""


class Unpacked(NamedTuple):
    """The images of one column, one after the other in the file at `path`."""

    path: Path
    names: list[str | None]  # of the files that the images came from
    sizes: list[int | None]  # None where a row holds only the name of a file


def read_table(path: Path, split: str | None, options: LoadOptions, of_card: ClassNames) -> Table:
    """Reads the columns that could be labels, groups, splits or paths, and none of the images."""
    import pyarrow as pa

    with _reading(path):
        schema = _schema(path)
        options = with_remembered(options, schema.names)
        classes = _class_names(schema)
        images = frozenset(field.name for field in schema if _is_image(field.type))
        wanted = [
            field.name
            for field in schema
            if field.name not in images
            and (
                not pa.types.is_nested(field.type)
                or field.name in {**classes, **of_card}
                or may_hold_labels(field.name, options)
            )
        ]
        repeated = frozenset(name for name, n in Counter(schema.names).items() if n > 1)
        faults: dict[str, str] = {}
        while True:
            try:
                cells, count = _read_cells(
                    path, [x for x in wanted if x not in {*faults, *repeated}]
                )
                break
            except _TooLongError as error:  # This does no harm in a column that is not needed.
                name, limit = error.args
                faults[name] = f"the column {shortened(name)} of {path.name} is over the {limit}."
    columns = {name: cells.get(name) or [None] * count for name in wanted}
    details = {"repeated": repeated, "image_columns": images, "faults": faults}
    table = Table.of(path, split, columns, range(1, count + 1), **details)
    return with_class_names(table, classes, of_card)


def unpack(path: Path, column: str) -> Unpacked:
    """Returns the images of a column, from the cache if the file has not changed since."""
    status = path.stat()
    stamp = str(path.resolve()), column, status.st_size, status.st_mtime_ns
    name = f"{safe_name(path.stem)}.images"
    copy = cached_file(name, stamp, path.name, partial(_write_images, path, column))
    with copy.open("rb") as file:
        end = file.seek(-CHECKSUM_SIZE - _OFFSET_SIZE, os.SEEK_END)
        start = file.seek(int.from_bytes(file.read(_OFFSET_SIZE)))
        return Unpacked(copy, *json.loads(file.read(end - start)))


def _read_cells(path: Path, names: Sequence[str]) -> tuple[dict[str, Sequence[Any]], int]:
    """Returns the cells of these columns, and the number of rows."""
    columns: dict[str, Any] = {name: [] for name in names}
    count, totals = 0, dict.fromkeys(names, 0)
    for batch in _batches(path, names, _ROWS_AT_ONCE):
        check_size(count + batch.num_rows, len(names))
        for name in names:
            cells = batch.column(name).to_pylist()
            lengths = list(map(length_of, cells))
            if max(lengths, default=0) > MAX_CELL_LENGTH:
                row = count + lengths.index(max(lengths)) + 1
                raise _TooLongError(name, f"limit of {MAX_CELL_LENGTH:,} characters in row {row}")
            totals[name] += sum(lengths)
            if totals[name] > MAX_BYTES:
                raise _TooLongError(name, f"limit of {MAX_BYTES >> 20} MiB of text")
            columns[name] += cells
        count += batch.num_rows
    return columns, count


def _write_images(path: Path, column: str, copy: BinaryIO) -> None:
    """Writes the images, then their names and sizes as JSON, and then where that JSON starts."""
    names: list[str | None] = []
    sizes = []
    for name, content in reported(_images(path, column), "copying images"):
        if length_of(name) > MAX_CELL_LENGTH:
            raise InputError(
                f"the name of the image in row {len(names) + 1} of {path.name} is over the limit "
                f"of {MAX_CELL_LENGTH:,} characters."
            )
        names.append(name)
        sizes.append(None if content is None else copy.write(content))
    start = copy.tell()
    copy.write(json.dumps([names, sizes]).encode() + start.to_bytes(_OFFSET_SIZE))


def _images(path: Path, column: str) -> Iterator[tuple[str | None, bytes | None]]:
    with _reading(path):
        for batch in _batches(path, [column], _IMAGES_AT_ONCE):
            for cell in batch.column(column).to_pylist():
                yield (cell.get("path"), cell["bytes"]) if isinstance(cell, dict) else (None, cell)


def _schema(path: Path) -> Any:
    import pyarrow as pa
    import pyarrow.parquet as pq

    with path.open("rb") as file:
        return pa.ipc.open_stream(file).schema if _is_arrow(path) else pq.read_schema(file)


def _batches(path: Path, columns: Sequence[str], size: int) -> Iterator[Any]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    with path.open("rb") as file:
        if _is_arrow(path):
            for batch in pa.ipc.open_stream(file):
                yield from (batch.slice(start, size) for start in range(0, len(batch), size))
        else:
            reader = pq.ParquetFile(
                file, buffer_size=_BUFFER_BYTES, pre_buffer=False, page_checksum_verification=True
            )
            check_size(reader.metadata.num_rows, len(columns))
            _check_lists(reader.metadata, columns)
            yield from reader.iter_batches(size, columns=columns, use_threads=False)


def _check_lists(metadata: Any, columns: Sequence[str]) -> None:
    """A few bytes can stand for a list of billions, so its length is taken from the footer."""
    starts = tuple(f"{name}." for name in columns)
    for at in range(metadata.num_columns):
        if (leaf := metadata.schema.column(at)).max_repetition_level and leaf.path.startswith(
            starts
        ):
            groups = map(metadata.row_group, range(metadata.num_row_groups))
            if sum(group.column(at).num_values for group in groups) > MAX_CELLS:
                name = next(name for name in columns if leaf.path.startswith(f"{name}."))
                raise _TooLongError(name, f"limit of {MAX_CELLS:,} cells")


def _is_arrow(path: Path) -> bool:
    return path.suffix.lower() == ".arrow"


def _is_image(kind: Any) -> bool:
    import pyarrow as pa

    if pa.types.is_struct(kind) and kind.get_field_index("bytes") >= 0:
        kind = kind.field("bytes").type
    return bool(pa.types.is_binary(kind) or pa.types.is_large_binary(kind))


def _class_names(schema: Any) -> ClassNames:
    metadata = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    return declared_names(metadata.get("info", {}))


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:  # pyarrow reports damage as many kinds of error
        kind = None
        with suppress(OSError), path.open("rb") as file:
            kind = file_kind(file)
        fault = f"it is {kind}" if kind else shortened(first_line(error))
        raise InputError(f"cannot read {path.name} ({fault}). Download it again.") from None
