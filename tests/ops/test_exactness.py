"""Every backend gives the same bytes as Pillow.

Compiling takes most of the time, so the tests share a few shapes and run batches of one size.
"""

from functools import cache, partial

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
from aajax.ops.augment import run_on_this_platform
from aajax.ops.gpu import histogram
from aajax.ops.indexing import take
from aajax.ops.kernels import blend
from aajax.ops.steps import param_table, plan_steps
from aajax.policy.operations import PAPER_OPERATIONS, REGISTRY
from aajax.policy.operations.kinds import Indexing
from tests import pillow_reference as pillow
from tests.compiling import quickly
from tests.ops.samples import (
    ALWAYS,
    BATCH_SIZE,
    CHAINS,
    IN_CI,
    WHITE_BALANCE,
    always,
    backends,
    every_entry,
    on_backends,
    random_chains,
    random_choices,
    varied_images,
)

SCALES = [(scale, 10) for scale in ("paper", "authors", "torchvision", "quick")]
SCALES += [("torchvision", 31), ("wide", 31)]
QUICK_ON_ACCELERATORS = pytest.mark.usefixtures("quick_on_accelerators")


def assert_matches_pillow(images, policy, seed=0, fill=128):
    for start in range(0, len(images), BATCH_SIZE):
        batch = images[start : start + BATCH_SIZE]
        choices = random_choices(policy, len(batch), seed + start)
        result = aajax.apply(batch, policy, choices, fill=fill)
        pillow.assert_matches(result, batch, policy, choices, fill)


@cache
def steps_of_every_scale(size):
    """Returns images, the arguments that run them all in one program, and Pillow's results."""
    cases, steps, affines = [], [], []
    for scale, bins in SCALES:
        policy, choices = every_entry((*PAPER_OPERATIONS, "Identity", *WHITE_BALANCE), scale, bins)
        images = varied_images(len(choices.fired), *size)
        cases.append((images, policy, choices))
        params = param_table(policy, *size)
        plan = partial(plan_steps, images.shape, params=params)
        with quickly():
            steps.append(jax.jit(plan)(policy, choices, np.uint8(128)))
        affines.append(params.affines)
    params = params._replace(affines=np.concatenate(affines, axis=1))
    images, start, expected = np.concatenate([images for images, _, _ in cases]), 0, []
    for own, policy, choices in cases:  # SamplePairing's partners come from the whole batch
        expected.append(pillow.replay(own, policy, choices, batch=images, start=start))
        start += len(own)
    steps = jax.tree.map(lambda *x: np.concatenate(x), *steps)
    return images, steps, params, np.concatenate(expected)


@pytest.mark.parametrize(
    ("backend", "size"),
    [
        *backends((23, 50), cpu=ALWAYS, cuda=ALWAYS, tpu=IN_CI),
        *backends((2, 3), cpu=IN_CI, cuda=IN_CI, tpu=IN_CI),
        *backends((32, 32), cpu=IN_CI, cuda=IN_CI, tpu=IN_CI),
    ],
    indirect=["backend"],
    ids=str,
)
def test_every_operation_bin_sign_and_scale(backend, size):
    images, steps, params, expected = steps_of_every_scale(size)
    results = jax.jit(partial(run_on_this_platform, params=params))(images, steps)
    assert_array_equal(results, expected, strict=True)


@pytest.mark.parametrize(
    ("backend", "form"),
    [
        *backends("square", cpu=ALWAYS, cuda=IN_CI, tpu=IN_CI),
        *backends("tall", cpu=ALWAYS, cuda=IN_CI, tpu=IN_CI),
        *backends("gray", cpu=ALWAYS, cuda=ALWAYS, tpu=IN_CI),
        *backends("alpha", cpu=ALWAYS, cuda=ALWAYS, tpu=IN_CI),
        *backends("one pixel", cpu=IN_CI, cuda=IN_CI, tpu=IN_CI),
    ],
    indirect=["backend"],
)
@QUICK_ON_ACCELERATORS
def test_random_chains_of_two(backend, form):
    shape, scale, fill = CHAINS[form]
    count = BATCH_SIZE * (2 if backend == "tpu" else 10)  # its code is also slow to run on a CPU
    assert_matches_pillow(varied_images(count, *shape), random_chains(scale=scale), fill=fill)


@on_backends(cpu=ALWAYS, cuda=IN_CI)
@QUICK_ON_ACCELERATORS
def test_table_operations_in_a_row(backend):
    names = ("Equalize", "AutoContrast", "Solarize", "Posterize", "Invert", "Tint", "Cutout")
    policy = random_chains(operations=names, length=5)
    images, choices = varied_images(200, 24, 25), random_choices(policy, 200)
    pillow.assert_matches(aajax.apply(images, policy, choices), images, policy, choices)


POLICIES = {
    "svhn": aajax.load_policy("svhn"),
    "trivialaugment": aajax.load_policy("trivialaugment"),
    "randaugment": aajax.randaugment(3, 27),
    "ragged": aajax.Policy.from_sub_policies(
        [[("Rotate", 1, 9)], [("Invert", 0.5, 0), ("Cutout", 1, 9), ("ShearX", 1, 4)]], draws=2
    ),
}


