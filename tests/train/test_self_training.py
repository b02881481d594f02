"""Training on target photos: the guesses, what the batches hold, and resuming."""

import json
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest
from PIL import Image

from aajax.distributed.devices import Cluster
from aajax.errors import InputError
from aajax.runs.progress import Progress
from aajax.train import train
from aajax.train.data_parallel import DataParallelStep
from aajax.train.evaluation import evaluate
from aajax.train.guessing import guess_labels
from aajax.train.opening import open_training
from aajax.train.options import TrainOptions
from tests.cli.commands import refusal
from tests.models.tiny_pretrained import write_tiny_vit

FIXTURE = Path(__file__).parents[1] / "fixtures/guesses_format_1.json"
SETTINGS = {"epochs": 10, "batch_size": 16, "group_size": 16, "tune": "head"}
SETTINGS |= {"flip": False, "progress": False}


def clusters(counts, bias=0.0, seed=0):
    """Features in a cluster for each class, and noisy logits that favor class 0 by `bias`."""
    random, labels = np.random.default_rng(seed), np.repeat(np.arange(len(counts)), counts)
    features = 3 + random.normal(size=(len(counts), 32))[labels]
    features += random.normal(size=features.shape)
    logits = 2 * np.eye(len(counts))[labels] + random.normal(size=(len(labels), len(counts)))
    logits[:, 0] += bias
    return features, logits, labels


def guesses_for(features, logits, share=1.0):
    return guess_labels(features, logits, np.full(len(logits), -1), share)


def test_photos_that_look_alike_mend_a_models_bias():
    features, logits, labels = clusters([40] * 5, bias=2)
    assert np.mean(logits.argmax(axis=1) == labels) < 0.6
    assert np.mean(guesses_for(features, logits) == labels) > 0.95


@pytest.mark.parametrize("counts", [[50, 0, 50, 0, 50], [100, 25, 25, 25, 25]])
def test_the_guesses_do_not_even_out_the_classes(counts):
    features, logits, labels = clusters(counts)
    right = np.mean(guesses_for(features, logits) == labels)
    assert right > max(np.mean(logits.argmax(axis=1) == labels), 0.85)


def test_a_target_of_one_class_is_not_split_among_the_others():
    features, logits, labels = clusters([0, 0, 150, 0, 0])
    logits[:, 2] += 2
    assert np.mean(guesses_for(features, logits) == labels) > 0.95


def test_each_class_keeps_its_surest_photos_and_known_labels_stay():
    features, logits, labels = clusters([40, 20, 10])
    assert np.bincount(guesses_for(features, logits, 0.5) + 1).tolist() == [35, 20, 10, 5]
    known = np.where(np.arange(70) == 0, 2, -1)
    assert guess_labels(features, logits, known, 0.1)[0] == 2 != labels[0]


def test_known_labels_name_the_clusters_of_a_model_that_knows_nothing():
    features, logits, labels = clusters([30, 30, 30])
    known = np.where(np.arange(90) % 6 == 0, labels, -1)
    assert np.mean(guess_labels(features, 0 * logits, known, 1.0) == labels) > 0.95


def colored(count, seed, green):
    """Red or blue photos. The green tells where they are from."""
    random, labels = np.random.default_rng(seed), np.arange(count) % 2
    tints = np.array([[160, green, 40], [40, green, 160]])[labels]
    pixels = tints[:, None, None] + random.normal(0, 6, (count, 16, 16, 3))
    return pixels.clip(0, 255).astype(np.uint8), labels


SOURCE = {"train": colored(32, 0, green=20), "validation": colored(8, 1, green=20)}
TARGET, TARGET_LABELS = colored(40, 2, green=90)


@pytest.fixture(scope="module")
def vit(tmp_path_factory):
    return write_tiny_vit(tmp_path_factory.mktemp("vit"))


def scores_on_target(model):
    return evaluate(model.workdir, (TARGET, TARGET_LABELS), progress=False)[0][0].scores


def recording(patch):
    """Returns a list that gets, for each step, which images are the target's and are right."""
    steps, take_step = [], DataParallelStep.__call__

    def record(self, state, batch):
        red, green, blue = batch.images.mean(axis=(1, 2)).T
        steps.append((green > 55, batch.labels == (blue > red)))
        return take_step(self, state, batch)

    patch.setattr(DataParallelStep, "__call__", record)
    return steps


