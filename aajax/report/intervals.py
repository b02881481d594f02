"""Confidence intervals of accuracies over seeds, and how they are shown."""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy.special import stdtrit

Interval = tuple[float, float]


def accuracy_table(rows: Mapping[str, str]) -> str:
    width = max(map(len, rows)) + 2
    return "\n".join(f"  {label:<{width}}{text}" for label, text in rows.items())


def describe_accuracies(
    accuracies: Sequence[float], balanced: Sequence[float] | None = None
) -> str:
    bounds = accuracy_interval(accuracies)
    spread = f"  (95% interval {bounds[0]:.1%} to {bounds[1]:.1%})" if bounds else ""
    by_class = f"; balanced {np.mean(balanced):.1%}" if balanced else ""
    return f"{np.mean(accuracies):6.1%}{spread}{by_class}"


def accuracy_interval(accuracies: Sequence[float]) -> Interval | None:
    """The 95% interval of the mean, clipped to 0..1."""
    bounds = mean_interval(np.asarray(accuracies))
    return None if bounds is None else (max(bounds[0], 0.0), min(bounds[1], 1.0))


def mean_interval(values: np.ndarray, risk: float = 0.05) -> Interval | None:
    """Student's interval for the mean; None for a single value."""
    if len(values) < 2:
        return None
    mean, error = np.mean(values), np.std(values, ddof=1) / np.sqrt(len(values))
    reach = stdtrit(len(values) - 1, 1 - risk / 2) * error
    return float(mean - reach), float(mean + reach)
