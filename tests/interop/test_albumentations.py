"""Exported configs, run by Albumentations itself. Each stated difference is measured here."""

import json
from collections import Counter

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageOps
from scipy.ndimage import gaussian_filter
from scipy.stats import chisquare

import aajax
from aajax.cli.main import main
from aajax.interop import PillowTransform, export_policy
from aajax.policy.operations import REGISTRY
from tests.ops.samples import WARPS, always, every_entry, random_choices, varied_images
from tests.pillow_reference import operate

NOISE = varied_images(1, 48, 80, seed=3)[0]
SMOOTH = gaussian_filter(np.random.default_rng(0).normal(size=(48, 80, 3)), (3, 3, 0))
SMOOTH = (128 + 110 * SMOOTH / abs(SMOOTH).max()).astype(np.uint8)
FILL = (1, 2, 3)


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Exports a policy, and returns a function of an image that Albumentations built from it."""
    monkeypatch.setenv("NO_ALBUMENTATIONS_UPDATE", "1")  # or importing it asks PyPI for updates
    albumentations = pytest.importorskip("albumentations")

    def load(policy, kind="json", **options):
        export_policy(policy, path := tmp_path / f"config.{kind}", **options)
        pipeline = albumentations.load(path, data_format=kind)
        pipeline.set_random_seed(0)

        def transform(image, mask=None):
            if mask is None:
                return pipeline(image=image.copy())["image"]
            return pipeline(image=image.copy(), mask=mask)

        return transform

    return load


def ours(policy, image, **options):
    """aajax's results for a policy of one entry, with each sign."""
    choices = random_choices(policy, 2)._replace(sign=np.int32([[[1]], [[-1]]]))
    transform = PillowTransform(policy, fill=FILL, **options)
    return np.array(transform.apply([Image.fromarray(image)] * 2, choices), int)


def differences(load, name, image, scales=("torchvision", "authors", "wide", "timm"), **options):
    """How far Albumentations is from aajax: an image for each scale, some bins and each sign."""
    found = []
    for policy in (always(name, m, scale) for scale in scales for m in (0, 2, 5, 9)):
        transform = load(policy, fill=FILL, **options)
        theirs = np.array([transform(image) for _ in range(10)])
        for expected in ours(policy, image, **options):
            found.append(min(abs(theirs - expected), key=np.sum))
    return np.array(found)


@pytest.mark.parametrize("name", ["Invert", "Solarize", "Posterize", "Identity", "FlipX", "FlipY"])
def test_an_operation_without_a_note_gives_the_same_bytes(name, load, tmp_path):
    every_level = np.arange(768).astype(np.uint8).reshape(8, 32, 3)
    assert not differences(load, name, every_level).any()
    assert export_policy(always(name), tmp_path / "other.json") == []


@pytest.mark.parametrize("shape", [(9, 9), (48, 48), (48, 80), (31, 9), (8, 13), (48, 7)], ids=str)
def test_transpose_keeps_the_shape(shape, load):
    image, policy = np.uint8(np.dstack([*np.indices(shape), np.zeros(shape)])), always("Transpose")
    theirs = load(policy, fill=FILL, interpolation="bicubic")(image)
    expected = operate(image, "Transpose", None, FILL)
    if sum(shape) % 2 == 0:
        assert_array_equal(theirs, expected)
    in_both = (theirs[..., 2] == 0) & (expected[..., 2] == 0)
    assert in_both.sum() >= (min(shape) - 1) ** 2
    assert abs(np.int16(theirs) - expected)[in_both].max() <= 1


def test_quarter_turns_are_the_same_and_a_zoom_takes_at_most_a_neighbor(load):
    assert not differences(load, "Rotate90", NOISE, scales=["paper"]).any()
    places = np.uint8(np.dstack([*np.indices((48, 80)), np.zeros((48, 80))]))
    assert differences(load, "Zoom", places, scales=["paper"]).max() <= 1


