"""The result of a search, from trials whose true worth is known."""

import numpy as np
import pytest

from aajax.search.selection import select
from aajax.search.space import SearchSpace
from aajax.search.trials import Trial


def worth(rows):
    """Invert helps. So do short slides, and long ones harm."""
    effects = {"Invert": lambda m: 1, "TranslateX": lambda m: 1.5 - (m - 2) ** 2 / 8}
    return np.mean([sum(p * effects[n](m) for n, p, m in row if n in effects) for row in rows])


def trials_of(count):
    random, tables = np.random.default_rng(0), map(SearchSpace().random, range(count))
    return [
        Trial(n, 0, "search", 1, 0, table, "ok", 5 + worth(table) + random.normal(0, 0.1))
        for n, table in enumerate(tables)
    ]


def test_pooling_finds_nearly_the_best_sub_policies_that_were_tried():
    trials = trials_of(400)
    tried = [row for trial in trials for row in trial.sub_policies]
    ideal = worth(sorted(tried, key=lambda row: -worth([row]))[:200])
    pooled = select(trials, 200)
    assert all(row in tried for row in pooled)
    assert worth(pooled) > 0.9 * ideal > worth(select(trials))


@pytest.mark.parametrize(("count", "size"), [(99, 25), (100, 100), (199, 100), (200, 200)])
def test_a_short_search_pools_fewer(count, size):
    assert len(select(trials_of(count), 200)) == size


def test_repeats_and_divergence_do_not_take_over():
    trials = trials_of(200)
    best = max(trials, key=lambda trial: trial.reward)
    diverged = [trial.finished(None) for trial in trials if worth(trial.sub_policies) > 0.2]
    assert select(trials + diverged, 200) == select(trials, 200)
    assert len(set(map(tuple, select(trials + [best] * 100, 200)))) == 200
