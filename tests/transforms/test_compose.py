"""Chains and choices, and `draw` and `apply`."""

import doctest
import inspect
from collections import OrderedDict

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import aajax
from aajax import transforms as T
from tests.transforms.samples import (
    CLASSES,
    EVERY,
    KEY,
    annotated,
    assert_same,
    batch_for,
    draws,
    labeled,
    names,
    noise,
)

pytestmark = pytest.mark.usefixtures("quick_compilation")

IMAGES = noise()


def adding(number):
    return lambda images, key: images + number


def test_a_chain_gives_each_part_its_own_key():
    parts = T.flip(), lambda images, key: images + jax.random.bits(key, (), np.uint8), T.flip()
    expected = IMAGES
    for index, part in enumerate(parts):
        expected = part(expected, jax.random.fold_in(KEY, index))
    assert_array_equal(T.chain(*parts)(IMAGES, KEY), expected)
    assert T.chain()(IMAGES, KEY) is IMAGES


def test_a_chain_without_randomness_needs_no_key():
    prepare = T.chain(T.resize(14), T.chain(T.center_crop(10)), T.normalize(0, 1), lambda x, _: -x)
    for result in (prepare(IMAGES, None), jax.jit(prepare)(IMAGES)):
        assert_allclose(result, IMAGES[:, 2:12, 5:15] / -255, atol=1e-6)


def test_the_innermost_setting_wins():
    images, wide = np.full((1, 1, 1), 100, np.uint16), {"value_range": (0, 800)}
    plain, own = T.normalize(0, 1), T.normalize(0, 1, value_range=(0, 200))
    chains = {
        0.125: T.chain(T.choice(T.chain(plain)), **wide),
        0.25: T.chain(T.choice(plain, value_range=(0, 400)), **wide),
        0.5: T.chain(own, **wide),
    }
    for expected, chain in chains.items():
        assert chain(images, KEY).item() == pytest.approx(expected)


def test_the_bands_of_a_chain_follow_the_images():
    prepare = T.chain(T.normalize([0.5] * 3, 0.5), T.cutout(2), bands=1)
    assert prepare(IMAGES[..., :1], KEY).shape == IMAGES.shape


def test_a_choice_takes_the_bands_of_its_parts():
    images = noise((2, 4, 6, 13))  # this looks channels-first
    assert_array_equal(T.choice(T.flip(1, bands=13))(images, KEY), images[:, :, ::-1])


@pytest.mark.parametrize("weights", [None, np.array([1, 0, 3]), [0, 1, 0]], ids=str)
def test_a_choice_is_made_for_each_example(weights):
    choice = T.choice(*map(adding, range(3)), weights=weights)
    counts = np.bincount(np.ravel(choice(np.zeros((3000, 1, 1, 1), np.uint8), KEY)), minlength=3)
    shares = np.ones(3) / 3 if weights is None else np.divide(weights, sum(weights))
    for count, share in zip(counts.tolist(), shares, strict=True):
        assert stats.binomtest(count, 3000, share).pvalue > 1e-3


def test_all_entries_of_an_example_come_from_the_same_choice():
    batch = annotated(IMAGES)
    result, flipped = T.choice(T.chain(), T.flip(1))(batch, KEY), T.flip(1)(batch, KEY)
    is_flipped = (np.asarray(result["image"]) != IMAGES).any(axis=(1, 2, 3))
    assert 0 < is_flipped.sum() < 8
    assert_same(result, {k: np.where(is_flipped, flipped[k].T, v.T).T for k, v in batch.items()})


def test_a_choice_that_does_not_mix_also_gives_weights():
    batch = labeled(IMAGES)
    result = jax.device_get(T.choice(T.chain(), T.mixup(CLASSES, 100))(batch, KEY))
    is_same = (result["image"] == IMAGES).all(axis=(1, 2, 3))
    assert 0 < is_same.sum() < 8
    assert_array_equal(result["label"][np.arange(8), batch["label"]] == 1, is_same)


def test_a_choice_takes_a_jitted_part_and_nested_entries():
    batch = {"image": IMAGES, "about": {"id": np.arange(8)}}
    result = T.choice(jax.jit(T.flip(1)), T.chain())(batch, KEY)
    assert_array_equal(result["about"]["id"], np.arange(8))


def test_other_entries_pass_through_and_the_input_is_kept():
    batch = OrderedDict(labeled(IMAGES), path=["a.png"] * 8, mask=None, epoch=3)
    before = dict(batch)
    result = T.chain(T.flip(), T.choice(T.mixup(CLASSES), T.cutmix(CLASSES)))(batch, KEY)
    assert type(result) is OrderedDict
    assert list(result) == list(before)
    assert all(result[name] is before[name] for name in ("path", "mask", "epoch"))
    assert all(batch[name] is value for name, value in before.items())


@pytest.mark.parametrize("name", names(EVERY, always=["pad", "normalize", "cutmix"]))
def test_a_call_is_draw_and_then_apply(name):
    each, batch = EVERY[name], batch_for(name, IMAGES)
    assert_same(each.apply(batch, draws(each, IMAGES.shape)), each(batch, KEY))


def test_apply_takes_lists_and_moves_keypoints_by_the_size_of_the_result():
    pad, point = T.pad_and_crop(2), np.float32([[0.5, 0.5]])
    window = pad.draw(KEY, (4, 8, 1))._replace(top=[-1], left=[2], height=[1], width=[1])
    result = pad.apply({"image": noise((4, 8, 1)), "keypoints": point}, window)
    assert_allclose(result["keypoints"], [[0.75, 0.25]])


def test_an_old_style_key_gives_the_same_draws():
    assert_array_equal(
        T.chain(T.flip())(IMAGES, jax.random.PRNGKey(0)), T.chain(T.flip())(IMAGES, KEY)
    )


@pytest.mark.integration
def test_a_whole_recipe():
    images, labels, key = noise((4, 40, 56, 3)), np.array([0, 3, 9, 9]), KEY
    policy, mean, std = aajax.load_policy("cifar10"), (0.49, 0.46, 0.41), (0.23, 0.22, 0.22)
    prepare = T.chain(
        T.random_resized_crop(224),
        T.flip(),
        T.policy(policy),
        T.normalize(mean, std),
        T.erase(),
        T.cutmix(num_classes=10),
    )
    batch = jax.device_get(jax.jit(prepare)({"image": images, "label": labels}, key))
    assert (batch["image"].shape, batch["image"].dtype) == ((4, 224, 224, 3), np.float32)
    assert np.abs(batch["image"]).max() < 4
    assert_allclose(batch["label"].sum(axis=1), 1, atol=1e-6)
    assert_array_equal(batch["label"] > 0, np.eye(10)[labels] + np.eye(10)[[3, 0, 9, 9]] > 0)


@pytest.mark.integration
@pytest.mark.parametrize("target", [T.Transform.draw, T.Transform.apply], ids=["draw", "apply"])
def test_the_example_in_a_docstring_runs(target):
    """`test_api.py` runs those of the exported names, in a folder where they may write files."""
    example = doctest.DocTestParser().get_doctest(inspect.getdoc(target), {}, "", None, 0)
    failed, attempted = doctest.DocTestRunner(verbose=False).run(example)
    assert attempted
    assert not failed
