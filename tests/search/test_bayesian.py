"""The default search, on pretend children whose likes and dislikes are known."""

import json
import re
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import aajax
from aajax.search.methods.bayesian.model import RewardModel, _prior, merit_of
from aajax.search.methods.bayesian.space import Space
from aajax.search.workdir import SearchWorkdir
from tests.cli.commands import contents, lines

CELLS = {"FlipX": 0.06, "FlipY": 0.06, "Transpose": 0.06, "Shift": 0.05, "Invert": -0.2}
DIGITS = {"FlipX": -0.2, "FlipY": -0.2, "Transpose": -0.2, "Shift": 0.05, "Invert": 0.1}


def liking(worth, noise=0.005, others=-0.03):
    random = np.random.default_rng(0)

    def score(policy):
        each = [worth.get(name, others) * (name != "Identity") for name in policy.operations]
        gain = (np.array(each)[policy.codes] * policy.probabilities).sum(axis=1).mean()
        return 0.7 + gain + random.normal(0, noise)

    return score


def share_of(name, policy):
    return max((p for row in policy.sub_policies for op, p, _ in row if op == name), default=0)


def is_trivialaugment(policy):
    return policy.bins == 31


@pytest.fixture
def search(world, stripes_file):
    def run(name="run", **arguments):
        arguments = {"verdict_seeds": 0, "progress": False} | arguments
        return world.search(stripes_file, workdir=world.workdir / name, **arguments)

    return run


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("worth", [CELLS, DIGITS])
@pytest.mark.integration
def test_it_finds_which_moves_suit_the_data(search, world, worth, seed):
    world.score = liking(worth)
    result = search(samples=96, seed=seed)  # With 40, one seed in five leaves a move unclear.
    helpful = {name for name, gain in worth.items() if gain > 0}
    assert set(result.policy.operations) & set(worth) == helpful
    assert result.policy == aajax.load_policy(result.workdir / "policy.json")
    assert {child.split for child in world.trained} == {"validation"}
    for name, gain in worth.items():
        assert re.search(f"{name} .* {'helps' if gain > 0 else 'harms'} ", str(result))


def test_where_everything_harms_the_result_is_no_policy(search, world):
    world.score = liking({}, others=-0.08)
    result = search()
    assert result.policy.sub_policies == [[("Identity", 1.0, 0)]]
    assert "plain recipe" in str(result)


def test_a_symmetry_that_is_worth_nothing_to_the_child_is_kept(search, world):
    world.score = liking(DIGITS | {"FlipX": 0.0}, noise=0)
    assert {"FlipX", "FlipY"} & set(search().policy.operations) == {"FlipX"}


def test_a_control_that_wins_the_finals_is_the_result(search, world):
    world.score = lambda policy: 0.9 if is_trivialaugment(policy) else 0.7
    result = search(samples=8)
    assert is_trivialaugment(aajax.load_policy(result.workdir))
    assert search(samples=8).policy == result.policy
    assert not world.trained


def test_what_is_left_out_is_in_no_child_and_no_result(search, world):
    world.score = liking(CELLS, others=0.1)
    search(samples=8, exclude=["FlipX", "Rotate"])
    used = {op for child in world.trained for op, *_ in child.policy.sub_policies[0]}
    assert "FlipY" in used
    assert not used & {"FlipX", "Rotate"}


def test_policy_json_holds_a_control_that_surely_wins_the_verdict(search, world, stripes_file):
    world.score = liking(CELLS, noise=0)
    found = search(samples=8).policy
    world.score = lambda policy: 0.99 if is_trivialaugment(policy) else 0.5
    for _ in range(2):
        result = search(samples=8, verdict_seeds=2)
        assert result.verdict.recommendation == "trivialaugment"
        assert is_trivialaugment(result.policy)
        assert aajax.load_policy(result.workdir) == result.policy
        assert aajax.load_policy(result.workdir / "found.json") == found
        assert "policy.json holds TrivialAugment, and found.json the found policy" in str(result)

    (edit := aajax.load_policy("svhn")).save(result.workdir / "policy.json")
    result = search(samples=8, verdict_seeds=2)
    assert result.policy == edit == aajax.load_policy(result.workdir)
    assert re.findall("policy.json holds [a-zA-Z ]+", str(result)) == [
        "policy.json holds your edit"
    ]


