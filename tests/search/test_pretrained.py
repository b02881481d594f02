"""Searches and comparisons for a tiny pretrained model."""

import json
import shutil
from types import SimpleNamespace

import jax
import numpy as np
import pytest

import aajax
from aajax.cli.main import main
from aajax.data.load import load_dataset
from aajax.distributed.hardware import find_cluster
from aajax.runs.progress import Progress
from aajax.search import compare, search
from aajax.search.children import Children, StepTiming
from aajax.search.comparison import plan_comparison
from aajax.search.probe.bank import FeatureBank
from aajax.search.scoring import Score
from aajax.search.space import PLAIN
from aajax.search.workdir import CompareWorkdir
from tests.cli.commands import lines, refusal
from tests.models.tiny_pretrained import write_tiny_resnet

OPTIONS = {"operations": ["Invert", "Posterize"], "strategy": "random", "progress": False}


def colors(is_shifted=True, seed=0):
    """Two dark colors. If shifted, the held-out images are negatives."""
    random, splits = np.random.default_rng(seed), {}
    for name, count in {"train": 32, "validation": 48, "test": 40}.items():
        labels = np.arange(count) % 2
        tints = np.array([[100, 20, 20], [20, 20, 100]])[labels] + random.normal(0, 8, (count, 3))
        pixels = (tints[:, None, None] + random.normal(0, 8, (count, 16, 16, 3))).clip(0, 255)
        pixels = 255 - pixels if is_shifted and name != "train" else pixels
        splits[name] = pixels.astype(np.uint8), labels
    return splits


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    return write_tiny_resnet(tmp_path_factory.mktemp("resnet"))


@pytest.fixture(scope="module")
def found(weights, tmp_path_factory):
    workdir = tmp_path_factory.mktemp("search")
    return search(
        colors(), weights=weights, samples=16, verdict_seeds=0, workdir=workdir, **OPTIONS
    )


@pytest.fixture
def copied(found, tmp_path):
    return shutil.copytree(found.workdir, tmp_path / "copy")


@pytest.fixture
def clock(monkeypatch):
    """Time passes only while features are computed, and they are made up."""
    clock = SimpleNamespace(now=0.0, seconds_a_chunk=20.0, chunks=0)

    def chunk(bank, start):
        clock.now, clock.chunks = clock.now + clock.seconds_a_chunk, clock.chunks + 1
        return np.random.default_rng(start).normal(size=(16, bank.columns, 16))

    monkeypatch.setattr("aajax.search.plan.time", SimpleNamespace(monotonic=lambda: clock.now))
    monkeypatch.setattr(FeatureBank, "chunk", chunk)
    monkeypatch.setattr(FeatureBank, "of_images", lambda _, images: np.zeros((len(images), 16)))
    return clock


def stored(workdir):
    return json.loads((workdir / "config.json").read_text())


def test_the_search_finds_what_the_held_out_images_have(found):
    ones = np.full((1000, 4, 4, 3), 16, np.uint8)
    # Some negatives are enough for the head, so their share varies widely with the seed.
    assert np.mean(aajax.augment(ones, found.policy, jax.random.key(0)) > 128) >= 0.25
    assert aajax.load_policy(found.workdir) == found.policy
    page = (found.workdir / "report.html").read_text()
    assert "Confusion matrix with the found policy" in page


@pytest.mark.integration
def test_fine_tunes_confirm_it_and_compare_takes_the_searchs_model(found, tmp_path):
    verdict = compare([found.workdir], colors(), seeds=2, workdir=tmp_path, progress=False)
    assert list(verdict.accuracies) == ["none", "randaugment", "trivialaugment", str(found.workdir)]
    assert verdict.mean(str(found.workdir)) > verdict.mean("none") + 0.3


