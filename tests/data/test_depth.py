"""Images with more than 8 bits, or with other bands than RGB, from arrays and from files."""

import contextlib
import io
from random import Random
from types import SimpleNamespace

import imagecodecs
import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps

from aajax.data.batches.crops import CROPS
from aajax.data.batches.reduced import search_data
from aajax.data.batches.stream import (
    channel_statistics,
    evaluation_batches,
    fingerprint,
    train_batches,
)
from aajax.data.decoding import files
from aajax.data.decoding.measurement import Measurement
from aajax.data.decoding.picture import to_array, to_picture
from aajax.data.decoding.pixels import UnreadableImageError
from aajax.data.decoding.samples import read_samples, samples_of_image
from aajax.data.decoding.scale import EIGHT_BITS, PixelScale, scale_of_values
from aajax.data.load import load_dataset
from aajax.data.sources import tfds
from aajax.errors import InputError
from tests.data.images import banded_tiff, deep_png, encode, noise, tiff, twelve_bit_tiff, write
from tests.data.tables import write_table
from tests.data.test_properties import damaged

LABELS = np.arange(20) % 2
RAMP = np.arange(4096, dtype=np.uint16).reshape(64, 64, 1)
TWELVE_BITS = PixelScale("uint16", (0, 4095))


def values(*shape, top=4096, seed=0):
    return np.random.default_rng(seed).integers(0, top, shape).astype(np.uint16)


def folder(root, *contents, suffix="png"):
    for number, content in enumerate(contents):
        write(root, f"test/only/{number:03}.{suffix}", content=content)
    return root


def stored(pixels, scale):
    """Undoes the scale, in float64."""
    low, high = scale.limits
    white = 1 if pixels.dtype == np.float32 else np.iinfo(pixels.dtype).max
    return low + pixels.astype(float) / white * (high - low)


NORMAL = np.random.default_rng(0).normal(size=(20, 6, 7, 3))
ARRAYS = {
    "13 bands": (values(20, 16, 16, 13, top=11000), "uint16", (0, 16383), 13),
    "CT": (values(20, 30, 30, 1).astype(np.int16) - 1024, "uint16", (-1024, 3071), None),
    "thermal": (values(20, 6, 7, 1, top=300) + 29000, "uint16", (29000, 29299), None),
    "radar": (np.abs(NORMAL[..., :2]).astype("f4"), "float32", (0, 4), 2),
    "z-scores": (NORMAL, "float32", (NORMAL.min(), NORMAL.max()), None),
    "dark floats": (values(20, 6, 7, 4) / 65536, "float32", (0, 0.0625), 4),
    "up to 1.0000001": (values(20, 30, 30, 3) / 4094.9996, "float32", (0, 1), None),
    "counts": (values(20, 6, 7, 3).astype(np.int64) * 100, "float32", (0, 2**19 - 1), None),
    "8 bits in 16": (values(20, 6, 7, 3, top=256) * 257, "uint8", (0, 65535), None),
}


@pytest.mark.parametrize("name", ARRAYS)
def test_arrays_keep_every_level(tmp_path, name):
    images, dtype, limits, bands = ARRAYS[name]
    np.savez(tmp_path / "a.npz", images=images, labels=LABELS)
    dataset = load_dataset(tmp_path / "a.npz")
    assert (dataset.scale, dataset.bands) == (PixelScale(dtype, limits), bands)
    assert fingerprint(dataset) == fingerprint(load_dataset((images, LABELS)))
    pixels = dataset.train.read().images
    assert (pixels.dtype, len(np.unique(pixels))) == (dtype, len(np.unique(images)))
    error = np.ptp(limits) * (0.51 / 65535 if dtype == "uint16" else 2e-7)
    np.testing.assert_allclose(stored(pixels, dataset.scale), images, atol=error, rtol=0)
    np.testing.assert_array_equal(dataset.train.image(3), pixels[3], strict=True)
    assert search_data(dataset, 8, 5).train.images.dtype == dtype


def test_all_splits_share_one_scale():
    bright, dark = values(20, 6, 7, 3), values(20, 6, 7, 3, top=700, seed=1)
    dark[0, 0, 0] = bright[0, 0, 0] = 600
    dataset = load_dataset({"train": (bright, LABELS), "test": (dark, LABELS)})
    assert (
        dataset.test.image(0)[0, 0, 0]
        == dataset.train.image(0)[0, 0, 0]
        == round(600 * 65535 / 4095)
    )
    joined = (dataset.train + dataset.test).read().images
    np.testing.assert_array_equal(joined[20:], dataset.test.read().images, strict=True)