def test_the_finals_print_the_figures_that_decide(search, world, capsys):
    """The finalists' trials were good, but their new children do worse than the random policy's."""
    in_the_finals(
        world,
        8,
        lambda _: 0.9 if world.trained else 0.3,
        lambda p: 0.4 + 0.04 * (len(p.codes) > 20 and not is_trivialaugment(p)),
    )
    search(samples=8, progress=True)
    table, winner = capsys.readouterr().out.partition("The finals")[2].split("The winner: ")
    scores = dict(re.findall(r"^  (\w[\w ]*?) +([\d.]+)%", table, re.MULTILINE))
    assert re.search(r"random policies +[\d.]+% +44.0%", table)
    assert winner.splitlines()[0] == max(scores, key=lambda name: float(scores[name]))
    assert winner.splitlines()[0] == "random policies"


def finals_of(result):
    return Counter(line["stage"] for line in lines(result.workdir / "finals_trials.jsonl"))


def in_the_finals(world, trials, before, after):
    """Children score by `before` in the trials, and by `after` from then on."""
    world.score = lambda policy: (before if len(world.trained) <= trials else after)(policy)


def test_additions_that_new_children_do_not_confirm_give_way_to_all_flips(search, world):
    flips = dict.fromkeys(("FlipX", "FlipY", "Transpose"), 0.06)
    lucky = liking(flips | {"Transpose": -0.06, "Shift": 0.05}, noise=0, others=0.02)
    in_the_finals(world, 24, lucky, liking(flips, noise=0, others=0))
    assert search().policy.sub_policies == [[(name, 0.5, 0) for name in flips]]


def test_a_finalist_that_diverges_does_not_drag_the_others_down(search, world):
    score = world.score = liking(CELLS, noise=0, others=0.02)
    first = search("sound")
    trials = lines(first.workdir / "finals_trials.jsonl")
    table = next(each["sub_policies"] for each in trials if each["stage"] == "second finalist")
    second = aajax.Policy.from_sub_policies(table, "quick")
    in_the_finals(world, 24, score, lambda policy: None if policy == second else score(policy))
    assert len(search().policy.sub_policies) > 1  # a finalist, since no control here has a pool


def test_only_close_calls_get_more_children(search, world):
    world.score = liking(CELLS, noise=0, others=0)
    counts = finals_of(search())
    assert counts["random"] == counts["trivialaugment"] == counts["flips alone"] == 1
    assert counts["flips_and_shifts"] > 2

    world.score = lambda policy: 0.9 if is_trivialaugment(policy) else 0.7
    assert set(finals_of(search("clear")).values()) == {1}


def test_it_can_shift_only_half_of_the_images(search, world):
    def score(policy):
        return 0.7 + {0: 0, 0.5: 0.1, 1: 0.05}[share_of("Shift", policy)]

    world.score = score
    assert share_of("Shift", search(samples=32).policy) == 0.5


@pytest.mark.parametrize("name", ["Zoom", "Rotate90", "Hue", "Noise"])
def test_it_finds_an_operation_that_the_paper_lacks(search, world, name):
    world.score = liking(CELLS | {name: 0.1}, noise=0)
    assert name in search(samples=64).policy.operations
    search("without", samples=8, exclude=[name])
    assert not any(share_of(name, child.policy) for child in world.trained)