@pytest.fixture(scope="module")
def run(vit, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        steps, workdir = recording(patch), tmp_path_factory.mktemp("run")
        return train(SOURCE, weights=vit, target=TARGET, workdir=workdir, **SETTINGS), steps


def test_target_photos_join_after_the_first_round_with_the_right_labels(run):
    model, steps = run
    of_target, is_right = map(np.array, zip(*steps, strict=True))
    assert (model.step, of_target[:8].sum(), is_right.all()) == (20, 0, True)
    assert of_target[14:].mean() == 0.5


def test_unlabeled_target_photos_can_be_labeled_and_scored_later(run):
    scores = scores_on_target(run[0])
    assert (scores["count"], scores["top1"]) == (40, 1)


@pytest.mark.integration
@pytest.mark.parametrize("step", [8, 13])
def test_a_stopped_run_resumes_to_the_same_weights(run, vit, tmp_path, interrupt_at, step):
    options = {"weights": vit, "target": TARGET[::-1], "workdir": tmp_path, **SETTINGS}
    interrupt_at(step)
    with pytest.raises(KeyboardInterrupt):
        train(SOURCE, **options)
    jax.tree.map(
        np.testing.assert_array_equal, train(SOURCE, **options).variables, run[0].variables
    )


@pytest.mark.integration
@pytest.mark.parametrize("is_damaged", [False, True])
def test_a_resumed_round_trains_on_the_stored_guesses_if_they_are_sound(
    vit, tmp_path, interrupt_at, monkeypatch, is_damaged
):
    """The fixture calls every photo class 0, which no model would guess."""
    options = {"weights": vit, "target": TARGET, "workdir": tmp_path, **SETTINGS}
    interrupt_at(17)
    with pytest.raises(KeyboardInterrupt):
        train(SOURCE, **options)
    assert json.loads((tmp_path / "guesses.json").read_text())["rounds"].keys() == {"8", "11", "14"}
    (tmp_path / "guesses.json").write_bytes(FIXTURE.read_bytes()[: -9 if is_damaged else None])
    (tmp_path / ".written.jsonl").unlink()
    steps = recording(monkeypatch)
    assert train(SOURCE, **options).step == 20
    assert np.all([is_right for _, is_right in steps]) == is_damaged


def test_labeled_target_photos_are_trained_on_from_the_start_and_never_scored(
    vit, tmp_path, monkeypatch
):
    steps, labeled = recording(monkeypatch), (TARGET[:30], TARGET_LABELS[:30])
    model = train(SOURCE, weights=vit, target_labels=labeled, workdir=tmp_path, **SETTINGS)
    of_target, is_right = map(np.array, zip(*steps, strict=True))
    assert (of_target.mean(), of_target[:4].any(), is_right.all()) == (0.5, True, True)
    scores = scores_on_target(model)
    assert scores["count"] == 10


def test_target_photos_of_one_class_do_not_teach_that_all_of_the_target_is_that(
    vit, tmp_path, monkeypatch
):
    batches, take_step = [], DataParallelStep.__call__

    def record(self, state, batch):
        batches.append(batch)
        return take_step(self, state, batch)

    monkeypatch.setattr(DataParallelStep, "__call__", record)
    reds = TARGET[::2], TARGET_LABELS[::2]
    model = train(SOURCE, weights=vit, target_labels=reds, workdir=tmp_path, **SETTINGS)
    images, labels, offsets = map(np.concatenate, zip(*batches, strict=True))
    of_target = images[..., 1].mean(axis=(1, 2)) > 55
    assert (set(labels[of_target]), offsets[~of_target].any()) == ({0}, False)
    assert np.allclose(np.exp(offsets[of_target]), [1, 0], atol=0.01)
    assert (model.predict(TARGET).argmax(axis=1) == TARGET_LABELS).all()


@pytest.mark.integration
def test_labeled_color_files_are_not_scored_after_a_gray_run_trained_on_them(vit, tmp_path):
    for index, (image, label) in enumerate(zip(TARGET, TARGET_LABELS, strict=True)):
        (tmp_path / f"new/{label}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(tmp_path / f"new/{label}/{index}.png")
    gray = {name: (images[..., :1], labels) for name, (images, labels) in SOURCE.items()}
    new, workdir = tmp_path / "new", tmp_path / "run"
    train(gray, weights=vit, target_labels=new, workdir=workdir, **SETTINGS)
    with pytest.raises(InputError, match="trained on"):
        evaluate(workdir, new, progress=False)


@pytest.mark.parametrize("target", [None, TARGET[1:]])
def test_another_target_or_none_is_another_run(run, vit, tmp_path, target):
    workdir = shutil.copytree(run[0].workdir, tmp_path / "copy")
    with pytest.raises(InputError, match="target was"):
        train(SOURCE, weights=vit, target=target, workdir=workdir, **SETTINGS)


def test_photos_like_the_training_photos_are_not_guessed(vit):
    source = SOURCE | {"train": colored(96, 0, green=20)}

    def opened(**options):
        options = TrainOptions(source, weights=vit, **SETTINGS, **options)
        return open_training(options, Cluster.found(), Progress()).setup

    alike, labels = colored(50, 3, green=20)
    assert opened(target=alike).config == opened().config
    assert len(opened(target=alike, target_labels=(alike[:6], labels[:6])).target.photos) == 6
    assert len(opened(target=TARGET).target.unlabeled) == 40


def test_a_target_needs_weights(stripes_file, capsys):
    command = ["train", f"--dataset={stripes_file}", f"--target={stripes_file}"]
    assert "--target needs a pretrained model" in refusal(command, capsys)
