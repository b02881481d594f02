"""Small inputs on which other libraries have given wrong pictures."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import aajax
from aajax.ops.blending import BLENDS, blend
from aajax.ops.geometry import WARPS, fixed_point, warp
from aajax.ops.tone import (
    autocontrast_table,
    equalize_table,
    histogram,
    look_up,
    posterize,
    solarize,
)
from aajax.policy.operations import PAPER_OPERATIONS
from tests.ops.samples import random_chains, varied_images

KEY = jax.random.key(0)


def rgb(levels):
    return jnp.repeat(jnp.asarray(levels, jnp.uint8)[..., None], 3, axis=-1)


def warped(image, name, value):
    coefficients = fixed_point(WARPS[name](value, *image.shape[:2]))
    return warp(image, jnp.array(coefficients), jnp.full(3, 128, jnp.uint8))


@pytest.mark.parametrize(
    ("levels", "factor", "expected"),
    [
        (np.full((32, 32), 100), 1.9, np.full((32, 32), 100)),
        ([[100, 100], [200, 200]], 0.5, [[125, 125], [175, 175]]),
    ],
)
def test_contrast_pivots_on_the_mean(levels, factor, expected):
    image = rgb(levels)
    assert_array_equal(blend(*BLENDS["Contrast"](image, image), factor), rgb(expected))


@pytest.mark.parametrize(
    ("threshold", "expected"),
    [(256, [0, 127, 128, 255]), (255, [0, 127, 128, 0]), (0, [255, 128, 127, 0])],
)
def test_solarize_at_the_ends_of_its_range(threshold, expected):
    assert_array_equal(solarize(rgb([[0, 127, 128, 255]]), jnp.float32(threshold)), rgb([expected]))


@pytest.mark.parametrize("scale", ["paper", "authors", "torchvision"])
def test_posterize_never_blacks_out(lowering, scale):
    image = rgb([[15, 16, 200, 255]])
    for magnitude in range(10):
        policy = aajax.Policy.from_sub_policies([[("Posterize", 1.0, magnitude)]], scale)
        assert aajax.augment(image, policy, KEY).any()
    assert_array_equal(posterize(image, jnp.float32(4)), rgb([[0, 16, 192, 240]]))


def test_autocontrast_leaves_constant_channels():
    def image(green):
        return jnp.array([[77] * 4, green, [0] * 4], jnp.uint8).T.reshape(2, 2, 3)

    before = image([10, 20, 30, 61])
    assert_array_equal(look_up(before, autocontrast_table(before)), image([0, 50, 100, 255]))


@pytest.mark.parametrize(
    "levels", [*(np.full((32, 32), v) for v in (0, 77, 255)), np.arange(100, 125).reshape(5, 5)]
)
def test_equalize_leaves_constant_and_tiny_images(levels):
    assert_array_equal(look_up(rgb(levels), equalize_table(histogram(rgb(levels)))), rgb(levels))


def test_translation_is_in_pixels_along_the_named_axis():
    image = rgb([range(10, 90, 10)] * 4)
    assert_array_equal(
        warped(image, "TranslateX", 2), rgb([[30, 40, 50, 60, 70, 80, 128, 128]] * 4)
    )


def test_shear_is_about_the_corner():
    filled = warped(rgb(np.full((10, 10), 255)), "ShearX", 0.3)[..., 0] == 128
    assert filled.sum(axis=1).tolist() == [0, 0, 1, 1, 1, 2, 2, 2, 3, 3]


@pytest.mark.parametrize("name", PAPER_OPERATIONS)
def test_grey_and_alpha(lowering, name):
    policy = aajax.Policy.from_sub_policies([[(name, 1.0, 9)]], operations=PAPER_OPERATIONS)
    grey, rgba = varied_images(2, 8, 8, 1), varied_images(2, 8, 8, 4)
    new_grey, new_rgba = (aajax.augment(images, policy, KEY) for images in (grey, rgba))
    assert (new_grey.shape, new_rgba.shape) == (grey.shape, rgba.shape)
    if name == "Color":
        assert_array_equal(new_grey, grey)
    alpha = rgba[..., 3:]
    moved = aajax.augment(alpha, policy, KEY, fill=0) if name in WARPS else alpha
    assert_array_equal(new_rgba[..., 3:], moved)


@pytest.mark.parametrize("value_range", [None, (0, 255), (-1, 1)])
def test_floats_give_the_picture_that_uint8_gives(value_range):
    ramps = np.tile(np.asarray(rgb(np.arange(256).reshape(16, 16))), (64, 1, 1, 1))
    low, high = value_range or (0, 1)
    floats = np.float32(low + ramps / 255 * (high - low))
    result = aajax.augment(floats, random_chains(), KEY, value_range=value_range)
    expected = aajax.augment(ramps, random_chains(), KEY)
    assert_allclose((result - low) / (high - low) * 255, expected, atol=1e-3)