@pytest.mark.parametrize("stop", [3, 9, 16, 19])
def test_a_stopped_search_ends_as_an_unbroken_one(search, world, stop):
    """It is stopped in the trials, or in the finals."""
    score = world.score = liking(CELLS, noise=0)
    search("unbroken", samples=12)

    def stopping(policy):
        if len(world.trained) >= stop:
            raise KeyboardInterrupt
        return score(policy)

    world.score = stopping
    with pytest.raises(KeyboardInterrupt):
        search(samples=12)
    world.score, finished = score, sum(len(lines(p)) for p in world.workdir.glob("run/*trials*"))
    search(samples=12)
    resumed, unbroken = contents(world.workdir / "run"), contents(world.workdir / "unbroken")
    assert resumed | {".written.jsonl": b""} == unbroken | {".written.jsonl": b""}
    total = sum(len(lines(path)) for path in world.workdir.glob("run/*trials*"))
    assert len(world.trained) == total - finished


def test_an_extended_search_is_the_longer_search(search, world):
    world.score = liking(DIGITS, noise=0)
    search(samples=6)
    extended, unbroken = search(samples=16), search("unbroken", samples=16)
    assert (extended.trials, extended.policy) == (unbroken.trials, unbroken.policy)


@pytest.mark.integration
def test_a_diverged_child_does_not_spoil_the_result(search, world):
    score = liking(CELLS)
    inverts = liking({"Invert": 1}, noise=0, others=0)
    world.score = lambda policy: None if inverts(policy) > 1 else score(policy)
    found = [set(search(str(n), samples=32, seed=n).policy.operations) for n in range(5)]
    assert not any("Invert" in each for each in found)
    # For about one seed in eight, a flip that was in the diverged children shares the blame.
    assert sum({"FlipX", "FlipY", "Shift"} <= each for each in found) >= 3


def test_the_datasets_name_changes_nothing(world, stripes_file, tmp_path):
    settings = []
    for name in ("cifar10", "svhn", "mine"):
        (data := tmp_path / f"{name}.npz").write_bytes(stripes_file.read_bytes())
        world.search(data, workdir=tmp_path / name, verdict_seeds=0, samples=4)
        settings.append(json.loads((tmp_path / name / "config.json").read_text())["settings"])
    assert settings[0] == settings[1] == settings[2]


@pytest.mark.parametrize("flags", [[], ["--pad=2"], ["--no-flip"]])
@pytest.mark.integration
def test_a_stored_run_keeps_its_strategy_and_its_flips(world, stripes_file, monkeypatch, flags):
    monkeypatch.chdir(world.workdir)
    Path("cifar10.npz").write_bytes(stripes_file.read_bytes())
    flags = "--dataset=cifar10.npz", "--samples=4", "--verdict-seeds=0", *flags
    path = world.command(*flags, "--strategy=ppo").workdir / "config.json"
    config = json.loads(path.read_text())
    config["chosen"].remove("strategy")  # as in a release whose default was PPO
    path.write_text(json.dumps(config))
    assert world.command(*flags).workdir == path.parent
    assert not world.trained


def test_flips_that_were_asked_for_make_another_run(world, stripes_file, monkeypatch):
    monkeypatch.chdir(world.workdir)
    Path("cifar10.npz").write_bytes(stripes_file.read_bytes())
    flags = "--dataset=cifar10.npz", "--samples=4", "--verdict-seeds=0"
    world.command(*flags, "--flip", "--pad=4")
    world.command(*flags)
    assert len(list(Path("runs").iterdir())) == 2


def test_the_posterior_is_prior_times_likelihood(search, world):
    world.score = liking(CELLS)
    result = search(samples=12)
    run = SearchWorkdir(result.workdir).read()
    space = Space.of(run.state.probes, run.settings)
    usages = [space.usage(trial.sub_policies) for trial in result.trials]
    model = RewardModel(space, usages, rewards := [trial.reward for trial in result.trials])
    features = np.array([model.features(usage) for usage in usages])

    def log_evidence(weights):
        fit = stats.norm.logpdf(list(map(merit_of, rewards)), features @ weights, model.noise)
        posterior = stats.multivariate_normal.logpdf(weights, model.mean, model.covariance)
        return stats.multivariate_normal.logpdf(weights, *_prior(space)) + fit.sum() - posterior

    evidence = [log_evidence(model.sample(seed)) for seed in range(4)]
    assert evidence == pytest.approx([evidence[0]] * 4, abs=1e-5)
