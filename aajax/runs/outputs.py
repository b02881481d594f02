"""Writing a run's results without ever overwriting what a user wrote."""

import hashlib
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from aajax.distributed.hosts import on_leader
from aajax.errors import InputError
from aajax.files import numbered_like, read_limited, write_atomically
from aajax.runs.config import convert
from aajax.runs.logs import append_lines, read_lines, recover_lines
from aajax.runs.progress import Progress

MAX_OUTPUT_BYTES = 2**30


@dataclass(frozen=True)
class _Written:
    name: str
    sha256: str

    @classmethod
    def of(cls, name: str, content: Any) -> "_Written":
        return cls(name, hashlib.sha256(content).hexdigest())


class Outputs:
    """The result files of a folder. A log of hashes tells aajax's own files from edited ones."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._log = folder, folder / ".written.jsonl"

    @on_leader
    def write(self, name: str, content: bytes, progress: Progress | None = None) -> None:
        """Writes a file. If the user may have edited the old one, it is kept under a new name."""
        if self._read(name) != content:
            self._keep_edits(name, progress)
            self.overwrite(name, content)

    @on_leader
    def overwrite(self, name: str, content: bytes) -> None:
        """Writes a binary file, which nobody edits."""
        recover_lines(self._log)
        append_lines(self._log, [asdict(_Written.of(name, content))])
        (self._folder / name).parent.mkdir(exist_ok=True)
        write_atomically(self._folder / name, content)

    @on_leader
    def remove(self, name: str, progress: Progress | None = None) -> None:
        """Removes a file that is out of date, and keeps edits as `write` does."""
        self._keep_edits(name, progress)
        (self._folder / name).unlink(missing_ok=True)

    @on_leader
    def exists(self, name: str) -> bool:
        return (self._folder / name).exists()

    @on_leader
    def is_edited(self, name: str, ours: bytes | None = None) -> bool:
        """Whether the file exists, and is neither `ours` nor anything that aajax wrote before."""
        content = self._read(name)
        return content not in (None, ours) and _Written.of(name, content) not in self._history()

    def read_intact(self, name: str) -> bytes:
        """Returns a file that `overwrite` wrote. Raises an `InputError` if it has changed since."""
        path = self._folder / name
        if any(each.name == name for each in self._history()) and self.is_edited(name):
            raise InputError(f"{path} is damaged")
        return read_limited(path, MAX_OUTPUT_BYTES)

    @on_leader
    def is_newest(self, name: str) -> bool:
        """Whether the file exists, and no other result was written after it."""
        return self.exists(name) and all(each.name == name for each in self._history()[-1:])

    def _keep_edits(self, name: str, progress: Progress | None) -> None:
        if not self.is_edited(name):
            return
        path = self._folder / name
        write_atomically(copy := numbered_like(path), path.read_bytes())
        if progress:
            progress.say(f"{path} may hold your work, so it is kept as {copy.name}")

    def _read(self, name: str) -> bytes | None:
        path = self._folder / name
        return read_limited(path, MAX_OUTPUT_BYTES) if path.exists() else None

    def _history(self) -> list[_Written]:
        return convert(read_lines(self._log), list[_Written], self._log)
