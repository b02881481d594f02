"""One run in a workdir at a time."""

import json
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import filelock

from aajax.distributed.hosts import on_leader
from aajax.errors import InputError
from aajax.files import in_bucket

LEASE_SECONDS = 90.0


@contextmanager
def locked(workdir: Path) -> Iterator[None]:
    """Creates `workdir` if need be, and refuses it if another run has it."""
    with ExitStack() as held:

        @on_leader
        def take() -> None:
            workdir.mkdir(parents=True, exist_ok=True)
            held.enter_context(_lease(workdir) if in_bucket(workdir) else _file_lock(workdir))

        take()
        yield


@contextmanager
def _file_lock(workdir: Path) -> Iterator[None]:
    """The system releases the lock however the process ends."""
    try:
        lock = filelock.FileLock(workdir / ".lock").acquire(blocking=False)
    except filelock.Timeout:
        raise InputError(
            f"{workdir} is in use by another run; stop that, or choose another `workdir`"
        ) from None
    with lock:
        yield


@contextmanager
def _lease(workdir: Path) -> Iterator[None]:
    """A bucket has no locks, so a run keeps writing the time, and a killed run's claim expires."""
    path, owner, finished = workdir / ".lease", uuid.uuid4().hex, threading.Event()

    def renew() -> None:
        path.write_text(json.dumps({"owner": owner, "until": time.time() + LEASE_SECONDS}))

    def keep_renewing() -> None:
        while not finished.wait(LEASE_SECONDS / 4):
            with suppress(Exception):  # gcsfs has errors of its own; the next try is still in time
                renew()

    def refuse_if_taken() -> None:
        lease = json.loads(path.read_text()) if path.exists() else None
        if lease and lease["owner"] != owner and (left := lease["until"] - time.time()) > 0:
            raise InputError(
                f"{workdir} is in use by another run; if that was killed, try again in "
                f"{left:.0f} seconds"
            )

    refuse_if_taken()
    renew()
    refuse_if_taken()  # of two runs that start together, the later writer goes on
    renewer = threading.Thread(target=keep_renewing, daemon=True)
    renewer.start()
    try:
        yield
    finally:
        finished.set()
        renewer.join()
        path.unlink(missing_ok=True)
