"""Budgets and the capacity check, on a clock that only pretend children advance."""

import json
from dataclasses import replace

import pytest

from aajax.cli.main import main
from aajax.search import search
from aajax.search.capacity import CapacityCheck
from aajax.search.children import StepTiming
from tests.cli.commands import ROOT, lines, refusal
from tests.search.pretend import PretendChildren

IN_PAIRS = "--budget=10m", "--samples-per-update=2"
UNDERFITS = CapacityCheck(none=0.6, random=0.5, fit=0.7)


def command(world, *flags):
    places = [f"--dataset={ROOT / 'tests/fixtures/stripes.npz'}", f"--workdir={world.workdir}"]
    return ["search", *places, "--strategy=random", "--verdict-seeds=0", *flags]


def settings(world):
    return json.loads((world.workdir / "config.json").read_text())["settings"]


@pytest.mark.parametrize("seconds", [0.5, 3])
def test_a_budget_is_kept_on_a_fast_and_a_slow_machine(world, seconds):
    world.seconds_a_child = seconds
    assert main(command(world, "--budget=5m")) == 0
    assert world.now == pytest.approx(300, rel=0.1)
    assert settings(world)["samples"] == len(lines(world.workdir / "trials.jsonl"))


@pytest.mark.parametrize("strategy", ["bayesian", "random"])
@pytest.mark.parametrize("moment", [100, 450, 530])
@pytest.mark.parametrize("factor", [0.6, 3])
def test_a_budget_is_kept_when_the_machine_changes_speed(world, strategy, moment, factor):
    usual = world.seconds_a_child = 10

    def score(policy):
        world.seconds_a_child = usual * (factor if world.now > moment else 1)
        return 0.5

    world.score = score
    assert main(command(world, *IN_PAIRS, f"--strategy={strategy}")) == 0
    assert world.now == pytest.approx(600, rel=0.1)


@pytest.mark.parametrize("strategy", ["bayesian", "random"])
def test_a_stopped_search_keeps_its_trials_and_spends_only_the_rest(world, strategy):
    def score(policy):
        if 300 < world.now < 1000:
            raise KeyboardInterrupt
        return 0.5

    world.score, world.seconds_a_child = score, 10
    arguments = command(world, *IN_PAIRS, f"--strategy={strategy}")
    assert main(arguments) == 130
    before, world.now = (world.workdir / "trials.jsonl").read_text(), 5000
    assert main(arguments) == 0
    assert world.now - 5000 == pytest.approx(300, rel=0.15)
    assert before
    assert (world.workdir / "trials.jsonl").read_text().startswith(before)


def test_children_are_shortened_for_a_short_budget(world):
    assert main(command(world, "--budget=20s", "--strategy=bayesian")) == 0
    assert 100 <= settings(world)["child"]["epochs"] < 1600


def test_resuming_follows_the_plan_and_not_the_clock(world):
    assert main(command(world, "--budget=1m")) == 0
    log = world.workdir / "trials.jsonl"
    whole = log.read_text()
    log.write_text("".join(whole.splitlines(keepends=True)[:30]))
    world.seconds_a_child = 100
    assert main(command(world, "--budget=1m")) == 0
    assert log.read_text() == whole
    assert world.checked == ["small"]


def test_a_spent_budget_is_extended_by_samples(world, capsys):
    assert main(command(world, "--budget=1m")) == 0
    assert "budget was 60.0" in refusal(command(world, "--budget=2m"), capsys)
    assert main(command(world, "--samples=100")) == 0
    assert main(command(world, "--budget=1m")) == 0
    assert len(lines(world.workdir / "trials.jsonl")) == 100


def test_an_update_that_hardly_fits_is_not_begun(world, monkeypatch):
    world.seconds_a_child = 30
    monkeypatch.setattr(
        PretendChildren, "measure_timing", lambda self, policy: StepTiming(step=0, scoring=120)
    )
    assert (
        main(
            command(
                world,
                "--budget=270s",
                "--preset=paper",
                "--samples-per-update=8",
                "--child-arch=small",
            )
        )
        == 0
    )
    assert world.now == 240


def test_a_new_search_takes_a_budget_or_samples(world, capsys):
    assert "give only one" in refusal(command(world, "--budget=1m", "--samples=8"), capsys)


def test_too_short_a_budget_is_refused_before_any_child(world, capsys):
    assert "more than --budget" in refusal(command(world, "--budget=1s"), capsys)
    assert world.now == 0
    assert main(command(world, "--budget=1m", "--train-size=60", "--child-epochs=40")) == 0


def test_too_small_a_child_grows_within_the_budget(world, capsys, monkeypatch):
    world.checks = {"small": UNDERFITS}
    monkeypatch.setattr("aajax.search.config.CHILD_STEPS", 80)
    assert main(command(world, "--budget=2m")) == 0
    assert "Growing it to small-2" in capsys.readouterr().out
    assert world.now == pytest.approx(120, rel=0.1)
    assert main(command(world, "--budget=2m")) == 0
    assert main(command(world, "--budget=2m", "--child-arch=small-2")) == 0
    assert main(command(world, "--samples=200")) == 0
    assert (world.checked, settings(world)["child_arch"]) == (["small", "small-2"], "small-2")


@pytest.mark.parametrize(
    "flags", ["--samples=8", "--budget=25s", "--budget=2m --child-arch=small --child-epochs=80"]
)
def test_otherwise_the_user_is_told_what_it_needs(world, capsys, flags):
    world.checks = {"small": UNDERFITS}
    assert main(command(world, *flags.split())) == 0
    last = capsys.readouterr().out.splitlines()[-1]
    assert "too small for this data" in last
    assert "--child-arch=small-2 --budget=" in last
    assert world.checked == ["small"]


def test_harm_to_a_child_that_fits_is_not_blamed_on_its_size():
    assert not replace(UNDERFITS, fit=0.99).is_too_small


def test_a_budget_times_a_users_own_reward(world, stripes_file):
    def slow(policy):
        world.now += 2
        return 0.0

    arguments = {"strategy": "random", "verdict_seeds": 0, "workdir": world.workdir}
    result = search(stripes_file, reward=slow, budget=600, **arguments)
    assert world.now == pytest.approx(600, rel=0.05)
    assert len(result.trials) == world.now / 2
    assert not world.children.trained
