"""Searches and comparisons for a tiny pretrained model."""

import json
import shutil

import jax
import numpy as np
import pytest
from sklearn.neighbors import KNeighborsClassifier

import aajax
from aajax.cli.main import main
from aajax.distributed.hardware import find_cluster
from aajax.runs.progress import Progress
from aajax.search import compare, search
from aajax.search.children.training import StepTiming
from aajax.search.space import PLAIN
from aajax.search.verdict.comparison import CompareOptions, open_comparison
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


class Chunks(Progress):
    """It advances a world's clock whenever a chunk of features is finished."""

    def __init__(self, world, seconds):
        self.world, self.seconds, self.count, self.limits = world, seconds, 0, {}

    def begin(self, stage, total, unit, done=0, limit=None):
        self.stage, self.limits[stage] = stage, limit

    def advance(self, finished, note="", images=0):
        if self.stage == "features":
            self.count, self.world.now = self.count + 1, self.world.now + self.seconds


def stored(workdir):
    return json.loads((workdir / "config.json").read_text())


def accuracy_after_training_with(policy):
    """Of the nearest neighbor by mean color, on the test images, which no search has seen."""
    (images, labels), _, (test_images, test_labels) = colors().values()
    images = np.asarray(aajax.augment(np.tile(images, (8, 1, 1, 1)), policy, jax.random.key(0)))
    model = KNeighborsClassifier(1).fit(images.mean(axis=(1, 2)), np.tile(labels, 8))
    return model.score(test_images.mean(axis=(1, 2)), test_labels)


@pytest.mark.integration
@pytest.mark.parametrize("seed", [1, 2])
def test_any_seed_inverts_only_if_the_held_out_images_are_negatives(weights, world, seed):
    def policy_for(is_shifted):
        options = {"samples": 16, "seed": seed, "verdict_seeds": 0, "weights": weights, **OPTIONS}
        workdir = world.workdir / str(is_shifted)
        return world.search(colors(is_shifted), workdir=workdir, **options).policy

    assert accuracy_after_training_with(policy_for(True)) > 0.95
    assert accuracy_after_training_with(policy_for(False)) < 0.05


def test_the_search_finds_what_the_held_out_images_have(found):
    assert accuracy_after_training_with(aajax.Policy.from_sub_policies(PLAIN)) < 0.05
    assert accuracy_after_training_with(found.policy) > 0.95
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
        options = CompareOptions([copied], data, workdir=tmp_path / "compare", **arguments)
        return open_comparison(options, {}, find_cluster(), Progress()).setup.config

    same, head = child(colors()), child(colors(), tune="head")
    assert (same.flip, same.balance, head.flip, head.tune) == (False, False, False, "head")
    assert head.child.learning_rate != same.child.learning_rate
    uneven = colors() | {"train": (colors()["train"][0], np.arange(32) % 8 // 7)}
    assert (child(uneven).flip, child(uneven).balance) == (False, True)


def test_a_finished_search_needs_no_features(found, copied, weights, world):
    (copied / "checkpoints/features.npy").unlink()
    options = OPTIONS | {"progress": (chunks := Chunks(world, 20)), "verdict_seeds": 0}
    again = world.search(colors(), weights=weights, workdir=copied, **options)
    assert (again.policy, chunks.count) == (found.policy, 0)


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


def within(budget, world, weights, chunks, data=None, **options):
    options = OPTIONS | {"progress": chunks, "samples_per_update": 512} | options
    data = data or blank()
    return world.search(data, weights=weights, budget=budget, workdir=world.workdir, **options)


def blank():
    """Validation images that say nothing about their labels, so that no operation can help."""
    images, labels = colors(is_shifted=False)["validation"]
    return colors() | {"validation": (images[np.arange(48) // 2 * 2] + np.uint8(1), labels)}


@pytest.mark.integration
def test_the_features_stop_within_the_budget(weights, world):
    result = within("2m", world, weights, chunks := Chunks(world, 20), verdict_seeds=0)
    assert 60 < world.now <= 90 == chunks.limits["features"]
    assert chunks.limits["search"] < 120 - world.now
    assert stored(world.workdir)["state"] == {"rows": 16 * chunks.count}
    assert result.policy.sub_policies == PLAIN
    assert "plain recipe" in str(result)


def test_a_budget_that_is_too_short_is_refused(weights, world):
    data = {name: (images, np.arange(len(images)) % 32) for name, (images, _) in colors().items()}
    with pytest.raises(ValueError, match="more than `budget` gives it"):
        within("30s", world, weights, chunks := Chunks(world, 20), data)
    assert chunks.count == 2


@pytest.mark.integration
def test_the_verdict_is_shortened_to_the_budget(weights, world):
    """The plain recipe needs no children of its own."""
    world.timing = StepTiming(step=4.0, scoring=0)
    verdict = within("5m", world, weights, Chunks(world, 0)).verdict
    trials = lines(world.workdir / "verdict_trials.jsonl")
    assert len(trials) == 12
    assert 200 < 3 * trials[0]["epochs"] * 2 * 4.0 <= 300  # three rounds, with two steps an epoch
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
