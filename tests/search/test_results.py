"""What a search hands over."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import aajax
from aajax.policy.operations import PAPER_OPERATIONS, uses_magnitude
from aajax.search.config import preset_config
from aajax.search.findings import findings_table
from aajax.search.methods.ppo.selection import findings_of
from aajax.search.space import SearchSpace
from aajax.search.tidying import tidied
from aajax.search.trials import Trial


@pytest.mark.parametrize(("scale", "channels"), [("paper", 3), ("quick", 1)])
def test_exactly_the_entries_that_change_no_pixel_are_dropped(scale, channels):
    images = np.random.RandomState(1).randint(0, 256, (4, 20, 20, channels)).astype(np.uint8)
    names = [name for name in PAPER_OPERATIONS if uses_magnitude(name)]
    for entry in ((name, 1.0, magnitude) for name in names for magnitude in (0, 1, 9)):
        policy = aajax.Policy.from_sub_policies([[entry]], scale, operations=names)
        acts = (aajax.augment(images, policy, jax.random.key(0)) != images).any()
        expected = entry if acts else ("Identity", 1.0, 0)
        assert tidied(policy, images.shape[1:]).sub_policies == [[expected]], entry


def test_an_emptied_sub_policy_keeps_its_share():
    rows = [[("Invert", 0.0, 3), ("Rotate", 0.5, 0)], [("Rotate", 1.0, 0), ("Invert", 0.7, 0)]]
    result = tidied(aajax.Policy.from_sub_policies(rows), (32, 32, 3))
    assert result.sub_policies == [[("Identity", 1.0, 0)], [("Invert", 0.7, 0)]]
    assert_array_equal(result.codes.shape, (2, 1))


def test_a_finding_has_the_strengths_that_the_policy_holds():
    tables = list(map(SearchSpace(("Solarize", "Cutout")).random, range(100)))
    trials = [Trial(n, 0, "search", 1, 0, table, "ok", n / 100) for n, table in enumerate(tables)]
    found = [[("Solarize", 1.0, 2), ("Cutout", 1.0, 9)], [("Solarize", 1.0, 7), ("Cutout", 1.0, 9)]]
    rows = findings_table(findings_of(trials, found), preset_config("quick", ""), (30, 30, 3))
    strengths = {name: strength for name, strength, *_ in rows[1:]}
    assert strengths == {"Solarize": "from level 57 ... from level 200", "Cutout": "5 px"}


def test_findings_from_many_cheap_trials():
    worth, random = {"Invert": 0.1, "Rotate": -0.1, "Color": 0.0}, np.random.default_rng(0)
    tables = list(map(SearchSpace(tuple(worth)).random, range(300)))
    gains = (sum(p * worth[name] for row in table for name, p, _ in row) / 5 for table in tables)
    trials = [
        Trial(n, 0, "search", 1, 0, table, "ok", 0.5 + gain + random.normal(0, 0.01))
        for n, (table, gain) in enumerate(zip(tables, gains, strict=True))
    ]
    findings = findings_of(trials, [[("Invert", 0.5, 0)]])
    assert [(each.operation, each.word, each.share) for each in findings] == [
        ("Invert", "helps", 0.5),
        ("Color", "unclear", 0),
        ("Rotate", "harms", 0),
    ]
    assert [each.effect for each in findings] == pytest.approx([0.1, 0, -0.1], abs=0.02)
