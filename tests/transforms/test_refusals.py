"""Bad arguments and bad batches get one clear error."""

import re

import jax
import numpy as np
import pytest

import aajax
from aajax import transforms as T
from tests.transforms.samples import (
    EVERY,
    GEOMETRY,
    HEIGHT,
    KEY,
    POLICY,
    WIDTH,
    annotated,
    labeled,
    noise,
)

pytestmark = pytest.mark.usefixtures("quick_compilation")

IMAGES, FLOATS, SCENE = noise(), noise(dtype=np.float32), annotated(noise())
MIXUP, FLIP = EVERY["mixup"], EVERY["flip"]


def refused(message):
    return pytest.raises((TypeError, ValueError), match=re.escape(message))


def only(*keys):
    return labeled(IMAGES) | {key: SCENE[key] for key in keys}


ARGUMENTS = {
    "`size` must be a whole number from 1 to 16,384, got 0": lambda: T.resize(0),
    "`size` must be a whole number from 1 to 16,384, got 2.5": lambda: T.center_crop((2.5, 4)),
    "`size` must be a whole number from 1 to 16,384, got '224'": lambda: T.random_resized_crop(
        "224"
    ),
    "`size` must be one side, or (height, width); got 3": lambda: T.resize((3, 8, 8)),
    "`size` is too large: an image must have 1 to 16,777,216 pixels": lambda: T.random_resized_crop(
        5000
    ),
    "the policy must be a name, one of timm's strings or a path, got T.chain(": lambda: (
        aajax.load_policy(T.chain(FLIP))
    ),
    "`scale` must be two numbers, the lower first": lambda: T.random_resized_crop(
        8, scale=(1, 0.5)
    ),
    "`scale` must be two numbers, got 0.5": lambda: T.erase(scale=0.5),
    "`ratio` must be a number from 0.001 to 1,000, got 0": lambda: T.erase(ratio=(0, 1)),
    "`interpolation`": lambda: T.resize(8, interpolation="lanczos"),
    "`pad` must be a whole number from 0": lambda: T.pad_and_crop(-1),
    "`mode` must be one of constant, reflect, got 'edge'": lambda: T.pad_and_crop(mode="edge"),
    "`mode` must be one of pixel, rand, const": lambda: T.erase(mode="random"),
    "`probability` must be a number from 0 to 1, got 50": lambda: T.flip(50),
    "`probability` must be a number from 0 to 1, got nan": lambda: T.erase(np.nan),
    "`probability` must be a number from 0 to 1, got True": lambda: T.flip(True),
    "`probability` must be a fixed number": lambda: jax.eval_shape(T.flip, 0.5),
    "has no argument `p`": lambda: T.flip(p=0.5),
    "`keypoint_pairs` must hold only fixed numbers": lambda: T.flip(keypoint_pairs={0: 1}),
    "`value_range` must hold only fixed numbers": lambda: T.chain(value_range=[{0}, 1]),
    "`hue` must be a number from 0 to 0.5, got 18": lambda: T.color_jitter(hue=18),
    "`contrast` must be a number from 0 to 100, got -1": lambda: T.color_jitter(contrast=(-1, 1)),
    "`mean` must be a number from 0 to 1, got 123.7": lambda: T.normalize([123.7, 116, 104], 0.2),
    "`std` must be a number from": lambda: T.normalize(0.5, 0),
    "`dtype` must be floating point, got uint8": lambda: T.normalize(0, 1, dtype=np.uint8),
    "`num_classes` must be a whole number from 1 to 16,777,216, got 0.8": lambda: T.mixup(0.8),
    "`alpha` must be a number from 0.001": lambda: T.cutmix(10, 0),
    "`label_smoothing` must be a number from 0 to 1": lambda: T.mixup(10, label_smoothing=10),
    "`magnitude` must be a whole number from 0 to 10": lambda: T.augmix(11),
    "`policy` must be an aajax.Policy": lambda: T.policy(None),
    "such as T.flip(); got <function flip": lambda: T.chain(T.flip),
    "such as T.flip(); got [": lambda: T.choice([FLIP, FLIP]),
    "such as T.flip(); got Policy": lambda: T.chain(POLICY),
    "choice needs at least one transform": T.choice,
    "`weights` must have a number for each transform": lambda: T.choice(FLIP, FLIP, weights=0.5),
    "`weights` must not all be 0": lambda: T.choice(FLIP, weights=[0]),
    "`weights` must be a number from 0": lambda: T.choice(FLIP, FLIP, weights=[2, -1]),
}
CALLS = {
    "must be a JAX key": lambda: FLIP(IMAGES, 0),
    "flip is random, so it needs a key": lambda: T.chain(T.resize(8), FLIP)(IMAGES, None),
    "the policy is random, so it needs a key": lambda: T.chain(T.policy(POLICY))(IMAGES),
    "choice is random, so it needs a key": lambda: T.choice(T.chain())(IMAGES, None),
    "images of 10x900 are too long for resize(256)": lambda: T.resize(256)(noise((10, 900, 3))),
    "images of 10x20 are too long for resize(4096)": lambda: T.resize(4096)(noise((10, 20, 3))),
    "`policy` must be an aajax.Policy, such as aajax.load_policy('cifar10'); got T.chain": lambda: (
        aajax.augment(IMAGES, T.chain(FLIP), KEY)
    ),
    "must be one key for the whole batch": lambda: FLIP(IMAGES, jax.random.split(KEY, 8)),
    "images must be a JAX or NumPy array, got tuple": lambda: FLIP((IMAGES, IMAGES), KEY),
    "images must be a JAX or NumPy array, got NoneType": lambda: FLIP(SCENE | {"image": None}, KEY),
    "needs the key 'image'": lambda: FLIP({"images": IMAGES, "mask": SCENE["mask"]}, KEY),
    "must be uint8, uint16 or floating point": lambda: FLIP(np.int32(IMAGES), KEY),
    "move the channels last": lambda: T.chain(FLIP)(np.moveaxis(IMAGES, 3, 1), KEY),
    "`bands=4` must be the length": lambda: T.chain(FLIP, bands=4)(IMAGES, KEY),
    "center_crop cannot cut 16x16 from 14x20": lambda: T.center_crop(16)(IMAGES, KEY),
    "pad_and_crop cannot cut 32x32 from 18x24": lambda: T.pad_and_crop(2, size=32)(IMAGES, KEY),
    "`fill` must be whole numbers from 0 to 255": lambda: T.pad_and_crop(fill=0.5)(FLOATS, KEY),
    "need one value or 3": lambda: T.normalize([0.5] * 4, 0.5)(IMAGES, KEY),
    "but `value_range` is (0, 1)": lambda: T.normalize(0.5, 0.5)(255 * FLOATS, KEY),
    "augment before you standardize": lambda: T.chain(EVERY["normalize"], EVERY["jitter"])(
        IMAGES, KEY
    ),
    "the mask must have shape (8, 14, 20)": lambda: FLIP(
        SCENE | {"mask": IMAGES.transpose(0, 3, 1, 2)}, KEY
    ),
    "divide pixels by the image's size": lambda: T.chain(FLIP)(
        SCENE | {"boxes": 20 * SCENE["boxes"]}, KEY
    ),
    "`keypoint_pairs` must be pairs": lambda: T.flip(keypoint_pairs=[(0, 4)])(SCENE, KEY),
    "`ignore_label=255` does not fit": lambda: EVERY["pad"](
        SCENE | {"mask": np.int8(SCENE["mask"])}, KEY
    ),
    "mixup needs a dict batch with an 'image' and a 'label'": lambda: MIXUP(IMAGES, KEY),
    "cutmix needs a dict batch": lambda: EVERY["cutmix"]({"image": IMAGES, "label": None}, KEY),
    "mixup needs a batch of images": lambda: MIXUP({"image": IMAGES[0], "label": 1}, KEY),
    "the labels go from 0 to 4, but `num_classes` is 4": lambda: T.mixup(4)(only(), KEY),
    "weights of shape (8, 5), got float32": lambda: MIXUP(
        only() | {"label": FLOATS[:, 0, 0, 0]}, KEY
    ),
    "must agree on the images": lambda: T.choice(FLIP, T.center_crop(4))(IMAGES, KEY),
    "must return the same entries": lambda: T.choice(FLIP, lambda *_: only("mask"))(only(), KEY),
    "'n' needs an item for each": lambda: T.choice(FLIP, lambda batch, _: batch | {"n": 1})(
        only() | {"n": 0}, KEY
    ),
    "`shape` must be that of the images, got 8": lambda: FLIP.draw(KEY, 8),
    "flip needs parameters like": lambda: FLIP.apply(IMAGES, [True]),
    "cutout needs parameters like Window": lambda: T.cutout(2).apply(IMAGES, ([0] * 8,) * 4),
    "no parameters of its own": lambda: T.chain(FLIP).apply(IMAGES, None),
    "drawn from another policy": lambda: T.policy(POLICY).apply(
        IMAGES, aajax.draw(aajax.Policy.from_sub_policies([[("Invert", 1.0, 0)]]), KEY, 8)
    ),
}


