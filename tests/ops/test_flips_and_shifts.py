"""FlipX, FlipY, Transpose and Shift."""

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import aajax
from aajax.interop import PillowTransform
from aajax.policy.operations import REGISTRY
from tests import pillow_reference as pillow
from tests.ops.samples import (
    ALWAYS,
    IN_CI,
    always,
    backends,
    random_chains,
    random_choices,
    varied_images,
)

pytestmark = pytest.mark.usefixtures("quick_compilation")

MOVES = ("FlipX", "FlipY", "Transpose", "Shift")


@pytest.mark.parametrize(
    ("backend", "shape"),
    [
        *backends((13, 13, 4), cpu=ALWAYS, cuda=ALWAYS, tpu=IN_CI),
        *backends((9, 40, 1), cpu=ALWAYS, cuda=IN_CI, tpu=IN_CI),
        *backends((12, 7, 4), cpu=IN_CI, cuda=ALWAYS, tpu=IN_CI),
        *backends((1, 1, 3), cpu=IN_CI),
    ],
    indirect=["backend"],
    ids=str,
)
def test_chains_give_pillows_bytes(backend, shape):
    policy = random_chains(operations=[*MOVES, "ShearX", "Cutout"], length=3)
    images, choices = varied_images(200, *shape), random_choices(policy, 200)
    pillow.assert_matches(aajax.apply(images, policy, choices), images, policy, choices)
    on_host = PillowTransform(policy).apply(list(map(pillow.to_pillow, images)), choices)
    pillow.assert_matches(np.reshape(on_host, images.shape), images, policy, choices)


def test_a_shift_takes_every_offset_equally_often():
    images = np.zeros((5000, 32, 32, 1), np.uint8)
    images[:, 16, 16] = 255
    result = np.asarray(aajax.augment(images, always("Shift", 2), jax.random.key(0)))
    counts = (result[..., 0] == 255).sum(axis=0)
    assert counts[14:19, 14:19].sum() == counts.sum() == 5000
    assert_allclose(counts[14:19, 14:19], 200, atol=60)


def test_masks_and_boxes_follow():
    policy = random_chains(operations=MOVES)
    mask = np.zeros((100, 64, 64), np.int32)
    mask[:, 27:33, 30:40] = 7
    boxes = np.tile(np.float32([27, 30, 33, 40]) / 64, (100, 1, 1))
    batch = {"image": mask[..., None].astype(np.uint8), "mask": mask, "boxes": boxes}
    policy = aajax.Policy.from_sub_policies(
        [[(name, p, m // 2) for name, p, m in row] for row in policy.sub_policies]
    )
    result = aajax.apply(batch, policy, random_choices(policy, 100), fill=255)
    assert_array_equal(result["mask"], result["image"][..., 0])
    seen = [Image.fromarray(np.uint8(each == 7)).getbbox() for each in result["mask"]]
    assert len(set(seen)) > 20
    assert_allclose(64 * result["boxes"][:, 0], np.array(seen)[:, [1, 0, 3, 2]], atol=1e-4)


@pytest.mark.parametrize(
    ("backend", "key"),
    [
        *backends("boxes", cpu=ALWAYS, cuda=IN_CI, tpu=IN_CI),
        *backends("keypoints", cpu=IN_CI, cuda=ALWAYS),
    ],
    indirect=["backend"],
)
def test_a_shift_shows_no_mirror_image_of_an_annotated_object(backend, key):
    images, policy = varied_images(50, 32, 40), always("Shift", 4)
    batch = {"image": images, "mask": np.int32(images[..., 0])}
    batch[key] = np.full((50, 1, 4 if key == "boxes" else 2), 0.5, np.float32)
    choices = random_choices(policy, 50)
    result = aajax.apply(batch, policy, choices, fill=(1, 2, 3), ignore_label=1)
    for index, (down, across) in enumerate(np.int32(9 * choices.centre[:, 0, 0]) - 4):
        moved = pillow.operate(images[index], "TranslateY", down, (1, 2, 3))
        moved = pillow.operate(moved, "TranslateX", across, (1, 2, 3))
        assert_array_equal(result["image"][index], moved)
    assert_array_equal(result["mask"], result["image"][..., 0])


def test_an_entry_that_a_shift_would_leave_behind_is_refused():
    batch = {"image": varied_images(2, 8, 8), "keypoints_2d": np.zeros((2, 5, 2))}
    with pytest.raises(ValueError, match="would not move"):
        aajax.augment(batch, always("Shift", 3), jax.random.key(0))


@pytest.mark.parametrize("is_tall", [False, True])
def test_transpose_keeps_the_shape_and_the_central_square_of_an_oblong_image(is_tall):
    def turned(rows):
        return np.transpose(rows) if is_tall else np.array(rows)

    mask, order = turned([[1, 2, 3, 4, 5], [6, 7, 8, 9, 10]]), -1 if is_tall else 1
    batch = {
        "image": np.uint8(mask[..., None]),
        "mask": np.int32(mask),
        # Around the 3, and around the 5.
        "boxes": np.float32([[[0, 0.4], [0.5, 0.6]], [[0, 0.8], [0.5, 1]]])[..., ::order],
        "keypoints": np.float32([[0.25, 0.5]])[..., ::order],
    }
    batch["boxes"] = batch["boxes"].reshape(2, 4)
    result = aajax.augment(batch, always("Transpose"), jax.random.key(0), fill=0, ignore_label=0)
    expected = turned([[0, 2, 7, 0, 0], [0, 3, 8, 0, 0]])
    assert_array_equal(result["image"][..., 0], expected)
    assert_array_equal(result["mask"], expected)
    corners = result["boxes"].reshape(2, 2, 2)[..., ::order]
    assert_allclose(corners, [[[0.5, 0.2], [1, 0.4]], np.zeros((2, 2))], atol=1e-6)
    assert_allclose(result["keypoints"][..., ::order], [[0.75, 0.3]], atol=1e-6)


# A later step could magnify Stain's error of one level, so test_camera.py checks it alone.
UNPAIRED = [name for name in REGISTRY if name not in ("SamplePairing", "Stain")]
ANY_FINDING = random_chains(scale="quick", operations=UNPAIRED, length=3)


@given(st.integers(1, 99), st.integers(1, 99), st.sampled_from([1, 3, 4]), st.integers(0, 999))
def test_every_operation_takes_a_pillow_image_of_any_shape(height, width, channels, seed):
    images = varied_images(20, height, width, channels)
    choices = random_choices(ANY_FINDING, 20, seed)
    with pillow.x86_rounding():
        results = PillowTransform(ANY_FINDING).apply(list(map(pillow.to_pillow, images)), choices)
    pillow.assert_matches(np.reshape(results, images.shape), images, ANY_FINDING, choices)


@pytest.mark.integration
@pytest.mark.parametrize("shape", [(1, 16384, 3), (901, 2, 1)], ids=str)
def test_every_operation_takes_a_thin_image(shape):
    images, choices = varied_images(60, *shape), random_choices(ANY_FINDING, 60)
    pillow.assert_matches(aajax.apply(images, ANY_FINDING, choices), images, ANY_FINDING, choices)
