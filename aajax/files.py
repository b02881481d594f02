"""Files on a disk or in a bucket, written so that a kill or a full disk never leaves half."""

import fnmatch
import itertools
import os
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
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
    try:
        _write_to_disk(draft, "wb", content)
        draft.replace(path)
    finally:
        _remove(draft)  # After a kill, the next write of this file takes the draft over.


@contextmanager
def long_draft(folder: Path, pattern: str) -> Iterator[Path]:
    """A new path for a file that takes long to write. What is still there at the end is removed.

    Its name is `pattern` with random text for the star. A lock, which the system releases however
    the process ends, tells `remove_drafts` that it is in use.
    """
    draft = folder / pattern.replace("*", uuid.uuid4().hex)
    with ExitStack() as stack:
        with suppress(OSError, NotImplementedError):  # Some file systems have no locks.
            stack.enter_context(_locked(draft))
        stack.callback(_remove, draft)
        yield draft


def remove_drafts(folder: Path, pattern: str) -> None:
    """Removes the files of `long_draft` that killed processes left behind."""
    with suppress(OSError):
        names = {path.name.removesuffix(".lock") for path in folder.iterdir()}
        for name in fnmatch.filter(names, pattern):
            with suppress(OSError, NotImplementedError), _locked(folder / name):
                _remove(folder / name)


def append(path: Path, content: bytes) -> None:
    """Returns once `content` is stored. A kill may leave only the start of it."""
    if in_bucket(path):
        _write_to_bucket(path, (path.read_bytes() if path.exists() else b"") + content)
    else:
        _write_to_disk(path, "ab", content)


@contextmanager
def _locked(draft: Path) -> Iterator[None]:
    """Raises `TimeoutError` if the draft is in use."""
    import filelock  # slow to import

    path = draft.with_name(f"{draft.name}.lock")
    lock = filelock.FileLock(path).acquire(blocking=False)
    try:
        with lock:
            yield
    finally:
        _remove(path)


def _remove(path: Path) -> None:
    with suppress(OSError):
        path.unlink()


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
