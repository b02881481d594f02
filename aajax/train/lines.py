"""Logs with one JSON object a line, which a kill at any moment leaves usable."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from aajax.distributed.hosts import on_leader
from aajax.errors import InputError
from aajax.files import append, write_atomically


@on_leader
def append_lines(path: Path, records: Iterable[Mapping[str, Any]]) -> None:
    """Returns once the records are stored."""
    append(path, _encoded(records))


@on_leader
def replace_lines(path: Path, records: Iterable[Mapping[str, Any]]) -> None:
    write_atomically(path, _encoded(records))


@on_leader
def recover_lines(path: Path) -> list[Any]:
    """The log's records. A last line that was torn is cut from the file, ready for appending."""
    content = path.read_bytes() if path.exists() else b""
    records, whole = _parsed(content, path)
    if whole != content:
        write_atomically(path, whole)
    return records


def read_lines(path: Path) -> list[Any]:
    """The records of a log that a run may be writing."""
    return _parsed(path.read_bytes(), path)[0] if path.exists() else []


def _parsed(content: bytes, path: Path) -> tuple[list[Any], bytes]:
    """The records, and the content as it would be with a clean end."""
    lines, records = content.splitlines(keepends=True), []
    for number, line in enumerate(lines, 1):
        try:
            if line.strip():
                records.append(json.loads(line))
        except ValueError:
            if line.endswith(b"\n"):
                raise InputError(f"line {number} of {path} is damaged; mend or delete it") from None
            return records, b"".join(lines[:-1])
    return records, content + b"\n" if lines and not content.endswith(b"\n") else content


def _encoded(records: Iterable[Mapping[str, Any]]) -> bytes:
    return "".join(json.dumps(record) + "\n" for record in records).encode()
