"""The tests of `KerasLayer`. Keras loads TensorFlow, so test_keras.py runs them in isolation."""

import runpy
import subprocess
import sys

import jax
import keras
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import aajax
from aajax import transforms as T
from aajax.interop import KerasLayer
from tests.cli.commands import ROOT
from tests.test_examples import accuracy, code_blocks
from tests.transforms.samples import noise

pytestmark = pytest.mark.usefixtures("quick_compilation")

IMAGES = noise()  # 8 of 14 x 20
FLOATS = np.float32(IMAGES)
INVERT = aajax.Policy.from_sub_policies([[("Invert", 1.0, 0)]])
RECIPE = T.chain(T.random_resized_crop(8), T.policy(INVERT), T.normalize(0.5, 0.25))
DARKEN = aajax.Operation("Darken", lambda image, _: image // 2)


def scene():
    boxes = np.tile(np.float32([[2, 1, 8, 7], [17, 3, 19, 5], [-1, -1, -1, -1]]), (8, 1, 1))
    return {
        "images": FLOATS,
        "labels": np.arange(8),
        "segmentation_masks": np.float32(IMAGES[..., :1]) + 1000,
        "bounding_boxes": {"boxes": boxes, "labels": np.tile([4, 5, -1], (8, 1))},
    }


@pytest.mark.parametrize("images", [IMAGES, FLOATS, IMAGES[0], np.int64(IMAGES), FLOATS[None]])
def test_it_augments_only_in_training(images):
    layer = KerasLayer(INVERT)
    assert layer(images).dtype == np.float32
    assert_allclose(layer(images, training=True), 255 - images, atol=1e-4)
    assert_array_equal(layer(images, training=False), images)


def test_it_takes_another_range_and_another_transform_for_inference():
    layer = KerasLayer(INVERT, inference=T.center_crop((2, 20)), value_range=(-1, 1))
    images = FLOATS / 127.5 - 1
    assert_allclose(layer(images, training=True), -images, atol=1e-6)
    assert_array_equal(layer(images, training=False), images[:, 6:8])


def test_it_takes_a_name_or_a_file(tmp_path):
    assert KerasLayer("svhn").recipe.policy == aajax.load_policy("svhn")
    T.flip(1).save(tmp_path / "recipe.json")
    assert_array_equal(KerasLayer(tmp_path / "recipe.json")(IMAGES), IMAGES[:, :, ::-1])


def test_a_seed_repeats_the_draws_and_each_call_has_its_own():
    one, same, other = (KerasLayer(T.pad_and_crop(3), seed=seed) for seed in (1, 1, 2))
    first = one(IMAGES)
    assert_array_equal(same(IMAGES), first)
    assert np.any(other(IMAGES) != first)
    assert np.any(one(IMAGES) != first)


@pytest.mark.parametrize("dtype", ["float32", "mixed_bfloat16"])
@pytest.mark.parametrize("box_format", ["xyxy", "rel_center_xywh"])
def test_masks_and_boxes_follow(box_format, dtype):
    def converted(boxes, width):
        own = keras.utils.bounding_boxes.convert_format(boxes, "xyxy", box_format, 14, width)
        return np.where(boxes < 0, -1, own)

    data, recipe = scene(), T.chain(T.center_crop((14, 12)), T.flip(1))
    data["bounding_boxes"]["boxes"] = converted(data["bounding_boxes"]["boxes"], 20)
    result = KerasLayer(recipe, bounding_box_format=box_format, dtype=dtype)(data)
    assert result["images"].dtype.name == dtype.removeprefix("mixed_")
    assert result["segmentation_masks"].dtype == np.float32
    for name in ("images", "segmentation_masks"):
        assert_array_equal(np.float32(result[name]), data[name][:, :, 15:3:-1])
    assert_array_equal(result["labels"], data["labels"])
    expected = converted(np.float32([[8, 1, 12, 7], [-1] * 4, [-1] * 4]), 12)  # one has left
    assert_allclose(result["bounding_boxes"]["boxes"][0], expected, atol=1e-5)
    assert_array_equal(result["bounding_boxes"]["labels"][0], [4, -1, -1])


def test_a_mosaic_joins_the_labels_of_the_boxes_and_blends_no_labels_of_a_mask():
    data = scene()
    data["bounding_boxes"]["labels"][:, 0] = range(8)
    data["segmentation_masks"] = np.float32(IMAGES[..., :1] > 127)
    layer = KerasLayer(T.mosaic(0.5, num_classes=8), bounding_box_format="xyxy")
    joined, kept = (layer(data, training=each) for each in (True, False))
    assert set(joined["bounding_boxes"]["labels"][0, ::3].tolist()) == {0, 1, 2, 3}
    assert set(np.unique(joined["segmentation_masks"])) == {0, 1}
    assert_array_equal(kept["images"], FLOATS)
    assert_array_equal(kept["labels"], np.eye(8))
    assert_array_equal(kept["bounding_boxes"]["labels"][1], [1, 5] + [-1] * 10)
    assert_allclose(kept["bounding_boxes"]["boxes"][1, 0], [2, 1, 8, 7], atol=1e-5)


def test_a_functional_model_takes_a_dict():
    def input_for(path, each):
        return keras.Input(each.shape[1:], dtype=each.dtype, name="_".join(k.key for k in path))

    data = jax.device_put(scene())
    inputs = jax.tree.map_with_path(input_for, data)
    outputs = KerasLayer(RECIPE, bounding_box_format="xyxy")(inputs)
    assert outputs["images"].shape == (None, 8, 8, 3)
    model = keras.Model(inputs, outputs)
    shapes = jax.tree.map(lambda each: (8, *each.shape[1:]), outputs)
    assert jax.tree.map(np.shape, model(data, training=True)) == shapes
    assert jax.tree.map(np.shape, model.predict(data, verbose=0)) == shapes


def test_a_model_knows_only_the_sizes_that_are_fixed():
    images = keras.Input((None, None, 3))
    assert KerasLayer(RECIPE)(images).shape == (None, 8, 8, 3)
    assert KerasLayer(T.resize(8))(images).shape == (None, None, None, 3)
    assert KerasLayer(RECIPE, inference=T.resize((8, 9)))(images).shape == (None, 8, None, 3)


def test_mixed_labels_are_rows_of_weights_at_inference_too():
    inputs = {"images": keras.Input((14, 20, 3)), "labels": keras.Input((), dtype="int32")}
    assert KerasLayer(T.mixup(8))(inputs)["labels"].shape == (None, 8)
    with pytest.raises(ValueError, match="give them as one-hot rows"):
        KerasLayer(T.mixup(8), inference=T.chain())(inputs)


@pytest.mark.parametrize("dtype", ["float32", "mixed_bfloat16"])
def test_fit_draws_anew_in_every_step_and_trains_the_weights(dtype):
    layers = [KerasLayer(RECIPE, dtype=dtype), keras.layers.Flatten(), keras.layers.Dense(1)]
    model = keras.Sequential([keras.Input(FLOATS.shape[1:]), *layers])
    model.compile(keras.optimizers.SGD(0.0), "mse", jit_compile=True)
    data = FLOATS, np.ones(8)
    losses = model.fit(*data, epochs=4, shuffle=False, verbose=0).history["loss"]
    assert len(set(losses)) == 4
    assert model.evaluate(*data, verbose=0) == model.evaluate(*data, verbose=0)
    model.optimizer.learning_rate = 0.01
    model.fit(*data, verbose=0)
    assert np.all(np.abs(layers[-1].bias.numpy()) > 0)


def test_a_new_process_loads_the_model(tmp_path):
    layer = KerasLayer(RECIPE, inference=T.resize((8, 8)), value_range=(0, 510), seed=3)
    model = keras.Sequential([keras.Input(FLOATS.shape[1:]), layer])
    model.save(tmp_path / "model.keras")
    np.save(tmp_path / "images.npy", FLOATS)
    code = """if True:
        import sys
        sys.modules["tensorflow"] = None  # the layer does not need it
        import keras, numpy as np
        from aajax.interop import KerasLayer
        model, images = keras.saving.load_model("model.keras"), np.load("images.npy")
        np.save("results.npy", [model(images, training=each) for each in (True, False)])"""
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
    expected = [model(FLOATS, training=each) for each in (True, False)]
    assert_allclose(np.load(tmp_path / "results.npy"), expected, atol=1e-4)


def test_your_own_operation_is_loaded_as_a_custom_object(tmp_path):
    layer = KerasLayer(aajax.Policy.from_sub_policies([[(DARKEN, 1.0, 0)]]))
    keras.Sequential([keras.Input((14, 20, 3), dtype="uint8"), layer]).save(tmp_path / "m.keras")
    with pytest.raises(ValueError, match=r'custom_objects={"Darken": operation}'):
        keras.saving.load_model(tmp_path / "m.keras")
    model = keras.saving.load_model(tmp_path / "m.keras", custom_objects={"Darken": DARKEN})
    assert_array_equal(model(IMAGES, training=True), IMAGES // 2)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"image": IMAGES}, "a dict needs the key 'images'"),
        ({"images": IMAGES, "mask": IMAGES[..., 0]}, "rename 'mask' to 'segmentation_masks'"),
        ((IMAGES, np.arange(8)), "takes images, or a dict with 'images'"),
        (scene(), "need the layer's `bounding_box_format`"),
        (FLOATS * 100, r"`value_range` is \(0, 255\)"),
    ],
)
def test_unclear_data_is_refused(data, message):
    with pytest.raises((TypeError, ValueError), match=message):
        KerasLayer(INVERT)(data)


