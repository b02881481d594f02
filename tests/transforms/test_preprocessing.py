from functools import partial

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from aajax.transforms.preprocessing import Preprocessing
from tests.ops.samples import always, varied_images
from tests.platforms import lowered_for

KEY = jax.random.key(0)
MEAN, STD = (0.2, 0.4, 0.6), (0.1, 0.2, 0.5)
MEAN_LEVELS = np.uint8([51, 102, 153])


def levels(images, policy=None, **stages):
    """The model's input, taken back to 0..255."""
    inputs = jax.jit(partial(Preprocessing(MEAN, STD, **stages).for_training))(images, policy, KEY)
    return np.round(255 * (np.asarray(inputs) * STD + MEAN)).astype(int)


def test_standardize():
    images = varied_images(3, 5, 4)
    assert_allclose(
        Preprocessing(MEAN, STD).standardize(images), (images / 255 - MEAN) / STD, atol=1e-5
    )
    assert_array_equal(levels(images), images)


def test_every_flip_and_crop_occurs_and_nothing_else():
    image = varied_images(1, 6, 5)[0]
    possible = set()
    for side in (image, image[:, ::-1]):
        padded = np.broadcast_to(MEAN_LEVELS, (10, 9, 3)).copy()
        padded[2:-2, 2:-2] = side
        possible |= {padded[y : y + 6, x : x + 5].tobytes() for y, x in np.ndindex(5, 5)}
    results = levels(np.tile(image, (1000, 1, 1, 1)), flip=True, pad=2)
    assert {result.tobytes() for result in results.astype(np.uint8)} == possible


@pytest.mark.parametrize("pad", [1, 4, 9])
def test_a_tpu_crops_as_dm_pix_does_without_a_gather(pad):
    images = varied_images(300, 7, 12)
    expected = levels(images, pad=pad)
    with lowered_for("tpu"):
        assert_array_equal(levels(images, pad=pad), expected)
        stages = Preprocessing(MEAN, STD, pad=pad)
        program = jax.jit(lambda images: stages.for_training(images, None, KEY)).lower(images)
    assert "gather" not in program.as_text()


def test_the_policy_follows_the_crop_and_precedes_cutout():
    black = np.zeros((200, 8, 8, 3), np.uint8)
    results = levels(black, always("Invert"), pad=2, cutout=4)
    colors = {tuple(color) for color in results.reshape(-1, 3)}
    assert colors == {(255, 255, 255), tuple(255 - MEAN_LEVELS), tuple(MEAN_LEVELS)}
    covered = (results == MEAN_LEVELS).all(axis=-1).sum(axis=(1, 2))
    assert (covered.min(), covered.max()) == (4, 16)


@pytest.mark.parametrize("channels", [1, 3, 4])
def test_color_jitter_shifts_a_gray_by_up_to_32_levels(channels):
    gray = np.full((300, 4, 4, channels), 100, np.uint8)
    plain = Preprocessing((0.0,) * channels, (1 / 255,) * channels, color_jitter=True)
    results = np.round(jax.jit(plain.for_training)(gray, None, KEY))
    assert 68 <= results[..., :3].min() <= 70
    assert 130 <= results[..., :3].max() <= 132
    assert (results[..., 3:] == 100).all()
