"""Deferring SIGTERM, so that every host stops at the same point of the run."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import jax
import numpy as np

_requested = False


@contextmanager
def deferring_sigterm() -> Iterator[None]:
    """Inside, SIGTERM ends nothing by itself. The work has to `poll` for it."""
    global _requested

    def note(*_: object) -> None:
        global _requested
        _requested = True

    if threading.current_thread() is not threading.main_thread():  # only that one gets signals
        yield
        return
    before = signal.signal(signal.SIGTERM, note)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)
        was_requested, _requested = _requested, False
    if was_requested:  # it came after the last poll, and the program must still stop
        signal.raise_signal(signal.SIGTERM)


def poll() -> Any:
    """Whether any host has had SIGTERM. All hosts call this together, and get the same answer.

    The answer is computed after the devices' queued work. The call does not wait, but `bool` does.
    """
    if jax.process_count() == 1:
        return _requested
    return _count_requests()(np.full(jax.local_device_count(), _requested, np.int32))


@cache
def _count_requests() -> Callable[[np.ndarray], jax.Array]:
    return jax.pmap(lambda request: jax.lax.psum(request, "devices"), "devices", out_axes=None)
