"""Arrays that are passed from Python. test_npz.py covers the conversions in detail."""

import re

import jax.numpy as jnp
import numpy as np
import pytest

from aajax.data.batches.reduced import search_data
from aajax.data.batches.stream import fingerprint
from aajax.data.load import load_dataset
from aajax.errors import InputError

IMAGES = np.random.default_rng(0).integers(0, 256, (20, 5, 7, 3), np.uint8)
LABELS = np.arange(20) % 2
PAIR = IMAGES, LABELS


@pytest.mark.parametrize("convert", [np.asarray, jnp.asarray, np.ndarray.tolist, list])
@pytest.mark.parametrize(
    "images", [IMAGES, IMAGES / 255, IMAGES.transpose(0, 3, 1, 2), IMAGES[..., 0] // 128]
)
def test_arrays_give_the_same_dataset_as_their_npz(tmp_path, convert, images):
    x, y = np.split(images, [15]), np.split(LABELS, [15])
    np.savez(tmp_path / "a.npz", x_train=x[0], y_train=y[0], x_val=x[1], y_val=y[1])
    saved = load_dataset(tmp_path / "a.npz")
    dataset = load_dataset(
        {"Val": (convert(x[1]), convert(y[1])), "training": [convert(x[0]), y[0]]}
    )
    assert fingerprint(dataset) == fingerprint(saved)
    assert search_data(dataset, 8, None).fingerprint == search_data(saved, 8, None).fingerprint
    assert (dataset.class_names, dataset.image_shape, dataset.notes) == (("0", "1"), (5, 7), ())


def test_bfloat16_images_and_labels_from_pandas():
    names = np.array(["cat", "dog"], object)[LABELS]
    dataset = load_dataset((IMAGES.astype(jnp.bfloat16), names))
    np.testing.assert_array_equal(dataset.train.read().images, IMAGES)
    assert (dataset.class_names, dataset.train.labels.tolist()) == (("cat", "dog"), LABELS.tolist())


@pytest.mark.parametrize("images", [IMAGES // 128, IMAGES > 127, IMAGES / 255])
def test_the_users_arrays_are_not_changed(images):
    before = images.copy()
    assert load_dataset((images, LABELS)).train.read().images.max() == 255
    np.testing.assert_array_equal(images, before, strict=True)
    assert images.flags.writeable


def test_the_name_follows_the_content():
    name = load_dataset(PAIR).name
    assert re.fullmatch("arrays-[0-9a-f]{6}", name)
    assert load_dataset({"train": (IMAGES / 255, LABELS.tolist())}).name == name
    others = (IMAGES[::-1], LABELS), (IMAGES, 1 - LABELS), (IMAGES, LABELS + 1), {"test": PAIR}
    assert len({name, *(load_dataset(other).name for other in others)}) == 5


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (IMAGES, "its type is ndarray"),
        (None, "its type is NoneType"),
        ((*PAIR, LABELS), "must be a pair"),
        ({"train": IMAGES}, "train images and labels in `data` must be a pair"),
        ({"images": IMAGES, "labels": LABELS}, "key 'images', which is not a split"),
        ({"val": PAIR, "valid": PAIR}, "two keys for the validation split"),
        ({}, "empty dict"),
        (([IMAGES[0], IMAGES[1, :2]], [0, 1]), "mixed sizes"),
        ((IMAGES, 3), "20 images but labels has a single value"),
        ((IMAGES, [None] * 20), "not whole numbers or text"),
        ((LABELS, IMAGES), r"images has shape \(20,\)"),
    ],
)
def test_unusable_data_is_refused(data, message):
    with pytest.raises(InputError, match=message):
        load_dataset(data)


def test_rows_of_zeros_and_ones_are_several_labels_unless_they_are_one_hot():
    one_hot, several = np.eye(3)[LABELS], np.eye(3, dtype=bool)[LABELS] | [False, False, True]
    assert not load_dataset((IMAGES, one_hot)).multi_label
    assert load_dataset((IMAGES, one_hot), multi_label=True).train.labels.shape == (20, 3)
    dataset = load_dataset({"train": (IMAGES, several), "test": (IMAGES, one_hot)})
    assert (dataset.multi_label, dataset.class_names) == (True, ("0", "1", "2"))
    np.testing.assert_array_equal(dataset.test.labels, one_hot.astype(np.int32), strict=True)
    with pytest.raises(InputError, match="all splits need rows of 0 and 1"):
        load_dataset({"train": (IMAGES, several), "test": PAIR})
