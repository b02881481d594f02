"""Time: estimating how long a search takes, and keeping to a budget."""

import math
from collections.abc import Callable, Sequence

from aajax.distributed.hosts import on_leader
from aajax.policy.table import Policy
from aajax.runs.progress import Progress
from aajax.search.core import SearchCore
from aajax.search.plan import SearchPlan, now
from aajax.search.rewards import Reward
from aajax.search.rounds import OnProgress, compilation_key

PREPARING_SHARE = 0.75  # of a budget: the most that a reward's features may take

_CLOSING_SHARE = 0.3  # of a budget: the most that is kept for the finals
_GRACE = 0.04  # of a budget: a round of the finals that takes longer past its end is given up
_SLOWDOWN = 1.15  # a long run is allowed to be this much slower than its timing


class OutOfTimeError(Exception):
    """The budget has ended in the middle of a round."""


def estimate_seconds(plan: SearchPlan, reward: Reward, samples: int, prepares: bool) -> float:
    """For that many trials and, if it `prepares`, the first two children. 0 if no child trains."""
    trials = plan.seconds_for(plan.rounds_for(samples), reward.child.epochs) if reward.child else 0
    return trials + plan.seconds_for(plan.rounds_for(2) * prepares)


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

    def spent(self) -> float:
        return self.seconds - self.left()

    def run_trials(
        self,
        core: SearchCore,
        reward: Reward,
        estimate: float,
        closing_updates: float,
        on_update: Callable[[], None],
        progress: Progress,
    ) -> None:
        """Runs updates for as long as half of one fits, at the pace of the latest.

        `estimate` is the seconds of one, or 0 if unknown. The time of `closing_updates` is kept.
        """
        update, finished, pace = core.config.samples_per_update, len(core.log.trials), estimate

        def time_left() -> float:
            closing = min(closing_updates * pace, _CLOSING_SHARE * self.seconds)
            return self.left() - closing - reward.closing_share * self.seconds

        guess = finished + update * max(round(time_left() / pace) if pace else 2, 1)
        guess = guess if pace or not reward.closing_share else reward.most_samples
        progress.begin("search", guess, "policies (a guess)", done=finished)
        core.run(reward, math.ceil(finished / update) * update, progress)
        while not core.asked or (core.asked < reward.most_samples and time_left() > pace / 2):
            before = self.left()
            core.run(reward, update, progress)
            pace = before - self.left()
            on_update()

    def enforcing(self, on_progress: OnProgress) -> OnProgress:
        """The callback for a round that is given up if it begins or lasts too late."""
        if self.left() <= 0:
            raise OutOfTimeError

        def enforce(share: float) -> None:
            on_progress(share)
            if share < 1 and self.left() < -_GRACE * self.seconds:
                raise OutOfTimeError

        return enforce
