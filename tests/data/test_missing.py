"""Missing pixels take no part in the scale and are filled. Real bright values stay bright."""

import io
import json
from dataclasses import asdict, replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from aajax.data.batches.crops import CenterCrop
from aajax.data.decoding.scale import EIGHT_BITS, PixelScale
from aajax.data.load import load_dataset
from aajax.errors import InputError
from aajax.runs.config import convert
from aajax.train.images import ImageReader
from tests.data.images import write

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

LABELS = np.arange(20) % 2
UNIT = np.random.default_rng(0).random((20, 8, 8, 3))
FLOATS, COUNTS = (UNIT * 0.4).astype("f4"), (UNIT * 4000).astype("u2")
SIGNED = (UNIT * 10_000).astype("i2")
PLACES = {
    "a few pixels": np.s_[3, :2, :2],
    "one band": np.s_[3, :2, :2, 1],
    "many tiles": np.s_[::2, :5],
    "a whole band": np.s_[3, ..., 1],
    "a whole tile": np.s_[3],
}


def marked(images, marker, place=PLACES["a few pixels"]):
    images, mask = images.copy(), np.zeros(images.shape, bool)
    images[place], mask[place] = marker, True
    return images, mask


def expected(images, mask, white, mean=None):
    """The pixels in 0..1, computed band by band."""
    result = images.astype(float)
    mean = result[~mask].mean() if mean is None else mean
    for index, band in np.ndindex(len(images), images.shape[3]):
        values, gaps = result[index, ..., band], mask[index, ..., band]
        values[gaps] = mean if gaps.all() else values[~gaps].mean()
    return result / white


def unit(pixels):
    return pixels / (1 if pixels.dtype == np.float32 else np.iinfo(pixels.dtype).max)


def geotiff(image, tag=None, **options):
    tags = [] if tag is None else [(42113, "s", 0, str(tag))]
    options.setdefault("photometric", "rgb" if image.shape[2] == 3 else "minisblack")
    image = image[..., 0] if image.shape[2] == 1 else image
    tifffile.imwrite(file := io.BytesIO(), image, extratags=tags, **options)
    return file.getvalue()


def tiles(root, images, tag=None, **options):
    for number, image in enumerate(images):
        write(root, f"test/only/{number:02}.tif", content=geotiff(image, tag, **options))
    return root


def pixels_of(data, **options):
    dataset = load_dataset(data, **options)
    return unit((dataset.test or dataset.train).read().images)


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize(
    ("images", "marker", "white"),
    [
        *((FLOATS, x, 0.5) for x in (-9999, -32768, 65535, 3.4e38, -3.4e38, 1e20, -5000)),
        *((FLOATS, x, 0.5) for x in (np.nan, np.inf, -np.inf)),
        (FLOATS.astype("f8"), -1.7e308, 0.5),
        (FLOATS.astype("f2"), -9999, 0.5),
        (SIGNED, -9999, 16383),
        (SIGNED, -32768, 16383),
        (SIGNED.astype("i4"), -(2**31), 16383),
        (np.rint(UNIT * 255), np.nan, 255),
    ],
    ids=lambda value: str(value.dtype) if isinstance(value, np.ndarray) else str(value),
)
def test_markers_in_arrays_are_filled(images, marker, white, place):
    images, mask = marked(images, marker, PLACES[place])
    before, dataset = images.copy(), load_dataset((images, LABELS))
    assert dataset.scale.limits == (0, white)
    found = unit(dataset.train.read().images)
    np.testing.assert_allclose(found, expected(images, mask, white), atol=2e-3)
    np.testing.assert_array_equal(images, before)


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize(
    ("images", "marker", "white"),
    [(FLOATS, -9999, 0.5), (FLOATS, "nan", 0.5), (COUNTS, 65535, 4095), (COUNTS + 1, 0, 4095)],
    ids=["-9999", "nan", "65535", "0"],
)
def test_the_value_in_a_files_tag_is_filled(tmp_path, images, marker, white, place):
    images, mask = marked(images, float(marker), PLACES[place])
    found = pixels_of(tiles(tmp_path, images, marker))
    np.testing.assert_allclose(found, expected(images, mask, white), atol=2e-4)


