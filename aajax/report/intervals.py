"""Confidence intervals of scores, over seeds and over test images, and how they are shown.

Seeds and images are two crossed random effects. The images' part comes from a jackknife, which
serves accuracy, balanced accuracy and mean average precision alike, and keeps groups together.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri, stdtrit

Interval = tuple[float, float]


class Scores(NamedTuple):
    """A score for each seed and, if known, each seed's score without each part of the images."""

    values: Sequence[float] | np.ndarray
    without: Sequence[Sequence[float]] | np.ndarray | None = None


def accuracy_table(rows: Mapping[str, str]) -> str:
    width = max(map(len, rows)) + 2
    return "\n".join(f"  {label:<{width}}{text}" for label, text in rows.items())


def describe_accuracies(
    accuracies: Sequence[float], bounds: Interval | None, balanced: Sequence[float] | None = None
) -> str:
    spread = f"  (95% interval {bounds[0]:.1%} to {bounds[1]:.1%})" if bounds else ""
    by_class = f"; balanced {np.mean(balanced):.1%}" if balanced else ""
    return f"{np.mean(accuracies):6.1%}{spread}{by_class}"


def score_interval(scores: Scores, images: int | None) -> Interval | None:
    """The 95% interval of the mean, within 0..1; None for a single seed.

    It is at least Wilson's for that many images, which stays wide when every answer is right.
    """
    if len(scores.values) < 2:
        return None
    mean, reach = float(np.mean(scores.values)), _reach(scores, 0.05)
    sides = [-reach, reach]
    for end, side in enumerate(_wilson(mean, images) - mean if images else ()):
        size = math.hypot(reach, side) if scores.without is None else max(reach, abs(side))
        sides[end] = size if end else -size
    return max(mean + sides[0], 0.0), min(mean + sides[1], 1.0)


def gain_interval(
    one: Scores, other: Scores, images: int | None, risk: float = 0.05
) -> Interval | None:
    """The interval of the difference between paired scores; None for a single seed."""
    if len(one.values) < 2:
        return None
    gains = _difference(one, other)
    reach, least = _reach(gains, risk), _least_reach(one, other, images)
    reach = math.hypot(reach, least) if gains.without is None else max(reach, least)
    return float(np.mean(gains.values)) - reach, float(np.mean(gains.values)) + reach


def image_reach(one: Scores, other: Scores, images: int | None) -> float:
    """Half the width of `gain_interval` with seeds beyond number."""
    gains, least = _difference(one, other), _least_reach(one, other, images)
    if gains.without is None or len(gains.values) < 2:
        return least
    (of_images, parts), (shared, _) = _variances(gains)[1:]
    return max(stdtrit(parts, 0.975) * math.sqrt(max(of_images - shared, 0)), least)


def _least_reach(one: Scores, other: Scores, images: int | None) -> float:
    """What is known without a jackknife: the answers differ on at least as many images as the gain.

    If they differ on none, they could still differ on three in that many others.
    """
    gain = abs(np.mean(one.values) - np.mean(other.values))
    return max(1.96 * math.sqrt(gain * (1 - gain) / images), 3 / images) if images else 0.0


def _difference(one: Scores, other: Scores) -> Scores:
    values = np.subtract(one.values, other.values)
    if one.without is None or other.without is None:
        return Scores(values)
    return Scores(values, np.subtract(one.without, other.without))


def _variances(scores: Scores) -> list[tuple[float, int]]:
    """The mean's variance by seeds, by images, and what both count; with degrees of freedom."""
    without = np.asarray(scores.without)
    seeds, parts = without.shape
    deviations = (parts - 1) * (without - without.mean(axis=1, keepdims=True))
    of_parts, freedom = deviations.mean(axis=0), (seeds - 1) * (parts - 1)
    return [
        (np.var(scores.values, ddof=1) / seeds, seeds - 1),
        (np.var(of_parts, ddof=1) / parts, parts - 1),
        (np.sum((deviations - of_parts) ** 2) / freedom / without.size, freedom),
    ]


def _reach(scores: Scores, risk: float) -> float:
    """Half of Student's interval, with Satterthwaite's degrees of freedom."""
    if scores.without is None:
        low, high = mean_interval(np.asarray(scores.values), risk) or (0, 0)
        return (high - low) / 2
    (of_seeds, seeds), (of_images, parts), (shared, both) = _variances(scores)
    variance = max(of_seeds + of_images - shared, of_seeds, of_images)
    if not variance:
        return 0.0
    freedom = variance**2 / (of_seeds**2 / seeds + of_images**2 / parts + shared**2 / both)
    return float(stdtrit(max(freedom, min(seeds, parts)), 1 - risk / 2) * math.sqrt(variance))


def _wilson(share: float, count: int) -> np.ndarray:
    z2 = ndtri(0.975) ** 2 / count
    reach = math.sqrt(z2 * share * (1 - share) + z2**2 / 4)
    return (share + z2 / 2 + np.array([-reach, reach])) / (1 + z2)


def mean_interval(values: np.ndarray, risk: float = 0.05) -> Interval | None:
    """Student's interval for the mean; None for a single value."""
    if len(values) < 2:
        return None
    mean, error = np.mean(values), np.std(values, ddof=1) / np.sqrt(len(values))
    reach = stdtrit(len(values) - 1, 1 - risk / 2) * error
    return float(mean - reach), float(mean + reach)