def test_compare_inherits_a_searchs_choices_but_not_what_followed_from_its_data(copied, tmp_path):
    config = stored(copied)
    config["settings"]["flip"] = False
    (copied / "config.json").write_text(json.dumps(config))

    def child(data, **arguments):
        place = find_cluster({}), tmp_path, Progress()
        sources, dataset = {"found": copied}, load_dataset(data)
        return plan_comparison(CompareWorkdir, arguments, sources, dataset, *place)[0].config

    same, head = child(colors()), child(colors(), tune="head")
    assert (same.flip, same.balance, head.flip, head.tune) == (False, False, False, "head")
    assert head.child.learning_rate != same.child.learning_rate
    uneven = colors() | {"train": (colors()["train"][0], np.arange(32) % 8 // 7)}
    assert (child(uneven).flip, child(uneven).balance) == (False, True)


def test_a_finished_search_needs_no_features(found, copied, weights, clock):
    (copied / "checkpoints/features.npy").unlink()
    again = search(colors(), weights=weights, verdict_seeds=0, workdir=copied, **OPTIONS)
    assert (again.policy, clock.chunks) == (found.policy, 0)


@pytest.mark.parametrize("damage", ["none", "cut", "conclusion"])
def test_a_stopped_search_resumes_to_the_same_result(found, copied, weights, damage, no_report):
    log, features = copied / "trials.jsonl", copied / "checkpoints/features.npy"
    whole = log.read_text()
    (copied / "config.json").write_text(json.dumps(stored(copied) | {"conclusion": None}))
    (copied / "policy.json").unlink()
    if damage != "conclusion":
        log.write_text("".join(whole.splitlines(keepends=True)[:8]))
    if damage == "cut":
        features.write_bytes(features.read_bytes()[:999])
    again = search(
        colors(), weights=weights, samples=16, verdict_seeds=0, workdir=copied, **OPTIONS
    )
    assert (again.policy, log.read_text()) == (found.policy, whole)


def test_other_weights_are_another_search(copied, tmp_path):
    other = write_tiny_resnet(tmp_path / "other", seed=1)
    with pytest.raises(ValueError, match="weights was"):
        search(colors(), weights=other, samples=16, workdir=copied, **OPTIONS)


def test_the_features_stop_within_the_budget(weights, clock, tmp_path, no_report):
    options = OPTIONS | {"verdict_seeds": 0, "workdir": tmp_path, "samples_per_update": 512}
    result = search(colors(), weights=weights, budget="2m", **options)
    assert 60 < clock.now <= 90
    assert stored(tmp_path)["feature_rows"] == 16 * clock.chunks
    assert result.policy.sub_policies == PLAIN
    assert "plain recipe" in str(result)


def test_a_budget_that_is_too_short_is_refused(weights, clock, tmp_path):
    data = {name: (images, np.arange(len(images)) % 32) for name, (images, _) in colors().items()}
    with pytest.raises(ValueError, match="more than `budget` gives it"):
        search(data, weights=weights, budget="30s", workdir=tmp_path, **OPTIONS)
    assert clock.chunks == 2


def test_the_verdict_is_shortened_to_the_budget(weights, clock, tmp_path, monkeypatch, no_report):
    """The plain recipe needs no children of its own."""

    def train(children, policies, seeds, split, on_progress):
        clock.now += 4.0 * 2 * stored(tmp_path)["settings"]["child"]["epochs"]
        return [Score(0.5, 0.5, 0.5)] * len(policies)

    monkeypatch.setattr(Children, "train", train)
    monkeypatch.setattr(Children, "measure_timing", lambda *_: StepTiming(step=4.0, scoring=0))
    clock.seconds_a_chunk = 0
    options = OPTIONS | {"workdir": tmp_path, "samples_per_update": 512}
    verdict = search(colors(), weights=weights, budget="5m", **options).verdict
    assert 200 < clock.now <= 300
    assert len(lines(tmp_path / "verdict_trials.jsonl")) == 12
    assert verdict.accuracies["found"] == verdict.accuracies["none"]
    assert verdict.recommendation == "none"
    assert "its result is the plain recipe" in verdict.conclusion()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--reward=features"], "--reward=features works only with --weights"),
        (["--tune=all"], "--tune says which layers of pretrained --weights"),
        (["--weights={}", "--reward=fine_tune"], "works only without --weights"),
        (["--weights={}", "--child-arch=small"], "leave the architecture out"),
    ],
)
def test_flags_that_do_not_go_together(flags, message, weights, stripes_file, tmp_path, capsys):
    flags = [flag.format(weights) for flag in flags]
    command = ["search", f"--dataset={stripes_file}", f"--workdir={tmp_path}", *flags]
    assert message in refusal(command, capsys)


@pytest.mark.integration
def test_ablate_loads_the_weights_again(weights, stripes_file, tmp_path, no_report):
    flags = [f"--dataset={stripes_file}", f"--weights={weights}", f"--workdir={tmp_path}"]
    short = ["--operations=Invert", "--samples=8", "--child-epochs=1", "--verdict-seeds=0"]
    assert main(["search", *flags, *short]) == 0
    assert main(["ablate", str(tmp_path), "--sizes", "1", "--draws=1"]) == 0
    assert list(json.loads((tmp_path / "ablation.json").read_text())["accuracies"]) == ["none", "1"]
