"""Photos from where a model will be used, with and without labels."""

import pickle
import shutil

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from aajax.data.load import load_dataset
from aajax.data.target import TargetOptions, load_target
from aajax.errors import InputError
from tests.data.images import encode, noise, pictures, write, write_noise

NAMES = np.array(["cat", "dog", "fox"])


def photos(seeds, side=8):
    return np.stack([noise(seed, side, side) for seed in seeds])


def source(change=lambda images: images):
    return load_dataset((change(photos(range(100, 106))), np.tile(NAMES, 2)))


def load(dataset=None, **options):
    return load_target(TargetOptions(**options), dataset or source())


def labels_by_seed(target, seeds):
    labels = dict(zip(pictures(target.photos), target.photos.labels.tolist(), strict=True))
    assert len(labels) == len(target.photos) == len(seeds)
    return [labels[noise(seed).tobytes()] for seed in seeds]


def test_no_option_gives_no_target():
    assert load() is None


def test_every_form_gives_the_same_target_and_a_folder_gives_no_label(tmp_path):
    folder = write_noise(tmp_path / "new", range(4), "cat/deep/{seed}.png")
    images, files = photos(range(4)), sorted(tmp_path.rglob("*.png"))
    np.save(tmp_path / "a.npy", images)
    np.savez(tmp_path / "b.npz", images[::-1])
    np.savez(tmp_path / "c.npz", x_train=images[:1], x_test=images[1:], y_train=[0], masks=images)
    moved = shutil.copytree(folder, tmp_path / "moved")
    forms = [moved, files[::-1], [folder, files[0]], images, list(images), [files[0], *images]]
    forms += [tmp_path / name for name in ("a.npy", "b.npz", "c.npz")]
    first = load(target=folder)
    assert labels_by_seed(first, range(4)) == [-1] * 4
    for form in forms:
        assert load(target=form).fingerprint == first.fingerprint
    assert load(target=files[0]).fingerprint != first.fingerprint


def test_a_table_labels_some_photos_of_the_folder(tmp_path):
    folder = write_noise(tmp_path, range(5), "{seed}.png")
    rows = "file,label,split\n0.png,fox,train\n1.png,,train\n2.png,dog,test\n"
    (table := tmp_path / "some.csv").write_text(rows)
    both = load(target=folder, target_labels=table)
    assert labels_by_seed(both, range(5)) == [2, -1, 1, -1, -1]
    assert (len(both.labeled), len(both.unlabeled)) == (2, 3)
    assert labels_by_seed(load(target_labels=table), range(3)) == [2, -1, 1]
    assert both.fingerprint != load(target=folder).fingerprint


def test_all_splits_of_the_labels_count_and_one_class_is_enough(tmp_path):
    write_noise(tmp_path, [0, 1], "train/dog/{seed}.png")
    write_noise(tmp_path, [2], "test/dog/{seed}.png")
    assert labels_by_seed(load(target_labels=tmp_path), range(3)) == [1, 1, 1]


def test_the_groups_of_the_labels_are_kept(tmp_path):
    folder = write_noise(tmp_path, range(4), "{seed}.png")
    (table := tmp_path / "a.csv").write_text("file,label,group\n0.png,cat,a\n1.png,dog,a\n")
    target = load(target=folder, target_labels=table)
    assert (len(set(target.labeled.groups)), len(set(target.photos.groups))) == (1, 3)


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.lists(st.integers(0, 9), min_size=1), st.lists(st.integers(0, 9), min_size=1))
def test_each_photo_counts_once_and_keeps_its_label(plain, labeled):
    pair = photos(labeled), NAMES[np.array(labeled) % 3]
    target, seeds = load(target=photos(plain), target_labels=pair), sorted({*plain, *labeled})
    assert labels_by_seed(target, seeds) == [seed % 3 if seed in labeled else -1 for seed in seeds]


