"""Turning time into a number of samples."""

import time

from aajax.distributed.hosts import on_leader
from aajax.search.run import Search
from aajax.train.progress import Progress

TIMED_SHARE = 0.1  # of a budget: the first updates, from whose pace the rest is planned


class Budget:
    """A clock that starts now. Every host reads the leader's, so that all decide alike."""

    def __init__(self, seconds: float) -> None:
        self.seconds, self._end = seconds, time.monotonic() + seconds

    @on_leader
    def left(self) -> float:
        return self._end - time.monotonic()

    def size(self, search: Search, update: int, estimate: float, progress: Progress) -> int:
        """How many samples fit. It times real updates, of `update` samples, so none is wasted.

        An update begins only if half of it fits, going by the `estimate` of its seconds.
        """
        first = done = (len(search.done) // update + 1) * update
        search.run_to(first, progress)  # compiles, so it is not timed
        start = left = self.left()
        while left > estimate / 2 and start - left < TIMED_SHARE * self.seconds:
            done += update
            search.run_to(done, progress)
            left = self.left()
        if left <= estimate / 2:
            return done
        return done + update * round(left / (start - left) * (done - first) / update)
