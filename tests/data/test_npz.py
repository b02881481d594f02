import zipfile

import numpy as np
import pytest

from aajax.data.load import load_dataset
from aajax.data.sources import npz
from aajax.errors import InputError

IMAGES = np.random.default_rng(0).integers(0, 256, (6, 5, 7, 3), np.uint8)
LABELS = np.array([0, 1, 2, 0, 1, 2])


@pytest.fixture
def load(tmp_path):
    def save_and_load(**arrays):
        np.savez(tmp_path / "Mes données.npz", **arrays)
        return load_dataset(str(tmp_path / "Mes données.npz"))

    return save_and_load


@pytest.mark.parametrize(
    ("images", "labels", "split"),
    [
        ("images", "labels", "train"),
        ("train_images", "train_labels", "train"),
        ("X_train", "y_train", "train"),
        ("validation_images", "validation_labels", "validation"),
        ("x_val", "y_val", "validation"),
        ("x_test", "y_test", "test"),
    ],
)
def test_key_spellings(load, images, labels, split):
    dataset = load(**{images: IMAGES, labels: LABELS, "notes": np.array([{}])})
    assert list(dataset.splits) == [split]
    np.testing.assert_array_equal(dataset.splits[split].read().images, IMAGES)
    assert (dataset.name, dataset.channels, dataset.image_shape) == ("Mes_donnees", 3, (5, 7))


@pytest.mark.parametrize(
    ("labels", "names"),
    [
        (LABELS[:, None].astype(np.uint8), ("0", "1", "2")),
        (LABELS * 4 + 2, ("2", "6", "10")),
        (LABELS - 1.0, ("-1", "0", "1")),
        (np.eye(3)[LABELS], ("0", "1", "2")),
        (np.array(["ant", "bee", "écu"])[LABELS], ("ant", "bee", "écu")),
        (np.array([b"ant", b"bee", "écu".encode()])[LABELS], ("ant", "bee", "écu")),
    ],
)
def test_labels_as_people_save_them(load, labels, names):
    dataset = load(images=IMAGES, labels=labels)
    assert dataset.class_names == names
    np.testing.assert_array_equal(dataset.train.labels, LABELS.astype(np.int32), strict=True)


@pytest.mark.parametrize(
    ("saved", "expected"),
    [
        (IMAGES / 255, IMAGES),
        ((IMAGES / 255).astype(np.float16), IMAGES),
        (IMAGES.astype(np.float32), IMAGES),
        (IMAGES.astype(np.int64), IMAGES),
        (IMAGES.transpose(0, 3, 1, 2), IMAGES),
        (np.asfortranarray(IMAGES), IMAGES),
        (IMAGES[..., 0], IMAGES[..., :1]),
        (IMAGES[..., [0, 1, 2, 0]], IMAGES[..., [0, 1, 2, 0]]),
        (IMAGES > 127, (IMAGES > 127) * np.uint8(255)),
    ],
)
def test_images_as_people_save_them(load, saved, expected):
    dataset = load(images=saved, labels=LABELS)
    np.testing.assert_array_equal(dataset.train.read().images, expected, strict=True)
    np.testing.assert_array_equal(dataset.train.image(4), expected[4], strict=True)
    assert dataset.channels == expected.shape[-1]


def test_a_split_that_lacks_a_class_keeps_the_training_indices(load):
    dataset = load(x_train=IMAGES, y_train=LABELS + 1, x_test=IMAGES[:2, :4], y_test=[3, 2])
    assert dataset.test.labels.tolist() == [2, 1]
    assert dataset.image_shape is None


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"images": IMAGES / 127.5 - 1}, "before any normalisation"),
        ({"images": IMAGES / 100}, "black and white are unknown"),
        ({"images": IMAGES.astype(np.uint16) * 16}, "black and white are unknown"),
        ({"images": IMAGES * np.nan}, "NaN"),
        ({"images": IMAGES.reshape(6, -1)}, r"shape \(6, 105\)"),
        ({"images": IMAGES[..., :2]}, "1, 3 or 4 channels"),
        ({"images": IMAGES[:0]}, "empty"),
        ({"images": IMAGES[:5]}, "5 images but labels has 6"),
        ({"labels": LABELS / 2}, "not whole numbers"),
        ({"labels": np.ones((6, 3))}, "not one-hot"),
        ({"labels": LABELS * 0}, "two classes"),
        ({"x_train": IMAGES}, "both images and x_train"),
        ({"x_test": IMAGES}, "x_test has no labels"),
        ({"x_test": IMAGES, "y_test": LABELS + 1}, "classes that labels lacks: 3"),
        ({"x_test": IMAGES, "y_test": LABELS.astype(str)}, "numbers and the other text"),
        ({"x_test": IMAGES[..., 0], "y_test": LABELS}, "number of channels"),
    ],
)
def test_what_is_ambiguous_is_refused_with_its_cause(load, changes, message):
    with pytest.raises(InputError, match=f"données.npz: .*{message}"):
        load(**{"images": IMAGES, "labels": LABELS} | changes)


def test_unknown_keys_are_listed(load):
    with pytest.raises(InputError, match="arr_0, arr_1"):
        load(arr_0=IMAGES, arr_1=LABELS)


def test_objects_are_never_unpickled(load, tmp_path):
    class Marker:
        def __reduce__(self):
            return (tmp_path / "unpickled").touch, ()

    with pytest.raises(InputError, match="labels holds Python objects"):
        load(images=IMAGES, labels=np.array([Marker()] * 6))
    assert not (tmp_path / "unpickled").exists()


def test_damaged_files(tmp_path):
    path = tmp_path / "data.npz"
    np.savez_compressed(path, images=IMAGES, labels=LABELS)
    path.write_bytes(path.read_bytes()[:300])
    with pytest.raises(InputError, match="cannot be read as an"):
        load_dataset(str(path))
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("images.npy", b"not an array")
        archive.writestr("labels.npy", b"")
    with pytest.raises(InputError, match="images is damaged"):
        load_dataset(str(path))


def test_a_file_past_the_limit_is_refused(load, monkeypatch):
    monkeypatch.setattr(npz, "MAX_BYTES", IMAGES.nbytes)
    with pytest.raises(InputError, match="as a folder"):
        load(images=IMAGES, labels=LABELS)
