"""Files on a disk or in a bucket, written so that a kill or a full disk never leaves half."""

import itertools
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import cast

from aajax.errors import InputError, first_line

PathLike = str | os.PathLike[str]

BUCKET_WRITE_SECONDS = 1.0  # Cloud Storage allows one write a second to an object

_BUCKET_LIBRARIES = ("gcsfs", "aiohttp", "google")
_last_bucket_write: dict[str, float] = {}


def as_path(where: PathLike) -> Path:
    """A local path, or for `gs://` one of etils' paths, which behave like pathlib's."""
    text = os.fspath(where)
    if "://" not in text:
        # A shell does not expand a tilde after an equals sign. pathlib raises on an unknown user.
        return Path(os.path.expanduser(text))  # noqa: PTH111
    if not text.startswith("gs://"):
        raise InputError(f"{text} is neither a local path nor gs://BUCKET/...")
    if not find_spec("gcsfs"):
        raise InputError(
            f"{text} is in a bucket, which needs gcsfs: pip install gcsfs. "
            "The tpu and cuda extras include it"
        )
    os.environ.setdefault("EPATH_USE_TF", "0")  # otherwise etils loads TensorFlow if it can
    from etils import epath

    return cast(Path, epath.Path(text))


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "aajax"


def in_bucket(path: Path) -> bool:
    return os.fspath(path).startswith("gs://")


@contextmanager
def bucket_errors() -> Iterator[None]:
    """Turns the HTTP and credential errors of a bucket into OSError, as a disk would raise."""
    try:
        yield
    except Exception as error:
        if type(error).__module__.partition(".")[0] not in _BUCKET_LIBRARIES:
            raise
        raise OSError(f"the bucket refused a request: {first_line(error)}") from error


def read_limited(path: Path, limit: int) -> bytes:
    """The content of an ordinary file of at most `limit` bytes."""
    if not in_bucket(path):
        if path.exists() and not path.is_file():
            raise InputError(f"{path} is not an ordinary file")
        if path.stat().st_size > limit:
            raise InputError(f"{path} is larger than the limit of {limit // 2**20:,} MiB")
    return path.read_bytes()


def numbered_like(path: Path) -> Path:
    """The first of name.1.ext, name.2.ext and so on that does not exist."""
    names = (path.with_name(f"{path.stem}.{n}{path.suffix}") for n in itertools.count(1))
    return next(each for each in names if not each.exists())


def write_atomically(path: Path, content: bytes) -> None:
    if in_bucket(path):
        _write_to_bucket(path, content)
        return
    draft = path.with_name(f".{path.name}.draft")
    _write_to_disk(draft, "wb", content)
    draft.replace(path)


def append(path: Path, content: bytes) -> None:
    """Returns once `content` is stored. A kill may leave only the start of it."""
    if in_bucket(path):
        _write_to_bucket(path, (path.read_bytes() if path.exists() else b"") + content)
    else:
        _write_to_disk(path, "ab", content)


def _write_to_bucket(path: Path, content: bytes) -> None:
    if (last := _last_bucket_write.get(str(path))) is not None:
        time.sleep(max(last + BUCKET_WRITE_SECONDS - time.monotonic(), 0))
    path.write_bytes(content)  # an object appears whole or not at all
    _last_bucket_write[str(path)] = time.monotonic()


def _write_to_disk(path: Path, mode: str, content: bytes) -> None:
    try:
        with path.open(mode) as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:  # the error for a full disk does not name the file
        raise OSError(error.errno, error.strerror, str(path)) from None
