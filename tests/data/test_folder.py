"""Unreadable files, mixed sizes and fingerprints of folders."""

import shutil

import pytest

from aajax.data.batches.reduced import search_data
from aajax.data.batches.stream import evaluation_batches, fingerprint
from aajax.data.decoding import files
from aajax.data.load import load_dataset
from aajax.errors import InputError
from tests.data.images import JPEG, NOISE, encode, write, write_noise


@pytest.fixture
def with_a_cut_file(tmp_path):
    write(tmp_path, "cat/1.jpg", "cat/3.jpg", "dog/1.jpg", "dog/2.jpg", content=JPEG)
    return write(tmp_path, "cat/2.jpg", content=JPEG[: len(JPEG) // 2])


def test_an_unreadable_file_is_named(with_a_cut_file):
    with pytest.raises(InputError, match=r"cat/2\.jpg \(.*truncated.*`skip_unreadable=True`"):
        load_dataset(with_a_cut_file)


@pytest.mark.usefixtures("_large")
def test_one_image_of_another_size_makes_a_large_folder_mixed(tmp_path):
    dataset = load_dataset(write(tmp_path, "cat/1.png", "cat/2.png", "dog/1.png", "dog/2.png"))
    assert dataset.image_shape == (48, 64)
    assert dataset.train.read().images.shape == (4, 48, 64, 3)

    write(tmp_path, "cat/2.png", content=encode(NOISE.resize((9, 9))))
    with pytest.raises(InputError, match=r"cat/2\.png \(it is now 9x9 pixels"):
        dataset.train.read()
    dataset = load_dataset(tmp_path)
    assert (dataset.image_shape, dataset.train.image(1).shape) == (None, (9, 9, 3))


@pytest.mark.usefixtures("_large")
def test_the_held_out_files_of_a_large_folder_can_be_checked_before_training(tmp_path):
    write(tmp_path, *(f"{s}/{c}/1.jpg" for s in ("train", "test") for c in "xy"), content=JPEG)
    dataset = load_dataset(write(tmp_path, "test/y/2.jpg", content=JPEG[:-900]))
    dataset.train.store.check(dataset.train.rows)
    with pytest.raises(InputError, match=r"test/y/2\.jpg"):
        dataset.test.store.check(dataset.test.rows)


@pytest.mark.usefixtures("_large")
def test_a_large_folder_names_a_training_file_on_reaching_it(with_a_cut_file):
    dataset = load_dataset(with_a_cut_file)
    with pytest.raises(InputError, match=r"cat/2\.jpg \(.*truncated.*`skip_unreadable=True`"):
        list(evaluation_batches(dataset.train, 2, image_size=8))


def test_skipping_is_counted(with_a_cut_file, tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MAX_INSPECTED_FILES", 4)
    (tmp_path / "dog/gone.jpg").symlink_to(tmp_path / "nowhere")
    write(tmp_path, "dog/phone.HEIC", content=b"")
    dataset = load_dataset(with_a_cut_file, skip_unreadable=True)
    assert [path.name for path in dataset.skipped] == ["2.jpg", "gone.jpg", "phone.HEIC"]
    assert dataset.notes == (f"Skipped 3 unreadable files: {tmp_path}/cat/2.jpg and 2 more.",)
    assert dataset.train.read().labels.tolist() == [0, 0, 1, 1]
    write(tmp_path, "fox/1.jpg", content=b"")
    with pytest.raises(InputError, match=r"No image in .*fox"):
        load_dataset(with_a_cut_file, skip_unreadable=True)


def test_mixed_sizes_are_searched_small(tmp_path):
    write_noise(tmp_path, range(0, 10, 2))
    dataset = load_dataset(write_noise(tmp_path, range(1, 10, 2), kind="JPEG", side=300))
    assert dataset.image_shape is None
    assert search_data(dataset, 100, None).train.images.shape == (6, 32, 32, 3)


def test_the_fingerprint_follows_content_not_place(tmp_path):
    write(tmp_path / "a", "train/x/1.png", "train/y/1.png", "val/x/1.png", "val/y/1.png")
    before = fingerprint(load_dataset(str(tmp_path / "a")))
    moved = shutil.copytree(tmp_path / "a", tmp_path / "somewhere else")
    assert fingerprint(load_dataset(str(moved))) == before
    after = fingerprint(load_dataset(write(moved, "val/y/1.png", content=JPEG)))
    assert [name for name in before if before[name] != after[name]] == ["validation"]
