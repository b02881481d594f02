"""What a verdict says when no labeled target photo has tested the policy."""

import math

from aajax.data.names import counted
from aajax.data.splits.target_cut import FEWEST_LABELS

_DISAGREEMENT = 0.2  # a guess at the share of photos on which only one of two models is right


def photos_to_label(gain: float) -> int:
    """Returns how many labeled photos give a 95% interval that is `gain` wide on each side.

    On n test photos, that of a paired difference is 1.96 * sqrt(disagreement / n). Only half of
    the labeled photos are test photos. The result is rounded up to tens.
    """
    return 10 * math.ceil(2 * _DISAGREEMENT * (1.96 / gain) ** 2 / 10)


def why_unverified(labeled: int) -> str:
    """`labeled` is the number of target photos that have a label."""
    reason = "none of them has a label"
    if labeled:
        reason = (
            f"no test was made with the {counted(labeled, 'label')}. A test needs {FEWEST_LABELS} "
            "or more labeled photos, of several classes and groups, and `verdict_seeds` above 0"
        )
    return (
        f"Unverified: it is not known whether the result helps on the target photos, because "
        f"{reason}. Any figures of this search are estimates, and not measured gains. To tell a "
        f"gain of 10 points, label about {photos_to_label(0.1):,} target photos "
        f"({photos_to_label(0.05):,} for 5 points), and search again with `target_labels`. Half of "
        "them then help to choose the policy, and the other half test it."
    )
