import io
import tarfile
import tracemalloc
import zipfile

import numpy as np
import pytest

from aajax.data.decoding import array_pixels
from aajax.data.load import load_dataset
from aajax.data.sources import npz
from aajax.errors import InputError
from tests.data.images import PNG

IMAGES = np.random.default_rng(0).integers(0, 256, (6, 5, 7, 3), np.uint8)
LABELS = np.array([0, 1, 2, 0, 1, 2])


@pytest.fixture
def load(tmp_path):
    def save_and_load(**content):
        np.savez(tmp_path / "Mes données.npz", **content)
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
        ("test_data", "test_targets", "test"),
        ("testX", "testY", "test"),
        ("data", "target", "train"),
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
        (np.array([b"a\x1b", b"caf\xe8", b"caf\xe9"])[LABELS], (r"a\x1b", r"caf\xe8", r"caf\xe9")),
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
        (IMAGES > 127, (IMAGES > 127) * np.uint8(255)),
        (IMAGES // 128, (IMAGES > 127) * np.uint8(255)),
        ((IMAGES // 128).astype(np.int64), (IMAGES > 127) * np.uint8(255)),
        (IMAGES / 255 * 1.0000002 - 1e-7, IMAGES),
        (IMAGES * 1.0000002 - 1e-5, IMAGES),
        (np.asfortranarray(IMAGES.transpose(0, 3, 1, 2) / 255), IMAGES),
        (IMAGES.astype(">u2"), IMAGES),
    ],
)
def test_images_as_people_save_them(load, saved, expected, monkeypatch):
    monkeypatch.setattr(array_pixels, "BLOCK_BYTES", 4 * IMAGES[0].size)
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
        ({"images": IMAGES - 3.4e38}, "All pixels of the images are missing"),
        ({"x_test": IMAGES * 16.0, "y_test": LABELS}, "on the same scale"),
        ({"images": IMAGES * np.nan}, "NaN"),
        ({"images": IMAGES.reshape(6, -1)}, r"shape \(6, 105\)"),
        ({"images": np.ones((6, 13, 8, 8))}, "looks channels-first"),
        ({"images": IMAGES[..., [0, 1, 2, 0]]}, "`bands=3` if the fourth is alpha"),
        ({"images": IMAGES[:0]}, "empty"),
        ({"images": IMAGES[:5]}, "5 images but labels has 6"),
        ({"labels": LABELS / 2}, "not whole numbers"),
        ({"labels": np.full((6, 3), 0.5)}, "not rows of 0 and 1"),
        ({"labels": np.eye(6)[:, :3]}, "not one-hot in the rows 3, 4, 5"),
        ({"labels": LABELS * 0}, "two classes"),
        ({"x_train": IMAGES}, "both images and x_train"),
        ({"x_test": IMAGES}, "x_test has no labels"),
        ({"x_test": IMAGES, "y_test": LABELS + 1}, "classes that labels lacks: 3"),
        ({"x_test": IMAGES, "y_test": LABELS.astype(str)}, "numbers and the other text"),
        ({"x_test": IMAGES[..., 0], "y_test": LABELS}, "number of channels"),
        ({"x_test": IMAGES // 128, "y_test": LABELS}, "x_test holds only 0 and 1"),
        ({"labels": LABELS * 1e30}, "not whole numbers"),
        ({"test_pics": IMAGES, "test_truth": LABELS}, "test_pics, test_truth may define a split"),
        ({"test_data": IMAGES}, "test_data may define a split"),
        ({"dev_images": IMAGES, "dev_labels": LABELS}, "dev_images, dev_labels may define"),
        ({"images2": IMAGES, "labels2": LABELS}, "images2 may define a split"),
        ({"a": IMAGES[:4], "b": LABELS[:4]}, "a may define a split"),
        ({"val_indices": [0, 1]}, "val_indices may define a split"),
        ({"split": LABELS}, "split may define a split"),
    ],
)
def test_what_is_ambiguous_is_refused_with_its_cause(load, changes, message):
    with pytest.raises(InputError, match=f"données.npz: .*{message}"):
        load(**{"images": IMAGES, "labels": LABELS} | changes)


def test_other_arrays_may_be_in_the_file(load):
    others = {"masks": IMAGES[..., 0], "ids": LABELS, "names": ["a", "b", "c"], "test_size": 0.2}
    dataset = load(images=IMAGES, labels=LABELS, data=IMAGES[::-1], **others)
    np.testing.assert_array_equal(dataset.train.read().images, IMAGES)
    assert (list(dataset.splits), dataset.notes) == (["train"], ())


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int16, np.float32])
@pytest.mark.parametrize("shape", [(64, 128, 128, 3), (64, 3, 128, 128)])
def test_memory_stays_near_the_size_of_the_result(tmp_path, monkeypatch, dtype, shape):
    monkeypatch.setattr(array_pixels, "BLOCK_BYTES", 2**16)
    np.savez(tmp_path / "data.npz", images=np.ones(shape, dtype), labels=np.arange(64) % 2)
    tracemalloc.start()
    try:
        dataset = load_dataset(tmp_path / "data.npz")
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 1.5 * np.prod(shape)
    assert (dataset.train.image(63) == 255).all()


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


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b"7, 3), }", b"7, 3,  }"),
        (b"(6, 5, 7", b"(6, 4, 7"),
        (b"7, 3), }" + b" " * 12, b"7, 3000000000000), }"),
        (b"'|u1'", b"'|S0'"),
    ],
)
def test_a_damaged_header(tmp_path, old, new):
    with zipfile.ZipFile(tmp_path / "data.npz", "w") as archive:
        for name, array in (("images", IMAGES), ("labels", LABELS)):
            np.save(file := io.BytesIO(), array)
            archive.writestr(f"{name}.npy", file.getvalue().replace(old, new))
    with pytest.raises(InputError, match="images is damaged"):
        load_dataset(tmp_path / "data.npz")


