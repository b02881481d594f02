"""Logs with one JSON object a line, which a kill at any moment leaves usable."""

import json
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from aajax.errors import InputError
from aajax.files import write_atomically


def append_lines(path: Path, records: Iterable[Mapping[str, Any]]) -> None:
    """Returns once the records are on the disk."""
    with path.open("ab") as file:
        file.write(_encoded(records))
        file.flush()
        os.fsync(file.fileno())


def replace_lines(path: Path, records: Iterable[Mapping[str, Any]]) -> None:
    write_atomically(path, _encoded(records))


def recover_lines(path: Path) -> list[Any]:
    """The log's records. A last line that was torn is cut from the file, ready for appending."""
    lines = path.read_bytes().splitlines(keepends=True) if path.exists() else []
    records = []
    for number, line in enumerate(lines, 1):
        try:
            if line.strip():
                records.append(json.loads(line))
        except ValueError:
            if line.endswith(b"\n"):
                raise InputError(f"line {number} of {path} is damaged; mend or delete it") from None
            os.truncate(path, sum(map(len, lines[:-1])))
            return records
    if lines and not lines[-1].endswith(b"\n"):
        with path.open("ab") as file:
            file.write(b"\n")
    return records


def _encoded(records: Iterable[Mapping[str, Any]]) -> bytes:
    return "".join(json.dumps(record) + "\n" for record in records).encode()
