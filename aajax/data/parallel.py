"""Decoding on every core. Pillow releases the GIL for most of its work, so threads come first."""

import atexit
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from aajax.distributed.devices import CORES

T = TypeVar("T")
R = TypeVar("R")

THREADS_PER_PROCESS = 4  # the GIL is held for part of each image, so more need more processes
_BLOCK = 1024


def thread_map(function: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
    """Like `map`, on threads, with a bounded number of items in flight."""
    with ThreadPoolExecutor(min(CORES, 4 * THREADS_PER_PROCESS)) as pool:
        for start in range(0, len(items), _BLOCK):
            yield from pool.map(function, items[start : start + _BLOCK])


def prefetch(
    function: Callable[[int], R], start: int, stop: int, *, ahead: int, processes: int
) -> Generator[R, None, None]:
    """`function` of each number in turn, computed about `ahead` calls before it is needed."""
    import grain  # slow to import, and data in memory never needs it

    threads = min(CORES, THREADS_PER_PROCESS)
    options = grain.ReadOptions(threads, max(ahead // processes, 2 * threads))
    results = grain.MapDataset.range(start, stop).map(function).to_iter_dataset(options)
    if processes > 1:
        workers = grain.MultiprocessingOptions(num_workers=processes)
        results = results.mp_prefetch(workers, worker_init_fn=_follow_parent)
    generator = _iterate(results)
    atexit.register(generator.close)  # any later, and grain's modules are already torn down
    return generator


def _iterate(results: Iterable[R]) -> Generator[R, None, None]:
    """Closing this closes grain's iterator, as `yield from` does, and also lets go of it."""
    yield from results


def _follow_parent(index: int, count: int) -> None:
    """Ends this worker when its parent is killed, and no sooner.

    Left to grain, it would wait for ever. A signal to the whole job is the parent's to act on,
    which needs batches until it has saved.
    """
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, signal.SIG_IGN)

    def wait_and_exit() -> None:
        parent = multiprocessing.parent_process()
        assert parent is not None
        parent.join()
        os._exit(1)

    threading.Thread(target=wait_and_exit, daemon=True).start()