@pytest.mark.parametrize("channels", [1, 3])
def test_gray_and_rgb_photos_of_any_size_join_the_training_images(tmp_path, channels):
    dataset = source(lambda images: images[..., :channels])
    mixed = [write_noise(tmp_path, [0]), noise(1, 9, 12), noise(2, 10, 7)[..., 0]]
    both = pickle.loads(pickle.dumps(dataset.train + load(dataset, target=mixed).photos))
    shapes = {both.image(index).shape for index in range(len(both))}
    assert shapes == {(8, 8, channels), (9, 12, channels), (10, 7, channels)}


def test_photos_get_the_scale_of_the_dataset_and_another_is_refused(tmp_path):
    deep = source(lambda images: images * np.uint16(16) + np.uint16(3))
    half = load(deep, target=np.full((1, 8, 8, 3), 2048, np.uint16))
    assert half.photos.image(0).mean() == pytest.approx(65535 / 2, rel=0.01)
    with pytest.raises(InputError, match=r"`target`: .*scale is 0 to 4095"):
        load(deep, target=photos(range(6)) * np.uint16(250) + np.uint16(1))
    write(tmp_path, "a.png", content=encode(noise(0)[..., 0] * np.uint16(15)))
    with pytest.raises(InputError, match="nearly black"):
        load(target=tmp_path)


def test_an_unreadable_file_is_named_or_skipped(tmp_path):
    write_noise(tmp_path, range(2))
    write(tmp_path, "broken.jpg", content=b"no image")
    with pytest.raises(InputError, match=r"broken\.jpg.*skip_unreadable"):
        load(target=tmp_path)
    target = load(target=tmp_path, skip_unreadable=True)
    assert len(target.photos) == 2
    assert "broken.jpg" in target.notes[0]


def test_copies_of_the_datasets_images_are_left_out(tmp_path):
    smooth = np.stack([Image.fromarray(each).resize((64, 64), 3) for each in photos(range(7))])
    splits = {"train": smooth[:2], "validation": smooth[2:4], "test": smooth[4:6]}
    dataset = load_dataset({name: (images, [0, 1]) for name, images in splits.items()})
    write(tmp_path, "again.jpg", content=encode(smooth[4], "JPEG", quality=98, subsampling=0))
    target = load(dataset, target=[tmp_path, smooth[[0, 2, 6]]])
    assert set(pictures(target.photos)) == {smooth[6].tobytes()}
    assert "Left out 3 target photos" in target.notes[0]
    assert len(load(dataset, target_labels=(smooth[[0, 2]], [0, 1])).photos) == 1
    with pytest.raises(InputError, match="all target photos are copies"):
        load(dataset, target=smooth[2:6])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": []}, "`target`: it is empty"),
        ({"target": np.zeros((0, 8, 8, 3), np.uint8)}, "is empty"),
        ({"target": "empty"}, "no images in empty"),
        ({"target": "absent"}, "no file or folder absent"),
        ({"target": "a.csv"}, "a table, so pass it as `target_labels`"),
        ({"target": "a.npy"}, "cannot be read as an array"),
        ({"target": (photos([0, 1]), [0, 1])}, "pass it as `target_labels`"),
        ({"target": (photos([0, 1]), np.arange(2))}, "pass it as `target_labels`"),
        ({"target": noise(0)}, "looks like one photo"),
        ({"target": 7}, "paths and arrays"),
        ({"target": np.zeros((1, 8, 8, 4), np.uint8)}, "have 4 channels"),
        ({"target_labels": "absent"}, '^`target_labels="absent"`: there is no such'),
        ({"target_labels": (photos([0, 1]), ["cat", "owl"])}, "not trained on: owl"),
        ({"target_labels": (photos([0, 1]), [0, 1])}, "give the labels as names"),
    ],
)
def test_refusals(tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "empty").mkdir()
    write(tmp_path, "a.csv", "a.npy", content=b"file,label\n")
    with pytest.raises(InputError, match=message):
        load(**options)


def test_data_with_several_labels_an_image_takes_no_target():
    dataset = load_dataset((photos(range(2)), np.array([[1, 1], [0, 1]])))
    with pytest.raises(InputError, match="need one class for each image"):
        load(dataset, target=photos([5]))
