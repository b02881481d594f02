"""Time: estimating how long a search takes, and turning a budget into a number of samples."""

import math
import time

from aajax.distributed.hosts import on_leader
from aajax.runs.arguments import MAX_COUNT
from aajax.runs.progress import Progress
from aajax.search.core import SearchCore
from aajax.search.plan import SearchPlan
from aajax.search.rewards import Reward

TIMED_SHARE = 0.1  # of a budget: the first updates, whose speed decides the rest


def now() -> float:
    return time.monotonic()


def estimate_seconds(plan: SearchPlan, reward: Reward, samples: int, prepares: bool) -> float:
    """For that many trials, and if it `prepares`, the shared weights. 0 if no child trains."""
    trials = plan.seconds_for(plan.rounds_for(samples), reward.child.epochs) if reward.child else 0
    return trials + plan.seconds_for(plan.rounds_for(2) if prepares and reward.warm_start else 0)


class Budget:
    """A clock that began at `start`. Every host reads the leader's, so that all decide alike."""

    def __init__(self, seconds: float, start: float) -> None:
        self.seconds, self._end = seconds, start + seconds

    @on_leader
    def left(self) -> float:
        return self._end - now()

    def samples_that_fit(
        self, core: SearchCore, reward: Reward, estimate: float, progress: Progress
    ) -> int:
        """Runs the first updates and times them, so no work is wasted on measuring.

        An update begins only if half of it fits. `estimate` is the seconds of one, or 0 if unknown.
        """
        update, finished, before = core.config.samples_per_update, len(core.log.trials), self.left()
        guess = finished + update * max(math.ceil(before / estimate) if estimate else 0, 2)
        progress.begin("search", guess, "policies (a guess)", done=finished)
        first = (finished // update + 1) * update
        core.run(reward, first, progress)  # compiles, so it is not timed
        start = left = self.left()
        half = (estimate or before - start) / 2
        while left > half and start - left < TIMED_SHARE * self.seconds and core.asked < MAX_COUNT:
            core.run(reward, update, progress)
            left = self.left()
        if left <= half or left == start:
            return core.asked
        updates = round(left / (start - left) * (core.asked - first) / update)
        return max(min(core.asked + update * updates, MAX_COUNT), core.asked)