def test_floats_from_0_to_1_go_with_a_split_of_bytes():
    floats, levels = values(20, 6, 7, 3) / 4095, values(20, 6, 7, 3, top=256).astype(np.uint8)
    dataset = load_dataset({"train": (floats, LABELS), "test": (levels, LABELS)})
    np.testing.assert_allclose(dataset.train.read().images, floats, atol=1e-7)
    np.testing.assert_allclose(dataset.test.read().images, levels / 255, atol=1e-7)


LEVELS = values(20, 6, 7, 3, top=256)
FINE = (values(20, 6, 7, 3) / 4095).astype("f4")
TRAINED_ON = {"0..1": FINE, "0..255": FINE * 255, "times 257": LEVELS * 257}
GIVEN = {
    "0..1": LEVELS / 255,
    "0..255": LEVELS * np.float32(0.9999),
    "uint8": LEVELS.astype(np.uint8),
    "int64": LEVELS.astype(np.int64),
}


def scale_of(images):
    return load_dataset((images, LABELS)).scale


@pytest.mark.parametrize("given", GIVEN)
@pytest.mark.parametrize("trained_on", TRAINED_ON)
def test_a_models_scale_takes_arrays_in_any_usual_range(trained_on, given):
    scale = scale_of(own := TRAINED_ON[trained_on])
    for others in ({}, {"train": (own, LABELS)}):
        test = load_dataset({**others, "test": (GIVEN[given], LABELS)}, scale=scale).test
        pixels = test.read().images
        levels = pixels if pixels.dtype == np.uint8 else pixels * 255
        np.testing.assert_allclose(levels, LEVELS, atol=0.03)


def test_bytes_get_the_brightness_that_a_model_of_dark_floats_knows(tmp_path):
    scale, dark = scale_of(FINE * 100), noise(0) // 3
    from_file = load_dataset(folder(tmp_path, encode(dark)), scale=scale).test.image(0)
    np.testing.assert_allclose(from_file, dark / 128, atol=1e-6)


def test_a_hot_spot_does_not_make_fractions_another_range():
    hot = FINE.copy()
    hot[0, 0, 0] = 200, 150, 90
    found = load_dataset((FINE, LABELS), scale=scale_of(hot)).train.read().images
    np.testing.assert_allclose(found, FINE / 255, atol=1e-7)


@pytest.mark.parametrize(
    ("trained_on", "given"),
    [(FINE * 3000, FINE), (values(20, 6, 7, 3), GIVEN["int64"]), (NORMAL, GIVEN["uint8"])],
)
def test_arrays_that_cannot_be_put_on_a_models_scale_are_refused(trained_on, given):
    with pytest.raises(InputError, match="but the model's scale is"):
        load_dataset((given, LABELS), scale=scale_of(trained_on))


def test_files_that_cannot_be_put_on_a_models_scale_are_refused(tmp_path):
    floats = folder(tmp_path / "a", banded_tiff(FINE[0], "rgb"))
    with pytest.raises(InputError, match="the model's scale is 0 to 255"):
        load_dataset(floats, scale=scale_of(FINE * 255))
    with pytest.raises(InputError, match=r"000.png has 8 bits.* the model's scale is -"):
        load_dataset(folder(tmp_path / "b", encode(noise(0))), scale=scale_of(NORMAL))
    mixed = folder(tmp_path / "c", encode(noise(0)), banded_tiff(NORMAL[0].astype("f4"), "rgb"))
    found = load_dataset(tmp_path / "b", scale=load_dataset(mixed).scale).test.image(0)
    np.testing.assert_allclose(found, noise(0) / 255, atol=1e-6)


@given(st.lists(st.floats(-1e29, 1e29) | st.integers(-70000, 70000), min_size=1, max_size=5))
def test_any_values_get_a_scale_that_keeps_their_order(numbers):
    array = np.sort(np.array(numbers, np.float32))
    scale = scale_of_values(Measurement.of(array))
    pixels = scale.convert(array[None, :, None]).ravel()
    assert np.isfinite(pixels).all()
    assert (np.diff(pixels[~np.isin(array, scale.markers)].astype(float)) >= 0).all()


