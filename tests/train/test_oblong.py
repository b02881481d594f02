"""Images that are far from square are seen whole: in training, scoring, `predict` and a search."""

from random import Random

import numpy as np
import pytest
from PIL import Image

from aajax.data.batches.aspect import whole_from
from aajax.data.batches.crops import CROPS, WHOLE_FROM, CenterCrop
from aajax.data.load import load_dataset
from aajax.distributed.devices import Cluster
from aajax.models.pretrained import load_pretrained
from aajax.runs.progress import Progress
from aajax.search.options import SearchOptions
from aajax.search.run import open_search
from aajax.train import export_model, train
from aajax.train.opening import open_training
from aajax.train.options import TrainOptions
from tests.data.images import encode, noise, write
from tests.models.tiny_pretrained import write_tiny_resnet


def tall(count, seed=0):
    """Dark images of 16 by 48, whose top is red or green."""
    images = np.random.default_rng(seed).integers(0, 60, (count, 48, 16, 3), np.uint8)
    labels = np.arange(count) % 2
    images[np.arange(count), :12, :, labels] = 255
    return images, labels


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    return write_tiny_resnet(tmp_path_factory.mktemp("resnet"))


@pytest.mark.parametrize("shape", [(48, 16), (16, 48), (90, 160)])
def test_scoring_stretches_them_and_crops_other_photos_as_before(shape):
    crop = CenterCrop(0.875, whole_from=WHOLE_FROM)
    image, usual = Image.fromarray(noise(0, *shape)), Image.fromarray(noise(0, 40, 60))
    np.testing.assert_array_equal(crop(image, 32), image.resize((32, 32), Image.Resampling.BICUBIC))
    np.testing.assert_array_equal(crop(usual, 32), CenterCrop(0.875)(usual, 32))


@pytest.mark.parametrize("name", CROPS)
def test_training_sees_the_top_as_often_as_in_a_square(name):
    def share_with_top(image):
        crops = [CROPS[name].cut_square(image, 16, Random(n), WHOLE_FROM) for n in range(200)]
        return np.mean(np.array(crops)[..., 0].max(axis=(1, 2)) > 142)  # halfway to the top's red

    image = Image.fromarray(tall(1)[0][0])
    assert share_with_top(image) == pytest.approx(share_with_top(image.resize((48, 48))), abs=0.05)
    assert share_with_top(image) > 0.5


@pytest.mark.parametrize(("wide", "expected"), [(1, WHOLE_FROM), (8, 1)])
def test_all_are_stretched_if_many_are_far_from_square(wide, expected, tmp_path):
    for index in range(30):
        image = Image.fromarray(noise(index, 12, 40 if index < wide else 16))
        write(tmp_path, f"{'ab'[index % 2]}/{index}.png", content=encode(image))
    assert whole_from(load_dataset(tmp_path)) == expected


@pytest.mark.integration
def test_a_fine_tune_learns_from_the_top_and_exports_its_stretching(weights, tmp_path):
    data, (images, labels) = {"train": tall(48), "validation": tall(16, 1)}, tall(10, 2)
    sizes = {"epochs": 4, "batch_size": 16, "group_size": 16}
    model = train(data, weights=weights, workdir=tmp_path / "run", progress=False, **sizes)
    assert model.metrics["validation"]["top1"] == 1
    np.testing.assert_array_equal(model.predict(images).argmax(axis=1), labels)
    exported = load_pretrained(export_model(model, tmp_path / "model")).card.inputs
    assert (exported.squash, exported.crop_fraction) == (True, 1)


@pytest.mark.parametrize(("recipe", "expected"), [(None, 1), ("imagenet", None)])
def test_from_scratch_only_the_papers_recipes_crop_them(recipe, expected, tmp_path):
    options = TrainOptions(tall(40), arch="small", image_size=16, recipe=recipe, workdir=tmp_path)
    plan = open_training(options, Cluster.found(), Progress()).setup
    assert plan.classifier.crop.whole_from == expected


@pytest.mark.parametrize("is_pretrained", [False, True])
def test_the_children_of_a_search_see_the_top(is_pretrained, weights, tmp_path):
    own = {"weights": weights} if is_pretrained else {"image_size": 16}
    options = SearchOptions(tall(40), workdir=tmp_path, **own)
    data = open_search(options, Cluster.found(), Progress()).setup.data
    for images, labels in (data.train, data.validation, data.test):
        np.testing.assert_array_equal(images[:, 0, 0].argmax(axis=1), labels)
        assert images[:, 0, 0].max(axis=1).min() == 255
