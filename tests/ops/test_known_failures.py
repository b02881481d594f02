"""Small inputs on which other libraries have given wrong pictures."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import aajax
from aajax.ops import cpu_warps, gpu
from aajax.ops.indexing import take
from aajax.ops.kernels import blend, look_up
from aajax.ops.warps import Sampler, in_65536ths, positions_of
from aajax.policy.operations import PAPER_OPERATIONS, REGISTRY
from aajax.policy.operations.kinds import Indexing
from tests import pillow_reference as pillow
from tests.ops.samples import (
    WARPS,
    random_chains,
    random_choices,
    varied_images,
)

solarize, posterize = (jax.jit(REGISTRY[name].curve) for name in ("Solarize", "Posterize"))


def rgb(levels):
    return np.repeat(np.asarray(levels, np.uint8)[..., None], 3, axis=-1)


def run(images, policy, **options):
    count = len(images) if images.ndim == 4 else 1
    return aajax.apply(images, policy, random_choices(policy, count), **options)


def through_table(name, image):
    def mapped(image):
        return look_up(image, REGISTRY[name].table(gpu.histogram(image), 0, Indexing(None, take)))

    return jax.jit(mapped)(image)


def warped(image, name, value):
    precise = in_65536ths(REGISTRY[name].affine(value, *image.shape[:2]))
    coefficients = [int(np.floor(each + 0.5)) for each in precise]
    positions = positions_of(np.int32(coefficients), *image.shape[:2])
    sample = jax.jit(cpu_warps.sample_on_cpu, static_argnums=3)
    return sample(image, positions, np.full(3, 128, np.uint8), Sampler("nearest"))


@pytest.mark.parametrize(
    ("levels", "factor", "expected"),
    [
        (np.full((32, 32), 100), 1.9, np.full((32, 32), 100)),
        ([[100, 100], [200, 200]], 0.5, [[125, 125], [175, 175]]),
    ],
)
def test_contrast_pivots_on_the_mean(levels, factor, expected):
    image = rgb(levels)
    mean = jax.jit(REGISTRY["Contrast"].degenerate)(image)
    assert_array_equal(jax.jit(blend)(mean, image, factor), rgb(expected))


@pytest.mark.parametrize(
    ("threshold", "expected"),
    [(256, [0, 127, 128, 255]), (255, [0, 127, 128, 0]), (0, [255, 128, 127, 0])],
)
def test_solarize_at_the_ends_of_its_range(threshold, expected):
    assert_array_equal(solarize(rgb([[0, 127, 128, 255]]), jnp.float32(threshold)), rgb([expected]))


@pytest.mark.parametrize("scale", ["paper", "authors", "torchvision"])
def test_posterize_never_blacks_out(backend, scale):
    image = rgb([[15, 16, 200, 255]])
    for magnitude in range(10):
        policy = aajax.Policy.from_sub_policies([[("Posterize", 1.0, magnitude)]], scale)
        assert np.any(run(image, policy))
    assert_array_equal(posterize(image, jnp.float32(4)), rgb([[0, 16, 192, 240]]))


def test_autocontrast_leaves_constant_channels():
    def image(green):
        return np.uint8([[77] * 4, green, [0] * 4]).T.reshape(2, 2, 3)

    before = image([10, 20, 30, 61])
    assert_array_equal(through_table("AutoContrast", before), image([0, 50, 100, 255]))


@pytest.mark.parametrize(
    "levels", [*(np.full((32, 32), v) for v in (0, 77, 255)), np.arange(100, 125).reshape(5, 5)]
)
def test_equalize_leaves_constant_and_tiny_images(levels):
    assert_array_equal(through_table("Equalize", rgb(levels)), rgb(levels))


def test_translation_is_in_pixels_along_the_named_axis():
    image = rgb([range(10, 90, 10)] * 4)
    assert_array_equal(
        warped(image, "TranslateX", 2), rgb([[30, 40, 50, 60, 70, 80, 128, 128]] * 4)
    )


def test_shear_is_about_the_corner():
    filled = warped(rgb(np.full((10, 10), 255)), "ShearX", 0.3)[..., 0] == 128
    assert filled.sum(axis=1).tolist() == [0, 0, 1, 1, 1, 2, 2, 2, 3, 3]


@pytest.mark.parametrize("name", PAPER_OPERATIONS)
def test_gray_and_alpha(backend, name):
    # The shapes and scales are those of CHAINS, so the compiled programs are reused.
    rows = [[(name, 1.0, 9), (name, 0.0, 9)]] * 200
    paper, authors = (
        aajax.Policy.from_sub_policies(rows, scale, operations=PAPER_OPERATIONS)
        for scale in ("paper", "authors")
    )
    gray, rgba = varied_images(100, 28, 28, 1), varied_images(100, 20, 24, 4)
    new_gray, new_rgba = run(gray, paper), np.asarray(run(rgba, authors, fill=(1, 2, 3)))
    assert (new_gray.shape, new_rgba.shape) == (gray.shape, rgba.shape)
    if name == "Color":
        assert_array_equal(new_gray, gray)
    moved = rgba[..., 3:]
    if name in WARPS:
        moved = pillow.replay(moved, authors, random_choices(authors, 100), fill=0)
    assert_array_equal(new_rgba[..., 3:], moved)


@pytest.mark.parametrize("value_range", [None, (0, 255), (-1, 1)])
def test_floats_give_the_picture_that_uint8_gives(value_range):
    ramps = np.tile(np.asarray(rgb(np.arange(256).reshape(16, 16))), (64, 1, 1, 1))
    low, high = value_range or (0, 1)
    floats = np.float32(low + ramps / 255 * (high - low))
    policy = random_chains(operations=("TranslateX", "Solarize", "Brightness"), length=1)
    result = np.asarray(run(floats, policy, value_range=value_range))
    assert_allclose((result - low) / (high - low) * 255, run(ramps, policy), atol=1.001)
