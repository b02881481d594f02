"""Averaging the answers for several views of an image."""

import numpy as np
import pytest
from PIL import Image

from aajax.cli.main import main
from aajax.errors import InputError
from aajax.train import load_model, train
from aajax.train.classifier import Classifier
from aajax.train.evaluation import evaluate
from aajax.train.views import View
from tests.cli.commands import refusal
from tests.released import copy_workdir
from tests.stripes import stripes

pytestmark = pytest.mark.xdist_group("train")

DATA = {"train": stripes(32), "validation": stripes(40, seed=1)}
SETTINGS = {"arch": "small", "epochs": 12, "batch_size": 32, "group_size": 32, "flip": True}
SETTINGS |= {"preprocessing": "mild", "image_size": 12}
IMAGES, LABELS = DATA["validation"]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return train(DATA, workdir=tmp_path_factory.mktemp("views"), progress=False, **SETTINGS)


@pytest.mark.parametrize(
    ("place", "box"), [((0.5, 0.5), (6, 3, 74, 37)), ((0, 1), (12, 0, 80, 34))]
)
def test_a_crop_is_that_of_pillow(place, box):
    image = np.random.default_rng(0).random((40, 80), np.float32)
    expected = Image.fromarray(image).crop(box).resize((80, 40), Image.Resampling.BILINEAR)
    found = View(True, place)(image[None, ..., None])[0, ..., 0]
    np.testing.assert_allclose(found, np.fliplr(expected), atol=1e-5)


def test_two_views_are_the_image_and_its_mirror_image(model):
    squares = np.stack(list(model._classifier.reader.read_all(IMAGES)))
    plain, mirrored = (
        model._classifier.classify(model.variables, each) for each in (squares, squares[:, :, ::-1])
    )
    assert np.abs(plain - mirrored).max() > 0.01
    np.testing.assert_array_equal(model.predict(IMAGES), plain)
    np.testing.assert_allclose(model.predict(IMAGES, views=2), (plain + mirrored) / 2, atol=1e-5)


def test_train_reports_what_evaluate_and_predict_give_and_keeps_it(model, capsys, monkeypatch):
    one, four = ((model.predict(IMAGES, views=n).argmax(axis=1) == LABELS).mean() for n in (1, 4))
    assert one != four
    [[result]] = evaluate(model.workdir, DATA, views=4, progress=False)
    assert result.scores["top1"] == four
    monkeypatch.delattr(Classifier, "score")
    train(DATA, workdir=model.workdir, progress=True, **SETTINGS)
    line = f"top-1 {four:.2%} on 40 validation images, and one view gives {one:.2%}"
    assert line in capsys.readouterr().out


def test_the_command_writes_the_average(model, tmp_path):
    Image.fromarray(IMAGES[0]).save(path := tmp_path / "a.png")
    out = tmp_path / "out.csv"
    assert main(["predict", str(model.workdir), str(path), "--views=12", f"--out={out}"]) == 0
    assert f"{model.predict([path], views=12).max():.6f}" in out.read_text()
    assert f"{model.predict([path]).max():.6f}" not in out.read_text()


def test_views_that_training_did_not_show_are_refused(model, stripes_file, tmp_path, capsys):
    plain = copy_workdir("train", tmp_path / "run")
    message = refusal(["evaluate", str(plain), f"--dataset={stripes_file}", "--views=2"], capsys)
    assert "--views can be at most 1" in message
    with pytest.raises(InputError, match="no flips or crops"):
        load_model(plain).predict(IMAGES, views=2)
    for wrong in (0, 13, 1.5):
        with pytest.raises(InputError, match="views"):
            model.predict(IMAGES, views=wrong)