@pytest.mark.parametrize(("offset", "value"), [(10, 9), (8, 1)], ids=["deflate64", "encrypted"])
def test_a_zip_feature_that_python_lacks(tmp_path, offset, value):
    np.savez(file := io.BytesIO(), images=IMAGES, labels=LABELS)
    content = bytearray(file.getvalue())
    content[content.index(b"PK\x01\x02") + offset] = value
    (tmp_path / "data.npz").write_bytes(content)
    with pytest.raises(InputError, match="images is compressed or encrypted in a way"):
        load_dataset(tmp_path / "data.npz")


def test_other_files_are_refused_as_what_they_are(tmp_path):
    (tmp_path / "a.png").write_bytes(PNG)
    np.save(tmp_path / "a.npy", IMAGES)
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("cat/a.png", PNG)
        archive.writestr("cat/mean.npy", b"")
    expected = {"a.zip": "Unzip it", "a.png": "a PNG image", "a.npy": "a single NumPy array"}
    for compression in ("", "gz", "bz2", "xz"):
        with tarfile.open(tmp_path / f"a.tar{compression}", f"w:{compression}") as archive:
            archive.add(tmp_path / "a.png", "cat/a.png")
        expected[f"a.tar{compression}"] = "archive. Unpack it"
    for name, message in expected.items():
        with pytest.raises(InputError, match=message):
            load_dataset(tmp_path / name)


def test_too_many_images_times_classes_are_refused(load, monkeypatch):
    monkeypatch.setattr("aajax.data.options.MAX_LABEL_CELLS", 17)
    assert len(load(images=IMAGES, labels=np.eye(3)[LABELS]).train) == 6
    with pytest.raises(InputError, match=r"6 images and 3 classes.*limit"):
        load_dataset((IMAGES, np.ones((6, 3))))
    monkeypatch.setattr(npz, "dataset_from_arrays", None)  # A file is refused before it is read.
    with pytest.raises(InputError, match=r"6 images and 3 classes.*limit"):
        load(images=IMAGES, labels=np.ones((6, 3)))


def test_a_file_past_the_limit_is_refused(load, monkeypatch):
    monkeypatch.setattr(npz, "MAX_BYTES", IMAGES.nbytes)
    with pytest.raises(InputError, match="as a folder"):
        load(images=IMAGES, labels=LABELS)
