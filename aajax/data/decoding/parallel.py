"""Decoding on every core.

Pillow releases the GIL for most of its work, so threads are enough for a few cores. Beyond that,
worker processes share the work, each with its own threads.
"""

import contextlib
import functools
import itertools
import os
import pickle
import signal
import subprocess
import sys
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from aajax.distributed.devices import CORES
from aajax.errors import InputError

T = TypeVar("T")
R = TypeVar("R")

THREADS_PER_PROCESS = 4  # The GIL is held for part of each image, so more threads do not help.
_MAX_ITEMS_PER_TASK = 32
_MAX_PROCESSES = 8
_ITEMS_PER_MESSAGE = 256

# Unlike multiprocessing, this does not import the user's script again, so the script needs no
# `__main__` guard. Unlike loky's, these workers end when their parent is killed. The arguments are
# the parent's import path.
_WORKER = (
    "import sys; sys.path[:] = sys.argv[1:]; import aajax.data.decoding.parallel as p; p._serve()"
)


def thread_map(function: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
    """Like `map`, but on threads. Only a bounded number of results wait in memory."""
    threads = min(CORES, 4 * THREADS_PER_PROCESS)
    size = min(len(items) // (4 * threads) + 1, _MAX_ITEMS_PER_TASK)

    def run(start: int) -> list[R]:
        return [function(item) for item in items[start : start + size]]

    for results in _map_ahead(run, range(0, len(items), size), threads, 4 * threads):
        yield from results


def process_map(
    function: Callable[[T], R], items: Sequence[T], announce: Callable[[T], None]
) -> Iterator[R]:
    """Like `map`, but in worker processes, for work that holds the GIL. They take seconds to start.

    `announce` is called with each item a little before `function` is. Both must be picklable, and
    so must the results.
    """
    size, processes = _ITEMS_PER_MESSAGE, min(CORES, _MAX_PROCESSES)
    if processes == 1:
        return map(function, items)
    chunks = [items[start : start + size] for start in range(0, len(items), size)]
    run = functools.partial(_map_all, function, announce)
    jobs = [(run, chunks[index::processes], 1, 4) for index in range(processes)]
    return itertools.chain.from_iterable(_from_workers(jobs, len(chunks)))


def prefetch(
    function: Callable[[int], R], start: int, stop: int, *, ahead: int, processes: int
) -> Generator[R, None, None]:
    """Yields `function` of each number in order, computed about `ahead` calls in advance.

    With more than one process, `function` and its results must be picklable. Closing the
    generator stops the threads and the processes.
    """
    threads = min(CORES, THREADS_PER_PROCESS)
    ahead = max(ahead // processes, 2 * threads)
    if processes == 1:
        return _map_ahead(function, range(start, stop), threads, ahead)
    jobs = [(function, range(start + i, stop, processes), threads, ahead) for i in range(processes)]
    return _from_workers(jobs, stop - start)


def _map_all(
    function: Callable[[T], R], announce: Callable[[T], None], items: Sequence[T]
) -> list[R]:
    for item in items:
        announce(item)
    return list(map(function, items))


def _map_ahead(
    function: Callable[[T], R], items: Iterable[T], threads: int, ahead: int
) -> Generator[R, None, None]:
    pool = ThreadPoolExecutor(threads)
    try:
        futures = (pool.submit(function, item) for item in items)
        pending = deque(itertools.islice(futures, ahead))
        while pending:
            pending.extend(itertools.islice(futures, 1))
            yield pending.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _from_workers(jobs: Sequence[tuple[Any, ...]], count: int) -> Generator[Any, None, None]:
    """Starts a process for each job, and yields `count` results from them in turn."""
    with contextlib.ExitStack() as stack:
        workers = [stack.enter_context(_worker()) for _ in jobs]
        for worker, job in zip(workers, jobs, strict=True):
            assert worker.stdin
            with contextlib.suppress(BrokenPipeError), worker.stdin:  # `_receive` reports it
                pickle.dump(job, worker.stdin, pickle.HIGHEST_PROTOCOL)
        # One thread reads from each worker. A round is finished before the next one starts, so
        # that no two threads ever read the same pipe.
        pool = stack.enter_context(ThreadPoolExecutor(len(workers)))
        for done in range(0, count, len(workers)):
            yield from pool.map(_receive, workers[: count - done])


@contextlib.contextmanager
def _worker() -> Iterator[subprocess.Popen[bytes]]:
    # In its own session a worker does not get Ctrl-C. It ends when its pipe to us closes.
    with subprocess.Popen(
        [sys.executable, "-P", "-c", _WORKER, *sys.path],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        start_new_session=True,
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def _receive(worker: subprocess.Popen[bytes]) -> Any:
    assert worker.stdout
    try:
        result = pickle.load(worker.stdout)  # This pipe carries only what `_serve` wrote.
    except (EOFError, pickle.UnpicklingError):
        raise ChildProcessError(
            f"A process that decodes images ended with status {worker.wait()}."
        ) from None
    if isinstance(result, InputError):
        raise result
    return result


def _serve() -> None:
    """The main function of a worker: reads one job from stdin and writes its results to stdout."""
    # A scheduler may send SIGTERM to every process. The parent needs batches until it has saved.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    with contextlib.suppress(BrokenPipeError, EOFError):  # The parent is gone.
        try:
            for result in _map_ahead(*pickle.load(sys.stdin.buffer)):
                _send(result)
        except InputError as error:
            _send(error)
    os._exit(0)


def _send(result: object) -> None:
    pickle.dump(result, sys.stdout.buffer, pickle.HIGHEST_PROTOCOL)
    sys.stdout.buffer.flush()
