"""Transforms, batches and comparisons for the tests of the transforms."""

from contextlib import contextmanager
from functools import cache
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import aajax
from aajax import transforms as T
from aajax.transforms import transform
from tests.platforms import lowered_for

KEY = jax.random.key(0)
HEIGHT, WIDTH, CLASSES = 14, 20, 5
POLICY = aajax.Policy.from_sub_policies([[("TranslateX", 0.7, 3)], [("FlipX", 0.7, 0)]])

GEOMETRY = {
    "crop": T.random_resized_crop((10, 12)),
    "bicubic crop": T.random_resized_crop((10, 12), interpolation="bicubic"),
    "nearest crop": T.random_resized_crop((10, 12), interpolation="nearest"),
    "resize": T.resize(10),
    "center crop": T.center_crop((9, 12)),
    "pad": T.pad_and_crop(3),
    "reflect": T.pad_and_crop(3, size=(16, 12), mode="reflect"),
    "flip": T.flip(),
    "vertical flip": T.flip(vertical=True),
    "policy": T.policy(POLICY),
}
WARPS = {
    "affine": T.affine(
        180, scale=(0.6, 1.5), translate=0.2, shear=(-10, 20, -5, 5), probability=0.8
    ),
    "zoom": T.affine(scale=(0.4, 2), translate=0.2, border="reflect", interpolation="bicubic"),
    "rot90": T.rot90(probability=0.9),
    "perspective": T.perspective(probability=0.8),
    "elastic": T.elastic(30, 3, probability=0.8),
    "letterbox": T.letterbox((17, 15)),
}
OTHERS = {
    "jitter": T.color_jitter(),
    "hue": T.color_jitter(hue=0.3, probability=0.8),
    "inception": T.inception_jitter(),
    "normalize": T.normalize(0.4, 0.25),
    "erase": T.erase(0.4),
    "cutout": T.cutout(6),
    "mixup": T.mixup(CLASSES),
    "cutmix": T.cutmix(CLASSES),
    "mosaic": T.mosaic(num_classes=CLASSES, probability=0.8),
}
EVERY = GEOMETRY | WARPS | OTHERS


def names(transforms, always=()):
    """Each case compiles a program, so those that are not in `always` are left to CI."""
    return [
        pytest.param(name, marks=() if name in always else pytest.mark.integration)
        for name in transforms
    ]


def noise(shape=(8, HEIGHT, WIDTH, 3), dtype=np.uint8):
    """Images that use the whole default range of their dtype."""
    values = np.random.default_rng(0).random(shape)
    if jnp.issubdtype(dtype, jnp.floating):
        return values.astype(dtype)
    return (values * (np.iinfo(dtype).max + 1)).astype(dtype)


def with_range(each, dtype, **about):
    """The transform, for images that `noise` makes."""
    return T.chain(each, **about, **({"value_range": (0, 65535)} if dtype == np.uint16 else {}))


def labeled(images):
    return {"image": images, "label": np.arange(len(images), dtype=np.int32) % CLASSES}


def annotated(images):
    """A batch with every annotation."""
    random, leading = np.random.default_rng(1), images.shape[:-3]
    corners = np.sort(random.random((*leading, 3, 2, 2), np.float32), axis=-2)
    return {
        "image": images,
        "mask": random.integers(0, 200, images.shape[:-1], np.int32),
        "boxes": corners.reshape(*leading, 3, 4),
        "box_visibility": np.ones((*leading, 3), np.float32),
        "keypoints": random.random((*leading, 4, 2), np.float32),
    }


def batch_for(name, images):
    """A batch with all that this transform takes."""
    if name == "mixup":
        return labeled(images)
    if name in ("cutmix", "reflect", "zoom"):
        mask = {"mask": annotated(images)["mask"]}
        return mask | (labeled(images) if name == "cutmix" else {"image": images})
    return annotated(images)


def draws(each, shape, key=KEY):
    return jax.device_get(each.draw(key, shape))


def rectangles(window):
    """The (top, left, height, width) of each example."""
    return np.stack(window, axis=1).tolist()


def covered(window, height=HEIGHT, width=WIDTH):
    inside = np.zeros((len(window.top), height, width), bool)
    for each, (top, left, rows, columns) in zip(inside, rectangles(window), strict=True):
        each[top : top + rows, left : left + columns] = True
    return inside


def assert_same(result, expected, levels=0):
    """Floats may differ by rounding, and integer images by this number of levels."""
    assert result.keys() == expected.keys()
    for name, value in expected.items():
        own, value = np.asarray(result[name]), np.asarray(value)
        assert (own.dtype, own.shape) == (value.dtype, value.shape), name
        if jnp.issubdtype(value.dtype, jnp.floating):
            assert_allclose(np.float64(own), np.float64(value), atol=2e-5, err_msg=name)
        elif name == "image":
            assert_allclose(np.int64(own), np.int64(value), atol=levels, rtol=0, err_msg=name)
        else:
            assert_array_equal(own, value, err_msg=name)


def assert_same_distribution(ours, theirs):
    """Both are lists of samples, with a column for each quantity."""
    ours, theirs = (np.reshape(each, (len(each), -1)).T for each in (ours, theirs))
    for column, (one, other) in enumerate(zip(ours, theirs, strict=True)):
        assert stats.ks_2samp(one, other, method="asymp").pvalue > 1e-3, column


@contextmanager
def code_of(platform):
    """Like `lowered_for`, with a jit for each platform, so that none finds another's trace."""
    with lowered_for(platform), mock.patch.multiple(transform, **_jits_for(platform)):
        yield


@cache
def _jits_for(platform, draw=transform._draw.__wrapped__, apply=transform._apply.__wrapped__):
    return {
        "_draw": jax.jit(lambda *arguments: draw(*arguments), static_argnums=(0, 2, 3, 4)),
        "_apply": jax.jit(lambda *arguments: apply(*arguments), static_argnums=(0, 3)),
    }
