"""Fine-tuning tiny checkpoints: which weights train, and which step becomes the model."""

import re
import shutil

import jax
import numpy as np
import pytest
from flax.traverse_util import flatten_dict
from PIL import Image

from aajax.cli.main import main
from aajax.errors import InputError
from aajax.models.pretrained import load_pretrained
from aajax.search import search
from aajax.train import load_model, train
from aajax.train.classifier import Classifier
from aajax.train.evaluation import evaluate
from aajax.train.metrics import SplitScores
from tests.cli.commands import lines, refusal
from tests.models.tiny_pretrained import write_tiny_resnet, write_tiny_vit
from tests.stripes import stripes

# One group is one device, which compiles soonest.
SETTINGS = {"epochs": 4, "batch_size": 16, "group_size": 16, "progress": False}
DATA = {"train": stripes(48, noise=10), "validation": stripes(16, seed=1, noise=10)}


@pytest.fixture(scope="module")
def resnet(tmp_path_factory):
    return write_tiny_resnet(tmp_path_factory.mktemp("resnet"))


@pytest.fixture(scope="module")
def tuned(resnet, tmp_path_factory):
    return train(DATA, weights=resnet, workdir=tmp_path_factory.mktemp("tuned"), **SETTINGS)


def changed(before, after):
    """The layers that trained. Each did so as a whole, and BatchNorm's statistics stayed."""
    jax.tree.map(np.testing.assert_array_equal, before["batch_stats"], after["batch_stats"])
    old, new = flatten_dict(before["params"]), flatten_dict(after["params"])
    moved = {path for path in new if not np.array_equal(old[path], new[path])}
    layers = {path[0] for path in moved}
    assert moved == {path for path in new if path[0] in layers}
    assert np.any(after["params"]["Dense_0"]["kernel"])
    return layers


def assert_same_weights(one, other):
    jax.tree.map(np.testing.assert_array_equal, one.variables, other.variables)


def test_by_default_the_head_and_the_last_half_of_the_blocks_train(resnet, tuned):
    start = load_pretrained(resnet)
    assert changed(start.variables, tuned.variables) == {"Dense_0", *start.card.blocks[-2:]}


@pytest.mark.integration
@pytest.mark.parametrize("tune", ["head", "all"])
def test_tune_chooses_the_layers(tune, resnet, tmp_path):
    start = load_pretrained(resnet).variables
    model = train(DATA, weights=resnet, tune=tune, workdir=tmp_path, **SETTINGS)
    assert changed(start, model.variables) == (
        {"Dense_0"} if tune == "head" else {*start["params"]}
    )


@pytest.mark.parametrize(
    ("write", "tune"),
    [
        (write_tiny_resnet, "last"),
        pytest.param(write_tiny_vit, "last", marks=pytest.mark.integration),
        pytest.param(write_tiny_vit, "head", marks=pytest.mark.integration),
    ],
)
def test_frozen_blocks_see_held_out_images_once_and_the_score_is_that_of_predict(
    write, tune, tmp_path, monkeypatch
):
    score, dtypes, test = Classifier.score_batches, [], stripes(200, seed=2, noise=120)

    def spying(self, variables, batches, cluster):
        dtypes.append(batches[0].images.dtype)
        return score(self, variables, batches, cluster)

    monkeypatch.setattr(Classifier, "score_batches", spying)
    monkeypatch.setattr("aajax.train.finishing._report_views", lambda *_: None)
    weights, data = write(tmp_path / "weights"), DATA | {"test": test}
    model = train(data, weights=weights, tune=tune, workdir=tmp_path / "run", **SETTINGS)
    assert dtypes == [np.float32] * 5  # four epochs and the test, and no second score of the best
    right = model.predict(test.images).argmax(axis=1) == test.labels
    assert model.metrics["test"]["top1"] == right.mean()


