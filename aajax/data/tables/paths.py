"""Finding the files that a table names, though it may come from another operating system."""

import os
import posixpath
import re
import stat
import unicodedata
from contextlib import suppress
from pathlib import Path

_WINDOWS_ROOT = re.compile(r"[A-Za-z]:/|//")


class FileFinder:
    """Finds files from paths that are relative to `folder`, or absolute."""

    def __init__(self, folder: Path) -> None:
        self._folder = os.fspath(folder.resolve())
        self._listings: dict[str, dict[str, list[str]]] = {}
        self._windows_folder: str | None = None  # what `folder` was called on Windows, if known

    def find(self, written: str) -> tuple[str, int | None]:
        """Returns the file's absolute path, and its size in bytes or None if it is not there."""
        text = written.replace("\\", "/")
        if _WINDOWS_ROOT.match(text) and _size(written) is None:
            text = self._without_windows_folder(text)
        return self._find(text)

    def _find(self, text: str) -> tuple[str, int | None]:
        path = posixpath.normpath(posixpath.join(self._folder, text))
        if (size := _size(path)) is None:
            path = self._as_on_disk(path)
            size = _size(path)
        return path, size

    def _without_windows_folder(self, text: str) -> str:
        """Removes the folder that held the table on Windows.

        That folder is taken from the first path whose end leads to a file here.
        """
        if self._windows_folder is None:
            for slash in re.finditer("/(?!/)", text):
                if self._find(text[slash.end() :])[1] is not None:
                    self._windows_folder = text[: slash.end()]
                    break
        folder = self._windows_folder or ""
        return text[len(folder) :] if text.lower().startswith(folder.lower()) else text

    def _as_on_disk(self, path: str) -> str:
        """Finds a path that differs in letter case or in the form of its accents, as on macOS."""
        found = "/"
        for name in path.split("/")[1:]:
            alike = self._listing(found).get(_folded(name), [])
            same = [each for each in alike if _composed(each) == _composed(name)] or alike
            if name not in same and len(same) != 1:
                return path
            found = posixpath.join(found, name if name in same else same[0])
        return found

    def _listing(self, folder: str) -> dict[str, list[str]]:
        if folder not in self._listings:
            listing = self._listings[folder] = {}
            with suppress(OSError):
                for name in os.listdir(folder):  # noqa: PTH208 (pathlib is slow for many files)
                    listing.setdefault(_folded(name), []).append(name)
        return self._listings[folder]


def _composed(name: str) -> str:
    return unicodedata.normalize("NFC", name)


def _folded(name: str) -> str:
    return _composed(name).casefold()


def _size(path: str) -> int | None:
    try:
        status = os.stat(path)  # noqa: PTH116
    except (OSError, ValueError):
        return None
    return status.st_size if stat.S_ISREG(status.st_mode) else None
