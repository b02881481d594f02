"""No image is in two splits."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from aajax.data.batches.reduced import search_data
from aajax.data.batches.stream import fingerprint
from aajax.data.decoding import files
from aajax.data.load import load_dataset
from aajax.data.splits.cuts import hold_out
from aajax.errors import InputError
from tests.data.images import encode, noise, pictures, write, write_noise


def pair(seeds):
    return np.stack([noise(seed, 2, 2) for seed in seeds]), np.array(seeds) % 2


def sizes(dataset):
    return {name: len(split) for name, split in dataset.splits.items()}


def assert_no_image_is_in_two_splits(dataset):
    found = [set(pictures(split)) for split in dataset.splits.values()]
    assert len(set().union(*found)) == sum(map(len, found))


@pytest.mark.usefixtures("_any_size")
@pytest.mark.parametrize("name", ["{label}/{seed} (1).png", "0/more/{seed}.png"])
def test_copied_files_stay_on_one_side_of_a_cut(tmp_path, name):
    write_noise(tmp_path, range(50))
    dataset = hold_out(load_dataset(write_noise(tmp_path, range(50), name)))
    assert_no_image_is_in_two_splits(dataset)
    assert sum(sizes(dataset).values()) == 100
    assert (len(dataset.validation), len(dataset.test)) == (20, 20)
    conflicts = ", 25 of them with a different class" if "more" in name else ""
    assert dataset.notes == (
        f"50 of the 100 images are copies of other images{conflicts}.",
        "Copies among the training images stay together in one split.",
    )


@pytest.mark.parametrize("hashed_in_full", [0, 64])
@pytest.mark.parametrize("options", [{"kind": "BMP"}, {"compress_level": 0}])
def test_the_same_pixels_in_another_encoding_are_a_copy(
    tmp_path, monkeypatch, options, hashed_in_full
):
    monkeypatch.setattr(files, "_MAX_FILES_HASHED_IN_FULL", 0)
    monkeypatch.setattr(files, "_MAX_PIXELS_HASHED_IN_FULL", hashed_in_full)
    write_noise(tmp_path / "train", range(10))
    write_noise(tmp_path / "test", range(7, 12), **options)
    dataset = hold_out(load_dataset(tmp_path), [])
    assert pictures(dataset.test) == [noise(10).tobytes(), noise(11).tobytes()]


@pytest.mark.usefixtures("_any_size")
def test_a_photo_with_other_metadata_is_a_copy(tmp_path):
    write_noise(tmp_path / "train", range(10), kind="JPEG", side=64)
    write_noise(tmp_path / "test", range(7, 12), kind="JPEG", side=64, comment="edited")
    assert sizes(hold_out(load_dataset(tmp_path), [])) == {"train": 10, "test": 2}


@pytest.mark.usefixtures("_any_size")
def test_images_that_differ_in_one_pixel_are_not_copies(tmp_path):
    for index in range(20):
        image = np.zeros((64, 64), np.uint8)
        image[63, 0] = index
        write(tmp_path, f"{index % 2}/{index}.bmp", content=encode(image, "BMP"))
    dataset = hold_out(load_dataset(tmp_path))
    assert (sizes(dataset), dataset.notes) == ({"train": 12, "validation": 4, "test": 4}, ())


@pytest.mark.usefixtures("_large")
def test_looking_for_exact_copies_decodes_no_ordinary_photo(tmp_path, monkeypatch):
    write_noise(tmp_path, range(20), kind="JPEG", side=64)
    dataset = load_dataset(write_noise(tmp_path, [3], "1/copy.jpg", kind="JPEG", side=64))
    monkeypatch.delattr(files, "read_samples")
    assert (
        hold_out(dataset, near_copies=False).notes[0]
        == "1 of the 21 images is a copy of another image."
    )


def test_given_splits_lose_their_copies_of_other_splits():
    data = {
        "train": pair(range(10)),
        "val": pair([9, 10, 11, 12, 12]),
        "test": pair([0, 1, 11, 13]),
    }
    dataset = hold_out(load_dataset(data))
    for split, seeds in zip(
        dataset.splits.values(), [range(10), [10, 12, 12], [11, 13]], strict=True
    ):
        np.testing.assert_array_equal(split.read().images, pair(seeds)[0])
    assert search_data(load_dataset(data), 10, None).notes == dataset.notes
    assert hold_out(dataset).notes == dataset.notes
    assert dataset.notes == (
        "5 of the 19 images are copies of other images.",
        "Left 2 test images out of the scores, because the train split has the same images.",
        "Left 1 validation image out of the scores, because the train split has the same image.",
        "Left 1 validation image out of the scores, because the test split has the same image.",
    )


def test_validation_is_cut_when_the_given_one_is_the_test_split():
    held_out = pair(range(20, 26))
    dataset = hold_out(load_dataset({"train": pair(range(20)), "val": held_out, "test": held_out}))
    assert sizes(dataset) == {"train": 16, "validation": 4, "test": 6}


def test_official_splits_keep_their_copies():
    loaded = load_dataset({"train": pair([*range(20)] * 2), "test": pair([0, 1, 20])})
    dataset = hold_out(replace(loaded, official=True))
    assert sizes(dataset) == {"train": 32, "validation": 8, "test": 3}
    assert fingerprint(dataset)["test"] == fingerprint(loaded)["test"]
    assert dataset.notes[0] == "22 of the 43 images are copies of other images."


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"train": pair(range(20)), "test": pair(range(4))}, "All test images .* are copies"),
        (pair([0, 1, 2, 3] * 10), "4 different training images in 2 classes"),
    ],
)
def test_too_few_different_images_are_refused(data, message):
    with pytest.raises(InputError, match=message):
        hold_out(load_dataset(data))


@pytest.mark.parametrize("blank", range(10))
def test_an_image_with_very_many_copies_is_never_held_out(blank):
    dataset = hold_out(load_dataset(pair([*range(11), *[blank] * 100])))
    assert (len(dataset.validation), len(dataset.test)) == (2, 2)


@given(st.lists(st.tuples(st.integers(0, 40), st.integers(0, 3)), max_size=60))
def test_any_cut_keeps_every_image_and_class_and_separates_copies(extra):
    seeds, labels = zip(*[(seed, seed % 2) for seed in range(30)], *extra, strict=True)
    loaded = load_dataset((pair(seeds)[0], labels))
    dataset = hold_out(loaded)
    assert_no_image_is_in_two_splits(dataset)
    everything = dataset.train + dataset.validation + dataset.test
    assert sorted(pictures(everything)) == sorted(pictures(loaded.train))
    assert set(dataset.train.labels) == set(loaded.train.labels)
