"""The notice about images that are unlike a model's training images."""

import shutil

import jax
import numpy as np
import pytest
from PIL import Image
from scipy.optimize import minimize

from aajax.cli.main import main
from aajax.data.dataset import Split
from aajax.errors import InputError
from aajax.models.pretrained import load_pretrained
from aajax.runs.progress import Progress
from aajax.train import load_model, train
from aajax.train.classifier import Classifier
from aajax.train.evaluation import evaluate
from aajax.train.finishing import finish
from aajax.train.measured import Reference, ViewsGain, read_measured
from aajax.train.summaries import logits_and_summaries
from aajax.train.unlike import is_unlike, nearest_weights, reference_sample
from tests.models.tiny_pretrained import write_tiny_resnet, write_tiny_vit
from tests.released import FIXTURES, copy_workdir
from tests.stripes import stripes
from tests.train.conftest import Perceptron

pytestmark = pytest.mark.xdist_group("train")

WIDTH, CLASSES = 96, 5
CENTERS = np.random.default_rng(0).normal(size=(CLASSES, WIDTH))
DATA = {"train": stripes(96), "validation": stripes(30, seed=1)}
SETTINGS = {"arch": "small", "epochs": 3, "batch_size": 32, "group_size": 32, "progress": False}
ALIKE = stripes(90, seed=2)
TINTED = (ALIKE.images * [1, 0.6, 0.6]).astype(np.uint8)
NOTICE = "are unlike those that"


def summaries(labels, seed):
    return CENTERS[labels] + np.random.default_rng(seed).normal(size=(len(labels), WIDTH))


def evenly(count, seed):
    return summaries(np.arange(count) % CLASSES, seed)


KNOWN = evenly(150, seed=1)


@pytest.mark.parametrize("count", [20, 50, 2000])
@pytest.mark.parametrize("classes", [[0, 1, 2, 3, 4], [3], [0, 0, 0, 0, 1, 2]])
def test_any_mixture_of_the_classes_is_alike_until_it_is_shifted(classes, count):
    for seed in range(2, 7):
        new = summaries(np.resize(classes, count), seed)
        assert is_unlike(new, KNOWN, CLASSES) is False
        assert is_unlike(new + 0.7, KNOWN, CLASSES) is True


def test_a_tiny_difference_does_not_count_however_many_images_show_it():
    # The mean of each channel differs by more than four standard errors.
    assert is_unlike(evenly(20_000, seed=2) + 0.07, evenly(1000, seed=1), CLASSES) is False


def test_a_target_counts_as_unlike_at_a_smaller_difference_than_the_notice_needs():
    def least_shift(is_target):
        new, shifts = evenly(100, seed=2), np.arange(0, 1, 0.02)
        return next(s for s in shifts if is_unlike(new + s, KNOWN, CLASSES, is_target))

    assert 0 < least_shift(True) < least_shift(False)


def test_too_little_gives_no_answer():
    far = evenly(50, seed=2) + 9
    assert is_unlike(far[:20], KNOWN[:64], CLASSES)
    assert is_unlike(far[:19], KNOWN, CLASSES) is None
    assert is_unlike(far, KNOWN[:63], CLASSES) is None
    assert is_unlike(far[:3].repeat(20, axis=0), KNOWN, CLASSES) is None
    assert is_unlike(far * np.nan, KNOWN, CLASSES) is None
    assert is_unlike(far, np.zeros_like(KNOWN), CLASSES) is None


def test_the_weights_are_those_of_a_general_solver():
    offsets = np.random.default_rng(0).normal(0.5, size=(12, 5))
    expected = minimize(
        lambda w: np.square(w @ offsets).sum() + 0.3 * w @ w,
        np.full(12, 1 / 12),
        bounds=[(0, 1)] * 12,
        constraints={"type": "eq", "fun": lambda w: w.sum() - 1},
        tol=1e-12,
    ).x
    assert expected.min() < 1e-9
    assert nearest_weights(offsets, 0.3) == pytest.approx(expected, abs=1e-5)


def test_the_sample_has_rare_classes_whole_and_is_bounded():
    def sample(labels):
        return reference_sample(Split.from_arrays(np.zeros((len(labels), 1, 1, 3), "u1"), labels))

    assert np.bincount(sample(np.repeat([0, 1, 2], [900, 10, 500])).labels).tolist() == [
        123,
        10,
        123,
    ]
    assert len(sample(np.arange(5000) % 100)) == 1024
    assert sample(np.arange(5000) % 257) is None


@pytest.mark.parametrize("write", [write_tiny_resnet, write_tiny_vit])
def test_a_summary_comes_from_the_layers_that_a_fine_tune_leaves_alone(write, tmp_path):
    pretrained = load_pretrained(write(tmp_path))
    model, variables, blocks = (
        pretrained.card.build(0),
        pretrained.variables,
        pretrained.card.blocks,
    )
    size = pretrained.card.inputs.size
    images = np.random.default_rng(0).normal(size=(2, size, size, 3)).astype(np.float32)
    summarize = jax.jit(lambda weights: logits_and_summaries(model, weights, images)[1])

    def with_changed(names):
        changed = {name: jax.tree.map(lambda x: 2 * x, variables["params"][name]) for name in names}
        return summarize(variables | {"params": variables["params"] | changed})

    half = (len(blocks) + 1) // 2
    assert np.array_equal(with_changed(blocks[half:]), summarize(variables))
    assert not np.allclose(with_changed(blocks[:half]), summarize(variables))


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return train(DATA, workdir=tmp_path_factory.mktemp("unlike"), **SETTINGS)


