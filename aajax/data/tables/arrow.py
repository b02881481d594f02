"""Tables in Parquet and Arrow files, as the Hugging Face `datasets` library writes them.

Reading one image from a Parquet file means decompressing many. So the encoded images are copied
once, a few at a time, into a plain file in the cache folder, where each can be read by itself.
"""

import hashlib
import json
import sys
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from aajax.data.decoding.formats import file_kind
from aajax.data.names import printable, safe_name, shortened
from aajax.data.options import LoadOptions
from aajax.data.tables.columns import may_hold_labels, with_remembered
from aajax.data.tables.table import Table, check_size
from aajax.errors import InputError, first_line
from aajax.files import cache_folder

SUFFIXES = (".parquet", ".arrow")

_IMAGES_AT_ONCE = 16
_ROWS_AT_ONCE = 4096
_BUFFER_BYTES = 2**20


class Unpacked(NamedTuple):
    """The images of one column, one after the other in the file at `path`."""

    path: Path
    names: list[str | None]  # of the files that the images came from
    sizes: list[int | None]  # None where a row holds only the name of a file


def read_table(path: Path, split: str | None, options: LoadOptions) -> Table:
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
                or field.name in classes
                or may_hold_labels(field.name, options)
            )
        ]
        columns: dict[str, Any] = {name: [] for name in wanted}
        count = 0
        for batch in _batches(path, wanted, _ROWS_AT_ONCE):
            count += batch.num_rows
            check_size(count, len(wanted))
            for name in wanted:
                columns[name] += batch.column(name).to_pylist()
        for name in classes.keys() & columns.keys():
            cells = enumerate(columns[name], 1)
            columns[name] = [_named(cell, classes[name], path, number) for number, cell in cells]
    numbers, declared = range(1, count + 1), frozenset(classes)
    return Table.of(path, split, columns, numbers, class_columns=declared, image_columns=images)


def unpack(path: Path, column: str) -> Unpacked:
    """Returns the images of a column, from the cache if the file has not changed since."""
    status = path.stat()
    stamp = str(path.resolve()), column, status.st_size, status.st_mtime_ns
    name = f"{safe_name(path.stem)}-{hashlib.sha256(repr(stamp).encode()).hexdigest()[:16]}"
    folder = cache_folder()
    images, index = folder / f"{name}.images", folder / f"{name}.json"
    with suppress(OSError, ValueError, TypeError):  # missing or cut short
        found = Unpacked(images, *json.loads(index.read_bytes()))
        if images.stat().st_size == sum(filter(None, found.sizes)):
            return found
    print(printable(f"Reading {path.name} once, to keep its images in {folder}"), file=sys.stderr)
    result, draft = Unpacked(images, [], []), folder / f"partial-{uuid.uuid4().hex}"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with draft.open("wb") as file:
            for file_name, content in _images(path, column):
                result.names.append(file_name)
                result.sizes.append(None if content is None else file.write(content))
        draft.replace(images)
        draft.write_text(json.dumps([result.names, result.sizes]))
        draft.replace(index)
    except OSError as error:
        raise InputError(
            f"cannot write to {folder} ({error}). Set XDG_CACHE_HOME to another folder."
        ) from None
    finally:
        with suppress(OSError):
            draft.unlink()
    return result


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
            reader = pq.ParquetFile(file, buffer_size=_BUFFER_BYTES, pre_buffer=False)
            check_size(reader.metadata.num_rows, 1)
            yield from reader.iter_batches(size, columns=columns, use_threads=False)


def _is_arrow(path: Path) -> bool:
    return path.suffix.lower() == ".arrow"


def _is_image(kind: Any) -> bool:
    import pyarrow as pa

    if pa.types.is_struct(kind) and kind.get_field_index("bytes") >= 0:
        kind = kind.field("bytes").type
    return bool(pa.types.is_binary(kind) or pa.types.is_large_binary(kind))


def _class_names(schema: Any) -> dict[str, list[str]]:
    """Returns the names of each `ClassLabel` column, and of each list of them."""
    metadata = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    found = {}
    for name, feature in metadata.get("info", {}).get("features", {}).items():
        inner = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
        if isinstance(inner, dict) and inner.get("_type") == "ClassLabel":
            found[name] = list(map(str, inner["names"]))
    return found


def _named(cell: Any, names: list[str], path: Path, number: int) -> Any:
    """Replaces class numbers by their names. The number -1 means that there is no label."""
    if isinstance(cell, list):
        return None if cell == [-1] else [_named(each, names, path, number) for each in cell]
    if cell is None or cell == -1:
        return None
    if not 0 <= cell < len(names):
        raise InputError(
            f"row {number} of {path.name} has the class number {cell}, but only {len(names):,} "
            "classes have names."
        )
    return names[cell]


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