@pytest.mark.parametrize("mixing", [T.mosaic(), T.choice(T.mixup(8), T.chain())], ids=["1", "2"])
def test_mixing_images_without_their_targets_is_refused(mixing):
    with pytest.raises(ValueError, match="`fit` does not pass those through the model"):
        KerasLayer(mixing)(IMAGES)


def test_boxes_without_labels_are_refused():
    data = {"images": IMAGES, "bounding_boxes": np.zeros((8, 1, 4))}
    with pytest.raises(ValueError, match="a dict of two arrays, 'boxes' and 'labels'"):
        KerasLayer(INVERT, bounding_box_format="xyxy")(data)


def test_another_kind_of_recipe_is_refused():
    with pytest.raises(TypeError, match="`recipe` must be a transform"):
        KerasLayer([T.flip()])


def test_another_backend_is_refused(monkeypatch):
    monkeypatch.setattr(keras.backend, "backend", lambda: "torch")
    with pytest.raises(RuntimeError, match=r"JAX backend, not torch; set .*KERAS_BACKEND"):
        KerasLayer(INVERT)


def test_the_example_learns(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(f"{ROOT}/examples/keras_model.py")
    assert accuracy(capsys.readouterr().out) > 70


def test_the_page_on_keras_and_grain(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(code for kind, code in code_blocks("keras.md") if kind == "python"), names := {})
    assert names["moved"]["segmentation_masks"].shape == (8, 32, 32, 1)
    assert names["batch"]["image"].shape == (8, 32, 32, 3)