@pytest.mark.parametrize("name", [*WARPS, "Transpose"])
@pytest.mark.parametrize(
    ("dtype", "options"), [(np.uint8, {}), (np.int32, {"ignore_label": -100})], ids=["255", "-100"]
)
def test_uncovered_pixels_of_a_mask_get_the_ignore_label(name, dtype, options, load):
    result = load(always(name, 9), fill=FILL, **options)(SMOOTH, np.ones((48, 80), dtype))
    is_fill = (result["image"] == FILL).all(axis=2)
    assert is_fill.any()
    assert_array_equal(result["mask"], np.where(is_fill, options.get("ignore_label", 255), 1))


# From the reference pages of AlbumentationsX, which is not installed because of its license.
ARGUMENTS_OF_X = {
    "Affine": "scale translate_percent translate_px rotate shear interpolation border_mode fill "
    "fill_mask",
    "AutoContrast": "method",
    "CoarseDropout": "num_holes_range hole_height_range hole_width_range fill",
    "ColorJitter": "brightness_range contrast_range saturation_range hue_range",
    "Equalize": "mode",
    "GaussNoise": "std_range",
    "GaussianBlur": "blur_range sigma_range",
    "ImageCompression": "quality_range",
    "MotionBlur": "blur_range angle_range direction_range allow_shifted",
    "Posterize": "num_bits",
    "RGBShift": "r_shift_range g_shift_range b_shift_range",
    "RandomGamma": "gamma_range",
    "RandomOrder": "n replace",
    "Sharpen": "alpha_range lightness_range",
    "Solarize": "threshold_range",
}


def test_a_config_for_albumentationsx_has_its_arguments_and_the_same_values(tmp_path):
    def nodes(format):
        export_policy(policy, path := tmp_path / f"{format}.json", format=format)
        found = []
        json.loads(path.read_text(), object_hook=lambda each: found.append(each) or each)
        return [each for each in found if "__class_fullname__" in each]

    refused = "SamplePairing", "SolarizeAdd", "Stain", "RandomConvolution"
    names = [name for name in REGISTRY if name not in refused]
    policy, _ = every_entry(names, "quick")
    for new, old in zip(nodes("albumentationsx"), nodes("albumentations"), strict=True):
        known = ARGUMENTS_OF_X.get(new.pop("__class_fullname__"), "").split()
        assert set(new) <= {*known, "p", "strict", "transforms"}
        assert "transforms" in new or list(new.values()) == list(old.values())[1:]
        ranges = [new[name] for name in new if name.endswith(("_range", "num_bits", "rotate"))]
        assert all(np.shape(each) == (2,) for each in ranges)


@pytest.mark.parametrize(
    "name", ["Color", "Sharpness", "Tint", "GaussianBlur", "Gamma", "MotionBlur"]
)
def test_a_config_for_the_other_library_does_not_load_with_default_values(name, load):
    with pytest.raises(ValueError, match=r"_range.* not valid"):
        load(always(name, 9), format="albumentationsx")


@pytest.mark.parametrize("name", ["Contrast", "Color", "Brightness", "Desaturate", "Grayscale"])
def test_blends_are_within_two_levels(name, load):
    assert differences(load, name, NOISE).max() <= 2


@pytest.mark.parametrize(("name", "levels"), [("Gamma", 1), ("Hue", 15)])
def test_gamma_and_hue_differ_by_rounding(name, levels, load):
    colors = np.random.default_rng(0).integers(0, 256, (48, 80, 3), np.uint8)
    assert differences(load, name, colors, ["paper"]).max() <= levels


def test_jpeg_takes_the_channels_in_reverse(load):
    policy = always("Jpeg", 6)
    assert_array_equal(load(policy)(NOISE[..., ::-1])[..., ::-1], ours(policy, NOISE)[0])


