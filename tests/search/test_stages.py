"""Budgets and the probe, on a clock that only pretend children advance."""

import json
from dataclasses import replace
from types import SimpleNamespace

import jax
import numpy as np
import pytest

from aajax.cli.main import main
from aajax.search.children import StepTiming
from aajax.search.plan import SearchPlan
from aajax.search.probe import CapacityCheck
from tests.cli.commands import ROOT, lines, refusal
from tests.search.pretend import PretendChildren

FITS, UNDERFITS = CapacityCheck(none=0.6, random=0.7, fit=1.0), CapacityCheck(none=0.6, random=0.5, fit=0.7)


@pytest.fixture
def world(monkeypatch, tmp_path):
    world = SimpleNamespace(now=0.0, a_child=lambda: 0.5, probes={}, probed=[], workdir=tmp_path)

    def score(policy):
        world.now += world.a_child()
        return 0.5

    def run_probe(config, children, progress):
        world.now += 20
        world.probed.append(config.child_arch)
        train_step = SearchPlan(replace(config, fine_tune=None), *world.given).train_step
        shapes = train_step.state_shapes((12, 12, 3)).variables
        weights = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes)
        return world.probes.get(config.child_arch, FITS), weights

    def children(plan):
        world.given = plan.data, plan.cluster
        return PretendChildren(score)

    monkeypatch.setattr("aajax.search.budget.time", SimpleNamespace(monotonic=lambda: world.now))
    monkeypatch.setattr("aajax.search.stages.run_probe", run_probe)
    monkeypatch.setattr("aajax.cli.search.write_report", lambda record, workdir: workdir)
    monkeypatch.setattr(SearchPlan, "children", children)
    return world


def command(world, *flags):
    places = [f"--dataset={ROOT / 'tests/fixtures/stripes.npz'}", f"--workdir={world.workdir}"]
    return ["search", *places, "--strategy=random", "--verdict-seeds=0", *flags]


def settings(world):
    return json.loads((world.workdir / "config.json").read_text())["settings"]


@pytest.mark.parametrize("seconds", [0.5, 3])
def test_a_budget_is_kept_on_a_fast_and_a_slow_machine(world, seconds):
    world.a_child = lambda: seconds
    assert main(command(world, "--budget=5m")) == 0
    assert world.now == pytest.approx(300, rel=0.1)
    assert settings(world)["samples"] == len(lines(world.workdir / "trials.jsonl"))


def test_resuming_follows_the_plan_and_not_the_clock(world):
    assert main(command(world, "--budget=1m")) == 0
    log = world.workdir / "trials.jsonl"
    whole = log.read_text()
    log.write_text("".join(whole.splitlines(keepends=True)[:30]))
    world.a_child = lambda: 100
    assert main(command(world, "--budget=1m")) == 0
    assert log.read_text() == whole
    assert world.probed == ["small"]


def test_a_spent_budget_is_extended_by_samples(world, capsys):
    assert main(command(world, "--budget=1m")) == 0
    assert "budget was 60.0" in refusal(command(world, "--budget=2m"), capsys)
    assert main(command(world, "--samples=100")) == 0
    assert main(command(world, "--budget=1m")) == 0
    assert len(lines(world.workdir / "trials.jsonl")) == 100


def test_an_update_that_hardly_fits_is_not_begun(world, monkeypatch):
    world.a_child = lambda: 30
    monkeypatch.setattr(PretendChildren, "pace", lambda self, policy: StepTiming(step=0, scoring=120))
    assert main(command(world, "--budget=270s", "--preset=paper", "--samples-per-update=8")) == 0
    assert world.now == 240


def test_a_new_search_takes_a_budget_or_samples(world, capsys):
    assert "give one of them" in refusal(command(world, "--budget=1m", "--samples=8"), capsys)


def test_too_short_a_budget_is_refused_before_any_child(world, capsys):
    assert "more than --budget" in refusal(command(world, "--budget=1s"), capsys)
    assert world.now == 0
    assert main(command(world, "--budget=1m", "--train-size=60", "--child-epochs=40")) == 0


def test_too_small_a_child_grows_within_the_budget(world, capsys):
    world.probes = {"small": UNDERFITS}
    assert main(command(world, "--budget=2m")) == 0
    assert "Growing it to small-2" in capsys.readouterr().out
    assert world.now == pytest.approx(120, rel=0.1)
    assert main(command(world, "--budget=2m")) == 0
    assert main(command(world, "--samples=200")) == 0
    assert (world.probed, settings(world)["child_arch"]) == (["small", "small-2"], "small-2")


@pytest.mark.parametrize(
    "flags", ["--samples=8", "--budget=25s", "--budget=2m --child-arch=small --child-epochs=80"]
)
def test_otherwise_the_user_is_told_what_it_needs(world, capsys, flags):
    world.probes = {"small": UNDERFITS}
    assert main(command(world, *flags.split())) == 0
    last = capsys.readouterr().out.splitlines()[-1]
    assert "too small for this data" in last
    assert "--child-arch=small-2 --budget=" in last
    assert world.probed == ["small"]


def test_harm_to_a_child_that_fits_is_not_blamed_on_its_size():
    assert not replace(UNDERFITS, fit=0.99).is_too_small
