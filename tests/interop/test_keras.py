"""What needs no Keras in this process: a recipe's form at inference, and importing the layer."""

import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import jax
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import aajax.interop
from aajax import transforms as T
from aajax.interop.inference import for_inference
from tests.cli.commands import ROOT
from tests.isolation import isolated
from tests.transforms.samples import CLASSES, EVERY, KEY, assert_same, batch_for, labeled, noise

pytestmark = pytest.mark.usefixtures("quick_compilation")

IMAGES = noise()  # 8 of 14 x 20


@pytest.mark.skipif(not find_spec("keras"), reason="keras is not installed")
@pytest.mark.integration
def test_the_layer_in_keras(tmp_path):
    cases = Path(__file__).with_name("keras_cases.py")
    command = [sys.executable, "-m", "pytest", "-q", f"--basetemp={tmp_path / 'cases'}", cases]
    environment = os.environ | {"KERAS_BACKEND": "jax", "KERAS_HOME": str(tmp_path)}
    subprocess.run(isolated(command), env=environment, cwd=ROOT, check=True)


def test_without_keras_only_the_layer_is_missing(monkeypatch):
    monkeypatch.setitem(sys.modules, "keras", None)
    exec("from aajax.interop import *", names := {})
    assert names["PillowTransform"] is aajax.interop.PillowTransform
    with pytest.raises(ImportError, match=r"install aajax\[keras\]"):
        aajax.interop.KerasLayer  # noqa: B018


@pytest.mark.parametrize("name", EVERY)
def test_inference_needs_no_key_and_gives_the_shapes_of_training(name):
    batch, each = batch_for(name, IMAGES), EVERY[name]
    assert jax.eval_shape(for_inference(each), batch) == jax.eval_shape(each, batch, KEY)


@pytest.mark.parametrize(
    ("recipe", "expected"),
    [
        (T.chain(T.flip(1), T.pad_and_crop(2), T.policy("svhn"), T.erase(1)), T.chain()),
        (T.random_resized_crop(7), T.chain(T.center_crop(14), T.resize(7))),
        (T.random_resized_crop((10, 20)), T.center_crop((10, 20))),
        (T.pad_and_crop(2, size=(9, 12)), T.center_crop((9, 12))),
        (T.choice(T.flip(), T.chain(T.erase(), T.cutout(3))), T.chain()),
        (T.choice(T.resize(7), T.chain(T.flip(), T.resize(7))), T.resize(7)),
    ],
    ids=["random", "resized crop", "wide crop", "crop", "choice", "choice that resizes"],
)
def test_inference_keeps_what_is_not_random_and_centers_the_crops(recipe, expected):
    images = IMAGES.copy()
    images[:, :, :6], images[:, :, 14:] = 0, 0  # the crop's filter must not depend on its edge
    batch = {"image": images, "mask": images[..., 0]}
    assert_same(for_inference(recipe)(batch), expected(batch), levels=1)


def test_inference_keeps_a_chains_value_range():
    recipe = T.chain(T.flip(), T.chain(T.normalize(0, 1)), value_range=(0, 4))
    assert_array_equal(for_inference(recipe)(np.ones((1, 2, 2, 1), np.float32)), 0.25)


def test_inference_gives_unmixed_labels_as_weights():
    mixers = T.mixup(CLASSES, label_smoothing=0.1), T.cutmix(CLASSES), T.mosaic(num_classes=CLASSES)
    recipe = T.choice(*mixers, T.chain())
    batch = labeled(IMAGES)
    weights = np.eye(CLASSES, dtype=np.float32)[batch["label"]]
    assert_same(for_inference(recipe)(batch), batch | {"label": weights})


@pytest.mark.parametrize(
    "recipe", [T.chain(lambda batch, key: batch), T.choice(T.normalize(0, 1), T.normalize(0, 0.5))]
)
def test_an_unclear_form_for_inference_is_refused(recipe):
    with pytest.raises(ValueError, match="pass the transform for inference as `inference`"):
        for_inference(recipe)
