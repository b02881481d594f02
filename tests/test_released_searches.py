"""Searches of format 2 open, resume and extend, and PPO still tries what it tried then."""

import json
import shutil
from pathlib import Path

import pytest

from aajax.cli.main import main
from aajax.policy.operations import PAPER_OPERATIONS
from aajax.search.workdir import SearchWorkdir
from tests.cli.commands import contents, lines
from tests.released import FORMAT_2, FORMAT_2_COMMANDS, copy_everything
from tests.search.pretend import World

pytestmark = [pytest.mark.xdist_group("search"), pytest.mark.usefixtures("no_report")]


@pytest.fixture(autouse=True)
def _where_the_release_ran(tmp_path, monkeypatch):
    copy_everything(tmp_path, FORMAT_2)
    monkeypatch.chdir(tmp_path)


def replaying(name):
    """A world whose children score as those of the release did, and refuse any other policy."""
    logs = Path("runs", name).glob("*trials.jsonl")
    trials = [trial for log in logs for trial in lines(log)]
    rewards = {(t["seed"], json.dumps(t["sub_policies"])): t["reward"] for t in trials}

    def score(policy):
        seed = next(child.seed for child in reversed(world.trained) if child.policy is policy)
        return rewards[seed, json.dumps(policy.sub_policies)]

    return (world := World(Path(), score))


@pytest.mark.parametrize("name", ["bayesian", "ppo", "features", "compare"])
def test_a_finished_run_is_found_and_left_as_it_is(name, capsys):
    before = contents(Path("runs"))
    assert main(FORMAT_2_COMMANDS[name]) == 0
    assert f"runs/{name}" in capsys.readouterr().out
    assert contents(Path("runs")) == before


@pytest.mark.parametrize("start", ["unfinished/ppo", "new/ppo"])
def test_with_the_rewards_of_the_release_a_method_does_what_the_release_did(start):
    flags = FORMAT_2_COMMANDS[name := Path(start).name][1:]
    replaying(name).command(*flags, f"--workdir={start}", "--verdict-seeds=0")
    for file in {"trials.jsonl", "finals_trials.jsonl"} & contents(Path("runs", name)).keys():
        assert Path(start, file).read_text() == Path("runs", name, file).read_text()
    ours, theirs = (SearchWorkdir(path).read().conclusion for path in (start, f"runs/{name}"))
    assert ours.sub_policies == theirs.sub_policies
    assert [each.word for each in ours.findings] == [each.word for each in theirs.findings]


@pytest.mark.parametrize("flags", [[], ["--exclude=Temperature"]])
def test_an_unfinished_bayesian_search_keeps_its_trials_and_its_operations(flags):
    stored, world = lines(log := Path("unfinished/bayesian/trials.jsonl")), World(Path())
    flags = *FORMAT_2_COMMANDS["bayesian"][1:], f"--workdir={log.parent}", *flags
    result = world.command(*flags, "--verdict-seeds=0")
    assert (len(stored), len(result.trials)) == (4, 8)
    assert lines(log)[:4] == stored
    assert not {trial["seed"] for trial in stored} & {child.seed for child in world.trained}
    used = {name for trial in result.trials for row in trial.sub_policies for name, *_ in row}
    assert used <= {*PAPER_OPERATIONS, "FlipX", "FlipY", "Transpose", "Shift"}


@pytest.mark.parametrize("name", [pytest.param("ppo", marks=pytest.mark.integration), "features"])
def test_an_unfinished_search_resumes_to_the_rewards_of_the_release(name):
    """The tolerance is for another processor's rounding."""
    flags = f"--workdir=unfinished/{name}", "--verdict-seeds=0"
    assert main([*FORMAT_2_COMMANDS[name], *flags]) == 0
    ours, theirs = (lines(Path(folder, name, "trials.jsonl")) for folder in ("unfinished", "runs"))
    assert ours == [each | {"reward": pytest.approx(each["reward"], abs=0.01)} for each in theirs]


@pytest.mark.parametrize("name", ["bayesian", "ppo", "features"])
def test_a_finished_search_extends(name):
    stored = lines(log := Path("runs", name, "trials.jsonl"))
    result = World(Path()).command(*FORMAT_2_COMMANDS[name][1:], "--samples=24")
    assert (result.workdir, len(result.trials)) == (log.parent, 24)
    assert lines(log)[: len(stored)] == stored
    assert "found" in result.verdict.accuracies


def test_a_comparison_extends_to_more_seeds():
    stored, world = lines(log := Path("runs/compare/verdict_trials.jsonl")), World(Path())
    world.compare(["runs/bayesian", "svhn"], "stripes.npz", seeds=2)
    assert lines(log)[: len(stored)] == stored
    assert len(world.trained) == 7


@pytest.mark.parametrize("name", ["bayesian", "ppo", "features"])
def test_a_search_of_format_3_opens_and_is_left_as_it_is(name):
    shutil.copy(FORMAT_2.parent / f"format_3/{name}.json", f"runs/{name}/config.json")
    before = contents(Path("runs"))
    assert main(FORMAT_2_COMMANDS[name]) == 0
    assert contents(Path("runs")) == before
