"""Training with a recipe of transforms, and with a policy that grows."""

import os
import re
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import aajax
from aajax import transforms as T
from aajax.cli.main import main
from aajax.distributed.devices import Cluster
from aajax.errors import InputError
from aajax.runs.progress import Progress
from aajax.train import load_model, train
from aajax.train.opening import open_training
from aajax.train.options import TrainOptions
from aajax.train.plan import policy_digest
from aajax.transforms.preprocessing import Preprocessing
from tests.cli.commands import ROOT, lines, refusal
from tests.models.tiny_pretrained import write_tiny_resnet
from tests.stripes import stripes
from tests.transforms.samples import noise

pytestmark = pytest.mark.usefixtures("_quick_to_compile")

DATA = {"train": stripes(48, noise=10), "validation": stripes(16, seed=1, noise=10)}
SHORT = {"epochs": 4, "batch_size": 16, "group_size": 8, "progress": False}
KEY = jax.random.key(0)
INVERT = aajax.Policy.from_sub_policies([[("Invert", 1, 0)]])
MEAN, STD = (0.5, 0.4, 0.3), (0.2, 0.3, 0.4)
NORMALIZE = T.normalize(MEAN, STD)
ORDINARY = T.chain(
    T.random_resized_crop(10, scale=(0.8, 1)),
    T.flip(0.1),
    T.policy(aajax.Policy.from_sub_policies([[("Brightness", 1, 6)]])),
    NORMALIZE,
    T.erase(),
    T.choice(T.mixup(3), T.cutmix(3)),
)


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def plan_of(policy, data=DATA, **options):
    options = TrainOptions(data, policy=policy, **SHORT | options)
    return open_training(options, Cluster.found(), Progress()).setup


def resized(height, width, channels=3):
    return noise((40, height, width, channels)), np.arange(40) % 3


def tinted(images, labels):
    """Each class gets a color, which a perceptron learns in a few steps under any crop."""
    return np.uint8(images / 2 + 100 * np.eye(3)[labels][:, None, None]), labels


def test_a_recipe_is_all_of_the_augmentation_and_is_standardized_once():
    images = DATA["train"].images[:4]
    for recipe in (T.flip(1), T.chain(T.flip(1), NORMALIZE)):
        plan = plan_of(recipe, recipe="cifar10")  # which pads, flips and cuts out
        stages = plan.classifier.preprocessing
        assert (plan.config.flip, plan.config.pad, plan.config.cutout) == (False, 0, 0)
        result = stages.for_training(images, plan.policy, KEY)
        assert_allclose(result, stages.standardize(images[:, :, ::-1]), atol=1e-6)
    assert_allclose(result, (images[:, :, ::-1] / 255 - MEAN) / STD, atol=1e-5)


@pytest.mark.parametrize(
    ("recipe", "shape", "model", "loaded", "baseline"),
    [
        (T.flip(), (12, 12), (12, 12), None, "the recipe, standardize"),
        (T.flip(), (80, 90), (96, 96), 96, "mild crop, the recipe, standardize"),
        (T.random_resized_crop(12), (12, 12), (12, 12), None, "the recipe, standardize"),
        (T.random_resized_crop((80, 90)), (80, 90), (80, 90), None, "the recipe, standardize"),
        (ORDINARY, (12, 12), (10, 10), 10, "the recipe, whose normalize evaluation uses too"),
        (T.center_crop(56), (80, 90), (56, 56), 64, "the central square at 64x64, the recipe, s"),
    ],
)
def test_a_recipe_that_crops_sets_the_size_and_replaces_the_hosts_crop(
    recipe, shape, model, loaded, baseline
):
    plan = plan_of(recipe, resized(*shape))
    assert (plan.inputs.image_shape[:2], plan.loaded_size) == (model, loaded)
    assert plan.describe()["baseline"].startswith(baseline)
    assert repr(recipe).splitlines()[-1] in plan.describe()["policy"]


def test_only_a_crops_size_is_that_of_the_model():
    recipe = T.chain(T.mosaic(num_classes=3), T.random_convolution(3), T.cutout(4))
    assert plan_of(recipe).inputs.image_shape == (12, 12, 3)


