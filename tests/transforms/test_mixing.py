"""Mixup and CutMix mix the labels as they mix the pixels."""

import re

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from aajax import transforms as T
from tests.transforms.samples import CLASSES, KEY, covered, draws, labeled, noise

pytestmark = pytest.mark.usefixtures("quick_compilation")


@pytest.mark.parametrize(("count", "partners"), [(4, [1, 0, 3, 2]), (3, [2, 0, 1]), (1, [0])])
def test_mixup_blends_neighbors(count, partners):
    batch, own = labeled(noise((count, 4, 6, 3))), np.float32([0.3, 1, 0, 0.9][:count])
    result = T.mixup(CLASSES).apply(batch, own)
    images, labels = np.float64(batch["image"]).T, np.eye(CLASSES)[batch["label"]].T
    for name, values, error in (("image", images, 0.501), ("label", labels, 1e-7)):
        expected = (own * values + (1 - own) * values[..., partners]).T
        assert_allclose(result[name], expected, atol=error)


@pytest.mark.parametrize("size", [(7, 7), (14, 20), (1, 1)], ids=str)
def test_the_weights_of_cutmix_are_exactly_the_pasted_areas(size):
    labels = np.arange(500, dtype=np.uint8) % 2
    images = np.broadcast_to(labels[:, None, None, None], (500, *size, 1))
    result = jax.device_get(jax.jit(T.cutmix(2))({"image": images, "label": labels}, KEY))
    shares = [(result["image"] == label).mean(axis=(1, 2, 3)) for label in (0, 1)]
    assert_array_equal(result["label"], np.float32(shares).T, strict=True)
    assert len(np.unique(result["label"])) >= min(np.prod(size), 20)


def test_cutmix_pastes_the_same_place_of_the_image_and_the_mask():
    images, cutmix = noise(), T.cutmix(CLASSES)
    result = cutmix({"image": images, "mask": images[..., 0]}, KEY)
    inside = covered(draws(cutmix, images.shape))[..., None]
    assert_array_equal(result["image"], np.where(inside, images[np.arange(8) ^ 1], images))
    assert_array_equal(result["mask"], result["image"][..., 0])


@pytest.mark.parametrize("alpha", [0.2, 4])
def test_the_weight_is_beta_distributed(alpha):
    own = draws(T.mixup(2, alpha, probability=0.75), (8000, 4, 4, 3))
    is_mixed = own < 0.999
    chance = 0.75 * (below := stats.beta(alpha, alpha).cdf)(0.999)
    assert stats.binomtest(int(is_mixed.sum()), 8000, chance).pvalue > 1e-3
    assert stats.kstest(own[is_mixed], lambda x: below(x) / below(0.999)).pvalue > 1e-3


@pytest.mark.parametrize("make", [T.mixup, T.cutmix])
def test_an_image_that_is_not_mixed_still_gets_smoothed_weights(make):
    batch = labeled(noise(dtype=np.float32))
    result = make(CLASSES, probability=0, label_smoothing=0.1)(batch, KEY)
    assert_array_equal(result["image"], batch["image"])
    assert_allclose(result["label"], 0.9 * np.eye(CLASSES)[batch["label"]] + 0.02, atol=1e-7)


@pytest.mark.parametrize("dtype", [bool, np.float32])
def test_labels_may_be_weights_already(dtype):
    batch = {"image": noise((2, 4, 6, 3)), "label": np.array([[1, 1, 0], [0, 1, 1]], dtype)}
    result = T.mixup(3).apply(batch, [0.75, 0.5])
    assert result["label"].tolist() == [[0.75, 1, 0.25], [0.5, 1, 0.5]]


def test_under_jit_a_label_that_is_out_of_range_gives_nan():
    batch = {"image": noise((6, 4, 6, 3)), "label": np.array([0, 3, 1, 2, -1, 0])}
    is_nan = np.isnan(jax.jit(T.mixup(3))(batch, KEY)["label"]).any(axis=1)
    assert is_nan.tolist() == [True, True, False, False, True, True]


def test_a_cpu_normalizes_erases_and_mixes_in_one_pass():
    mix = T.choice(T.mixup(CLASSES), T.cutmix(CLASSES))
    prepare, images = T.chain(T.normalize([0.5] * 3, 0.2), T.erase(), mix), noise((16, 64, 48, 3))
    program = jax.jit(prepare).lower(labeled(images), KEY).compile()
    assert program.memory_analysis().temp_size_in_bytes < images.size / 4
    assert len(re.findall(r"64,48\S* fusion\(", program.as_text().partition("ENTRY")[2])) == 1
