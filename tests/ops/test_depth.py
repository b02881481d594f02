"""16-bit and float images, and any number of bands."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage, stats

import aajax
from aajax.policy.operations import PAPER_OPERATIONS, REGISTRY
from tests import pillow_reference as pillow
from tests.ops.samples import (
    ALWAYS,
    IN_CI,
    WARPS,
    WHITE_BALANCE,
    always,
    backends,
    every_entry,
    random_chains,
    random_choices,
    varied_images,
)

pytestmark = pytest.mark.usefixtures("quick_compilation")

KEY = jax.random.key(0)
GEOMETRY = (*WARPS, "FlipX", "FlipY", "Shift")
ALL = (*PAPER_OPERATIONS, *WHITE_BALANCE, "SolarizeAdd", "Desaturate", "GaussianBlur")


@pytest.mark.parametrize(
    ("backend", "dtype", "bands"),
    [
        *backends(np.float32, 13, cpu=ALWAYS, cuda=IN_CI, tpu=IN_CI),
        *backends(np.uint16, 4, cpu=ALWAYS, cuda=IN_CI, tpu=IN_CI),
        *backends(np.uint8, 6, cpu=IN_CI, cuda=IN_CI, tpu=IN_CI),
        *backends(jnp.bfloat16, 2, cpu=IN_CI),
    ],
    indirect=["backend"],
)
def test_geometry_keeps_every_bit(backend, dtype, bands):
    """Pillow moves an image of each pixel's number, which tells where every value must go."""
    policy, shape = random_chains(operations=GEOMETRY), (60, 15, 17)
    choices = random_choices(policy, 60)
    numbers = np.broadcast_to(np.arange(1, 256, dtype=np.uint8).reshape(15, 17, 1), (*shape, 1))
    sources = pillow.replay(numbers, policy, choices, fill=0).reshape(60, -1, 1)
    white = np.iinfo(dtype).max if np.issubdtype(dtype, np.integer) else 0.0625
    images = (white * np.random.default_rng(0).random((*shape, bands))).astype(dtype)
    with_black = np.concatenate([0 * images[:, :1, 0], images.reshape(60, -1, bands)], axis=1)
    expected = np.take_along_axis(with_black.astype(dtype), sources, axis=1).reshape(images.shape)
    result = aajax.apply(images, policy, choices, fill=0, bands=bands)
    assert_array_equal(result, expected, strict=True)


@pytest.mark.parametrize(
    ("backend", "dtype", "white"),
    [
        *backends(np.float32, 1, cpu=ALWAYS, cuda=IN_CI, tpu=IN_CI),
        *backends(np.uint16, 65535, cpu=IN_CI, cuda=IN_CI),
    ],
    indirect=["backend"],
)
def test_whole_levels_stay_within_one_level_of_pillow(backend, dtype, white):
    policy, choices = every_entry(ALL, "torchvision")
    images = varied_images(len(choices.fired), 20, 27)
    deep = (images * (white / 255) + (white > 1) / 2).astype(dtype)
    result = np.asarray(aajax.apply(deep, policy, choices, value_range=(0, white))) * (255 / white)
    errors = np.abs(result - pillow.replay(images, policy, choices)).max(axis=(1, 2, 3))
    worst = dict(zip(ALL, errors.reshape(len(ALL), -1).max(axis=1), strict=True))
    assert {name: error for name, error in worst.items() if error > 1.002} == {}