@pytest.fixture
def pretend_scores(monkeypatch):
    """Gives a function that sets the next scores. It returns the weights that they are given to."""
    scores, scored = [], []

    def score(self, variables, batches, cluster):
        if isinstance(next_score := scores.pop(0), Exception):
            raise next_score
        scored.append(jax.tree.map(np.array, variables))
        return SplitScores({"top1": next_score, "balanced": 1 - next_score, "count": 16}, [])

    monkeypatch.setattr(Classifier, "score_batches", score)
    monkeypatch.setattr("aajax.train.finishing._report_views", lambda *_: None)
    return lambda *values: scores.extend(values) or scored


def test_the_best_step_is_the_model_also_after_a_resume(
    resnet, tmp_path, pretend_scores, interrupt_at
):
    scored = pretend_scores(0.5, 0.75, 0.25, 0.5, 0.75)
    interrupt_at(10)
    with pytest.raises(KeyboardInterrupt):
        train(DATA, weights=resnet, workdir=tmp_path, **SETTINGS)
    assert load_model(tmp_path).step == 6
    model = train(DATA, weights=resnet, workdir=tmp_path, **SETTINGS)
    assert (model.step, model.metrics["validation"]["top1"]) == (6, 0.75)
    for variables in (model.variables, scored[-1]):
        jax.tree.map(np.testing.assert_array_equal, variables, scored[1])
    assert changed(scored[1], scored[3])