def test_noise_is_as_strong(load):
    policy, gray = always("Noise", 4), np.full((48, 80, 3), 128, np.uint8)
    assert load(policy)(gray).std() == pytest.approx(ours(policy, gray).std(), rel=0.03)


def test_a_motion_blur_is_as_long_and_as_centered(load):
    dot, transform = np.pad(np.uint8([[255]]), 10), load(always("MotionBlur", 9))
    for line in (np.argwhere(transform(dot)) - 10 for _ in range(10)):
        assert np.hypot(*line.T).max() == pytest.approx(7, abs=0.71)
        assert abs(line.mean(axis=0)).max() < 0.5


@pytest.mark.parametrize("name", ["Stain", "RandomConvolution"])
def test_an_operation_that_it_lacks_is_refused(name, tmp_path):
    with pytest.raises(ValueError, match=f"Albumentations has nothing like {name}"):
        export_policy(always(name), tmp_path / "config.json")


def test_autocontrast_rounds_and_ignores_the_top_level(load):
    assert differences(load, "AutoContrast", SMOOTH, ["paper"]).max() == 1
    row = np.uint8([[[0] * 3, [50] * 3, [100] * 3, [255] * 3]])
    assert load(always("AutoContrast"))(row)[0, 2, 0] == 255


def test_equalize_is_one_level_ahead(load):
    gray = SMOOTH[..., 0].copy()
    theirs, expected = load(always("Equalize"))(gray), ImageOps.equalize(Image.fromarray(gray))
    table = dict(zip(gray.ravel().tolist(), expected.tobytes(), strict=True))
    has_next = np.isin(gray + 1, gray)
    assert_array_equal(theirs[has_next], [table[level + 1] for level in gray[has_next]])


def test_rotate_differs_at_few_pixels(load):
    assert (differences(load, "Rotate", NOISE) > 0).mean(axis=(1, 2, 3)).max() < 0.02


def test_interpolation_differs_much_only_at_the_edge(load):
    for interpolation in ("bilinear", "bicubic"):
        found = differences(load, "Rotate", SMOOTH, ["paper"], interpolation=interpolation)
        assert found[:, 14:34, 30:50].max() <= 3
        assert found.max() > 20


@pytest.mark.parametrize(("name", "axis"), [("TranslateX", 0), ("TranslateY", 1)])
@pytest.mark.parametrize("scale", ["paper", "wide", "timm"])
def test_a_translation_is_within_a_pixel(name, axis, scale, load):
    def distance(image):
        return (image == FILL).all(axis=(axis, 2)).sum()

    for policy in (always(name, m, scale) for m in range(10)):
        theirs = load(policy, fill=FILL)(SMOOTH)
        assert abs(distance(theirs) - distance(ours(policy, SMOOTH)[0])) <= 1


@pytest.mark.parametrize("name", ["ShearX", "ShearY"])
def test_a_shear_has_the_same_slope_about_the_center(name, load):
    y, x = np.indices((61, 61))
    along, across = (x, y) if name == "ShearX" else (y, x)
    transform = load(always(name, 9))
    results = [transform(np.uint8(along))[20:41, 20:41] for _ in range(10)]
    for slope in (0.3, -0.3):
        expected = (along + slope * (across - 30))[20:41, 20:41]
        assert min(abs(result - expected).max() for result in results) <= 0.51


def test_sharpness_and_blur_are_close_inside_the_border(load):
    found = differences(load, "Sharpness", SMOOTH)
    assert found[:, 1:-1, 1:-1].max() <= 2
    assert differences(load, "GaussianBlur", SMOOTH)[:, 6:-6, 6:-6].max() <= 2
    assert differences(load, "Sharpness", NOISE)[:, 0].max() > 10


@pytest.mark.parametrize("name", ["Temperature", "Tint"])
def test_a_color_cast_is_right_at_level_128(name, load):
    assert differences(load, name, np.full((2, 2, 3), 128, np.uint8), ["paper"]).max() <= 1
    assert differences(load, name, np.zeros((2, 2, 3), np.uint8), ["paper"]).max() > 40
    transform = load(always(name, 9))
    assert any(transform(np.zeros((2, 2), np.uint8)).any() for _ in range(10))


