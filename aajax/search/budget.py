"""Keeping a search to its budget of time."""

from collections.abc import Sequence
from dataclasses import dataclass

from aajax.distributed.hosts import on_leader
from aajax.policy.table import Policy
from aajax.runs.budget import FLOPS_OF_A_CORE, Clock
from aajax.runs.config import Count
from aajax.search.children.rounds import OnProgress
from aajax.search.children.training import Children

LAPTOP_FLOPS = 2 * 600 * FLOPS_OF_A_CORE  # of two cores in ten minutes

_GRACE = 0.04  # of a budget: a round that lasts longer past its end is given up
_SLOWDOWN = 1.15  # a long run is allowed to be this much slower than its timing


class OutOfTimeError(Exception):
    """The budget has ended in the middle of a round."""


@dataclass(frozen=True)
class ChildSize:
    """The child that a budget had room for."""

    arch: str
    epochs: Count


@dataclass(frozen=True)
class Budget:
    """Every host reads the leader's clock, so that all decide alike.

    Attributes:
        earlier: the seconds that were spent before the search was stopped and resumed.
    """

    seconds: float
    clock: Clock
    earlier: float = 0.0

    @on_leader
    def spent(self) -> float:
        return self.earlier + self.clock()

    def left(self) -> float:
        return self.seconds - self.spent()

    def enforcing(self, on_progress: OnProgress) -> OnProgress:
        """Returns the callback for a round that is given up if it begins or lasts too late."""
        if self.left() <= 0:
            raise OutOfTimeError

        def enforce(share: float) -> None:
            on_progress(share)
            if share < 1 and self.left() < -_GRACE * self.seconds:
                raise OutOfTimeError

        return enforce


def epochs_that_fit(
    children: Children, rounds: Sequence[Policy], seconds: float, clock: Clock
) -> int:
    """Returns the most epochs with which rounds with these policies take that long; at least 1."""
    start = clock()
    children.timing  # noqa: B018 (it compiles, as every other kind of policy will have to)
    compiling = on_leader(lambda: clock() - start)() * (1 + children.compilations_for(rounds))
    each, left = range(1, children.config.child.epochs + 1), (seconds - compiling) / _SLOWDOWN
    return max((n for n in each if children.seconds_for(len(rounds), n) <= left), default=1)
