"""The operations for cameras and stains, beside their definitions in camera_reference.py."""

import re
from functools import cache

import jax
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import aajax
from aajax.interop import PillowTransform
from aajax.policy.display import in_units
from tests import camera_reference
from tests import pillow_reference as pillow
from tests.compiling import quickly
from tests.interop.test_export import with_only_pillow
from tests.ops.samples import IN_CI, always, every_entry, random_choices, varied_images
from tests.platforms import lowered_for

NAMES = (*camera_reference.OPERATIONS, "Grayscale")
POLICY, CHOICES = every_entry(NAMES)
KEY = jax.random.key(0)


@cache
def images_and_reference(*shape):
    images = varied_images(len(CHOICES.fired), *shape)
    return images, pillow.replay(images, POLICY, CHOICES)


def errors(results, expected):
    """The largest difference for each operation."""
    differences = np.abs(np.float64(results) - expected).reshape(len(NAMES), -1)
    return dict(zip(NAMES, differences.max(axis=1).tolist(), strict=True))


def assert_agrees(results, expected):
    """Stain's logarithms and powers are float32, so a value near a half may round either way."""
    found = errors(results, expected)
    assert found.pop("Stain") <= 1
    assert found == dict.fromkeys(found, 0)
    assert np.mean(results != expected) < 1e-4


@IN_CI
def test_a_cpu_gives_the_bytes_of_the_reference():
    """It is compiled as a user's program is. test_registry.py runs the other platforms' code."""
    images, expected = images_and_reference(21, 30, 3)
    assert_agrees(aajax.apply(images, POLICY, CHOICES), expected)


@pytest.mark.parametrize("shape", [(21, 30, 3), (9, 4, 1), (1, 1, 4)], ids=str)
def test_the_pillow_forms_give_the_bytes_of_the_reference(shape):
    images, expected = images_and_reference(*shape)
    with pillow.x86_rounding():
        results = PillowTransform(POLICY).apply(list(map(pillow.to_pillow, images)), CHOICES)
    assert_agrees(np.reshape(results, images.shape), expected)


@pytest.mark.skipif(pillow.ON_ARM, reason="Pillow rounds blends differently on ARM")
def test_an_exported_module_needs_only_pillow(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    images, expected = images_and_reference(21, 30, 3)
    assert_agrees(with_only_pillow(POLICY, images, CHOICES), expected)


@IN_CI
def test_whole_levels_in_floats_stay_within_one_level():
    images, expected = images_and_reference(21, 30, 3)
    with quickly():
        results = aajax.apply(np.float32(images / 255), POLICY, CHOICES)
    assert max(errors(255 * results, expected).values()) <= 1.002


@IN_CI
def test_a_tpu_collects_the_large_images_that_drew_a_costly_operation():
    policy = aajax.Policy.from_sub_policies([[("MotionBlur", 0.5, 2)], [("Noise", 1.0, 3)]])
    images, choices = varied_images(10, 128, 128, 1), random_choices(policy, 10)
    with quickly(), lowered_for("tpu"):
        lowered = jax.jit(lambda: aajax.apply(images, policy, choices)).lower()
        pillow.assert_matches(lowered.compile()(), images, policy, choices)
    assert re.search(r"stablehlo.convolution.*x142x142x2xf32", lowered.as_text())  # 2 images of 10


def test_the_first_bin_changes_least_and_the_last_changes_much():
    images, results = images_and_reference(21, 30, 3)
    changes = np.abs(np.int16(results) - images).reshape(len(NAMES), 10, -1).mean(axis=2)
    assert [name for name, row in zip(NAMES, changes, strict=True) if row[0]] == ["Jpeg"]
    assert (changes[:, 6:].mean(axis=1) > 10).all()


def test_magnitudes_are_shown_in_their_units():
    assert {name: in_units(name, 9, "paper", 10) for name in NAMES} == {
        "Hue": "±180°",
        "Stain": "sigma 0.30",
        "Gamma": "power 0.35 or 2.83",
        "Noise": "std 20.3%",
        "Jpeg": "quality 5",
        "RandomConvolution": "100% convolved",
        "MotionBlur": "15 px",
        "Grayscale": "factor 0.00",
    }


@pytest.mark.parametrize("name", ["Hue", "Stain"])
def test_other_bands_are_refused(name):
    with pytest.raises(ValueError, match=name):
        aajax.augment(np.zeros((1, 8, 8, 2), np.uint8), always(name), KEY)


@pytest.mark.usefixtures("quick_compilation")
def test_a_mask_stays_and_each_image_has_its_own_noise():
    mask = np.arange(128, dtype=np.int32).reshape(2, 8, 8)
    batch = {"image": np.full((2, 8, 8, 1), 128, np.uint8), "mask": mask}
    result = aajax.augment(batch, always("Noise", 5), KEY)
    assert_array_equal(result["mask"], batch["mask"])
    assert np.mean(result["image"][0] != result["image"][1]) > 0.9
