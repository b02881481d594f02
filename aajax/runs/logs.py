"""Logs with one JSON object a line, which stay usable after a kill at any moment."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from aajax.distributed.hosts import on_leader
from aajax.errors import InputError
from aajax.files import append, read_limited, write_atomically

MAX_LOG_BYTES = 2**29


@on_leader
def append_lines(path: Path, records: Iterable[Mapping[str, Any]]) -> None:
    """Returns once the records are stored."""
    append(path, _encode(records))


@on_leader
def replace_lines(path: Path, records: Iterable[Mapping[str, Any]]) -> None:
    write_atomically(path, _encode(records))


@on_leader
def recover_lines(path: Path) -> list[Any]:
    """The log's records. An incomplete last line is cut from the file, ready for appending."""
    content = _read(path)
    records, complete = _parse(content, path)
    if complete != content:
        write_atomically(path, complete)
    return records


@on_leader
def read_lines(path: Path) -> list[Any]:
    """The log's records. It changes nothing, so a run may be writing the log."""
    return _parse(_read(path), path)[0]


def _read(path: Path) -> bytes:
    return read_limited(path, MAX_LOG_BYTES) if path.exists() else b""


def _parse(content: bytes, path: Path) -> tuple[list[Any], bytes]:
    """The records, and the content as it would be with a clean end."""
    lines, records = content.splitlines(keepends=True), []
    for number, line in enumerate(lines, 1):
        try:
            if line.strip():
                records.append(json.loads(line))
        except (ValueError, RecursionError):
            if number < len(lines) or line.endswith(b"\n"):
                raise InputError(f"line {number} of {path} is damaged; fix or delete it") from None
            return records, b"".join(lines[:-1])
    return records, content + b"\n" if lines and not content.endswith(b"\n") else content


def _encode(records: Iterable[Mapping[str, Any]]) -> bytes:
    return "".join(json.dumps(record) + "\n" for record in records).encode()