@pytest.mark.parametrize(
    ("images", "marker", "white"), [(FLOATS, -9999, 0.5), (COUNTS, 65535, 4095)]
)
def test_every_source_reads_an_untagged_marker_alike(tmp_path, monkeypatch, images, marker, white):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    images, mask = marked(images, marker)
    np.savez(tmp_path / "a.npz", images=np.asfortranarray(images), labels=LABELS)
    np.savez(tmp_path / "b.npz", images=images.transpose(0, 3, 1, 2), labels=LABELS)
    cells = [{"bytes": geotiff(image), "path": f"{n:02}.tif"} for n, image in enumerate(images)]
    pq.write_table(pa.table({"image": cells, "label": np.sort(LABELS)}), tmp_path / "train.parquet")
    names = "a.npz", "b.npz", "train.parquet"
    for data in tiles(tmp_path / "tiles", images), *(tmp_path / name for name in names):
        np.testing.assert_allclose(pixels_of(data), expected(images, mask, white), atol=2e-4)


def test_several_markers_in_one_dataset(tmp_path):
    images, mask = marked(FLOATS, -9999)
    for index, marker in enumerate((-32768, 65535, np.nan, -5000, 777)):
        images[index, 5, 5], mask[index, 5, 5] = marker, True
    for data in (images, LABELS), tiles(tmp_path, images):
        np.testing.assert_allclose(pixels_of(data), expected(images, mask, 0.5), atol=1e-6)


def test_a_marker_in_one_split_does_not_put_it_on_another_scale():
    images, mask = marked(FLOATS, -9999, PLACES["many tiles"])
    found = pixels_of({"train": (FLOATS, LABELS), "test": (images, LABELS)})
    np.testing.assert_allclose(found, expected(images, mask, 0.5), atol=1e-6)


@pytest.mark.parametrize(
    ("options", "inverted"),
    [({"extratags": [(281, "H", 1, 4095)]}, False), ({"photometric": "miniswhite"}, True)],
    ids=["states 12 bits", "inverted"],
)
def test_the_tag_holds_beside_other_tags(tmp_path, options, inverted):
    images, mask = marked(COUNTS[..., :1], 65535)
    for number, image in enumerate(65535 - images if inverted else images):
        tags = [(42113, "s", 0, "0" if inverted else "65535"), *options.get("extratags", ())]
        tifffile.imwrite(file := io.BytesIO(), image[..., 0], **options | {"extratags": tags})
        write(tmp_path, f"test/only/{number:02}.tif", content=file.getvalue())
    np.testing.assert_allclose(
        pixels_of(tmp_path)[..., :1], expected(images, mask, 4095), atol=2e-4
    )


def test_data_with_nothing_but_missing_pixels_is_refused(tmp_path):
    for data in (FLOATS * np.nan, LABELS), tiles(tmp_path, FLOATS * 0 - 9999, -9999):
        with pytest.raises(InputError, match="All pixels of the images are missing"):
            load_dataset(data)


@pytest.mark.parametrize(("shape", "rest"), [(65535, 0), (1, np.nan), (0, -9999)])
def test_a_mask_whose_background_is_missing_keeps_its_shapes(tmp_path, shape, rest):
    masks = UNIT > 0.5
    found = pixels_of(tiles(tmp_path, np.where(masks, shape, rest).astype("f4"), rest))
    np.testing.assert_array_equal(found, masks if shape else ~masks)


def star(peak):
    rows, columns = np.mgrid[:8, :8]
    return (peak * np.exp(-((rows - 4) ** 2 + (columns - 3) ** 2) / 2.5))[..., None]