def ideal(name, image, value):
    """Each operation's definition for an image from 0 to 1, in float64."""
    channels = image.shape[-1]
    gray = (image @ ([0.299, 0.587, 0.114] if channels == 3 else [1 / channels] * channels))[
        ..., None
    ]
    smooth, weights = image.copy(), np.array([[1, 1, 1], [1, 5, 1], [1, 1, 1]])[..., None] / 13
    smooth[1:-1, 1:-1] = ndimage.convolve(image, weights)[1:-1, 1:-1]
    starts = {"Color": gray, "Contrast": gray.mean(), "Brightness": 0, "Sharpness": smooth}
    if name in starts:
        return np.clip(starts[name] + value * (image - starts[name]), 0, 1)
    if name == "AutoContrast":
        return (image - image.min(axis=(0, 1))) / np.ptp(image, axis=(0, 1))
    if name == "Equalize":
        ranks = stats.rankdata(image.reshape(-1, channels), "min", axis=0) - 1
        return (ranks / ranks.max(axis=0)).reshape(image.shape)
    return 1 - image  # Invert, and Solarize from a threshold of 0


@pytest.mark.parametrize(
    ("backend", "bands"),
    [*backends(3, cpu=ALWAYS, cuda=IN_CI, tpu=IN_CI), *backends(4, cpu=IN_CI, cuda=IN_CI)],
    indirect=["backend"],
)
def test_color_operations_keep_the_levels_of_a_dark_image(backend, bands):
    names = (*pillow.ENHANCERS, "AutoContrast", "Equalize", "Invert", "Solarize")
    policy = aajax.Policy.from_sub_policies([[(name, 1.0, 0)] for name in names])
    choices = random_choices(policy, 8)._replace(sub_policy=np.arange(8, dtype=np.int32)[:, None])
    images = np.float32(np.random.default_rng(0).beta(2, 3, (8, 48, 64, bands)) / 16)
    results = aajax.apply(images, policy, choices, bands=bands)
    for name, image, result in zip(names, images, np.asarray(results), strict=True):
        tolerance = 0.004 if name == "Equalize" else 2e-6  # it interpolates within 256 bins
        assert_allclose(result, ideal(name, np.float64(image), 0.1), atol=tolerance, err_msg=name)
        assert len(np.unique(result)) > 3000


def test_rounding_noise_in_a_flat_image_is_not_stretched():
    policy = aajax.Policy.from_sub_policies(
        [[("Sharpness", 1.0, 9), (name, 1.0, 0)] for name in ("AutoContrast", "Equalize")]
    )
    flat = np.float32(np.linspace(0, 1, 100)[:, None, None, None] * np.ones((1, 8, 8, 3)))
    assert_allclose(aajax.apply(flat, policy, random_choices(policy, 100)), flat, atol=1e-5)


@pytest.mark.parametrize("dtype", [jnp.float16, jnp.bfloat16])
def test_half_floats_that_hold_levels_are_equalized_as_pillow_does(dtype):
    policy, images = always("Equalize"), varied_images(8, 20, 27)
    choices = random_choices(policy, 8)
    result = 255 * np.float32(aajax.apply((images / 255).astype(dtype), policy, choices))
    assert_allclose(result, pillow.replay(images, policy, choices), atol=0.51)


def test_uint8_bands_are_each_treated_as_a_gray_image():
    names = set(PAPER_OPERATIONS) - {"Color", "Contrast"}
    policy = random_chains(operations=sorted(names))
    images, choices = varied_images(100, 18, 20, 5), random_choices(policy, 100)
    each = [pillow.replay(band, policy, choices) for band in np.split(images, 5, axis=-1)]
    assert_array_equal(aajax.apply(images, policy, choices), np.concatenate(each, axis=-1))


def test_twelve_bits_have_their_own_white_and_fill():
    images = np.full((1, 2, 9, 1), 1000, np.uint16)
    policy = aajax.Policy.from_sub_policies([[("Invert", 1.0, 0), ("TranslateX", 1.0, 9)]])
    result = aajax.augment(images, policy, KEY, value_range=(0, 4095), fill=255)
    assert np.unique(result).tolist() == [3095, 4095]
    with pytest.raises(ValueError, match=r"values from 1000 to 1000.*\(0, 255\)"):
        aajax.augment(images, policy, KEY, value_range=(0, 255))


