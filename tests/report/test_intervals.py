"""Intervals are checked by how often they cover the truth, in a world where that is known."""

import numpy as np
import pytest
from scipy import stats

from aajax.report.intervals import Scores, gain_interval, score_interval

IMAGES, SEEDS, PARTS, WORLDS = 400, 4, 40, 300


def scores_of(is_right):
    parts = np.arange(IMAGES) % PARTS
    without = [is_right[:, parts != part].mean(axis=1) for part in range(PARTS)]
    return Scores(is_right.mean(axis=1), np.transpose(without))


@pytest.mark.parametrize("of_seeds", [0.0, 0.15])
def test_intervals_cover_the_choice_of_images_and_of_seeds(of_seeds):
    """An answer is right if a sum of normal effects is positive. Each arm has its easy images."""
    random, covered = np.random.default_rng(0), []
    truths = stats.norm.cdf(np.array([1.0, 0.8]) / np.sqrt(1 + 0.5**2 + 0.3**2 + of_seeds**2))
    for _ in range(WORLDS):
        ease = random.normal(0, 1, IMAGES) + random.normal(0, 0.5, (2, 1, IMAGES))
        luck = random.normal(0, of_seeds, (2, SEEDS, 1)) + random.normal(0, 0.3, (2, SEEDS, IMAGES))
        one, other = map(scores_of, np.reshape([1.0, 0.8], (2, 1, 1)) + ease + luck > 0)
        cases = [
            (score_interval(one, IMAGES), truths[0]),
            (gain_interval(one, other, IMAGES), truths[0] - truths[1]),
        ]
        covered.append([low < truth < high for (low, high), truth in cases])
    of_score, of_gain = np.mean(covered, axis=0)
    assert of_score >= 0.92  # it is never narrower than Wilson's
    assert of_gain == pytest.approx(0.95, abs=0.03)


def test_a_perfect_score_gets_wilsons_interval():
    expected = stats.binomtest(IMAGES, IMAGES).proportion_ci(method="wilson")
    perfect = scores_of(np.ones((SEEDS, IMAGES), bool))
    assert score_interval(perfect, IMAGES) == pytest.approx(expected)