@pytest.mark.parametrize("message", ARGUMENTS)
def test_a_bad_argument_is_refused_when_the_transform_is_made(message):
    with refused(message):
        ARGUMENTS[message]()


@pytest.mark.parametrize("message", CALLS)
def test_a_bad_call(message):
    with refused(message):
        CALLS[message]()


@pytest.mark.parametrize(
    ("name", "key"),
    [("mixup", "mask"), *((n, key) for n in ("mixup", "cutmix") for key in ("boxes", "keypoints"))],
)
def test_an_annotation_that_cannot_be_mixed(name, key):
    with refused(f"{name} mixes two images, so {key!r} cannot follow it"):
        jax.eval_shape(EVERY[name], only(key), KEY)


@pytest.mark.parametrize("key", ["mask", "boxes", "keypoints"])
def test_augmix_refuses_annotations(key):
    with pytest.raises(ValueError, match=f"AugMix.*{key}"):
        jax.eval_shape(T.augmix(), only(key), KEY)


@pytest.mark.parametrize("name", [*GEOMETRY, "mixup", "cutmix"])
def test_an_entry_that_would_be_left_behind(name):
    entries = {
        "['depth']": {"depth": np.zeros((8, HEIGHT, WIDTH), np.float32)},
        "['objects']['bbox']": {"objects": {"bbox": SCENE["boxes"]}},
        "['landmarks']": {"landmarks": SCENE["keypoints"]},
    }
    for place, entry in entries.items():
        with refused(f"batch{place} would not move"):
            jax.eval_shape(T.chain(EVERY[name]), only() | entry, KEY)


@pytest.mark.parametrize("name", ["normalize", "jitter"])
def test_under_jit_an_image_that_is_out_of_range_becomes_nan(name):
    images = FLOATS.copy()
    images[2] *= 255
    is_nan = np.isnan(jax.jit(EVERY[name])(images, KEY))
    assert is_nan[2].all()
    assert not np.delete(is_nan, 2, axis=0).any()
