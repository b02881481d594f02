"""The forms of a batch, the draw, and what is refused."""

import subprocess
import sys
from collections import OrderedDict

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax.core import FrozenDict
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import chisquare

import aajax
from tests.ops.samples import always, varied_images

pytestmark = pytest.mark.usefixtures("quick_compilation")

KEY = jax.random.key(0)
IMAGES = varied_images(6, 8, 10)
INVERT = always("Invert")


@pytest.mark.parametrize("kind", [dict, OrderedDict, FrozenDict])
def test_a_dict_keeps_its_other_entries(kind):
    labels = np.arange(6)
    batch = kind(label=labels, image=IMAGES, name="cats")
    result = aajax.augment(batch, INVERT, KEY)
    assert type(result) is kind
    assert list(result) == ["label", "image", "name"]
    assert result["label"] is labels
    assert_array_equal(result["image"], 255 - IMAGES)
    assert batch["image"] is IMAGES


@pytest.mark.parametrize("images", [IMAGES[0], IMAGES[:1], IMAGES[:0]], ids=["HWC", "one", "none"])
def test_small_batches(images):
    assert_array_equal(aajax.augment(images, INVERT, KEY), 255 - images, strict=True)


@pytest.mark.parametrize("dtype", [jnp.float32, jnp.float16, jnp.bfloat16])
def test_floats_keep_their_dtype(dtype):
    result = aajax.augment(jnp.asarray(IMAGES / 255, dtype), INVERT, KEY)
    assert result.dtype == dtype
    assert_allclose(np.float32(result), 1 - IMAGES / 255, atol=1 / 255)


def test_floats_are_clipped_only_where_something_fires():
    policy = aajax.Policy.from_sub_policies([[("Invert", 0.5, 0)], [("Identity", 1.0, 0)]])
    images = np.random.default_rng(0).uniform(-0.3, 1.3, (40, 4, 4, 3)).astype(np.float32)
    choices = aajax.draw(policy, KEY, 40)
    inverted = np.asarray(choices.fired[:, 0, 0] & (choices.sub_policy[:, 0] == 0))
    result = np.asarray(aajax.augment(images, policy, KEY))
    assert_array_equal(result[~inverted], images[~inverted])
    assert_allclose(result[inverted], 1 - images[inverted].clip(0, 1), atol=1e-6)


def test_a_lone_image_is_not_paired():
    image = np.float32(IMAGES[0] / 256)
    assert_array_equal(aajax.augment(image, always("SamplePairing", 9), KEY), image)


def test_partners_are_any_image_but_oneself(backend):
    images = np.broadcast_to(np.uint8([0, 50, 100, 150])[:, None, None, None], (4, 2, 2, 1))
    keys = jax.random.split(KEY, 60)
    mixed = jax.vmap(lambda key: aajax.augment(images, always("SamplePairing", 9), key))(keys)
    assert set(mixed[:, 0, 0, 0, 0].tolist()) == {20, 40, 60}


def test_fill_may_be_traced_and_may_give_alpha():
    policy, images = always("TranslateX", 9), np.full((2, 1, 10, 4), 255, np.uint8)
    result = jax.jit(lambda fill: aajax.augment(images, policy, KEY, fill=fill))((1, 2, 3, 4))
    assert np.unique(result.reshape(-1, 4), axis=0).tolist() == [[1, 2, 3, 4], [255] * 4]


def test_legacy_keys_draw_as_typed_keys_do():
    policy = aajax.load_policy("svhn")
    typed, legacy = (aajax.draw(policy, key, 50) for key in (KEY, jax.random.PRNGKey(0)))
    jax.tree.map(assert_array_equal, typed, legacy)


def test_choices_are_uniform_and_independent():
    row = [("Rotate", 0.3, 1), ("ShearX", 0.8, 1)]
    policy = aajax.Policy.from_sub_policies([row] * 3, draws=2)
    choices = jax.device_get(aajax.draw(policy, KEY, 100_000))
    first = jax.tree.map(lambda field: field[:, 0], choices)
    variables = [
        *((column, [1 / 3] * 3) for column in choices.sub_policy.T),
        (first.fired[:, 0], [0.7, 0.3]),
        (first.fired[:, 1], [0.2, 0.8]),
        *((column, [0.5] * 2) for column in (first.sign > 0).T),
        *((column, [0.5] * 2) for column in (first.centre[:, 0] < 0.5).T),
        (first.partner[:, 0] < 0.5, [0.5] * 2),
    ]
    cell, chance = 0, np.ones(1)
    for values, shares in variables:
        cell, chance = cell * len(shares) + values, np.outer(chance, shares).ravel()
    assert chisquare(np.bincount(cell, minlength=len(chance)), chance * 100_000).pvalue > 0.001


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"batch": IMAGES.astype(np.int32)}, TypeError, "uint16 or floating point, got int32"),
        ({"batch": IMAGES.transpose(0, 3, 1, 2)}, ValueError, r"\(6, 3, 8, 10\).*channels last"),
        ({"batch": IMAGES[0, ..., 0]}, ValueError, r"\(8, 10\)"),
        ({"batch": list(IMAGES)}, TypeError, "array, got list"),
        ({"batch": {"images": IMAGES}}, ValueError, "'image'.*'images'"),
        ({"batch": np.zeros((4097, 4096, 1), np.uint8)}, ValueError, "16,777,216.*4097x4096"),
        ({"policy": "cifar10"}, TypeError, "load_policy.*got 'cifar10'"),
        ({"policy": jax.tree.map(lambda x: x[None], INVERT)}, ValueError, "vmap"),
        ({"rng": 0}, TypeError, r"jax.random.key\(0\); got 0"),
        ({"rng": jax.random.split(KEY, 6)}, ValueError, r"one key.*\(6,\)"),
        ({"fill": 0.5}, ValueError, "0 to 255.*0.5"),
        ({"fill": 256}, ValueError, "0 to 255.*256"),
        ({"fill": (1, 2)}, ValueError, r"one value or 3.*\(1, 2\)"),
        ({"fill": "gray"}, TypeError, "'gray'"),
        ({"value_range": (0, 1)}, ValueError, "uint8"),
        ({"value_range": (1, 1)}, ValueError, r"lower first.*\(1, 1\)"),
        ({"value_range": 255}, TypeError, "two fixed numbers.*255"),
    ],
)
def test_wrong_arguments_are_named(change, error, message):
    with pytest.raises(error, match=message):
        aajax.augment(**{"batch": IMAGES, "policy": INVERT, "rng": KEY} | change)


def test_choices_must_fit_the_batch():
    with pytest.raises(ValueError, match=r"\(5, 1\).*aajax.draw\(policy, rng, 6\)"):
        aajax.apply(IMAGES, INVERT, aajax.draw(INVERT, KEY, 5))
    with pytest.raises(TypeError, match=r"aajax\.draw"):
        aajax.apply(IMAGES, INVERT, KEY)
    with pytest.raises(TypeError, match="static"):
        jax.jit(aajax.draw)(INVERT, KEY, 5)


def test_importing_starts_nothing():
    script = """
import sys, jax
options = dict(jax.config.values)
import aajax
aajax.load_policy("cifar10")
assert jax.config.values == options
assert not {"flax", "optax", "tensorflow_datasets", "matplotlib", "PIL"} & set(sys.modules)
jax.config.update("jax_num_cpu_devices", 3)  # refused once a backend has started
"""
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
