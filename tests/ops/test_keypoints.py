"""Keypoints follow the image, boxes tell how much of them is visible, and both convert."""

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import aajax
from tests import pillow_reference as pillow
from tests.ops.samples import WARPS, always, every_entry, random_chains, random_choices

pytestmark = pytest.mark.usefixtures("quick_compilation")

KEY = jax.random.key(0)


def coordinates(count, height, width):
    """Images whose red and green are each pixel's row and column. Blue is 0, unlike the fill's."""
    image = np.stack([*np.indices((height, width)), np.zeros((height, width))], axis=-1)
    return np.tile(np.uint8(image), (count, 1, 1, 1))


@pytest.mark.parametrize(
    ("names", "scale", "size"),
    [
        ((*WARPS, "FlipX", "FlipY", "Shift"), "paper", (40, 70)),
        (WARPS, "wide", (90, 50)),
        (("Transpose",), "paper", (30, 30)),
        (("Transpose",), "paper", (37, 30)),
    ],
)
def test_a_keypoint_lands_within_a_pixel_of_its_content(names, scale, size):
    policy, choices = every_entry(names, scale, 31 if scale == "wide" else 10)
    images = coordinates(len(choices.fired), *size)
    pixels = np.random.default_rng(0).integers(size, size=(len(images), 30, 2))
    batch = {"image": images, "keypoints": np.float32((pixels + 0.5) / size)}
    moved = np.asarray(aajax.apply(batch, policy, choices)["keypoints"]) * size
    inside = ((moved > 1) & (moved < np.subtract(size, 1))).all(axis=-1)
    image, (y, x) = np.nonzero(inside)[0], moved[inside].astype(int).T
    shown = pillow.replay(images, policy, choices, fill=255)[image, y, x]
    is_content = shown[:, 2] == 0
    assert inside.mean() > 0.6
    assert is_content.mean() > 0.99
    assert np.abs(shown[:, :2] - pixels[inside])[is_content].max() <= 1


def test_a_keypoint_that_leaves_keeps_its_place_and_padding_stays():
    policy = aajax.Policy.from_sub_policies([[("TranslateX", 1.0, 9)] * 2])
    points = np.float32([[[0.5, 0.1], [np.nan, np.nan]]] * 2)
    choices = random_choices(policy, 2)._replace(sign=np.int32([[[1, 1]], [[1, -1]]]))
    moved = aajax.apply({"image": coordinates(2, 6, 10), "keypoints": points}, policy, choices)
    assert_allclose(moved["keypoints"][:, 0], [[0.5, -0.7], [0.5, 0.1]], atol=1e-6)
    assert np.isnan(moved["keypoints"][:, 1]).all()


def test_pairs_swap_in_a_mirror_image_and_not_after_two_flips():
    policy = aajax.Policy.from_sub_policies([[("FlipX", 0.5, 0), ("FlipY", 0.5, 0)]])
    fired = np.array([[[0, 0]], [[1, 0]], [[0, 1]], [[1, 1]]], bool)
    points = np.tile(np.float32([[0.25, 0.125], [0.5, 0.5], [0.25, 0.75]]), (4, 1, 1))
    batch, choices = (
        {"image": coordinates(4, 6, 10), "keypoints": points},
        random_choices(policy, 4),
    )
    moved = aajax.apply(batch, policy, choices._replace(fired=fired), keypoint_pairs=[(0, 2)])
    first = [[0.25, 0.125], [0.25, 0.25], [0.75, 0.75], [0.75, 0.875]]
    assert_allclose(moved["keypoints"][:, 0], first, atol=1e-6)


@pytest.mark.parametrize(
    ("points", "pairs", "error", "message"),
    [
        (np.full((2, 3, 2), 20.0), (), ValueError, "keypoints reach 20, .*divide"),
        (np.zeros((2, 3, 3)), (), ValueError, r"shape \(2, K, 2\)"),
        (np.zeros((2, 3, 2), int), (), TypeError, "floating point"),
        (np.zeros((2, 3, 2)), [(0, 3)], ValueError, "indices 0 to 2"),
        (np.zeros((2, 3, 2)), [(0, 1), (1, 2)], ValueError, "at most once"),
        (np.zeros((2, 3, 2)), (0, 1), ValueError, "must be pairs"),
    ],
)
def test_wrong_keypoints_are_named(points, pairs, error, message):
    batch = {"image": coordinates(2, 24, 32), "keypoints": points}
    with pytest.raises(error, match=message):
        aajax.augment(batch, always("FlipX"), KEY, keypoint_pairs=pairs)


def test_keypoints_of_any_form_pass_a_policy_that_moves_nothing():
    batch = {"image": coordinates(2, 24, 32), "keypoints": np.full((2, 17, 3), 20)}
    assert aajax.augment(batch, always("Invert"), KEY)["keypoints"] is batch["keypoints"]


