"""A fine-tune flips, unless a mirror turns one class into another."""

import numpy as np
import pytest
from PIL import Image, ImageDraw
from sklearn.linear_model import Ridge

from aajax.distributed.devices import Cluster
from aajax.runs.progress import PrintedProgress
from aajax.search.options import SearchOptions
from aajax.search.run import open_search
from aajax.train import train
from aajax.train.mirroring import _held_out_outputs, mirrored_classes
from aajax.train.opening import open_training
from aajax.train.options import TrainOptions
from tests.models.tiny_pretrained import write_tiny_resnet

RESNET = "timm/resnet18.a1_in1k"


def features(labels, mirror_of, seed=0):
    """Noisy features around a center for each class. A mirror moves them to another center."""
    random = np.random.default_rng(seed)
    centers = random.normal(size=(len(mirror_of), 32))
    own = random.normal(size=(len(labels), 32))
    return [
        centers[each] + own + random.normal(0, 0.3, own.shape)
        for each in (labels, np.array(mirror_of)[labels])
    ]


def arrows(count, seed=0):
    random, images = np.random.default_rng(seed), []
    for index in range(count):
        image = Image.fromarray(random.integers(0, 80, (32, 32, 3), np.uint8))
        x, y, sign = *random.integers(13, 20, 2).tolist(), 1 if index % 2 else -1
        corners = [(x - 9 * sign, y - 8), (x + 9 * sign, y), (x - 9 * sign, y + 8)]
        ImageDraw.Draw(image).polygon(corners, "white")
        images.append(np.asarray(image))
    return np.stack(images), np.array(["left", "right"] * (count // 2))


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    return write_tiny_resnet(tmp_path_factory.mktemp("resnet"))


def flips(data, tmp_path, **options):
    options = TrainOptions(data, workdir=tmp_path / "run", **options)
    return open_training(options, Cluster.found(), PrintedProgress()).record.settings.flip


@pytest.mark.parametrize("seed", range(5))
def test_one_mirrored_pair_among_forty_classes_is_found(seed):
    labels, mirror_of = np.arange(640) % 40, list(range(40))
    assert mirrored_classes(*features(labels, mirror_of, seed), labels) is None
    mirror_of[7], mirror_of[31] = 31, 7
    assert set(mirrored_classes(*features(labels, mirror_of, seed), labels)) == {7, 31}


def test_a_class_that_turns_into_a_symmetric_one_is_found():
    labels = np.arange(128) % 3
    assert mirrored_classes(*features(labels, [0, 1, 1]), labels) == (2, 1)


def test_labels_that_mean_nothing_seldom_stop_the_flips():
    labels = np.arange(128) % 2
    noise = np.random.default_rng(0).normal(size=(100, 2, 128, 32))
    assert sum(mirrored_classes(*each, labels) is not None for each in noise) <= 2


def test_a_label_that_a_mirror_adds_or_removes_is_found():
    kinds = np.arange(128) % 4
    labels = np.stack([kinds // 2, kinds % 2], axis=1)
    assert mirrored_classes(*features(kinds, [0, 1, 2, 3]), labels) is None
    assert set(mirrored_classes(*features(kinds, [1, 0, 3, 2]), labels)) == {1, 3}


def test_an_output_is_that_of_a_fit_without_the_image():
    labels = np.arange(12) % 3
    (plain, mirrored), truth = features(labels, [1, 0, 2]), np.eye(3)[labels]
    kept, changed = (
        part / np.sqrt(np.square(part).sum() / 12)
        for part in (plain + mirrored - (plain + mirrored).mean(axis=0), plain - mirrored)
    )
    views = [np.hstack([kept, sign * changed, np.ones((12, 1))]) for sign in (1, -1)]
    outputs = np.array(_held_out_outputs(plain, mirrored, truth))
    for index, others in enumerate(~np.eye(12, dtype=bool)):
        model = Ridge(0.3, fit_intercept=False).fit(views[0][others], truth[others])
        expected = model.predict([view[index] for view in views])
        np.testing.assert_allclose(outputs[:, index], expected, atol=1e-9)


def test_a_fine_tune_of_arrows_flips_only_on_request(weights, tmp_path, capsys):
    images, labels = arrows(160)
    assert not flips((images, labels), tmp_path, weights=weights)
    assert "A mirror turns" in capsys.readouterr().out
    assert flips((images, labels), tmp_path, weights=weights, flip=True)
    assert flips((images.swapaxes(1, 2), labels), tmp_path, weights=weights)  # up and down


def test_the_children_of_a_search_on_arrows_do_not_flip(weights, tmp_path):
    options = SearchOptions(arrows(160), weights=weights, workdir=tmp_path)
    assert not open_search(options, Cluster.found(), PrintedProgress()).record.settings.flip


@pytest.mark.integration
def test_a_published_model_flips_flowers(real_data, tmp_path):
    assert flips(real_data / "flowers17", tmp_path, weights=RESNET, image_size=96)


@pytest.mark.slow
def test_a_published_model_learns_arrows(tmp_path):
    data = {"train": arrows(64), "test": arrows(40, seed=1)}
    model = train(data, weights=RESNET, image_size=32, epochs=15, workdir=tmp_path, progress=False)
    assert model.metrics["test"]["top1"] == 1
