"""Every dtype, any number of channels, single images, clips and empty batches."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from aajax import transforms as T
from tests.transforms.samples import (
    EVERY,
    HEIGHT,
    KEY,
    WIDTH,
    assert_same,
    batch_for,
    code_of,
    labeled,
    names,
    noise,
    with_range,
)

pytestmark = pytest.mark.usefixtures("quick_compilation")

IN_CI = pytest.mark.integration
DTYPES = np.uint8, np.uint16, np.float32, jnp.bfloat16
CHANNELS = (1, {}), (2, {}), (4, {}), (4, {"bands": 4}), (13, {})
UNMIXED = [name for name in EVERY if name not in ("mixup", "cutmix", "mosaic")]
COPYING = T.chain(
    T.pad_and_crop(2, mode="reflect"),
    T.flip(),
    T.flip(vertical=True),
    T.random_resized_crop(15, interpolation="nearest"),
    T.resize(17, interpolation="nearest"),
    T.center_crop((16, 14)),
)


@pytest.mark.parametrize("name", names(EVERY, always=["pad", "hue", "normalize"]))
def test_every_format_is_taken_and_keeps_its_dtype(name):
    for dtype, (channels, about) in zip([*DTYPES, np.float16], CHANNELS, strict=True):
        prepare = with_range(EVERY[name], dtype, **about)
        batch = labeled(noise((2, HEIGHT, WIDTH, channels), dtype))
        if name == "hue" and (channels == 2 or channels == 13 or about):
            with pytest.raises(ValueError, match=f"`hue` needs gray or RGB images, not {channels}"):
                jax.eval_shape(prepare, batch, KEY)
        else:
            images = jax.eval_shape(prepare, batch, KEY)["image"]
            assert images.dtype == (np.float32 if name == "normalize" else dtype)
            assert images.shape[-1] == channels


@pytest.mark.parametrize(
    ("platform", "dtype", "channels"),
    [
        ("cpu", np.uint16, 13),
        pytest.param("cpu", np.uint8, 1, marks=IN_CI),
        pytest.param("cpu", np.float32, 2, marks=IN_CI),
        pytest.param("cpu", jnp.bfloat16, 4, marks=IN_CI),
        pytest.param("tpu", np.uint16, 4, marks=IN_CI),
        pytest.param("tpu", np.float32, 13, marks=IN_CI),
        pytest.param("tpu", jnp.bfloat16, 1, marks=IN_CI),
    ],
)
def test_geometry_keeps_every_bit(platform, dtype, channels):
    shape, bits = (4, HEIGHT, WIDTH, channels), f"u{np.dtype(dtype).itemsize}"
    images = noise(shape, dtype)
    if jnp.issubdtype(dtype, jnp.floating):
        images = ((np.float64(images) - 0.5) ** 9 * 1e9).astype(dtype)
        images[:, ::2, ::3] = -0.0
    places = np.arange(np.prod(shape[:-1]), dtype=np.int32).reshape(shape[:-1])
    with code_of(platform):
        result = jax.device_get(COPYING({"image": images, "mask": places}, KEY))
    assert_array_equal(
        result["image"].view(bits), images.view(bits).reshape(-1, channels)[result["mask"]]
    )


@IN_CI
@pytest.mark.parametrize("dtype", [np.uint16, np.float32])
@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
def test_resizing_to_the_same_size_changes_nothing(interpolation, dtype):
    images = noise(dtype=dtype)
    resize = with_range(T.resize(HEIGHT, interpolation=interpolation), dtype)
    assert_array_equal(resize(images, KEY), images)


@IN_CI
@pytest.mark.parametrize("name", ["crop", "bicubic crop", "hue", "inception", "normalize", "mixup"])
@pytest.mark.parametrize(
    ("dtype", "white", "error"), [(np.uint16, 65535, 1e-5), (jnp.bfloat16, 1, 2**-8)]
)
def test_a_deep_image_is_rounded_only_to_its_own_dtype(name, dtype, white, error):
    images = noise(dtype=dtype)
    floats = np.float32(np.float64(images) / white)
    result, expected = (
        with_range(EVERY[name], each.dtype)(labeled(each), KEY)["image"]
        for each in (images, floats)
    )
    if name != "normalize" and dtype == np.uint16:
        result, expected = np.float64(result) / white, np.clip(expected, 0, 1)
    assert_allclose(np.float64(result), expected, atol=error)


NEED_A_RANGE = {
    "bicubic crop",
    "zoom",
    "policy",
    "jitter",
    "hue",
    "inception",
    "normalize",
    "erase",
}


@pytest.mark.parametrize("name", [*EVERY, "gray padding", "bicubic resize"])
def test_uint16_needs_a_range_wherever_the_result_depends_on_it(name):
    others = {
        "gray padding": T.pad_and_crop(fill=128),
        "bicubic resize": T.resize(9, interpolation="bicubic"),
    }
    call = partial(jax.eval_shape, (EVERY | others)[name], labeled(noise(dtype=np.uint16)), KEY)
    if name in {*NEED_A_RANGE, *others}:
        with pytest.raises(ValueError, match=r"black and white in uint16.*`value_range="):
            call()
    else:
        assert call()["image"].dtype == np.uint16


def test_bicubic_resizing_keeps_twelve_bits_within_their_range():
    edge = np.uint16([[[0], [0], [4095], [4095]]])
    assert T.resize((1, 9), interpolation="bicubic", value_range=(0, 4095))(edge).max() == 4095


@IN_CI
@pytest.mark.parametrize("name", ["crop", "pad", "normalize", "cutout", "mixup", "cutmix"])
def test_every_band_is_treated_as_a_gray_image(name):
    images = noise((2, HEIGHT, WIDTH, 13), np.float32)
    result = EVERY[name](labeled(images), KEY)["image"]
    for band in (0, 3, 12):
        alone = EVERY[name](labeled(images[..., band, None]), KEY)["image"]
        assert_allclose(result[..., band, None], alone, atol=1e-6)


@pytest.mark.parametrize("channels", [2, pytest.param(13, marks=IN_CI)])
def test_the_gray_of_other_bands_is_their_mean(channels):
    images = noise((2, HEIGHT, WIDTH, channels), np.float32)
    result = T.color_jitter(0, 0, (0.25, 0.25))(images, KEY)
    assert_allclose(result, 0.25 * images + 0.75 * images.mean(-1, keepdims=True), atol=1e-6)


@pytest.mark.parametrize("name", names(UNMIXED, always=["flip"]))
def test_one_image_is_a_batch_of_one(name):
    batch = batch_for(name, noise((1, HEIGHT, WIDTH, 3)))
    result = EVERY[name]({key: value[0] for key, value in batch.items()}, KEY)
    assert_same(result, {key: value[0] for key, value in EVERY[name](batch, KEY).items()})


def test_a_choice_for_one_image():
    image, choice = noise((4, 6, 3)), T.choice(T.chain(), T.flip(1))
    results = {np.asarray(choice(image, key)).tobytes() for key in jax.random.split(KEY, 8)}
    assert results == {image.tobytes(), image[:, ::-1].tobytes()}


@pytest.mark.parametrize("name", names(EVERY, always=["cutmix"]))
def test_all_frames_of_a_clip_get_the_same_draw(name):
    batch = batch_for(name, noise((8, 2, HEIGHT, WIDTH, 3)))

    def frame(batch, index):
        return {key: value if key == "label" else value[:, index] for key, value in batch.items()}

    result = jax.device_get(EVERY[name](batch, KEY))
    for index in range(2):
        assert_same(frame(result, index), EVERY[name](frame(batch, index), KEY), levels=1)


@pytest.mark.parametrize("name", names(EVERY, always=["crop", "mixup"]))
def test_an_empty_batch(name):
    batch = batch_for(name, noise())
    result = EVERY[name](batch_for(name, batch["image"][:0]), KEY)
    for key, value in jax.eval_shape(EVERY[name], batch, KEY).items():
        assert (result[key].shape, result[key].dtype) == ((0, *value.shape[1:]), value.dtype)


@IN_CI
def test_an_image_of_one_pixel():
    batch, size = labeled(noise((2, 1, 1, 3))), (2, 3)
    prepare = T.chain(T.erase(1), T.pad_and_crop(2, mode="reflect"), T.random_resized_crop(size))
    assert_array_equal(prepare(batch, KEY)["image"], np.broadcast_to(batch["image"], (2, *size, 3)))