def test_keypoints_in_pixels_become_nan_under_jit():
    batch = {"image": coordinates(2, 24, 32), "keypoints": np.float32([[[20, 3]], [[0.5, 0.5]]])}
    moved = jax.jit(aajax.augment)(batch, always("FlipX"), KEY)["keypoints"]
    assert np.isnan(moved).all(axis=(1, 2)).tolist() == [True, False]


def test_visibility_is_the_share_of_a_boxs_pixels_that_can_still_be_seen():
    policy = random_chains(scale="quick", operations=(*WARPS, "Cutout", "FlipX"), length=1)
    count, size, random = 200, np.array([160, 240] * 2), np.random.default_rng(0)
    corners = random.integers([100, 150], size=(count, 2))
    boxes = np.hstack([corners, corners + random.integers(40, [60, 90], size=(count, 2))])
    images = np.zeros((count, 160, 240, 1), np.uint8)
    for image, (top, left, bottom, right) in zip(images, boxes, strict=True):
        image[top:bottom, left:right] = 1
    padded = np.float32(np.stack([boxes / size, 0 * boxes], axis=1))
    batch = {
        "image": images,
        "boxes": padded,
        "box_visibility": np.full((count, 2), 0.5, np.float32),
    }
    choices = random_choices(policy, count)
    shares = 2 * np.asarray(aajax.apply(batch, policy, choices)["box_visibility"])
    seen = pillow.replay(images, policy, choices, fill=0).sum((1, 2, 3)) / images.sum((1, 2, 3))
    assert_allclose(shares[:, 0], seen, atol=0.01)
    assert ((seen > 0.05) & (seen < 0.95)).sum() > 20
    assert not shares[:, 1].any()


def test_two_cutouts_on_the_same_part_of_a_box_hide_it_once():
    policy = aajax.Policy.from_sub_policies([[("Cutout", 1.0, 8)] * 2], "authors")
    places = np.float32([[[[0.5, 0.5], [0.5, 0.5]]], [[[0.5, 0.5], [0.5, 0.5625]]]])
    batch = {"image": coordinates(2, 32, 32), "box_visibility": np.ones((2, 1), np.float32)}
    batch["boxes"] = np.tile(np.float32([6, 6, 26, 26]) / 32, (2, 1, 1))
    result = aajax.apply(batch, policy, random_choices(policy, 2)._replace(centre=places))
    assert result.keys() == batch.keys()
    assert_allclose(result["box_visibility"][:, 0], 1 - np.divide([256, 288], 400), atol=1e-6)


HIDING = (*WARPS, "Cutout", "FlipY", "Transpose", "Shift")


@given(st.integers(0, 10**6))
def test_visibility_after_several_steps_is_what_can_be_counted(seed):
    policy = random_chains(seed, "authors", rows=8, operations=HIDING, length=3)
    random, size = np.random.default_rng(seed), np.array([160, 200] * 2)
    corners = random.integers([80, 100], size=(8, 2))
    boxes = np.hstack([corners, corners + random.integers(60, [80, 100], size=(8, 2))])
    images = np.zeros((8, 160, 200, 1), np.uint8)
    for image, (top, left, bottom, right) in zip(images, boxes, strict=True):
        image[top:bottom, left:right] = 1
    batch = {"image": images, "boxes": np.float32(boxes / size)[:, None]}
    batch["box_visibility"] = np.ones((8, 1), np.float32)
    result = aajax.apply(batch, policy, random_choices(policy, 8, seed), fill=0)
    seen = np.sum(result["image"], axis=(1, 2, 3)) / images.sum(axis=(1, 2, 3))
    assert_allclose(result["box_visibility"][:, 0], seen, atol=0.025)


FORMATS = {
    "aajax": [0.1, 0.25, 0.5, 0.75],
    "pixels": [50, 10, 150, 50],
    "coco": [50, 10, 100, 40],
    "yolo": [0.5, 0.3, 0.5, 0.4],
}


@pytest.mark.parametrize("source", FORMATS)
@pytest.mark.parametrize("target", FORMATS)
def test_boxes_convert_between_all_formats(source, target):
    result = aajax.convert_boxes(
        [[FORMATS[source], [0] * 4]], source, target, image_size=(100, 200)
    )
    assert_allclose(result[0, 0], FORMATS[target], rtol=1e-6)
    assert_array_equal(result[0, 1], 0)


def test_boxes_convert_under_jit_and_wrong_arguments_are_named():
    result = jax.jit(lambda boxes: aajax.convert_boxes(boxes, "yolo"))(np.float32(FORMATS["yolo"]))
    assert_allclose(result, FORMATS["aajax"], rtol=1e-6)
    assert aajax.convert_boxes([], "yolo").shape == (0, 4)
    with pytest.raises(ValueError, match="coco boxes are in pixels, so `image_size`"):
        aajax.convert_boxes([FORMATS["coco"]], "coco")
    with pytest.raises(ValueError, match="unknown box format 'voc'"):
        aajax.convert_boxes([FORMATS["coco"]], "voc")
    with pytest.raises(ValueError, match="four numbers"):
        aajax.convert_boxes([[0, 0.5, 0.5, 0.1, 0.1]], "yolo")