def test_a_hole_is_inside_the_image_and_has_its_shape(load):
    transform = load(always("Cutout", 8, "authors"), fill=FILL)
    for _ in range(20):
        hole = (transform(SMOOTH) == FILL).all(axis=2)
        assert (hole.any(axis=1).sum(), hole.any(axis=0).sum()) == (24, 40)


def test_shift_mirrors_and_follows_each_side(load):
    transform, places = load(always("Shift", 4)), np.uint8([*np.indices((48, 80)), SMOOTH[..., 0]])
    offsets = []
    for _ in range(200):
        result = transform(image := np.ascontiguousarray(places.transpose(1, 2, 0)))
        offsets.append(offset := result[24, 40, :2].astype(int) - (24, 40))
        padded = np.pad(image, [(10, 10), (10, 10), (0, 0)], "symmetric")
        assert_array_equal(result, padded[10 + offset[0] :, 10 + offset[1] :][:48, :80])
    assert np.abs(offsets).max(axis=0).tolist() == [5, 9]


@pytest.mark.parametrize(("weights", "first"), [((), 0.5), ((3, 1), 0.75)])
def test_draws_follow_the_policy(weights, first, load):
    rows = [[("Invert", 0.4, 0)], [("TranslateX", 0.8, 9)]]
    policy = aajax.Policy.from_sub_policies(rows, sampling={"weights": weights})
    transform, moved = load(policy, fill=9), (1 - first) * 0.4
    drawn = Counter(tuple(transform(np.ones((1, 3), np.uint8)).ravel()) for _ in range(2000))
    shares = {(254,) * 3: first * 0.4, (9, 1, 1): moved, (1, 1, 9): moved}
    shares[1, 1, 1] = 1 - sum(shares.values())
    expected = 2000 * np.array(list(shares.values()))
    assert chisquare([drawn[each] for each in shares], expected).pvalue > 0.001


def test_several_draws_and_random_magnitudes(load):
    twice = aajax.Policy.from_sub_policies([[("Brightness", 1, 2)]], draws=2)
    assert_array_equal(load(twice)(np.full((1, 1), 200, np.uint8)), 50)
    rows, sampling = [[("Brightness", 1, 200)]], {"uniform": ["Brightness"]}
    transform = load(aajax.Policy.from_sub_policies(rows, "timm", bins=201, sampling=sampling))
    levels = {transform(np.full((1, 1), 100, np.uint8)).item() for _ in range(100)}
    assert_allclose(sorted(levels), [28, 64, 100, 136, 172], atol=1)


@pytest.mark.parametrize("kind", ["json", "yaml"])
@pytest.mark.parametrize("name", ["cifar10", "imagenet", "randaugment", "rand-mstd0.5-t3aw"])
def test_whole_policies_run_on_color_and_gray(name, kind, load):
    transform = load(name, kind)
    for image in (NOISE, NOISE[..., 0].copy()):
        results = np.array([transform(image) for _ in range(60)])
        assert (results.shape[1:], results.dtype) == (image.shape, np.uint8)
        assert len({each.tobytes() for each in results}) > 5


def test_the_command_and_the_file_name_the_differences_of_what_is_used(tmp_path, capsys):
    rows = [[("Invert", 1, 0), ("ShearX", 1, 3)], [("ShearY", 1, 3)]]
    aajax.Policy.from_sub_policies(rows).save(source := tmp_path / "policy.json")
    assert main(["export", str(source), f"--out={tmp_path}/config.json"]) == 0
    (note,) = json.loads((tmp_path / "config.json").read_text())["aajax"]["differences"]
    assert note.startswith("ShearX, ShearY: the center")
    assert capsys.readouterr().out.endswith(f"differ from aajax's:\n  {note}\n")
