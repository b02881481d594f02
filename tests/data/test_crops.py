from random import Random

import numpy as np
import pytest
from PIL import Image

from aajax.data.batches.crops import CROPS, center_crop


def noise(width, height):
    return Image.fromarray(np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8))


# The sizes and corners are those that timm 1.0.32's evaluation transform uses at 224 pixels.
@pytest.mark.parametrize(
    ("shape", "fraction", "resized", "corner"),
    [
        ((500, 375), 0.875, (341, 256), (58, 16)),
        ((333, 500), 0.95, (235, 352), (6, 64)),
        ((100, 67), 1.0, (334, 224), (55, 0)),
    ],
)
def test_center_crop_rounds_as_timm_does(shape, fraction, resized, corner):
    image, (left, top) = noise(*shape), corner
    expected = np.asarray(image.resize(resized, Image.Resampling.BICUBIC))[top:, left:][:224, :224]
    np.testing.assert_array_equal(center_crop(image, 224, fraction), expected)


def test_a_thin_strip_is_cropped_without_enlarging_all_of_it():
    strip = noise(300, 2)
    expected = strip.resize((2400, 16), Image.Resampling.BICUBIC).crop((1192, 0, 1208, 16))
    np.testing.assert_allclose(np.asarray(center_crop(strip, 16), int), expected, atol=1)
    assert center_crop(noise(1, 1_000_000), 448).size == (448, 448)


def windows(crop):
    """The left, top, width and height of many crops, read from an image of its own coordinates."""
    x, y = np.meshgrid(np.arange(256), np.arange(256))
    image = Image.fromarray(np.dstack([x, y, x]).astype(np.uint8))
    crops = np.array([CROPS[crop].cut(image, 128, Random(seed)) for seed in range(300)], int)
    start, end = crops[:, 0, 0, :2], crops[:, -1, -1, :2]
    return *start.T, *(end - start + 1).T


def test_inception_crops_cover_their_ranges():
    left, top, width, height = windows("inception")
    area, aspect = width * height / 256**2, width / height
    np.testing.assert_allclose([area.min(), area.max()], [0.08, 1], atol=0.05)
    np.testing.assert_allclose([aspect.min(), aspect.max()], [3 / 4, 4 / 3], atol=0.03)
    assert min(left.max(), top.max()) > 128


def test_resnet_crops_cover_their_range():
    left, top, width, height = windows("resnet")
    np.testing.assert_allclose(width, height, atol=1)
    shorter_side = 224 * 256 / width
    np.testing.assert_allclose([shorter_side.min(), shorter_side.max()], [256, 480], atol=6)
    assert min(left.max(), top.max()) > 100


@pytest.mark.parametrize("crop", CROPS)
@pytest.mark.parametrize("shape", [(1, 1), (1, 90), (700, 3)])
def test_odd_shapes(crop, shape):
    assert {CROPS[crop].cut(noise(*shape), 8, Random(i)).size for i in range(20)} == {(8, 8)}