@pytest.fixture
def copy(model, tmp_path):
    return shutil.copytree(model.workdir, tmp_path / "copy")


def predict(workdir, images, folder, capsys):
    """Returns what the command prints."""
    folder.mkdir()
    for index, image in enumerate(images):
        Image.fromarray(image).save(folder / f"{index}.png")
    assert main(["predict", str(workdir), str(folder), f"--out={folder}/out.csv"]) == 0
    assert (folder / "out.csv").read_text().count("\n") == len(images) + 1
    return capsys.readouterr().out


def test_a_model_tells_a_tint_from_its_own_source(model):
    assert model.is_unlike(TINTED) is True
    assert model.is_unlike(ALIKE.images) is False
    assert model.is_unlike(ALIKE.images[ALIKE.labels == 1]) is False
    assert model.is_unlike(TINTED[:5]) is None


def test_predict_says_it_from_its_one_pass(model, tmp_path, capsys, monkeypatch):
    monkeypatch.delattr(Classifier, "summarize")
    printed = predict(model.workdir, TINTED, tmp_path / "tinted", capsys)
    assert NOTICE in printed
    assert "--target" in printed
    assert NOTICE not in predict(model.workdir, ALIKE.images, tmp_path / "alike", capsys)


@pytest.mark.parametrize(("images", "expected"), [(TINTED, True), (ALIKE.images, False)])
def test_evaluate_says_it(model, images, expected, capsys):
    [[result]] = evaluate(model.workdir, (images, ALIKE.labels), progress=True)
    assert result.is_unlike is expected
    assert (NOTICE in capsys.readouterr().out) is expected


def test_images_like_a_target_that_was_trained_on_are_alike(copy, monkeypatch):
    (copy / "summaries.json").unlink()
    images = (stripes(60, seed=3).images * [1, 0.6, 0.6]).astype(np.uint8)
    target = Split.of(Split.from_arrays(images, np.zeros(60, int)).store, np.full(60, -1))

    def with_target(model, plan, trained_on, progress):
        return finish(model, plan, [*trained_on, target], Progress())

    monkeypatch.setattr("aajax.train.run.finish", with_target)
    model = train(DATA, workdir=copy, **SETTINGS)
    mixed = np.concatenate([TINTED[:40], ALIKE.images[40:]])
    assert [model.is_unlike(each) for each in (TINTED, ALIKE.images, mixed)] == [False] * 3
    assert model.is_unlike(TINTED[..., ::-1])


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: "",
        lambda text: text[: len(text) // 2],
        lambda text: "[]",
        lambda text: "[" * 100_000,
        lambda text: text.replace('"format":1', '"format":2'),
        lambda text: text[:500] + text[500:520].swapcase() + text[520:],
    ],
)
def test_a_damaged_file_only_silences_the_notice(model, copy, damage):
    path = copy / "summaries.json"
    path.write_text(damage(path.read_text()))
    assert read_measured(Reference, model.workdir, model.variables)
    assert read_measured(Reference, copy, model.variables) is None


def test_training_again_repairs_the_file_and_otherwise_measures_nothing(copy, monkeypatch):
    sound = (path := copy / "summaries.json").read_bytes()
    path.write_bytes(sound[:99])
    assert load_model(copy).is_unlike(TINTED) is None
    train(DATA, workdir=copy, **SETTINGS)
    assert path.read_bytes() == sound
    monkeypatch.delattr(Classifier, "summarize")
    train(DATA, workdir=copy, **SETTINGS)


def test_a_failed_measurement_leaves_the_model(copy, monkeypatch, capsys):
    def fail(*_):
        raise InputError("a.png is unreadable")

    (copy / "summaries.json").unlink()
    monkeypatch.setattr(Classifier, "summarize", fail)
    assert train(DATA, workdir=copy, **SETTINGS | {"progress": True}).step == 9
    assert "a.png is unreadable" in capsys.readouterr().out


def test_a_model_without_positions_stores_nothing(tmp_path):
    model = train(DATA, workdir=tmp_path, **SETTINGS | {"arch": Perceptron(3)})
    assert model.is_unlike(TINTED) is None


def test_a_released_run_is_silent_and_reads_the_stored_formats(model, tmp_path, capsys):
    released = copy_workdir("train", tmp_path / "run")
    assert NOTICE not in predict(released, TINTED, tmp_path / "a", capsys)
    shutil.copy(model.workdir / "summaries.json", released)  # of other weights
    assert (old := load_model(released)).is_unlike(TINTED) is None
    shutil.copytree(FIXTURES / "measured_format_1", released, dirs_exist_ok=True)
    assert (old.is_unlike(TINTED), old.is_unlike(ALIKE.images)) == (True, False)
    assert read_measured(ViewsGain, released, old.variables) == ViewsGain(2, 61, 0.25, 0.5)