@pytest.mark.parametrize(("normalize", "mean"), [(NORMALIZE, MEAN), (T.normalize(0.1, 1), (0.1,))])
def test_gray_images_get_the_channels_of_the_recipes_normalize(normalize, mean):
    assert plan_of(normalize, resized(12, 12, 1)).inputs.mean == mean


def test_a_fine_tune_neither_flips_nor_smooths_twice(tmp_path):
    recipe = T.chain(T.normalize(0.5, 0.5), T.mixup(3, label_smoothing=0.2))
    plan = plan_of(recipe, weights=write_tiny_resnet(tmp_path))
    assert (plan.config.flip, plan.config.optimizer.label_smoothing) == (False, 0)
    assert plan.inputs.mean == (0.5,) * 3


def test_several_labels_an_image_are_mixed():
    labels = np.eye(3, dtype=np.int32)[DATA["train"].labels] | [1, 0, 0]
    plan = plan_of(T.choice(T.mixup(3), T.chain()), (DATA["train"].images, labels))
    batch = {"image": DATA["train"].images[:8], "label": np.int32(labels[:8])}
    mixed = plan.classifier.preprocessing.for_training(batch, plan.policy, KEY)["label"]
    assert_allclose(mixed[:, 0], 1, atol=1e-6)
    assert 0 < ((mixed > 0.001) & (mixed < 0.999)).any(axis=1).sum() < 8


@pytest.mark.parametrize(
    ("recipe", "options", "message"),
    [
        (T.flip(), {"flip": False}, "leave out `flip`"),
        (T.flip(), {"mixup": 0.8}, "leave out `mixup`"),
        (T.flip(), {"policy_interpolation": "bicubic"}, "leave out `policy_interpolation`"),
        (T.mixup(3, label_smoothing=0.1), {"label_smoothing": 0.1}, "leave out `label_smoothing`"),
        (T.resize(8), {"image_size": 9}, "images of 8x8, so leave out `image_size`"),
        (T.resize(8), {"preprocessing": "mild"}, "leave out `preprocessing`"),
        (T.resize((8, 9)), {}, "a model takes squares"),
        (T.chain(T.resize(20), T.center_crop(8)), {}, "both resize and center_crop set the size"),
        (T.choice(T.resize(8), T.resize(9)), {}, "cannot take these images: the transforms of"),
        (T.chain(NORMALIZE, NORMALIZE), {}, "only one normalize"),
        (T.choice(NORMALIZE), {}, "not inside a choice"),
        (T.chain(NORMALIZE, T.color_jitter()), {}, "color_jitter needs the values of black"),
        (T.chain(NORMALIZE, T.choice(T.augmix())), {}, "augmix needs the values of black"),
        (T.normalize((0.1, 0.2), 1), {}, "has 2 and 1 values, but the model takes 3"),
        (T.chain(T.flip(), value_range=(0, 1)), {}, "leave value_range out"),
        (T.mixup(10), {}, "num_classes is 10, but the data has 3 classes"),
        (T.mosaic(), {}, "mosaic joins four images, so it needs `num_classes`"),
        (T.letterbox(12), {}, "leave letterbox out"),
        (T.cutmix(3), {"group_size": 1}, "cutmix mixes the images of a BatchNorm group"),
        (T.chain(lambda batch, key: batch), {}, "must store the recipe.*<lambda> is your own"),
        (T.flip(), {"policy_ramp": 0.5}, "grows a policy, and the recipe has none"),
        (None, {"policy_ramp": 0.5}, "grows a policy, and this run has none"),
        (None, {"recipe": "recipe.json"}, "give transforms as `policy`"),
    ],
)
def test_what_could_not_train_correctly_is_refused(recipe, options, message):
    with pytest.raises(InputError, match=message):
        plan_of(recipe, **options)
    assert not list(Path().iterdir())


def test_the_hash_of_a_stored_recipe_never_changes():
    """Otherwise a run that began with it could not resume."""
    recipe = T.load(ROOT / "tests/fixtures/recipe_format_1.json")
    assert policy_digest(recipe) == "3d50fe76de837e9f"


def test_the_hash_follows_the_policies_in_a_recipe():
    other = aajax.Policy.from_sub_policies([[("Invert", 0.5, 0)]])
    assert policy_digest(T.chain(T.policy(INVERT))) != policy_digest(T.chain(T.policy(other)))


