from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from aajax.data.batches.reduced import search_data
from aajax.data.dataset import Dataset, Split, Store
from aajax.data.load import load_dataset
from aajax.data.splits.cuts import subset
from aajax.errors import InputError
from tests.data.numbered import numbered, numbers


def dataset_of(counts, **held_out):
    train = numbered(np.repeat(np.arange(len(counts)), counts))
    return Dataset("toy", tuple(map(str, range(len(counts)))), 3, (1, 1), train, **held_out)


@given(st.lists(st.integers(1, 300), min_size=2, max_size=6), st.data())
def test_a_subset_has_every_class_in_proportion(counts, data):
    size = data.draw(st.integers(len(counts), sum(counts)))
    found = np.bincount(subset(dataset_of(counts).train, size).labels, minlength=len(counts))
    assert found.sum() == size
    assert found.min() >= 1
    # Rounding every class up takes its places from the others.
    assert np.abs(found - size * np.array(counts) / sum(counts)).max() < len(counts)


def test_missing_splits_are_cut_disjoint_and_stratified():
    data = search_data(dataset_of([500, 300, 200]), 100, None)
    splits = data.train, data.validation, data.test
    counts = [np.bincount(split.labels).tolist() for split in splits]
    assert counts == [[50, 30, 20], [100, 60, 40], [100, 60, 40]]
    assert len({number for split in splits for number in numbers(split)}) == 500
    for split in splits:
        np.testing.assert_array_equal(split.labels, np.digitize(numbers(split), [500, 800]))


def test_given_splits_are_used_as_given():
    validation, test = numbered([1, 0, 1], start=100), numbered([0, 1], start=200)
    data = search_data(dataset_of([3, 2], validation=validation, test=test), 4000, None)
    found = numbers(data.train), numbers(data.validation), numbers(data.test)
    assert found == ([0, 1, 2, 3, 4], [100, 101, 102], [200, 201])


def test_held_out_splits_are_capped():
    data = search_data(dataset_of([30_000] * 2, test=numbered([0, 1] * 6_000, 60_000)), 10, None)
    assert len(data.validation.labels) == len(data.test.labels) == 10_000


def test_the_fingerprint_names_the_split_that_changed():
    dataset = dataset_of([50, 50], test=numbered([0, 1], start=200))
    before = search_data(dataset, 20, None).fingerprint
    for other, size, changed in [
        (dataset, 20, []),
        (dataset, 22, ["train"]),
        (replace(dataset, test=numbered([0, 1], start=201)), 20, ["test"]),
        (replace(dataset, test=numbered([1, 0], start=200)), 20, ["test"]),
    ]:
        after = search_data(other, size, None).fingerprint
        assert [name for name in before if before[name] != after[name]] == changed


@pytest.mark.parametrize("channels", [1, 3, 4])
def test_resizing_keeps_the_center_and_treats_channels_alike(channels):
    images = np.random.default_rng(0).integers(0, 256, (2, 16, 32, channels), np.uint8)
    split = Split.from_arrays(images, [0, 1])
    dataset = Dataset("toy", ("a", "b"), channels, (16, 32), split, split, split, official=True)
    assert search_data(dataset, 2, None).train.images.shape == images.shape
    resized = search_data(dataset, 2, 8).train.images
    for channel in range(channels):
        plane = Image.fromarray(images[1, :, :, channel]).resize((16, 8), Image.Resampling.BICUBIC)
        np.testing.assert_array_equal(resized[1, :, :, channel], np.asarray(plane)[:, 4:12])


def test_too_much_data_is_refused_before_any_is_decoded():
    class Unopenable(Store):
        open = digest = None

        def copy_ids(self, rows):
            return rows

    split = Split.of(Unopenable(), np.arange(50_000) % 2)
    with pytest.raises(InputError, match="`image_size` or `train_size`"):
        search_data(Dataset("big", ("a", "b"), 3, None, split), 4_000, 224)


@pytest.mark.parametrize(
    ("counts", "train_size", "image_size", "message"),
    [
        ([4, 4], 100, None, "too few to cut validation and test"),
        ([0, 0], 100, None, "only test images"),
        ([9, 9, 9], 2, None, "`train_size=2` is less than"),
    ],
)
def test_refusals(counts, train_size, image_size, message):
    held_out = {} if any(counts) else {"test": numbered([0, 1])}
    with pytest.raises(InputError, match=message):
        search_data(dataset_of(counts, **held_out), train_size, image_size)


def test_real_data(real_data):
    path = real_data / "svhn_reduced.npz"
    data = search_data(load_dataset(str(path)), 1_000, None)
    with np.load(path) as arrays:
        np.testing.assert_array_equal(data.train.images, arrays["train_images"])
        np.testing.assert_array_equal(data.test.labels, arrays["test_labels"])
    data = search_data(load_dataset(str(real_data / "imagenette")), 100, 24)
    shapes = [split.images.shape for split in (data.train, data.validation, data.test)]
    assert shapes == [(100, 24, 24, 3), (80, 24, 24, 3), (48, 24, 24, 3)]
