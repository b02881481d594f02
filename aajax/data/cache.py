"""Arrays that take long to derive from a dataset's files, kept in the user's cache folder."""

import hashlib
import sys
import uuid
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from aajax.errors import InputError
from aajax.files import cache_folder


def cached(name: str, sources: Sequence[Path], compute: Callable[[], np.ndarray]) -> np.ndarray:
    """The result of `compute`, mapped from a file that is written anew if `sources` change."""
    stamps = [(str(path), path.stat().st_size, path.stat().st_mtime_ns) for path in sources]
    key = hashlib.sha256(repr(stamps).encode()).hexdigest()[:16]
    folder = cache_folder()
    path = folder / f"{name}-{key}.npy"
    if not path.exists():
        print(f"Reading {name} once, to keep in {folder}", file=sys.stderr)
        _save(path, compute())
    return np.asarray(np.load(path, mmap_mode="r"))


def _save(path: Path, array: np.ndarray) -> None:
    partial = path.with_name(f"partial-{uuid.uuid4().hex}.npy")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        np.save(partial, array)
        partial.replace(path)
    except OSError as error:
        raise InputError(
            f"Cannot write to {path.parent} ({error}). Set XDG_CACHE_HOME to another folder."
        ) from None
