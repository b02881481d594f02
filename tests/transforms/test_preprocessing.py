from functools import partial

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import aajax
from aajax.policy.operations import REGISTRY
from aajax.transforms.preprocessing import Preprocessing, unfit_operations
from tests.ops.samples import always, varied_images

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


def test_on_a_tpu_no_stage_gathers_or_scatters():
    stages = Preprocessing(MEAN, STD, True, 4, True, 3, 8, erase=0.5, mixup=1, cutmix=1, classes=5)
    batch = {"image": varied_images(6, 10, 10), "label": np.arange(6) % 5}
    traced = jax.jit(stages.for_training).trace(batch, None, KEY)
    program = traced.lower(lowering_platforms=("tpu",)).as_text()
    assert "stablehlo.gather" not in program
    assert "stablehlo.scatter" not in program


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


def test_gray_images_are_padded_with_the_first_mean_and_become_rgb():
    results = levels(np.full((50, 4, 4, 1), 200, np.uint8), pad=1, bands=1, cutout=1)
    colors = {tuple(color) for color in results.reshape(-1, 3)}
    assert colors == {(200,) * 3, (MEAN_LEVELS[0],) * 3, tuple(MEAN_LEVELS)}


@pytest.mark.parametrize(("dtype", "white"), [(np.uint16, 65535), (np.float32, 1)])
def test_dark_deep_images_are_padded_with_their_mean(dtype, white):
    mean = 120 / 65535
    images = np.full((50, 4, 4, 1), 130 * white / 65535, dtype)
    results = Preprocessing((mean,), (10 / 65535,), pad=2).for_training(images, None, KEY)
    assert set(np.round(np.asarray(results), 3).ravel()) == {0, 1}


def test_a_checkpoints_deviation_may_be_above_one():
    white = np.full((1, 2, 2, 3), 255, np.uint8)
    assert_allclose(Preprocessing((0.0,) * 3, (4.0,) * 3).standardize(white), 0.25, rtol=1e-6)


def test_the_mild_crop_keeps_from_half_of_the_area_to_all_of_it():
    y, x = np.indices((32, 32), np.uint8)
    results = levels(np.tile(8 * np.dstack([y, x, x]), (300, 1, 1, 1)), crop_size=32)
    height, width = (np.ptp(results[..., axis], axis=(1, 2)) / 8 + 1 for axis in (0, 1))
    area, aspect = height * width / 32**2, width / height
    assert (area.min(), area.max()) == pytest.approx((0.5, 1), abs=0.04)
    assert (aspect.min(), aspect.max()) == pytest.approx((3 / 4, 4 / 3), abs=0.06)


def test_erasing_changes_its_share_of_the_images_and_no_other_stages_draws():
    images = varied_images(400, 12, 12)
    is_changed = levels(images, flip=True, erase=0.25) != levels(images, flip=True)
    assert is_changed.any(axis=(1, 2, 3)).mean() == pytest.approx(0.25, abs=0.07)
    assert is_changed.mean(axis=(1, 2, 3)).max() < 0.45


@pytest.mark.parametrize(
    ("scale", "given", "blends"),
    [("paper", None, False), ("timm", None, True), ("timm", "nearest", False)],
)
def test_only_timms_scales_interpolate_by_default(scale, given, blends):
    policy = aajax.Policy.from_sub_policies([[("Rotate", 1.0, 5)]], scale)
    images = 255 * np.random.default_rng(0).integers(0, 2, (2, 8, 8, 3), np.uint8)
    values = set(levels(images, policy, interpolation=given).flat)
    assert bool(values - {0, 128, 255}) == blends


def test_the_registry_says_which_operations_need_color():
    expected = {name for name, each in REGISTRY.items() if getattr(each, "needs_color", False)}
    assert unfit_operations(REGISTRY, "uint8", 5).keys() == expected >= {"Temperature", "Tint"}
    assert not unfit_operations(REGISTRY, "uint8", None)