@pytest.mark.integration
def test_with_uneven_classes_the_best_is_by_balanced_accuracy(resnet, tmp_path, pretend_scores):
    pretend_scores(0.5, 0.75, 0.25, 0.5, 0.25)
    uneven = DATA | {"train": (DATA["train"].images, np.arange(48).clip(max=9) // 4)}
    assert train(uneven, weights=resnet, workdir=tmp_path, **SETTINGS).step == 9


def test_a_last_step_that_is_scored_late_can_be_the_best(resnet, tmp_path, pretend_scores):
    scored = pretend_scores(0.5, 0.5, 0.5, InputError("unreadable"), 0.75)
    with pytest.raises(InputError, match="unreadable"):
        train(DATA, weights=resnet, workdir=tmp_path, **SETTINGS)
    model = train(DATA, weights=resnet, workdir=tmp_path, **SETTINGS)
    assert (model.step, model.metrics["validation"]["top1"]) == (12, 0.75)
    jax.tree.map(np.testing.assert_array_equal, model.variables, scored[-1])


def test_a_resumed_run_with_moved_weights_is_the_unbroken_one(
    resnet, tuned, tmp_path, interrupt_at
):
    interrupt_at(7)
    with pytest.raises(KeyboardInterrupt):
        train(DATA, weights=resnet, workdir=tmp_path / "run", **SETTINGS)
    moved = shutil.copytree(resnet, tmp_path / "moved")
    assert_same_weights(train(DATA, weights=moved, workdir=tmp_path / "run", **SETTINGS), tuned)
    assert lines(tmp_path / "run/metrics.jsonl") == lines(tuned.workdir / "metrics.jsonl")

    images, labels = DATA["validation"]
    right = tuned.predict(images).argmax(axis=1) == labels
    assert tuned.metrics["validation"]["top1"] == right.mean()
    other = write_tiny_resnet(tmp_path / "other", seed=1)
    with pytest.raises(InputError, match="weights was"):
        train(DATA, weights=other, workdir=tmp_path / "run", **SETTINGS)


@pytest.mark.integration
def test_a_workdir_starts_a_model_for_gray_images_with_several_labels(tuned, tmp_path):
    labels = (np.arange(48)[:, None] % [2, 8] == 0).astype(int)
    gray = {name: (x[..., 0], labels[: len(x)]) for name, (x, _) in DATA.items()}
    settings = SETTINGS | {"epochs": 1, "learning_rate": 1e-6, "tune": "head"}
    model = train(gray, weights=tuned.workdir, workdir=tmp_path / "run", **settings)
    assert changed(tuned.variables, model.variables) == {"Dense_0"}
    assert model.metrics["validation"].keys() == {"map", "count"}

    # It has hardly moved from each label's frequency.
    Image.fromarray(image := gray["train"][0][0]).save(tmp_path / "gray.png")
    np.testing.assert_allclose(
        model.predict([image, tmp_path / "gray.png"]), [[1 / 2, 1 / 8]] * 2, atol=0.01
    )


@pytest.mark.integration
def test_images_that_the_starting_model_trained_on_are_never_scored(tuned, tmp_path):
    old = tuple(part[:6] for part in DATA["train"])
    mixed = tuple(map(np.concatenate, zip(old, DATA["validation"], strict=True)))
    data = {"train": stripes(48, seed=2, noise=10), "validation": mixed}
    model = train(data, weights=tuned.workdir, workdir=tmp_path / "next", **SETTINGS)
    assert model.metrics["validation"]["count"] == 16
    assert evaluate(model.workdir, mixed)[0][0].scores["count"] == 16
    with pytest.raises(InputError, match="trained on all validation images"):
        search(DATA["train"], weights=tuned.workdir, workdir=tmp_path / "search")


def test_a_chosen_rate_is_never_taken_for_the_default(resnet, tmp_path):
    """At this batch, the recipe has this rate until one is fitted to the weights."""
    train(DATA, weights=resnet, learning_rate=5e-5, workdir=tmp_path, **SETTINGS)
    with pytest.raises(InputError, match="learning_rate was 5e-05"):
        train(DATA, weights=resnet, workdir=tmp_path, **SETTINGS)


@pytest.mark.integration
def test_gray_images_train_as_their_rgb_copies_do(tmp_path):
    vit = write_tiny_vit(tmp_path / "vit")
    losses = []
    for channels in (1, 3):
        data = {name: (x[..., :1].repeat(channels, 3), y) for name, (x, y) in DATA.items()}
        train(data, weights=vit, image_size=16, workdir=tmp_path / str(channels), **SETTINGS)
        losses.append([line["loss"] for line in lines(tmp_path / f"{channels}/metrics.jsonl")])
    assert losses[0] == pytest.approx(losses[1], rel=1e-4)


@pytest.mark.integration
def test_a_model_from_scratch_is_a_start_too(tmp_path):
    first = train(DATA, arch="small", workdir=tmp_path / "first", **SETTINGS)
    two = {name: (x, y % 2) for name, (x, y) in DATA.items()}
    with pytest.raises(InputError, match='`tune="last"` needs a published checkpoint'):
        train(two, weights=first.workdir, tune="last", workdir=tmp_path / "second", **SETTINGS)
    second = train(two, weights=first.workdir, workdir=tmp_path / "second", **SETTINGS)
    assert changed(first.variables, second.variables) == set(first.variables["params"])


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--tune=head"], "--tune says which layers of pretrained --weights"),
        (["--weights={}", "--recipe=cifar10"], "cannot go with --weights"),
        (["--weights={}", "--arch=small"], "holds a resnet10t, not 'small'"),
        (["--weights={}/missing.safetensors"], "missing.safetensors"),
        (["--weights="], "--weights must be text that is not empty"),
    ],
)
def test_refusals(flags, message, resnet, stripes_file, tmp_path, capsys):
    command = ["train", f"--dataset={stripes_file}", f"--workdir={tmp_path / 'run'}"]
    assert message in refusal([*command, *(flag.format(resnet) for flag in flags)], capsys)
    assert not (tmp_path / "run").exists()


@pytest.mark.usefixtures("_quick_to_compile")
def test_a_small_folder_from_scratch_gets_enough_steps_and_hears_of_weights(
    tmp_path, interrupt_at, capsys
):
    for at, image in enumerate(np.random.default_rng(0).integers(0, 256, (40, 70, 80, 3), "u1")):
        (tmp_path / f"photos/{at % 2}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(tmp_path / f"photos/{at % 2}/{at}.png")
    interrupt_at(0)
    command = ["train", f"--dataset={tmp_path / 'photos'}", f"--workdir={tmp_path / 'run'}"]
    assert main([*command, "--image-size=8"]) == 130
    output = capsys.readouterr().out
    assert int(re.search(r"([\d,]+) steps of", output)[1].replace(",", "")) >= 1000
    assert "--weights=timm/resnet18.a1_in1k" in output