@pytest.mark.parametrize("policy", [INVERT, T.chain(T.choice(T.policy(INVERT)))], ids=type)
def test_strength_scales_the_policy(policy):
    images, traces = np.zeros((400, 2, 2, 3), np.uint8), []

    @jax.jit
    def inverted(strength):
        traces.append(strength)
        return Preprocessing((0,) * 3, (1,) * 3).for_training(images, policy, KEY, strength).mean()

    assert_allclose([inverted(each) for each in (0.0, 0.3, 1.0)], [0, 0.3, 1], rtol=0.2)
    assert len(traces) == 1


def test_a_ramp_rises_over_its_share_of_the_steps_and_cannot_be_extended():
    plan = plan_of(INVERT, policy_ramp=0.5, schedule="steps")
    assert_allclose(plan.train_step.strength_at(np.int32([0, 3, 6, 11])), [0, 0.5, 1, 1])
    assert plan.describe()["strength"] == "rises from 0 to 1 over the first 6 steps"
    assert not plan.config.is_extendable
    assert replace(plan.config, policy_ramp=0).is_extendable


@pytest.mark.integration
def test_a_ramp_goes_from_no_policy_to_all_of_it():
    step = plan_of(INVERT, policy_ramp=0.5).train_step
    state, (images, labels) = step.init(KEY, (12, 12, 3)), DATA["train"]

    def losses(step, policy):
        batch = images[None, :8], labels[None, :8], np.int32([0])
        loss = jax.jit(lambda state: step.compute_grads(state, *batch, policy, KEY).loss)
        return [float(loss(state._replace(step=np.int32(number)))) for number in (0, 6)]

    plain, full = (losses(replace(step, policy_ramp=0), each) for each in (None, INVERT))
    assert plain[0] != pytest.approx(full[0])
    assert losses(step, INVERT) == pytest.approx([plain[0], full[1]])


@pytest.mark.integration
def test_a_recipe_trains_predicts_and_resumes_exactly(interrupt_at):
    data = {name: tinted(*split) for name, split in DATA.items()}
    settings = SHORT | {"epochs": 5, "policy_ramp": 1.0, "learning_rate": 0.01}
    whole = train(data, policy=ORDINARY, workdir="whole", **settings)
    images, labels = data["validation"]
    accuracy = (load_model("whole").predict(images).argmax(axis=1) == labels).mean()
    assert accuracy == whole.metrics["validation"]["top1"] > 0.9
    assert (whole.inputs.size, whole.inputs.mean, whole.inputs.std) == (10, MEAN, STD)

    ORDINARY.save("recipe.json")
    assert Path("whole/recipe.json").read_text() == Path("recipe.json").read_text()
    interrupt_at(7)
    with pytest.raises(KeyboardInterrupt):
        train(data, policy="recipe.json", workdir="broken", **settings)
    edited = Path("recipe.json").read_text().replace('"probability": 0.1', '"probability": 0.2')
    Path("recipe.json").write_text(edited)
    with pytest.raises(InputError, match=r"other settings: policy was \w+ and is now"):
        train(data, policy="recipe.json", workdir="broken", **settings)
    resumed = train(data, policy="whole", workdir="broken", **settings)
    jax.tree.map(assert_array_equal, resumed.variables, whole.variables)
    assert lines(Path("broken/metrics.jsonl")) == lines(Path("whole/metrics.jsonl"))


@pytest.mark.integration
def test_a_recipe_that_gets_larger_images_compiles_and_trains(stripes_file, monkeypatch, capsys):
    T.chain(T.center_crop(7), T.policy(INVERT)).save("recipe.json")
    command = ["train", f"--dataset={stripes_file}", "--policy=recipe.json", "--recipe=imagenet"]
    command += ["--batch-size=32", "--group-size=8", "--epochs=1", "--policy-ramp=1"]
    assert "leave out --pad" in refusal([*command, "--pad=2"], capsys)
    assert main(command) == 0
    assert "the central square at 8x8, the recipe, standardize" in capsys.readouterr().out

    found = SimpleNamespace(devices=jax.devices())
    monkeypatch.setattr("jax.experimental.topologies.get_topology_desc", lambda *_, **__: found)
    monkeypatch.setattr(os, "environ", os.environ.copy())
    assert main([*command, "--tpu=v4-8", "--compile-only"]) == 0
    assert re.search(r"augmentation +at least [\d.]+% of the step", capsys.readouterr().out)