@pytest.mark.parametrize(
    ("backend", "name"),
    [
        *backends("ragged", cpu=ALWAYS, cuda=ALWAYS),
        *backends("svhn", cpu=IN_CI, cuda=IN_CI),
        *backends("trivialaugment", cpu=IN_CI, cuda=IN_CI),
        *backends("randaugment", cpu=IN_CI, cuda=IN_CI),
    ],
    indirect=["backend"],
)
@QUICK_ON_ACCELERATORS
def test_whole_policies(backend, name):
    assert_matches_pillow(varied_images(300, 24, 24), POLICIES[name])


@on_backends(cpu=ALWAYS, cuda=IN_CI)
def test_real_small_images(backend, real_data):
    images = np.load(real_data / "cifar10_reduced.npz")["train_images"][:1000]
    assert_matches_pillow(images, random_chains(scale="authors"))


@on_backends(cpu=IN_CI, cuda=IN_CI, tpu=IN_CI)
def test_real_photographs(backend, real_data):
    paths = sorted((real_data / "imagenet_photos").glob("*.JPEG"))[:24]
    images = np.stack([Image.open(path).convert("RGB").resize((331, 224)) for path in paths])
    assert_matches_pillow(images, random_chains())


@QUICK_ON_ACCELERATORS
@on_backends(cpu=IN_CI, cuda=IN_CI)
@settings(max_examples=2, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    height=st.integers(2, 40),
    width=st.integers(1, 40),
    channels=st.sampled_from([1, 3, 4]),
    seed=st.integers(0, 999),
)
def test_any_shape(backend, height, width, channels, seed):
    images = varied_images(200, height, width, channels, seed)
    assert_matches_pillow(images, random_chains(), seed)


@on_backends(cpu=ALWAYS, cuda=IN_CI, tpu=IN_CI)
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(images=arrays(np.uint8, (4, 41, 19, 3)), seed=st.integers(0, 999), fill=st.integers(0, 255))
def test_any_content(backend, images, seed, fill):
    images = np.tile(images, (BATCH_SIZE // 4, 1, 1, 1))
    assert_matches_pillow(images, random_chains(scale="torchvision"), seed, (fill,) * 3)


def test_the_reference_allows_for_one_level_on_arm_only(monkeypatch):
    def fused_blend(start, end, factor, error=0):
        low, high = np.float64(start), np.float64(end)
        rounded_once = np.float32(low + np.float64(np.float32(factor)) * (high - low))
        return Image.fromarray(np.clip(rounded_once + error, 0, 255).astype(np.uint8))

    def check():
        assert_matches_pillow(varied_images(300, 32, 32), random_chains(scale="authors"))

    monkeypatch.setattr(Image, "blend", fused_blend)
    monkeypatch.setattr(pillow, "ON_ARM", True)
    check()
    monkeypatch.setattr(pillow, "ON_ARM", False)
    with pytest.raises(AssertionError, match="Mismatched elements"):
        check()
    monkeypatch.setattr(pillow, "ON_ARM", True)
    monkeypatch.setattr(Image, "blend", partial(fused_blend, error=2))
    with pytest.raises(AssertionError):
        check()


def test_sums_hold_at_the_largest_size():
    image = np.full((1, 4096, 4096, 1), 255, np.uint8)
    image[0, :9] = 3
    assert_matches_pillow(image, always("Contrast", 2))


def test_blend_of_every_pair_of_levels():
    """The two roundings depend on what XLA's optimizer keeps apart, so try all pairs."""
    start, end = np.indices((256, 256), dtype=np.uint8)
    factors = {
        pillow.argument(name, magnitude, sign, scale, bins, 1, 1)
        for name in ("Color", "SamplePairing")
        for scale, bins in SCALES
        for magnitude in range(bins)
        for sign in (1, -1)
    }
    for factor in factors:
        with pillow.x86_rounding():
            expected = Image.blend(Image.fromarray(start), Image.fromarray(end), factor)
        assert_array_equal(jax.jit(blend)(start, end, jnp.float32(factor)), expected)


@cache
def ramps_and_their_autocontrast():
    low, high = np.triu_indices(256)
    ramps = np.clip(np.arange(256), low[:, None], high[:, None]).astype(np.uint8)
    return ramps, np.vstack([ImageOps.autocontrast(Image.fromarray(ramp[None])) for ramp in ramps])


@on_backends(cpu=IN_CI, tpu=IN_CI)
def test_autocontrast_of_every_range(backend):
    def table(image):
        counts = histogram(image)
        return REGISTRY["AutoContrast"].table(counts, 0, Indexing(histogram=None, take=take))

    ramps, expected = ramps_and_their_autocontrast()
    tables = jax.jit(jax.vmap(table))(ramps[:, None, :, None])
    assert_array_equal(np.take_along_axis(np.array(tables)[:, 0], ramps, 1), expected)
