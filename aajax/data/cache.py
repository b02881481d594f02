"""Files in aajax's cache folder, which are made again when they are missing or damaged."""

import hashlib
import sys
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from aajax.data.names import printable
from aajax.errors import InputError
from aajax.files import cache_folder, long_draft, remove_drafts

CHECKSUM_SIZE = 4

_DRAFTS = "partial-*"
_CHUNK_BYTES = 2**20


def cached_file(name: str, stamp: object, title: str, write: Callable[[BinaryIO], object]) -> Path:
    """Returns a file that holds what `write` wrote, and then a checksum of that.

    Args:
        name: the file's name. A hash of `stamp` is added to its stem.
        stamp: anything whose `repr` changes when the content must change.
        title: what a message calls the source.
        write: writes the content to the file that it gets.
    """
    folder, digest = cache_folder(), hashlib.sha256(repr(stamp).encode()).hexdigest()[:16]
    path = folder / f"{Path(name).stem}-{digest}{Path(name).suffix}"
    remove_drafts(folder, _DRAFTS)
    with suppress(OSError), path.open("rb") as file:
        if _checksum(file, path.stat().st_size - CHECKSUM_SIZE) == file.read():
            return path
    print(printable(f"Reading {title} once, to keep a copy in {folder}"), file=sys.stderr)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with long_draft(folder, _DRAFTS) as draft:
            with draft.open("w+b") as file:
                write(file)
                file.write(_checksum(file, file.tell()))
            draft.replace(path)
    except OSError as error:
        raise InputError(
            printable(f"cannot write to {folder} ({error}). Set XDG_CACHE_HOME to another folder.")
        ) from None
    return path


def _checksum(file: BinaryIO, size: int) -> bytes:
    """Returns the CRC-32 of the file's first `size` bytes, and leaves the file at their end."""
    file.seek(0)
    value = 0
    for start in range(0, size, _CHUNK_BYTES):
        value = zlib.crc32(file.read(min(_CHUNK_BYTES, size - start)), value)
    return (value ^ 0xFFFFFFFF).to_bytes(CHECKSUM_SIZE)  # Four zeros are no sound, empty file.
