"""Budgets and the capacity check, on a clock that only pretend children advance."""

import json
from dataclasses import replace

import pytest

from aajax.errors import InputError
from aajax.search.children.training import StepTiming
from aajax.search.methods.ppo.capacity import CapacityCheck
from aajax.search.workdir import SearchWorkdir
from tests.cli.commands import ROOT, lines

IN_PAIRS = "--budget=10m", "--samples-per-update=2"
UNDERFITS = CapacityCheck(none=0.6, random=0.5, fit=0.7)


def search(world, *flags):
    places = [f"--dataset={ROOT / 'tests/fixtures/stripes.npz'}", f"--workdir={world.workdir}"]
    return world.command(*places, "--strategy=random", "--verdict-seeds=0", *flags)


def config_of(world):
    return SearchWorkdir(world.workdir).read().config


@pytest.mark.parametrize("seconds", [0.5, 3])
def test_a_budget_is_kept_on_a_fast_and_a_slow_machine(world, seconds):
    world.seconds_a_child = seconds
    search(world, "--budget=5m")
    assert world.now == pytest.approx(300, rel=0.1)
    assert config_of(world).samples == len(lines(world.workdir / "trials.jsonl"))


@pytest.mark.parametrize("strategy", ["bayesian", "random"])
@pytest.mark.parametrize("moment", [100, 450, 530])
@pytest.mark.parametrize("factor", [0.6, 3])
@pytest.mark.integration
def test_a_budget_is_kept_when_the_machine_changes_speed(world, strategy, moment, factor):
    usual = world.seconds_a_child = 10

    def score(policy):
        world.seconds_a_child = usual * (factor if world.now > moment else 1)
        return 0.5

    world.score = score
    search(world, *IN_PAIRS, f"--strategy={strategy}")
    assert world.now == pytest.approx(600, rel=0.1)


@pytest.mark.parametrize("strategy", ["bayesian", "random"])
def test_a_stopped_search_keeps_its_trials_and_spends_only_the_rest(world, strategy):
    def score(policy):
        if 300 < world.now < 1000:
            raise KeyboardInterrupt
        return 0.5

    world.score, world.seconds_a_child = score, 10
    with pytest.raises(KeyboardInterrupt):
        search(world, *IN_PAIRS, f"--strategy={strategy}")
    before, world.now = (world.workdir / "trials.jsonl").read_text(), 5000
    search(world, *IN_PAIRS, f"--strategy={strategy}")
    assert world.now - 5000 == pytest.approx(300, rel=0.15)
    assert before
    assert (world.workdir / "trials.jsonl").read_text().startswith(before)


def test_children_are_shortened_for_a_short_budget_and_no_setting_changes(world):
    def stored_settings():
        return json.loads((world.workdir / "config.json").read_text())["settings"]

    seen, world.score = [], lambda policy: seen.append(stored_settings()) or 0.5
    result = search(world, "--budget=20s", "--strategy=bayesian")
    assert 100 <= config_of(world).child.epochs == result.trials[0].epochs < 1600
    assert seen == [stored_settings()] * len(seen)
    assert (seen[0]["child"]["epochs"], seen[0]["samples"]) == (1600, 0)


def test_resuming_follows_the_plan_and_not_the_clock(world):
    search(world, "--budget=1m")
    log = world.workdir / "trials.jsonl"
    whole = log.read_text()
    log.write_text("".join(whole.splitlines(keepends=True)[:30]))
    world.seconds_a_child = 100
    search(world, "--budget=1m")
    assert log.read_text() == whole
    assert world.checked == ["small"]


def test_a_spent_budget_is_extended_by_samples(world):
    search(world, "--budget=1m")
    with pytest.raises(InputError, match=r"budget was 60\.0"):
        search(world, "--budget=2m")
    search(world, "--samples=100")
    search(world, "--budget=1m")
    assert len(lines(world.workdir / "trials.jsonl")) == 100


def test_an_update_that_hardly_fits_is_not_begun(world):
    world.seconds_a_child, world.timing = 30, StepTiming(step=0, scoring=120)
    search(world, "--budget=270s", "--preset=paper", "--samples-per-update=8", "--child-arch=small")
    assert world.now == 240


def test_too_short_a_budget_is_refused_before_any_child(world):
    with pytest.raises(InputError, match="more than `budget`"):
        search(world, "--budget=1s")
    assert world.now == 0
    assert search(world, "--budget=1m", "--train-size=60", "--child-epochs=40").trials


def test_too_small_a_child_grows_within_the_budget(world, capsys):
    world.checks = {"small": UNDERFITS}
    search(world, "--budget=2m", "--child-epochs=80")
    assert "Growing it to small-2" in capsys.readouterr().out
    assert world.now == pytest.approx(120, rel=0.1)
    for flags in ("--budget=2m", "--budget=2m --child-arch=small-2", "--samples=200"):
        search(world, "--child-epochs=80", *flags.split())
    assert (world.checked, config_of(world).child_arch) == (["small", "small-2"], "small-2")


@pytest.mark.parametrize(
    "flags", ["--samples=8", "--budget=25s", "--budget=2m --child-arch=small --child-epochs=80"]
)
def test_otherwise_the_user_is_told_what_it_needs(world, flags):
    world.checks = {"small": UNDERFITS}
    last = str(search(world, *flags.split())).splitlines()[-1]
    assert "too small for this data" in last
    assert '`child_arch="small-2"` `budget=' in last
    assert world.checked == ["small"]


def test_harm_to_a_child_that_fits_is_not_blamed_on_its_size():
    assert not replace(UNDERFITS, fit=0.99).is_too_small


def test_a_budget_times_a_users_own_reward(world, stripes_file):
    def slow(policy):
        world.now += 2
        return 0.0

    arguments = {"strategy": "random", "verdict_seeds": 0, "workdir": world.workdir}
    result = world.search(stripes_file, reward=slow, budget=600, **arguments)
    assert world.now == pytest.approx(600, rel=0.05)
    assert len(result.trials) == world.now / 2
    assert not world.trained
