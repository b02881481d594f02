"""The search's bookkeeping, with a cheap reward in place of training."""

from dataclasses import replace

import pytest

import aajax
from aajax.errors import DivergedError, InputError
from aajax.search.config import preset_config
from aajax.search.run import Search
from aajax.search.strategies import STRATEGIES
from aajax.runs.progress import Progress
from tests.cli.commands import lines
from tests.search.pretend import PretendChildren

CONFIG = replace(preset_config("quick", "any"), samples=20)


@pytest.fixture
def search(tmp_path):
    def run(config=CONFIG, name="run"):
        children = PretendChildren()
        (tmp_path / name / "checkpoints").mkdir(parents=True, exist_ok=True)
        search = Search(config, children, tmp_path / name)
        search.run_to(config.samples, Progress())
        search.finish()
        return children.trained

    return run


def test_the_best_five_are_joined_and_divergence_scores_zero(search, tmp_path):
    search()
    trials = lines(tmp_path / "run/trials.jsonl")
    assert [(t["trial"], t["update"]) for t in trials] == [(n, n // 8) for n in range(20)]
    assert {t["reward"] for t in trials if t["status"] == "diverged"} == {0}
    best = sorted(trials, key=lambda t: -t["reward"])[:5]
    expected = [[tuple(entry) for entry in row] for t in best for row in t["sub_policies"]]
    assert aajax.load_policy(tmp_path / "run/policy.json").sub_policies == expected


def test_rewards_never_come_from_test_images(search):
    assert [child.split for child in search()] == ["validation"] * 20


def test_fine_tunes_share_a_seed_and_full_children_do_not(search):
    assert len({child.seed for child in search()}) == 1
    assert len({child.seed for child in search(replace(CONFIG, fine_tune=None), "full")}) == 20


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


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_an_extended_search_is_the_longer_search(search, tmp_path, strategy):
    def files(name):
        return {path.name: path.read_bytes() for path in (tmp_path / name).rglob("*.*")}

    config = replace(CONFIG, strategy=strategy, samples=56)
    search(replace(config, samples=43), "extended")
    (tmp_path / "extended/verdict.json").write_text("of the shorter search")
    assert len(search(config, "extended")) == 13
    search(config)
    assert files("extended") == files("run")
    assert ("controller.msgpack" in files("run")) == (strategy == "ppo")


def test_no_policy_comes_of_children_that_all_diverge(search, monkeypatch):
    monkeypatch.setattr(
        PretendChildren, "train", lambda _, policies, *a, **k: [None] * len(policies)
    )
    with pytest.raises(DivergedError, match="every child diverged"):
        search()
