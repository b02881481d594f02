"""The race of the views: each stage doubles the images, for the views that might still win."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from aajax.search.methods.direct.judges import Gains
from aajax.search.methods.features.bank import CROPS
from aajax.search.methods.features.head import LinearHead
from aajax.search.methods.features.rows import Rows

# More images barely change a gain, and do not shrink its error, which comes from the new photos. So
# a view leaves the race unless its gain is at least this much, and this share of its error.
_LEAST_GAIN, _LEAST_ERRORS = 0.005, 0.5
_SURVIVING = 1 / 3  # of the views, at most, in each stage
_FINALISTS = 4  # so many may always stay


class Standing(NamedTuple):
    """The end of a race.

    Attributes:
        rows: how many the last stage had.
        head: that stage's, with the features of `views`.
        views: the indices of those in that stage.
        gains: of every view, from the last stage that it was in.
        strengths: likewise, as in `LinearHead`.
    """

    rows: int
    head: LinearHead
    views: np.ndarray
    gains: Gains
    strengths: np.ndarray

    @property
    def contenders(self) -> np.ndarray:
        """The positions in `views` of those that might still win, the most promising first."""
        means, errors = (each[self.views] for each in self.gains)
        order = np.argsort(-means, kind="stable")
        may_win = means > np.maximum(_LEAST_GAIN, _LEAST_ERRORS * errors)
        count = max(math.ceil(_SURVIVING * len(order)), _FINALISTS)
        return order[may_win[order]][:count]


def race(
    rows: Rows,
    first: int,
    least: int,
    fit: Callable[[np.ndarray], LinearHead],
    judge: Callable[[LinearHead], Gains],
) -> Standing:
    """Runs stages from `first` rows on, until no view might win, or the rows or the budget end.

    `fit` makes a head from the features of a stage. A budget too short for `least` rows is refused.
    """
    most, count = len(rows.values), rows.values.shape[1] - CROPS
    views, standing = np.arange(count), None
    gains, strengths = Gains(np.zeros(count), np.zeros(count)), np.zeros(count)
    for wanted in _doubling(first, most):
        columns = [*range(CROPS), *(CROPS + views).tolist()]
        done = rows.fill(wanted, columns, min(least, wanted))
        if standing and done <= standing.rows:
            break
        head = fit(rows.values[:done, columns])
        gains.means[views], gains.errors[views] = judge(head)
        strengths[views] = head.strengths
        standing = Standing(done, head, views, gains, strengths)
        views = np.sort(views[standing.contenders])
        if done < wanted or not views.size:
            break
    assert standing
    return standing


def _doubling(first: int, last: int) -> Sequence[int]:
    return [last] if first >= last else [first, *_doubling(2 * first, last)]
