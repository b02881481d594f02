"""The result of a search, from trials whose true worth is known."""

import numpy as np
import pytest

from aajax.search.methods.ppo.selection import compose, select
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
    diverged = [trial.scored(None) for trial in trials if worth(trial.sub_policies) > 0.2]
    assert select(trials + diverged, 200) == select(trials, 200)
    assert len(set(map(tuple, select(trials + [best] * 100, 200)))) == 200


def test_composing_uses_what_helps_and_beats_what_was_tried():
    trials = trials_of(400)
    composed = select(trials, 200, composed=True)
    entries = [entry for row in composed for entry in row]
    slides = [magnitude for name, _, magnitude in entries if name == "TranslateX"]
    assert len(composed) == 200
    assert all(first[0] != second[0] for first, second in composed)
    assert sum(name in ("Invert", "TranslateX") for name, _, _ in entries) > 0.8 * len(entries)
    assert np.mean(slides) == pytest.approx(2, abs=0.5)
    assert worth(composed) > worth(select(trials, 200))


def test_an_operation_that_helps_most_still_spares_some_images():
    rows = compose({"Invert": np.ones(10), "Rotate": np.full(10, 0.01), "Color": -np.ones(10)}, 50)
    assert {name for row in rows for name, _, _ in row} == {"Invert", "Rotate"}
    assert sum(p for row in rows for name, p, _ in row if name == "Invert") == pytest.approx(30)


def test_if_nothing_helps_the_result_is_the_mildest_that_was_tried():
    def strength(rows):
        return np.mean([p for row in rows for _, p, _ in row])

    trials = [trial.scored(1 - strength(trial.sub_policies)) for trial in trials_of(400)]
    assert strength(select(trials, 200, composed=True)) < 0.2
