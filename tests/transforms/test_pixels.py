"""What each transform does to the images, against Pillow, NumPy and its definition."""

import colorsys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from scipy import stats

import aajax
from aajax import transforms as T
from tests.transforms.samples import EVERY, KEY, POLICY, covered, draws, noise, rectangles

pytestmark = pytest.mark.usefixtures("quick_compilation")

IMAGES, FLOATS = noise(), noise(dtype=np.float32)


@pytest.mark.parametrize(("name", "resample"), [("crop", "BILINEAR"), ("bicubic crop", "BICUBIC")])
def test_a_crop_is_resized_as_pillow_does(name, resample):
    images, window = IMAGES // 2 + 64, draws(EVERY[name], IMAGES.shape)
    expected = [
        Image.fromarray(image[y : y + rows, x : x + columns]).resize(
            (12, 10), Image.Resampling[resample]
        )
        for image, (y, x, rows, columns) in zip(images, rectangles(window), strict=True)
    ]
    assert_allclose(np.int32(EVERY[name](images, KEY)), np.int32(expected), atol=1, rtol=0)


@pytest.mark.integration
def test_a_large_reduction_is_antialiased():
    image = noise((90, 70, 3))
    expected = Image.fromarray(image).resize((3, 2), Image.Resampling.BILINEAR)
    assert_allclose(np.int32(T.resize((2, 3))(image, KEY)), np.int32(expected), atol=1, rtol=0)


@pytest.mark.parametrize(
    ("dtype", "about", "expected"),
    [
        (np.uint16, {"value_range": (0, 1020)}, [0, 204, 1020]),
        (np.float32, {"value_range": (-1, 1)}, [-1, -0.6, 1]),
    ],
)
def test_the_fill_is_from_0_to_255_on_any_range(dtype, about, expected):
    pad = T.pad_and_crop(1, size=4, fill=(0, 51, 255), **about)
    assert_allclose(pad(np.zeros((2, 2, 3), dtype), KEY)[0, 0], expected, atol=1e-6)


@pytest.mark.parametrize(("bands", "last"), [({}, 0), ({"bands": 4}, 7)])
def test_padding_is_transparent_unless_the_fourth_channel_is_a_band(bands, last):
    pad = T.pad_and_crop(1, size=4, fill=7, **bands)
    assert pad(np.ones((2, 2, 4), np.uint8), KEY)[0, 0].tolist() == [7, 7, 7, last]


