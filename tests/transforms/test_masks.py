"""Stacks of masks, float maps and dicts of them follow as a single mask of labels does."""

import json

import jax
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import aajax
from aajax import transforms as T
from tests.ops.samples import random_chains
from tests.transforms.samples import EVERY, HEIGHT, KEY, WIDTH, code_of, noise

pytestmark = pytest.mark.usefixtures("quick_compilation")

IMAGES = noise()
PLACES = np.arange(8 * HEIGHT * WIDTH, dtype=np.int32).reshape(8, HEIGHT, WIDTH)
DEPTH = np.where(noise(PLACES.shape) < 9, np.nan, 1e3 * noise(PLACES.shape, np.float32))
MASKS = {
    "places": PLACES,
    "depth": np.float32(DEPTH),
    "instances": noise((*PLACES.shape, 4)) > 99,
    "classes": noise((*PLACES.shape, 2)).astype(np.int8),
}
POLICY = random_chains(operations=("Rotate", "ShearX", "Shift", "Transpose", "Invert"), rows=20)
MOVERS = {
    "augment": lambda batch, key: aajax.augment(batch, POLICY, key, ignore_label=-1),
    "affine": T.chain(EVERY["affine"], ignore_label=-1),
    "others": T.chain(
        *(EVERY[name] for name in ("pad", "flip", "rot90", "crop", "letterbox", "mosaic")),
        T.center_crop(14),
        T.cutmix(2),
        ignore_label=-1,
    ),
}


@pytest.mark.parametrize(
    ("name", "platform"),
    [
        ("affine", "cpu"),
        *(
            pytest.param(name, platform, marks=pytest.mark.integration)
            for name in ("augment", "others")
            for platform in ("cpu", "tpu")
        ),
    ],
)
def test_every_mask_takes_the_pixels_that_the_labels_take(name, platform):
    with code_of(platform):
        result = jax.device_get(MOVERS[name]({"image": IMAGES, "mask": MASKS}, KEY)["mask"])
    places = result["places"]
    assert 0.01 < np.mean(places == -1) < 0.9
    for key, mask in MASKS.items():
        expected = mask.reshape(-1, *mask.shape[3:])[places]
        expected[places == -1] = False if key == "instances" else -1
        assert_array_equal(result[key], expected, strict=True)


@pytest.mark.parametrize(
    ("given", "expected"),
    [({}, [255, 0]), ({"ignore_label": {"depth": np.nan}}, [255, np.nan])],
)
def test_each_mask_has_its_own_value_for_uncovered_pixels(given, expected, tmp_path):
    T.letterbox((3, 1), **given).save(path := tmp_path / "recipe.json")
    json.loads(path.read_text(), parse_constant=pytest.fail)
    masks = {"labels": np.ones((1, 1), np.uint8), "depth": np.ones((1, 1), np.float32)}
    result = T.load(path)({"image": noise((1, 1, 3)), "mask": masks})["mask"]
    assert_array_equal([result[name][0, 0] for name in masks], expected)


def test_a_value_for_a_mask_that_is_not_there_is_refused():
    with pytest.raises(ValueError, match="`ignore_label` names 'dept', which is not a mask"):
        T.affine(ignore_label={"dept": 0})({"image": IMAGES, "mask": MASKS}, KEY)


def test_a_stack_with_its_masks_first_is_refused():
    batch = {"image": IMAGES, "mask": np.moveaxis(MASKS["classes"], -1, 1)}
    with pytest.raises(ValueError, match="one more axis at the end for a stack of masks"):
        T.flip()(batch, KEY)