SPOTS = UNIT > 0.98
REAL = {
    "a saturated star": (marked(COUNTS / 20, star(1e5) + 100, 3)[0].clip(0, 65535), 65535),
    "a hot spot": (marked(UNIT * 10, star(500), 3)[0], 512),
    "masks": ((UNIT > 0.5) * 65535, 65535),
    "masks with one pixel": (marked(COUNTS * 0, 65535, (3, 0, 0))[0], 65535),
    "sparse fluorescence": (SPOTS * (50_000 + COUNTS), 65535),
    "spots on noise": (COUNTS // 200 + SPOTS * (20_000 + COUNTS), 32767),
    "white in dark floats": (np.where(SPOTS, 1, UNIT / 20), 1),
}


@pytest.mark.parametrize("name", REAL)
def test_real_bright_values_keep_their_place_on_the_scale(tmp_path, name):
    images, white = REAL[name]
    images = images.astype("u2" if white > 512 else "f4")
    for data in (images, LABELS), tiles(tmp_path, images):
        assert load_dataset(data).scale.traits == ()
        np.testing.assert_allclose(pixels_of(data), images / white, atol=1e-5)


@pytest.mark.parametrize("background", [COUNTS, 1000 + COUNTS // 100, COUNTS % 2])
def test_a_lone_value_in_many_images_stays_brighter_than_all_else(tmp_path, background):
    images, mask = marked(background, 65535, np.s_[::2, 3:5, 3:5])
    for data in (images, LABELS), tiles(tmp_path, images):
        found = pixels_of(data)
        assert (found[mask] == 1).all()
        assert 0.3 < found[~mask].max() < 0.51
        np.testing.assert_array_equal(
            pixels_of(data, scale=stored(load_dataset(data).scale)), found
        )


def stored(scale):
    return convert(json.loads(json.dumps(asdict(scale))), PixelScale, "config.json")


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize(
    ("clean", "marker", "white"),
    [(FLOATS, np.nan, 0.5), (FLOATS, -9999, 0.5), (SIGNED, -9999, 16383), (COUNTS, 65535, 4095)],
    ids=["nan", "floats", "signed", "65535"],
)
def test_a_model_that_saw_no_missing_pixels_gets_them_filled(tmp_path, clean, marker, white, place):
    scale = stored(load_dataset((clean, LABELS)).scale)
    images, mask = marked(clean, marker, PLACES[place])
    wanted = expected(images, mask, white, clean.mean(dtype=float))
    files = sorted(tiles(tmp_path, images).glob("*/*/*"))
    for data in (images, LABELS), tmp_path:
        np.testing.assert_allclose(pixels_of(data, scale=scale), wanted, atol=2e-4)
    reader = ImageReader((8, 8, 3), CenterCrop(), scale)
    for index in 2, 3:
        for source in images[index], files[index]:
            [found] = reader.read_all([source])
            np.testing.assert_allclose(unit(found), wanted[index], atol=2e-4)


def test_a_pillow_image_has_its_files_tag():
    images, mask = marked(COUNTS[..., :1] + 1, 0)
    reader = ImageReader((8, 8, 3), CenterCrop(), load_dataset((COUNTS, LABELS)).scale)
    [found] = reader.read_all([Image.open(io.BytesIO(geotiff(images[3], 0)))])
    np.testing.assert_allclose(unit(found[..., :1]), expected(images, mask, 4095)[3], atol=2e-4)


@pytest.mark.parametrize(
    ("clean", "marker", "white"), [(UNIT, np.nan, 1), (UNIT, -9999, 1), (SIGNED * 3, -32768, 65535)]
)
def test_a_model_of_8_bits_gets_missing_pixels_filled(tmp_path, clean, marker, white):
    images, mask = marked(clean, marker)
    for data in [tiles(tmp_path, images), (images, LABELS)][: 2 if white == 1 else 1]:
        found = pixels_of(data, scale=replace(EIGHT_BITS, mean=100))
        np.testing.assert_allclose(found, expected(images, mask, white), atol=1 / 255)


def test_a_star_that_a_model_has_not_seen_is_white():
    images = marked(COUNTS, (star(1e5) + 100).clip(0, 65535), 3)[0]
    found = pixels_of((images, LABELS), scale=load_dataset((COUNTS, LABELS)).scale)
    np.testing.assert_allclose(found, (images / 4095).clip(0, 1), atol=1e-5)


MARKERS = st.sampled_from([np.nan, np.inf, -3.4e38, -9999, -32768])


@given(st.integers(0, 999), st.floats(1e-3, 900), st.floats(-1, 9), st.floats(0, 0.9), MARKERS)
def test_missing_pixels_never_change_the_other_ones(seed, spread, offset, share, marker):
    random = np.random.default_rng(seed)
    clean = ((random.random((20, 24, 24, 1)) + offset) * spread).astype("f4")
    mask = random.random(clean.shape) < share
    mask[:2] = False
    without = np.where(mask, clean[0, 0, 0, 0], clean)
    found, wanted = (pixels_of((x, LABELS)) for x in (np.where(mask, marker, clean), without))
    np.testing.assert_array_equal(found[~mask], wanted[~mask])
    assert wanted.min() - 1e-6 <= found.min() <= found.max() <= wanted.max() + 1e-6