def test_jitter_leaves_alpha_alone_and_changes_a_fourth_band():
    images, halve = noise((2, 4, 6, 4)) & 0xFE, ((0.5, 0.5), 0, 0)
    assert_array_equal(T.color_jitter(*halve)(images, KEY), images // [2, 2, 2, 1])
    assert_array_equal(T.color_jitter(*halve, bands=4)(images, KEY), images // 2)


def test_jitter_keeps_every_bit_of_an_image_that_is_not_chosen():
    images, jitter = noise((400, 3, 4, 3), np.float32) * 1.1, T.color_jitter(probability=0.3)
    is_same = (np.asarray(jitter(images, KEY)) == images).all(axis=(1, 2, 3))
    assert_array_equal(is_same, draws(jitter, images.shape).amounts[:, 0] == 1)
    assert stats.binomtest(int(is_same.sum()), 400, 0.7).pvalue > 1e-3


def test_inception_jitter():
    def distort(image, brightness, saturation, hue, contrast):
        pixels = np.clip(image + brightness, 0, 1).reshape(-1, 3)
        h, s, v = np.array([colorsys.rgb_to_hsv(*pixel) for pixel in pixels]).T
        rgb = np.array(list(map(colorsys.hsv_to_rgb, (h + hue) % 1, np.fmin(s * saturation, 1), v)))
        return np.clip(rgb.mean(0) + contrast * (rgb - rgb.mean(0)), 0, 1).reshape(image.shape)

    jitter = T.inception_jitter()
    drawn = draws(jitter, FLOATS.shape)
    expected = [distort(image, *amounts) for image, amounts in zip(FLOATS, drawn, strict=True)]
    assert_allclose(jitter(FLOATS, KEY), expected, atol=1e-5)
    ranges = (-32 / 255, 64 / 255), (0.5, 1), (-0.2, 0.4), (0.5, 1)
    for values, (low, width) in zip(draws(jitter, (2000, 4, 4, 3)).T, ranges, strict=True):
        assert stats.kstest(values, stats.uniform(low, width).cdf).pvalue > 1e-3


def test_normalize_makes_gray_images_rgb():
    gray, mean, std = IMAGES[..., :1], np.array([0.2, 0.4, 0.6]), [0.1, 0.2, 0.5]
    result = T.normalize(mean, std, dtype=jnp.bfloat16)(gray, KEY)
    assert result.dtype == jnp.bfloat16
    assert_allclose(np.float32(result), (gray / 255 - mean) / std, rtol=2**-8, atol=1e-6)


@pytest.mark.parametrize(("dtype", "low", "high"), [(np.uint16, 100, 4095), (np.float32, -1, 1)])
def test_normalize_starts_from_the_value_range(dtype, low, high):
    images = (low + FLOATS * (high - low)).astype(dtype)
    result = T.normalize(0.4, 0.25, value_range=(low, high))(images, KEY)
    assert_allclose(result, ((images - low) / (high - low) - 0.4) / 0.25, atol=1e-5)


@pytest.mark.parametrize("mode", ["pixel", "rand", "const"])
def test_erase_changes_only_its_window(mode):
    erase, images = T.erase(0.4, mode=mode), FLOATS + 10
    result, inside = np.asarray(erase(images, KEY)), covered(draws(erase, images.shape).window)
    assert_array_equal(result != images, np.stack([inside] * 3, axis=-1))
    erased = [each[where] for each, where in zip(result, inside, strict=True) if where.any()]
    assert 0 < len(erased) < 8
    assert {len(np.unique(each, axis=0)) == 1 for each in erased} == {mode != "pixel"}
    assert len({tuple(each[0]) for each in erased}) == (1 if mode == "const" else len(erased))
    assert result[inside].any() == (mode != "const")


def noise_of_whole_images(erase, dtype):
    images = np.zeros((64, 40, 50, 3), dtype)
    drawn = draws(erase, images.shape)
    whole = type(drawn.window)(*np.full((64, 4), [0, 0, 40, 50]).T)
    return np.float64(erase.apply(images, drawn._replace(window=whole)))


def test_the_noise_is_standard_normal_and_uncorrelated():
    values = noise_of_whole_images(T.erase(1), np.float32)
    assert_allclose([values.mean(), values.var()], [0, 1], atol=0.005)
    assert stats.kstest(values.ravel(), "norm").statistic < 0.004
    assert abs(stats.kurtosis(values.ravel())) < 0.07
    for axis in range(4):
        for each in (values, values**2 - 1):
            assert abs(np.mean(each * np.roll(each, 1, axis)) / each.var()) < 0.006


@pytest.mark.parametrize(
    ("dtype", "low", "high"), [(np.uint8, 0, 255), (np.uint16, 0, 65535), (np.uint16, 100, 4095)]
)
def test_the_noise_of_integers_is_uniform_over_their_range(dtype, low, high):
    values = noise_of_whole_images(T.erase(1, value_range=(low, high)), dtype).ravel()
    assert (values.min(), values.max()) == (low, high)
    assert stats.kstest(values, stats.uniform(low, high - low).cdf).statistic < 0.007


def test_cutout_is_a_square_around_any_pixel():
    def square(y, x):
        canvas = np.ones((5 + 4, 7 + 4), np.uint8)
        canvas[y : y + 4, x : x + 4] = 0
        return canvas[2:-2, 2:-2].tobytes()

    result = np.asarray(T.cutout(4)(np.ones((3500, 5, 7, 1), np.uint8), KEY))
    found = [each.tobytes() for each in result]
    counts = [found.count(square(y, x)) for y in range(5) for x in range(7)]
    assert sum(counts) == 3500
    assert stats.chisquare(counts).pvalue > 1e-3


def test_a_policy_is_augment():
    options = {"fill": (1, 2, 3), "interpolation": "bilinear", "value_range": (-1, 1)}
    each, expected = T.policy(POLICY, **options), aajax.augment(FLOATS, POLICY, KEY, **options)
    assert_array_equal(each(FLOATS, KEY), expected)
    assert_array_equal(each.apply(FLOATS, each.draw(KEY, FLOATS.shape)), expected)


@pytest.mark.integration
def test_a_policy_can_be_an_argument_of_jit():
    step = jax.jit(lambda policy: T.chain(T.policy(policy))(IMAGES, KEY))
    assert_array_equal(step(POLICY), aajax.augment(IMAGES, POLICY, jax.random.fold_in(KEY, 0)))


def test_a_policy_is_loaded_by_name_or_from_a_file(tmp_path):
    POLICY.save(tmp_path / "policy.json")
    assert T.policy(tmp_path / "policy.json").policy == POLICY
    assert T.policy("rand-m9-mstd0.5-inc1").policy == aajax.load_policy("rand-m9-mstd0.5-inc1")
    assert T.augmix(4, width=2, depth=2).policy == aajax.load_policy("augmix-m4-w2-d2")
