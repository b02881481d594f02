"""Time: estimating how long a search takes, and turning a budget into a number of samples."""

import math
from collections.abc import Sequence

from aajax.distributed.hosts import on_leader
from aajax.policy.table import Policy
from aajax.runs.progress import Progress
from aajax.search.core import SearchCore
from aajax.search.plan import SearchPlan, now
from aajax.search.rewards import Reward
from aajax.search.rounds import compilation_key

PREPARING_SHARE = 0.75  # of a budget: the most that a reward's features may take
TIMED_SHARE = 0.1  # of a budget: the first updates, whose speed decides the rest

_SLOWDOWN = 1.15  # a long run is allowed to be this much slower than its timing


def estimate_seconds(plan: SearchPlan, reward: Reward, samples: int, prepares: bool) -> float:
    """For that many trials, and if it `prepares`, the shared weights. 0 if no child trains."""
    trials = plan.seconds_for(plan.rounds_for(samples), reward.child.epochs) if reward.child else 0
    return trials + plan.seconds_for(plan.rounds_for(2) if prepares and reward.warm_start else 0)


def epochs_that_fit(plan: SearchPlan, rounds: Sequence[Policy], seconds: float) -> int:
    """The most epochs, up to a full-length child's, with which these rounds take that long."""
    start = now()
    plan.timing  # noqa: B018 (it compiles, as every other kind of policy will have to)
    compiling = on_leader(lambda: now() - start)() * (1 + len(set(map(compilation_key, rounds))))
    each = range(1, plan.config.child.epochs + 1)
    left = (seconds - compiling) / _SLOWDOWN
    return max((n for n in each if plan.seconds_for(len(rounds), n) <= left), default=1)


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

        def time_left() -> float:
            return self.left() - reward.closing_share * self.seconds

        update, finished, before = core.config.samples_per_update, len(core.log.trials), time_left()
        most = reward.most_samples
        guess = finished + update * max(math.ceil(before / estimate) if estimate else 0, 2)
        guess = guess if estimate or not reward.closing_share else most
        progress.begin("search", guess, "policies (a guess)", done=finished)
        first = (finished // update + 1) * update
        core.run(reward, first, progress)  # compiles, so it is not timed
        start = left = time_left()
        half = (estimate or before - start) / 2
        while left > half and start - left < TIMED_SHARE * self.seconds and core.asked < most:
            core.run(reward, update, progress)
            left = time_left()
        if left <= half or left == start:
            return core.asked
        updates = round(left / (start - left) * (core.asked - first) / update)
        return max(min(core.asked + update * updates, most), core.asked)
