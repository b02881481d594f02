"""Files on a disk or in a bucket, written so that a kill or a full disk never leaves half."""

import os
from pathlib import Path
from typing import cast

from aajax.errors import InputError


def as_path(where: str | os.PathLike[str]) -> Path:
    """For `gs://`, one of etils' paths, which stand in for pathlib's."""
    text = os.fspath(where)
    if "://" not in text:
        return Path(text).expanduser()  # shells leave the tilde of `--flag=~/folder` alone
    if not text.startswith("gs://"):
        raise InputError(f"{text} is neither a local path nor gs://BUCKET/...")
    os.environ.setdefault("EPATH_USE_TF", "0")  # or it would load TensorFlow, where there is one
    from etils import epath

    return cast(Path, epath.Path(text))


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "aajax"


def in_bucket(path: Path) -> bool:
    return os.fspath(path).startswith("gs://")


def write_atomically(path: Path, content: bytes) -> None:
    if in_bucket(path):
        path.write_bytes(content)  # an object appears whole or not at all
        return
    draft = path.with_name(f".{path.name}.draft")
    _write_to_disk(draft, "wb", content)
    draft.replace(path)


def append(path: Path, content: bytes) -> None:
    """Returns once `content` is stored. A kill may leave the start of it."""
    if in_bucket(path):
        path.write_bytes((path.read_bytes() if path.exists() else b"") + content)
    else:
        _write_to_disk(path, "ab", content)


def _write_to_disk(path: Path, mode: str, content: bytes) -> None:
    try:
        with path.open(mode) as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:  # a full disk does not say which file
        raise OSError(error.errno, error.strerror, str(path)) from None
