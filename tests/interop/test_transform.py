"""The transform on Pillow images."""

import pickle
import random
import subprocess
import sys

import jax
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image, ImageOps
from scipy.stats import chisquare

import aajax
from aajax.interop import PillowTransform
from aajax.policy.operations import PAPER_OPERATIONS
from tests import pillow_reference
from tests.ops import samples
from tests.ops.samples import (
    BATCH_SIZE,
    WHITE_BALANCE,
    always,
    every_entry,
    random_chains,
    random_choices,
    varied_images,
)
from tests.pillow_reference import to_pillow

CHAINS = random_chains().without("SamplePairing")
IMAGE = to_pillow(varied_images(1, 9, 14)[0])


@pytest.mark.parametrize("form", ["gray", "tall", "alpha"])
def test_the_same_choices_give_the_same_pixels(form):
    shape, scale, fill = samples.CHAINS[form]
    unpaired = [name for name in PAPER_OPERATIONS if name != "SamplePairing"]
    rows = random_chains(operations=unpaired).sub_policies
    transform = PillowTransform(aajax.Policy.from_sub_policies(rows, scale), fill=fill)
    # With all of the operations, it shares a compiled program with the tests of exactness.
    policy = aajax.Policy.from_sub_policies(rows, scale, operations=PAPER_OPERATIONS)
    for seed in range(4):
        images = varied_images(BATCH_SIZE, *shape, seed=seed)
        choices, originals = random_choices(policy, BATCH_SIZE, seed), list(map(to_pillow, images))
        with pillow_reference.x86_rounding():
            results = np.reshape(transform.apply(originals, choices), images.shape)
        assert_array_equal(results, aajax.apply(images, policy, choices, fill=fill))
        assert_array_equal(np.reshape(originals, images.shape), images)


def test_several_draws_and_a_fill_for_alpha():
    policy, images = aajax.randaugment(3, 20), varied_images(400, 21, 30, 4)
    choices, transform = random_choices(policy, 400), PillowTransform(policy, fill=(1, 2, 3, 4))
    with pillow_reference.x86_rounding():
        results = np.array(transform.apply(list(map(to_pillow, images)), choices))
    assert_array_equal(results, pillow_reference.replay(images, policy, choices, (1, 2, 3, 4)))


@pytest.mark.parametrize("channels", [1, 3, 4])
def test_temperature_and_tint_at_every_level(channels):
    policy, choices = every_entry(WHITE_BALANCE, "wide", 31)
    ramp = np.arange(256, dtype=np.uint8).reshape(16, 16, 1)
    images = np.tile(ramp, (len(choices.fired), 1, 1, channels))
    results = PillowTransform(policy).apply(list(map(to_pillow, images)), choices)
    pillow_reference.assert_matches(np.reshape(results, images.shape), images, policy, choices)


def test_its_own_draws_follow_the_policy():
    policy = aajax.Policy.from_sub_policies([[("Invert", 0.4, 0)], [("TranslateX", 1.0, 9)]])
    transform, image = PillowTransform(policy, fill=9), Image.new("L", (3, 1), 1)
    random.seed(0)
    drawn = [tuple(transform(image).tobytes()) for _ in range(4000)]
    shares = {(1, 1, 1): 0.3, (254, 254, 254): 0.2, (9, 1, 1): 0.25, (1, 1, 9): 0.25}
    counts = list(map(drawn.count, shares))
    assert chisquare(counts, 4000 * np.array(list(shares.values()))).pvalue > 0.001


def test_a_worker_unpickles_it_and_starts_no_backend():
    transform = PillowTransform(jax.device_put(CHAINS))
    script = """
import pickle, random, sys
transform, image = pickle.load(sys.stdin.buffer)
random.seed(1)
sys.stdout.buffer.write(b"".join(transform(image).tobytes() for _ in range(50)))
import jax
jax.config.update("jax_num_cpu_devices", 3)  # refused once a backend has started
"""
    sent = pickle.dumps((transform, image := IMAGE.convert("RGBA")))
    printed = subprocess.check_output([sys.executable, "-c", script], input=sent)
    random.seed(1)
    assert printed == b"".join(transform(image).tobytes() for _ in range(50))


def test_an_operation_of_ones_own_needs_a_pillow_form():
    def frame(image, width):
        return ImageOps.expand(ImageOps.crop(image, int(width)), int(width))

    own = aajax.Operation("Frame", lambda image, _: image, 0, 3, pillow=frame)
    assert PillowTransform(always(own, 9))(IMAGE) == frame(IMAGE, 3)
    with pytest.raises(ValueError, match=r"pillow=function.*without\('Frame'\)"):
        PillowTransform(always(aajax.Operation("Frame", frame)))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: PillowTransform(always("SamplePairing")), ValueError, r"policy\.without"),
        (lambda: PillowTransform(CHAINS)({"image": IMAGE, "mask": IMAGE}), TypeError, "got dict"),
        (
            lambda: PillowTransform(always(aajax.Operation("Bad", max, pillow=np.add)))(IMAGE),
            TypeError,
            "Bad must return a Pillow image, got ndarray",
        ),
        (lambda: PillowTransform("cifar10"), TypeError, "load_policy"),
        (lambda: PillowTransform(CHAINS, fill=300), ValueError, "0 to 255"),
        (lambda: PillowTransform(CHAINS)(np.asarray(IMAGE)), TypeError, "got ndarray.*before"),
        (lambda: PillowTransform(CHAINS)(IMAGE.convert("P")), ValueError, r"got P.*convert\("),
    ],
)
def test_mistakes_are_named(call, error, message):
    with pytest.raises(error, match=message):
        call()
