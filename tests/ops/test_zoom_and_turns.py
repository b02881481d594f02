"""Zoom and Rotate90."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from scipy import ndimage

import aajax
from aajax.interop import PillowTransform
from tests import pillow_reference as pillow
from tests.ops.samples import ALWAYS, IN_CI, always, backends, every_entry, varied_images

pytestmark = pytest.mark.usefixtures("quick_compilation")

POLICY, CHOICES = every_entry(["Zoom", "Rotate90"])
COUNT = len(CHOICES.fired)


@pytest.mark.parametrize(
    ("backend", "shape"),
    [
        *backends((14, 23, 3), cpu=ALWAYS, cuda=IN_CI, tpu=ALWAYS),
        *backends((21, 8, 4), cpu=IN_CI, tpu=IN_CI),
    ],
    indirect=["backend"],
    ids=str,
)
def test_every_bin_gives_the_references_bytes(backend, shape):
    images = varied_images(COUNT, *shape)
    pillow.assert_matches(aajax.apply(images, POLICY, CHOICES), images, POLICY, CHOICES)
    on_host = PillowTransform(POLICY).apply(list(map(pillow.to_pillow, images)), CHOICES)
    pillow.assert_matches(np.reshape(on_host, images.shape), images, POLICY, CHOICES)


@pytest.mark.parametrize("backend", backends(cpu=ALWAYS, tpu=IN_CI), indirect=True)
def test_a_bilinear_zoom_is_scipys(backend):
    (policy, choices), images = every_entry(["Zoom"]), varied_images(20, 14, 23)
    results = aajax.apply(images, policy, choices, interpolation="bilinear")
    smoothly = PillowTransform(policy, interpolation="bilinear")
    on_host = smoothly.apply(list(map(Image.fromarray, images)), choices)
    for index, image in enumerate(images):
        step, middle = 4 ** (index // 2 / 9 * (-1) ** (index + 1)), np.array([6.5, 11, 0])
        expected = ndimage.affine_transform(
            np.float64(image),
            np.diag([step, step, 1]),
            middle * (1 - step),
            order=1,
            mode="reflect",
        )
        assert_allclose([results[index], on_host[index]], [expected - 0.5] * 2, atol=0.52)


def test_masks_boxes_and_keypoints_follow_without_mirror_images():
    mask = np.zeros((COUNT, 41, 60), np.int32)
    mask[:, 14:24, 22:35] = 7
    batch = {
        "image": np.uint8(mask[..., None]),
        "mask": mask,
        "boxes": np.tile(np.float32([14 / 41, 22 / 60, 24 / 41, 35 / 60]), (COUNT, 1, 1)),
        "keypoints": np.tile(np.float32([19 / 41, 27 / 60]), (COUNT, 1, 1)),
    }
    result = jax.device_get(aajax.apply(batch, POLICY, CHOICES, fill=255))
    assert_array_equal(result["mask"], result["image"][..., 0])
    seen = np.array([Image.fromarray(np.uint8(each == 7)).getbbox() for each in result["mask"]])
    assert_allclose(result["boxes"][:, 0] * [41, 60, 41, 60], seen[:, [1, 0, 3, 2]], atol=0.51)
    y, x = np.int32(result["keypoints"][:, 0] * [41, 60]).T
    assert (result["mask"][np.arange(COUNT), y, x] == 7).all()


@IN_CI
@pytest.mark.parametrize("interpolation", ["nearest", "bilinear"])
def test_a_zoom_is_no_more_work_for_a_tpu_than_a_rotation(interpolation):
    counts = pytest.importorskip("benchmarks.program_counts", reason="only a clone has benchmarks")

    def values(name):
        step = jax.jit(lambda x, key: aajax.augment(x, always(name, 9), key, **options))
        exported = jax.export.export(step, platforms=["tpu"])(images, jax.random.key(0))
        return counts.count_operations(exported.mlir_module()).elements

    images, options = np.zeros((8, 120, 120, 3), np.uint8), {"interpolation": interpolation}
    assert values("Zoom") < values("Rotate")