@pytest.mark.parametrize("name", REGISTRY)
def test_uint16_needs_a_range_wherever_the_result_depends_on_it(name):
    def needs_range(shape=(2, 6, 6, 3), entries=None, **options):
        batch = {"image": np.zeros(shape, np.uint16), **(entries or {})}
        try:
            jax.eval_shape(lambda: aajax.augment(batch, always(name, 9), KEY, **options))
        except ValueError as error:
            return str(error).startswith(f"{name} needs the values of black and white")
        return False

    copying = (
        "Identity",
        "FlipX",
        "FlipY",
        "Transpose",
        "Rotate90",
        "Shift",
        "Zoom",
        "ZoomIn",
        "ZoomOut",
        "SamplePairing",
    )
    assert needs_range() == (name not in copying)
    if name in (*WARPS, "Cutout"):
        assert not needs_range(fill=0, interpolation="bilinear")
        assert needs_range(fill=0, interpolation="bicubic") == (name in WARPS)
    if name in ("Transpose", "Rotate90"):
        assert needs_range((2, 6, 8, 3))
    if name in ("Shift", "Zoom", "ZoomIn", "ZoomOut"):
        assert needs_range(entries={"boxes": np.zeros((2, 1, 4))})


def test_a_fourth_channel_is_alpha_unless_it_is_called_a_band():
    images = np.zeros((1, 2, 2, 4), np.uint8)
    assert aajax.augment(images, always("Invert"), KEY)[0, 0, 0].tolist() == [255, 255, 255, 0]
    assert aajax.augment(images, always("Invert"), KEY, bands=4)[0, 0, 0].tolist() == [255] * 4


@pytest.mark.parametrize(
    "shape",
    [
        (8, 3, 32, 48),
        (8, 13, 64, 64),
        (8, 13, 48, 64),
        (2, 200, 9, 9),
        (128, 48, 32),
        (8, 13, 32, 20),
    ],
)
def test_shapes_that_look_channels_first_are_refused_unless_the_bands_are_given(shape):
    images = np.zeros(shape, np.uint8)
    with pytest.raises(ValueError, match=f"channels last.*`bands={shape[-1]}`"):
        aajax.augment(images, always("Invert"), KEY)
    given = jax.eval_shape(lambda: aajax.augment(images, always("Invert"), KEY, bands=shape[-1]))
    assert given.shape == shape
    with pytest.raises(ValueError, match="`bands=7` must be the length of the last axis"):
        aajax.augment(images, always("Invert"), KEY, bands=7)


@pytest.mark.parametrize("shape", [(2, 9, 9, 200), (2, 12, 20, 13), (64, 48, 13), (2, 5, 8, 2)])
def test_usual_shapes_of_many_bands_need_no_argument(shape):
    images = np.zeros(shape, np.float32)
    assert jax.eval_shape(lambda: aajax.augment(images, always("Invert"), KEY)).shape == shape


def test_an_operation_without_a_meaning_for_the_images_is_refused_by_name():
    with pytest.raises(ValueError, match=r"Tint needs gray or RGB images, not 13 bands"):
        aajax.augment(np.zeros((1, 16, 16, 13), np.uint8), always("Tint"), KEY)
    own = aajax.Operation("Negative", lambda image, _: ~image)
    with pytest.raises(ValueError, match=r"Negative takes only 8-bit.*on_floats"):
        aajax.augment(np.zeros((1, 4, 4, 1), np.uint16), always(own), KEY)


def test_a_users_operation_gets_floats_if_it_has_a_form_for_them():
    images = np.float32([[[0.3], [0.001]]])
    rounding = aajax.Operation("Negative", lambda image, _: ~image)
    exact = aajax.Operation("Negative", lambda image, _: ~image, on_floats=lambda x, _: 1 - x)
    assert_allclose(aajax.augment(images, always(exact), KEY), 1 - images, atol=1e-6)
    levels = 255 * aajax.augment(images, always(rounding), KEY).ravel()
    assert_allclose(levels, [178.5, 255], atol=0.501)