def test_bands_settles_where_the_channels_are():
    first = values(20, 13, 8, 8)
    with pytest.raises(InputError, match=r"looks channels-first.*`bands=13` or `bands=8`"):
        load_dataset((first, LABELS))
    expected = load_dataset((first.transpose(0, 2, 3, 1), LABELS))
    assert fingerprint(load_dataset((first, LABELS), bands=13)) == fingerprint(expected)
    assert load_dataset((first, LABELS), bands=8).image_shape == (13, 8)
    assert load_dataset((values(20, 9, 9, 200), LABELS)).channels == 200
    with pytest.raises(InputError, match="number of bands is not 5"):
        load_dataset((first, LABELS), bands=5)


def test_four_8_bit_channels_of_arrays_need_bands_or_a_models_scale():
    four = values(20, 6, 7, 4, top=256).astype(np.uint8)
    with pytest.raises(InputError, match=r"`bands=3` if the fourth is alpha, or `bands=4`"):
        load_dataset((four, LABELS))
    options = {"bands": 3}, {"bands": 4}, {"scale": EIGHT_BITS}, {"scale": EIGHT_BITS, "bands": 4}
    found = [load_dataset((four, LABELS), **each) for each in options]
    assert [dataset.bands for dataset in found] == [None, 4, None, 4]
    for dataset in found:
        np.testing.assert_array_equal(dataset.train.read().images, four, strict=True)


@pytest.mark.parametrize(("own", "other"), [(65536, 4096), (4096, 65536), (4096, 256)])
def test_another_bit_depth_is_refused_in_both_directions(tmp_path, own, other):
    scale, images = scale_of(values(20, 6, 7, 3, top=own)), values(20, 6, 7, 3, top=other)
    for data in (images, LABELS), folder(tmp_path, *map(deep_png, images[:3])):
        with pytest.raises(InputError, match=f"the model's scale is 0 to {own - 1}"):
            load_dataset(data, scale=scale)


@pytest.mark.parametrize(("own", "other"), [(16, 14), (14, 16), (12, 10), (10, 12)])
def test_two_bits_more_or_less_are_refused_for_a_set_of_images(own, other):
    dim = (values(20, 6, 7, 3) / 4096) ** 4
    scale, images = scale_of(np.floor(dim * 2**own)), np.floor(dim * 2**other)
    with pytest.raises(InputError, match=f"the model's scale is 0 to {2**own - 1}"):
        load_dataset((images, LABELS), scale=scale)
    for factor in 0.5, 1.5:
        assert load_dataset((np.floor(dim * 2**own * factor), LABELS), scale=scale).scale == scale


@pytest.mark.parametrize(("own", "dark"), [(4096, 200), (65536, 3000), (65536, 40)])
def test_dark_images_alone_fit_a_model_that_was_trained_on_such_images(tmp_path, own, dark):
    images = values(20, 6, 7, 3, top=own)
    images[::2] %= dark
    others = values(20, 6, 7, 3, top=dark, seed=1)
    for scale in (
        scale_of(images),
        load_dataset(folder(tmp_path / "a", *map(deep_png, images))).scale,
    ):
        for data in (others, LABELS), folder(tmp_path / "b", deep_png(others[0])):
            assert load_dataset(data, scale=scale).scale.limits == (0, own - 1)
        with pytest.raises(InputError, match="far darker than its training images"):
            load_dataset(folder(tmp_path / "c", *map(deep_png, images >> 4)), scale=scale)


def test_a_hot_spot_in_training_does_not_make_other_images_too_dark():
    images = values(20, 6, 7, 3)
    hot = images.copy()
    hot[0, 0, 0] = 65535, 50000, 30000
    assert load_dataset((images, LABELS), scale=scale_of(hot)).scale.limits == (0, 65535)


