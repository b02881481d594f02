"""Every byte is Pillow's, under each lowering."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_array_equal
from PIL import Image, ImageOps

import aajax
from aajax.ops.blending import blend
from aajax.ops.tone import autocontrast_table
from aajax.policy.operations import OPERATIONS
from tests import pillow_reference as pillow
from tests.ops.samples import always, every_lowering, random_chains, varied_images

SCALES = [("paper", 10), ("authors", 10), ("torchvision", 10), ("torchvision", 31), ("wide", 31)]


def assert_matches_pillow(images, policy, seed=0, fill=128):
    key = jax.random.key(seed)
    expected = pillow.replay(images, policy, aajax.draw(policy, key, len(images)), fill)
    assert_array_equal(aajax.augment(images, policy, key, fill=fill), expected, strict=True)


@every_lowering
@pytest.mark.parametrize("size", [(32, 32), (23, 50), (2, 3)], ids=str)
@pytest.mark.parametrize(("scale", "bins"), SCALES)
def test_every_operation_bin_and_sign(lowering, scale, bins, size):
    rows = [[(name, 1.0, magnitude)] for name in OPERATIONS for magnitude in range(bins)]
    policy = aajax.Policy.from_sub_policies(rows, scale, bins=bins)
    count = 2 * len(rows)
    images = varied_images(count, *size)
    choices = aajax.draw(policy, jax.random.key(0), count)._replace(
        sub_policy=np.arange(count)[:, None] // 2, sign=np.resize([1, -1], (count, 1, 1))
    )
    assert_array_equal(aajax.apply(images, policy, choices), pillow.replay(images, policy, choices))


@every_lowering
@pytest.mark.parametrize(
    ("shape", "scale", "fill"),
    [
        ((32, 32, 3), "authors", 128),
        ((41, 19, 3), "torchvision", (0, 9, 255)),
        ((28, 28, 1), "paper", 7),
        ((20, 24, 4), "authors", (1, 2, 3)),
        ((1, 1, 3), "paper", 128),
    ],
    ids=str,
)
def test_random_chains_of_two(lowering, shape, scale, fill):
    assert_matches_pillow(varied_images(1000, *shape), random_chains(scale=scale), fill=fill)


@pytest.mark.parametrize(
    "policy",
    [
        aajax.load_policy("svhn"),
        aajax.load_policy("trivialaugment"),
        aajax.randaugment(3, 27),
        aajax.Policy.from_sub_policies(
            [[("Rotate", 1, 9)], [("Invert", 0.5, 0), ("Cutout", 1, 9), ("ShearX", 1, 4)]], draws=2
        ),
    ],
    ids=["svhn", "trivialaugment", "randaugment", "ragged"],
)
def test_whole_policies(lowering, policy):
    assert_matches_pillow(varied_images(300, 24, 24), policy)


def test_real_small_images(lowering, real_data):
    images = np.load(real_data / "cifar10_reduced.npz")["train_images"][:1000]
    assert_matches_pillow(images, random_chains(scale="authors"))


@every_lowering
def test_real_photographs(lowering, real_data):
    paths = sorted((real_data / "imagenet_photos").glob("*.JPEG"))
    images = np.stack([Image.open(path).convert("RGB").resize((331, 224)) for path in paths])
    assert_matches_pillow(images[:24], random_chains(), seed=0)


@settings(max_examples=6, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    height=st.integers(1, 40),
    width=st.integers(1, 40),
    channels=st.sampled_from([1, 3, 4]),
    seed=st.integers(0, 999),
)
def test_any_shape(lowering, height, width, channels, seed):
    assert_matches_pillow(varied_images(200, height, width, channels, seed), random_chains(), seed)


@every_lowering
@settings(max_examples=40, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(images=arrays(np.uint8, (4, 17, 31, 3)), seed=st.integers(0, 999), fill=st.integers(0, 255))
def test_any_content(lowering, images, seed, fill):
    assert_matches_pillow(np.tile(images, (16, 1, 1, 1)), random_chains(), seed, fill)


def test_sums_hold_at_the_largest_size():
    image = np.full((1, 4096, 4096, 1), 255, np.uint8)
    image[0, :9] = 3
    assert_matches_pillow(image, always("Contrast", 2))


def test_blend_of_every_pair_of_levels():
    """The two roundings rest on what XLA's optimiser leaves apart, so try them all."""
    start, end = np.indices((256, 256), dtype=np.uint8)
    factors = {
        pillow.argument(name, magnitude, sign, scale, bins, 1, 1)
        for name in ("Color", "SamplePairing")
        for scale, bins in SCALES
        for magnitude in range(bins)
        for sign in (1, -1)
    }
    for factor in factors:
        expected = Image.blend(Image.fromarray(start), Image.fromarray(end), factor)
        assert_array_equal(jax.jit(blend)(start, end, jnp.float32(factor)), expected)


@pytest.mark.parametrize("lowering", ["cpu", "tpu"], indirect=True)
def test_autocontrast_of_every_range(lowering):
    low, high = np.triu_indices(256)
    ramps = np.clip(np.arange(256), low[:, None], high[:, None]).astype(np.uint8)
    tables = jax.jit(jax.vmap(lambda image: autocontrast_table(image)))(ramps[:, None, :, None])
    expected = [ImageOps.autocontrast(Image.fromarray(ramp[None])) for ramp in ramps]
    assert_array_equal(np.take_along_axis(np.array(tables)[:, 0], ramps, 1), np.vstack(expected))
