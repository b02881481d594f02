"""The paper's splits, on stand-ins for the TFDS files that have the real datasets' sizes."""

import numpy as np
import pytest
from PIL import Image

from aajax.data.batches.reduced import search_data
from aajax.data.load import load_dataset
from aajax.data.sources import paper
from aajax.data.sources.tfds import TfdsSource
from aajax.data.splits.cuts import hold_out
from aajax.errors import InputError
from tests.data.numbered import numbered, numbers

SOURCES = {
    "cifar10": (10, {"train": 50_000, "test": 10_000}),
    "cifar10_1/v4": (10, {"test": 2_021}),
    "svhn_cropped": (10, {"train": 73_257, "extra": 531_131, "test": 26_032}),
    "imagenet2012": (1_000, {"train": 300_000, "validation": 50_000}),  # fewer to train on
}
STARTS = {"train": 0, "extra": 2_000_000, "validation": 4_000_000, "test": 4_000_000}


class StandIn(TfdsSource):
    def __init__(self, name, data_dir):
        classes, self.sizes = SOURCES[name]
        self.class_names = tuple(map(str, range(classes)))
        self.channels, self.image_shape = 3, (1, 1)

    def split(self, name):
        return numbered(np.arange(self.sizes[name]) % len(self.class_names), STARTS[name])


@pytest.fixture
def load(monkeypatch, tmp_path):
    monkeypatch.setattr(paper, "TfdsSource", StandIn)
    return lambda name: load_dataset(name, data_dir=tmp_path)


@pytest.mark.parametrize(
    ("name", "size", "classes", "test_size"),
    [("cifar10", 4_000, 10, 10_000), ("svhn", 1_000, 10, 26_032), ("imagenet", 6_000, 120, 6_000)],
)
def test_a_search_trains_on_the_reduced_set(load, name, size, classes, test_size):
    reduced, search = load(f"reduced_{name}"), search_data(load(name), size, None)
    assert (reduced.name, len(reduced.test)) == (f"reduced_{name}", test_size)
    assert np.bincount(reduced.train.labels).tolist() == [size // classes] * classes
    assert numbers(search.train) == numbers(reduced.train)
    assert search.fingerprint == search_data(reduced, size, None).fingerprint
    assert len(search.class_names) == classes
    # Rewards come from other images of the core training set.
    assert not set(numbers(search.train)) & set(numbers(search.validation))
    assert max(numbers(search.train) + numbers(search.validation)) < STARTS["extra"]
    for split in reduced.splits.values():
        named = np.array(reduced.class_names, int)[split.labels]
        np.testing.assert_array_equal(named, np.array(numbers(split)) % (10, 1_000)[classes > 10])


def test_svhn_trains_on_core_and_extra_and_validates_on_the_end_of_core(load):
    svhn = load("svhn")
    assert numbers(svhn.validation) == list(range(65_932, 73_257))
    assert numbers(svhn.train) == [*range(65_932), *range(2_000_000, 2_531_131)]


def test_imagenet_is_tested_on_its_validation_set(load):
    imagenet = load("imagenet")
    assert (imagenet.validation, len(imagenet.test)) == (None, 50_000)


def test_cifar10_1_is_only_a_test_set(load):
    dataset = load("cifar10_1")
    assert (len(dataset.train), len(dataset.test)) == (0, 2_021)


@pytest.mark.parametrize(
    ("name", "held_out"), [("aircraft", "test"), ("cars", "test"), ("imagenet", "val")]
)
def test_datasets_kept_as_folders(tmp_path, name, held_out):
    for split in ("train", held_out):
        for label in "ab":
            (tmp_path / name / split / label).mkdir(parents=True)
            Image.new("RGB", (4, 4)).save(tmp_path / name / split / label / "1.jpg")
        if split == "train":
            with pytest.raises(InputError, match=f"{tmp_path / name} .*train/"):
                load_dataset(name, data_dir=tmp_path)
    dataset = load_dataset(name, data_dir=tmp_path)
    assert (dataset.name, list(dataset.splits)) == (name, ["train", "test"])
    assert len(hold_out(dataset, []).test) == 2  # although they are copies of training images


@pytest.mark.parametrize("name", ["cifar10", "reduced_cifar10", "reduced_svhn", "cifar10_1"])
def test_a_dummy_dataset_has_the_real_sizes(load, name):
    real, dummy = load(name), paper.dummy_dataset(name)
    assert (dummy.name, dummy.official, dummy.notes) == (real.name, True, ())
    assert {k: len(v) for k, v in dummy.splits.items()} == {
        k: len(v) for k, v in real.splits.items()
    }


def test_a_missing_folder_says_what_to_put_where(tmp_path):
    with pytest.raises(InputError, match=f"{tmp_path / 'cars'}.*Put Stanford Cars"):
        load_dataset("cars", data_dir=tmp_path)