def test_files_that_use_12_of_16_bits_keep_all_levels_on_one_scale(tmp_path):
    dataset = load_dataset(folder(tmp_path, deep_png(RAMP), deep_png(RAMP // 8)))
    assert (dataset.scale, dataset.channels) == (TWELVE_BITS, 3)
    assert "from 0 (black) to 4095 (white)" in dataset.notes[0]
    images = next(evaluation_batches(dataset.test, 2, image_size=64)).images
    expected = np.rint(np.stack([RAMP, RAMP // 8]) * (65535 / 4095)).repeat(3, axis=3)
    np.testing.assert_allclose(images, expected, atol=1)
    assert len(np.unique(images[0])) == 4096


def gray_tiff(pixels, mask=None, *, bigtiff=False, byteorder="<", **options):
    with tifffile.TiffWriter(file := io.BytesIO(), bigtiff=bigtiff, byteorder=byteorder) as writer:
        writer.write(pixels[..., 0], metadata=None, **options)
        if mask is not None:
            writer.write(mask[..., 0], metadata=None, photometric="mask", subfiletype=4)
    return file.getvalue()


RGB, GRAY = values(9, 11, 3), values(9, 11, 1)
OPAQUE = np.full((9, 11, 1), 65535, np.uint16)
FILES = {
    "png": (deep_png(RGB), RGB),
    "png with alpha": (deep_png(np.dstack([RGB, OPAQUE])), RGB),
    "gray png with alpha": (deep_png(np.dstack([RGB[..., 0], OPAQUE])), RGB[..., :1]),
    "tiff": (banded_tiff(RGB, "rgb"), RGB),
    "big-endian": (banded_tiff(RGB, "rgb", byteorder=">", rowsperstrip=2), RGB),
    "deflate": (banded_tiff(RGB, "rgb", compression="zlib", predictor=True, byteorder=">"), RGB),
    "planar": (banded_tiff(RGB, "rgb", "separate"), RGB),
    "12 of 16": (tiff(11, 9, 16, RGB.astype("<u2").tobytes(), t262=2, t277=3, t281=4095), RGB),
    "12 bits": (twelve_bit_tiff(RGB[:8, :8, 0]), RGB[:8, :8, :1]),
    "floats": (banded_tiff(RGB.astype("f4") / 2048, "rgb"), RGB / 2048),
    "doubles": (tiff(11, 9, 64, (RGB[..., 0] / 7).tobytes(), t339=3), RGB[..., :1] / 7),
    "signed": (tiff(11, 9, 16, (RGB[..., 0] - 999).tobytes(), t339=2), RGB[..., :1] - 999.0),
    "2 bands": (banded_tiff(RGB[..., :2]), RGB[..., :2]),
    "13 bands": (banded_tiff(values(9, 11, 13), compression="zlib"), values(9, 11, 13)),
    "13 planes": (banded_tiff(values(9, 11, 13), planarconfig="separate"), values(9, 11, 13)),
    "infrared": (banded_tiff(values(9, 11, 4), "rgb", extrasamples=[0]), values(9, 11, 4)),
    "big-endian int32": (gray_tiff(GRAY.astype("i4"), byteorder=">", compression="zlib"), GRAY),
    "big-endian float": (gray_tiff(GRAY.astype("f4"), byteorder=">", compression="zlib"), GRAY),
    "big-endian BigTIFF": (gray_tiff(GRAY, byteorder=">", bigtiff=True), GRAY),
    "one plane": (tiff(11, 9, 16, GRAY.astype("<u2").tobytes(), t284=2), GRAY),
    "lzw": (gray_tiff(GRAY.astype("i2") - 999, compression="lzw"), GRAY - 999.0),
    "mask page": (gray_tiff(GRAY.astype("i2") - 999, mask=GRAY > 9), GRAY - 999.0),
    "ppm": (b"P6 11 9 65535\n" + RGB.astype(">u2").tobytes(), RGB),
    "12-bit ppm": (b"P6 11 9 4095\n" + RGB.astype(">u2").tobytes(), RGB),
    "plain ppm": (b"P3 11 9 65535\n" + " ".join(map(str, RGB.flat)).encode(), RGB),
    "jpeg 2000": (imagecodecs.jpeg2k_encode(RGB, level=0), RGB),
    "12-bit jpeg 2000": (imagecodecs.jpeg2k_encode(RGB, level=0, bitspersample=12), RGB),
    "avif": (imagecodecs.avif_encode(RGB, level=100, bitspersample=12, speed=10), RGB),
    "gray avif": (imagecodecs.avif_encode(GRAY, level=100, bitspersample=12, speed=10), GRAY),
    "20-bit jpeg 2000": (
        imagecodecs.jpeg2k_encode(GRAY.astype("u4"), level=0, bitspersample=20),
        GRAY,
    ),
}


@pytest.mark.parametrize("name", FILES)
def test_files_keep_every_level_and_band(tmp_path, name):
    content, expected = FILES[name]
    dataset = load_dataset(folder(tmp_path, content))
    expected = expected.repeat(3, axis=2) if expected.shape[2] == 1 else expected
    assert (*dataset.image_shape, dataset.channels) == expected.shape
    found = stored(dataset.test.image(0), dataset.scale)
    np.testing.assert_allclose(found, expected, atol=np.ptp(expected) * 1e-5)


@pytest.mark.parametrize("name", ["png", "12 of 16", "big-endian int32", "ppm", "gray avif"])
def test_an_image_that_pillow_has_opened_keeps_the_values_of_its_file(name):
    content, expected = FILES[name]
    found = samples_of_image(Image.open(io.BytesIO(content)), 3).values
    np.testing.assert_array_equal(found, expected)


def test_a_damaged_image_that_pillow_has_opened_is_unreadable():
    with pytest.raises(UnreadableImageError, match="truncated"):
        samples_of_image(Image.open(io.BytesIO(encode(noise(0))[:99])), 3)


BYTES = (GRAY // 16).astype(np.uint8)


@pytest.mark.parametrize(
    "content",
    [
        gray_tiff(BYTES, byteorder=">", bigtiff=True),
        gray_tiff(BYTES, mask=GRAY > 9),
        tiff(11, 9, 8, BYTES.tobytes(), t284=2),
    ],
    ids=["big-endian BigTIFF", "mask page", "one plane"],
)
def test_unusual_8_bit_tiffs_are_read(tmp_path, content):
    found = load_dataset(folder(tmp_path, content)).test.image(0)
    np.testing.assert_array_equal(found, BYTES.repeat(3, axis=2), strict=True)


@pytest.mark.parametrize("name", ["png", "ppm", "12-bit ppm", "jpeg 2000", "avif", "gray avif"])
def test_a_model_of_8_bits_gets_deep_colors_as_pillow_reads_them(tmp_path, name):
    content = FILES[name][0]
    found = load_dataset(folder(tmp_path, content), scale=EIGHT_BITS).test.image(0)
    np.testing.assert_array_equal(found, Image.open(io.BytesIO(content)).convert("RGB"))


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("planes", ["contig", "separate"])
def test_deep_tiffs_are_turned_as_pillow_turns_others(orientation, planes):
    image = Image.fromarray(small := noise(0, 3, 5))
    image.getexif()[274] = orientation
    tags = [(274, "H", 1, orientation)]
    content = banded_tiff(small.astype(np.uint16), "rgb", planes, extratags=tags)
    found = read_samples(io.BytesIO(content)).values
    np.testing.assert_array_equal(found, ImageOps.exif_transpose(image))


def test_transparency_is_white_on_the_datasets_scale(tmp_path):
    alpha = OPAQUE * (np.arange(11) > 2)[:, None].astype(np.uint16)
    dataset = load_dataset(folder(tmp_path, deep_png(np.dstack([RGB, alpha]))))
    found = stored(dataset.test.image(0), dataset.scale)
    np.testing.assert_allclose(found, np.where(alpha, RGB, 4095), atol=0.04)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("save", [imagecodecs.png_encode, lambda four: banded_tiff(four, "rgb")])
def test_a_band_that_a_file_calls_alpha_needs_bands(tmp_path, dtype, save):
    four = values(9, 11, 4, top=256 if dtype == np.uint8 else 4096).astype(dtype)
    with pytest.raises(InputError, match=r"`bands=4` if it is a band.* `bands=3`"):
        load_dataset(folder(tmp_path, save(four)))
    dataset = load_dataset(tmp_path, bands=4)
    np.testing.assert_array_equal(dataset.test.image(0), dataset.scale.convert(four), strict=True)
    assert load_dataset(tmp_path, scale=dataset.scale).channels == 3


@pytest.mark.parametrize("factor", [255, -3])
def test_floats_outside_the_range_of_alpha_need_bands(tmp_path, factor):
    four = (values(9, 11, 4) / 4096 * factor).astype("f4")
    with pytest.raises(InputError, match="`bands=4` if it is a band"):
        load_dataset(folder(tmp_path, banded_tiff(four, "rgb")))


@pytest.mark.parametrize("scale", [None, TWELVE_BITS])
def test_deep_images_from_tfds_are_refused(monkeypatch, scale):
    monkeypatch.setattr(tfds, "TfdsSource", lambda *_: SimpleNamespace(dtype=np.dtype(np.uint16)))
    with pytest.raises(InputError, match="scans has uint16 images"):
        load_dataset("tfds:scans", scale=scale)


def test_8_bit_images_from_tfds_must_fit_a_models_scale(monkeypatch):
    monkeypatch.setattr(tfds, "TfdsSource", lambda *_: SimpleNamespace(dtype=np.dtype(np.uint8)))
    with pytest.raises(InputError, match=r"photos has 8 bits .* the model's scale is -"):
        load_dataset("tfds:photos", scale=scale_of(NORMAL))


def test_a_fourth_band_of_8_bit_files_is_left_out_only_on_request(tmp_path):
    four = values(9, 11, 4, top=256).astype(np.uint8)
    content = banded_tiff(four, "rgb", extrasamples=[0])
    dataset = load_dataset(folder(tmp_path / "b", content))
    assert (dataset.bands, dataset.scale) == (4, EIGHT_BITS)
    np.testing.assert_array_equal(dataset.test.image(0), four, strict=True)
    mixed = folder(tmp_path / "c", content, encode(noise(0)), encode(noise(1)))
    np.testing.assert_array_equal(load_dataset(mixed, bands=3).test.image(0), four[..., :3])
    with pytest.raises(InputError, match=r"001.png \(it has 3 bands, not 4"):
        load_dataset(mixed, bands=4)


FOUR = values(16, 16, 4, top=256).astype(np.uint8)
ALPHAS = {
    "nearly opaque": 252 + FOUR[..., 3] % 4,
    "a fade": np.tile(np.linspace(1, 255, 16), (16, 1)).astype(np.uint8),
    "half transparent": np.full((16, 16), 128, np.uint8),
}


@pytest.mark.parametrize("name", ALPHAS)
def test_soft_alpha_is_alpha(tmp_path, name):
    rgba = np.dstack([FOUR[..., :3], ALPHAS[name]])
    white = Image.new("RGBA", (16, 16), "white")
    expected = Image.alpha_composite(white, Image.fromarray(rgba)).convert("RGB")
    folder(tmp_path, encode(rgba))
    alone = load_dataset(tmp_path, bands=None if name == "nearly opaque" else 3)
    np.testing.assert_array_equal(alone.test.image(0), expected)
    among_photos = load_dataset(folder(tmp_path, encode(rgba), encode(noise(0), "JPEG")))
    np.testing.assert_array_equal(among_photos.test.image(0), expected)


@pytest.mark.parametrize(
    ("content", "channels"),
    [(encode(noise(0), "JPEG"), 3), (banded_tiff(FOUR, "rgb", extrasamples=[0]), 4)],
)
def test_missing_files_do_not_decide_on_bands(tmp_path, content, channels):
    for number in range(20):
        write(tmp_path, f"{number}.img", content=content)
    rows = [(f"{number}.img", "ab"[number % 2]) for number in range(60)]
    write_table(tmp_path, [("file", "label"), *rows])
    dataset = load_dataset(tmp_path / "labels.csv", skip_unreadable=True)
    assert (dataset.channels, len(dataset.train)) == (channels, 20)


@pytest.mark.parametrize("inspected", [1, 100])
def test_rgb_with_more_channels_is_color_beside_photos(tmp_path, monkeypatch, inspected):
    monkeypatch.setattr(files, "MAX_INSPECTED_FILES", inspected)
    monkeypatch.setattr(files, "SAMPLED_FILES", 1)
    photos = [encode(noise(seed, 16, 16)) for seed in range(3)]
    rgbx = banded_tiff(FOUR, "rgb", extrasamples=[0])
    dataset = load_dataset(folder(tmp_path, rgbx, *photos))
    assert (dataset.channels, len(dataset.test)) == (3, 4)
    assert "only the colors of 1 file" in dataset.notes[0]
    np.testing.assert_array_equal(dataset.test.image(0), FOUR[..., :3], strict=True)
    folder(tmp_path, banded_tiff(values(9, 11, 13)))
    with pytest.raises(InputError, match=r"number of bands: .*001.png has 3.*000.png has 13"):
        load_dataset(tmp_path)
    dataset = load_dataset(tmp_path, skip_unreadable=True)
    assert (dataset.scale, len(dataset.test), len(dataset.skipped)) == (EIGHT_BITS, 3, 1)


def test_one_band_is_refused_for_files_in_color(tmp_path):
    assert len(load_dataset(folder(tmp_path, encode(noise(0)[..., 0])), bands=1).test) == 1
    with pytest.raises(InputError, match=r"`bands=1`, but .* has color images"):
        load_dataset(folder(tmp_path, encode(noise(0))), bands=1)


def test_8_bit_files_among_deep_ones_keep_their_own_white(tmp_path):
    dataset = load_dataset(folder(tmp_path, deep_png(RAMP), encode(noise(0))))
    assert dataset.scale == TWELVE_BITS
    np.testing.assert_array_equal(dataset.test.image(1), noise(0) * np.uint16(257), strict=True)


def test_a_stray_deep_file_in_a_large_folder_is_found_and_is_not_black(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MAX_INSPECTED_FILES", 10)
    monkeypatch.setattr(files, "SAMPLED_FILES", 3)
    contents = [encode(noise(seed, 2 + seed % 7)) for seed in range(110)]
    dataset = load_dataset(folder(tmp_path, *contents, deep_png(RAMP)))
    assert dataset.scale == PixelScale("uint8", (0, 4095))
    assert len(np.unique(dataset.test.image(110))) == 256
    np.testing.assert_array_equal(dataset.test.image(0), noise(0, 2), strict=True)


def test_floats_and_integers_do_not_share_a_folder(tmp_path):
    floats = encode((RAMP[..., 0] / 4095).astype("f4"), "TIFF")
    with pytest.raises(InputError, match=r"000.png has floats .*001.png has integers"):
        load_dataset(folder(tmp_path, floats, deep_png(RAMP)))


def test_copies_are_known_on_any_scale(tmp_path):
    alone = load_dataset(folder(tmp_path / "a", deep_png(RAMP // 8))).test
    both = load_dataset(folder(tmp_path / "b", deep_png(RAMP // 8), deep_png(RAMP))).test
    assert alone.image(0).max() != both.image(0).max()
    assert alone.store.pixel_hashes(alone.rows) == both.store.pixel_hashes(both.rows[:1])


@pytest.mark.parametrize("crop", CROPS)
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float32])
def test_crops_agree_with_pillows_8_bit_ones(crop, dtype):
    image = noise(0, 40, 57) // 2 + 64
    white = {np.uint8: 255, np.uint16: 65535, np.float32: 1}[dtype]
    deep = (image[..., [0, 1, 2, 0, 1]] * (white / 255)).astype(dtype)
    found = to_array(CROPS[crop].cut(to_picture(deep), 16, Random(0)))
    expected = np.asarray(CROPS[crop].cut(Image.fromarray(image), 16, Random(0)))
    assert found.dtype == dtype
    np.testing.assert_allclose(found * (255 / white), expected[..., [0, 1, 2, 0, 1]], atol=1.2)


def test_files_of_mixed_sizes_are_resized_without_rounding_to_8_bits(tmp_path):
    split = load_dataset(folder(tmp_path, deep_png(RAMP), deep_png(RAMP[:50]))).test
    images = next(train_batches(split, 2, seed=0, image_size=48, crop="mild")).images
    assert (images.dtype, images.shape) == (np.uint16, (2, 48, 48, 3))
    assert min(len(np.unique(image)) for image in images) > 1500


def test_statistics_are_those_of_each_band():
    images = values(20, 6, 7, 5) // np.array([1, 2, 4, 1000, 9999], np.uint16)
    mean, std = channel_statistics(load_dataset((images, LABELS)).train)
    np.testing.assert_allclose(mean, images.mean(axis=(0, 1, 2)) / 4095, atol=1e-5)
    np.testing.assert_allclose(std[:4], images.std(axis=(0, 1, 2))[:4] / 4095, rtol=1e-3)
    assert std[4] == 1 / 255


@given(st.sampled_from([content for content, _ in FILES.values()]).flatmap(damaged))
def test_any_deep_file_is_read_or_refused(content):
    with contextlib.suppress(UnreadableImageError):
        (samples := read_samples(io.BytesIO(content))).measure()
        pixels = to_array(samples.picture(TWELVE_BITS))
        assert (pixels.dtype, pixels.ndim) == (np.uint16, 3)
