"""FlipX, FlipY, Transpose and Shift."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import aajax
from aajax.interop import PillowTransform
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
        *backends((1, 1, 3), cpu=IN_CI),
    ],
    indirect=["backend"],
    ids=str,
)
def test_chains_give_pillows_bytes(backend, shape):
    names = [name for name in MOVES if name != "Transpose" or shape[0] == shape[1]]
    policy = random_chains(operations=[*names, "ShearX", "Cutout"], length=3)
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
    result = aajax.apply(batch, policy, random_choices(policy, 100))
    assert_array_equal(result["mask"], result["image"][..., 0])
    seen = [Image.fromarray(np.uint8(each)).getbbox() for each in result["mask"]]
    assert len(set(seen)) > 20
    assert_allclose(64 * result["boxes"][:, 0], np.array(seen)[:, [1, 0, 3, 2]], atol=1e-4)


def test_an_entry_that_a_shift_would_leave_behind_is_refused():
    batch = {"image": varied_images(2, 8, 8), "keypoints_2d": np.zeros((2, 5, 2))}
    with pytest.raises(ValueError, match="would not move"):
        aajax.augment(batch, always("Shift", 3), jax.random.key(0))


def test_transpose_refuses_images_that_are_not_square():
    images, policy = varied_images(2, 8, 9), always("Transpose")
    with pytest.raises(ValueError, match="square images, got 8x9"):
        aajax.augment(images, policy, jax.random.key(0))
    with pytest.raises(ValueError, match="square images, got 8x9"):
        PillowTransform(policy)(pillow.to_pillow(images[0]))
