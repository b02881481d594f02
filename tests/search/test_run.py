"""The search's bookkeeping, with a cheap reward in place of training."""

import json
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

import aajax
from aajax.errors import DivergedError, InputError
from aajax.search.config import preset_config
from aajax.search.run import Search
from aajax.search.verdict import Verdict
from aajax.train.progress import Progress

CONFIG = replace(preset_config("quick", "any"), samples=20)


class PretendChildren:
    """Scores a policy by its mean probability, and diverges above 0.6."""

    slots = 4

    def __init__(self):
        self.trained = []

    def train(self, policies, seeds, split, on_progress):
        self.trained += [(split, seed) for seed in seeds]
        scores = [float(np.mean(policy.probabilities)) for policy in policies]
        return [None if score > 0.6 else score for score in scores]


@pytest.fixture
def search(tmp_path):
    def run(config=CONFIG, name="run"):
        children = PretendChildren()
        (tmp_path / name / "checkpoints").mkdir(parents=True, exist_ok=True)
        search = Search(config, children, tmp_path / name)
        search.give_verdict(search.find_policy(Progress()), Progress())
        return children.trained

    return run


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def test_the_best_five_are_joined_and_divergence_scores_zero(search, tmp_path):
    search()
    trials = lines(tmp_path / "run/trials.jsonl")
    assert [(t["trial"], t["update"]) for t in trials] == [(n, n // 8) for n in range(20)]
    assert {t["reward"] for t in trials if t["status"] == "diverged"} == {0}
    best = sorted(trials, key=lambda t: -t["reward"])[:5]
    expected = [[tuple(entry) for entry in row] for t in best for row in t["sub_policies"]]
    assert aajax.load_policy(tmp_path / "run/policy.json").sub_policies == expected


def test_rewards_never_come_from_test_images(search):
    assert [split for split, _ in search()] == ["validation"] * 20 + ["test"] * 9


@pytest.mark.parametrize(("kept", "torn"), [(0, 10), (3, 0), (8, 50), (13, -1), (19, 1)])
def test_resuming_trains_only_what_is_missing(search, tmp_path, kept, torn):
    everything = search()
    whole = (tmp_path / "run/trials.jsonl").read_bytes().splitlines(keepends=True)
    (tmp_path / "run/trials.jsonl").write_bytes(b"".join(whole[:kept]) + whole[kept][:torn])
    # A line that lacks only its line end is complete.
    assert search() == everything[kept + (torn == -1) : 20]
    assert (tmp_path / "run/trials.jsonl").read_bytes() == b"".join(whole)


def test_a_damaged_line_is_named_and_nothing_is_lost(search, tmp_path):
    search()
    log = tmp_path / "run/trials.jsonl"
    log.write_text(damaged := log.read_text().replace('"trial": 4,', '"trial" 4,'))
    with pytest.raises(InputError, match=r"line 5 of .*trials\.jsonl"):
        search()
    assert log.read_text() == damaged


def test_an_extended_search_is_the_longer_search(search, tmp_path):
    search(replace(CONFIG, samples=11), "extended")
    second_part = search(CONFIG, "extended")
    search()
    assert len(second_part) == 9 + 3  # of the verdict, only the found policy's children are new
    for name in ("trials.jsonl", "policy.json", "verdict.json", "checkpoints/controller.msgpack"):
        assert (tmp_path / "extended" / name).read_bytes() == (tmp_path / "run" / name).read_bytes()


def test_no_policy_comes_of_children_that_all_diverge(search, monkeypatch):
    monkeypatch.setattr(
        PretendChildren, "train", lambda _, policies, *a, **k: [None] * len(policies)
    )
    with pytest.raises(DivergedError, match="every child diverged"):
        search()


def test_the_verdict_pairs_seeds_and_draws_a_random_policy_for_each(search, tmp_path):
    search()
    arms = {
        arm: [t for t in lines(tmp_path / "run/verdict_trials.jsonl") if t["stage"] == arm]
        for arm in ("none", "random", "found")
    }
    assert len({tuple(t["seed"] for t in trials) for trials in arms.values()}) == 1
    assert len({str(t["sub_policies"]) for t in arms["random"]}) == 3
    assert {len(t["sub_policies"]) for t in arms["random"] + arms["found"]} == {25}
    assert json.loads((tmp_path / "run/verdict.json").read_text())["arms"]["none"]["mean"] == 0


@pytest.mark.parametrize(
    ("found", "recommendation"),
    [([0.72, 0.821, 0.769], "found"), ([0.70, 0.88, 0.76], "random"), ([0.4, 0.4, 0.4], "random")],
)
def test_found_is_recommended_only_for_a_sure_paired_gain(found, recommendation):
    random = [0.70, 0.80, 0.75]
    verdict = Verdict({"none": [0.5, 0.6, 0.5], "random": random, "found": found})
    assert verdict.recommendation == recommendation
    assert verdict.interval("random") == pytest.approx(
        stats.ttest_1samp(random, 0).confidence_interval()
    )


def test_one_seed_gives_no_interval_and_no_claim():
    result = Verdict({"none": [0.5], "random": [0.4], "found": [0.9]}).as_json()
    assert (result["arms"]["found"]["interval"], result["recommendation"]) == (None, "none")
