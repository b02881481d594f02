"""Several labels an image, and uneven classes."""

import json
import os
import re
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from PIL import Image
from scipy.special import expit
from sklearn.metrics import average_precision_score, recall_score

from aajax.cli.main import main
from aajax.errors import InputError
from aajax.models.registry import build_model
from aajax.train import load_model, train
from aajax.train.data_parallel import DataParallelStep
from aajax.train.evaluation import evaluate
from aajax.train.optimizer import OptimizerConfig
from aajax.train.step import TrainStep
from aajax.transforms.preprocessing import Preprocessing
from tests.cli.commands import lines
from tests.data.tables import write_table
from tests.distributed.together import two_hosts
from tests.models.tiny_pretrained import write_tiny_vit
from tests.train.conftest import Perceptron

NAMES = ("blue", "green", "red")
FLAGS = ["--epochs=6", "--batch-size=32", "--group-size=8", "--micro-batch=8"]
quick = pytest.mark.usefixtures("_quick_to_compile")


def tinted(count, seed=0):
    """Noise in which each label brightens one channel. An image has none to three labels."""
    random = np.random.default_rng(seed)
    labels = (random.random((count, 3)) < [0.5, 0.3, 0.15]).astype(np.int32)
    images = random.normal(110, 40, (count, 8, 8, 3)) + 20 * labels[:, None, None, ::-1]
    return images.clip(0, 255).astype(np.uint8), labels


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    """160 training images, and 53 test images, which fill neither batches nor devices."""
    folder, rows = tmp_path_factory.mktemp("tinted"), [("file", "labels", "split")]
    for at, (image, flags) in enumerate(zip(*tinted(213), strict=True)):
        Image.fromarray(image).save(folder / f"{at}.png")
        labels = ";".join(np.compress(flags, NAMES))
        rows.append((f"{at}.png", labels, "train" if at < 160 else "test"))
    return write_table(folder, rows)


@pytest.fixture(scope="module")
def model(table, tmp_path_factory, _quick_to_compile):
    workdir = tmp_path_factory.mktemp("run")
    command = ["train", f"--dataset={table}", f"--workdir={workdir}", "--tensorboard", *FLAGS]
    assert main(command) == 0
    return load_model(workdir)


def test_the_sigmoid_loss_against_numpy_with_padding():
    settings = OptimizerConfig(1, 8, 0.1, 0.0, label_smoothing=0.3)
    train_step = TrainStep(Perceptron(3), Preprocessing((0.0,) * 3, (1.0,) * 3), settings, 1)
    (images, labels), key = tinted(8), jax.random.key(0)
    labels[6:] = -1
    state = jax.jit(train_step.init, static_argnums=1)(key, (8, 8, 3))
    batch = images.reshape(2, 4, 8, 8, 3), labels.reshape(2, 4, 3)
    output = jax.jit(train_step.compute_grads)(state, *batch, np.arange(2), None, key)

    hidden, head = (jax.device_get(state.variables["params"][n]) for n in ("hidden", "Dense_0"))
    features = np.maximum(images[:6].reshape(6, -1) / 255 @ hidden["kernel"], 0)
    chances, targets = expit(features @ head["kernel"]), 0.7 * labels[:6] + 0.1
    likelihood = targets * np.log(chances) + (1 - targets) * np.log(1 - chances)
    assert output.loss == pytest.approx(-likelihood.sum() / 8, rel=1e-4)


def test_it_learns_and_its_precision_is_scikit_learns_on_its_predictions(model):
    images, labels = (array[160:] for array in tinted(213))
    probabilities = model.predict(images)
    assert (model.multi_label, model.class_names) == (True, NAMES)
    assert probabilities.sum(axis=1).min() < 0.5 < 1.5 < probabilities.sum(axis=1).max()
    expected = average_precision_score(labels, probabilities, average=None)
    assert model.metrics == {"test": {"map": pytest.approx(expected.mean()), "count": 53}}
    assert model.class_metrics["test"] == pytest.approx(dict(zip(NAMES, expected, strict=True)))
    assert 0.6 < expected.mean() < 1  # chance is about 0.35
    assert b"test/map" in next((model.workdir / "tensorboard").iterdir()).read_bytes()


def test_the_commands_print_the_precision_of_each_label(model, table, capsys):
    score, red = model.metrics["test"]["map"], model.class_metrics["test"]["red"]
    again = ["train", f"--workdir={model.workdir}", *FLAGS]
    for command in (["evaluate", str(model.workdir)], again):
        assert main([*command, f"--dataset={table}"]) == 0
        output = capsys.readouterr().out
        assert f"mean average precision {score:.2%}, on 53 images" in output
        assert re.search(f"average precision by label: .*red {red:.1%}", output)
    assert "several labels an image" in output
    assert "top-1" not in output


def test_images_with_one_label_each_can_score_it_but_some_must_have_one(model):
    images, labels = tinted(60, seed=1)
    names = np.where(labels[:, 2], "red", "green")
    [[result]] = evaluate([model.workdir], (images, names))
    expected = average_precision_score(labels[:, 2], model.predict(images)[:, 2])
    assert result.class_scores.keys() == {"red", "green"}
    assert result.class_scores["red"] == pytest.approx(expected)

    splits = {"train": (images[:40], labels[:40]), "test": (images[40:], 0 * labels[40:])}
    with pytest.raises(InputError, match="label"):
        evaluate([model.workdir], splits)


@quick
def test_a_head_starts_at_each_labels_frequency(tmp_path):
    images, labels = tinted(80)
    splits = {"train": (images[:64], labels[:64]), "test": (images[64:], labels[64:])}
    start = train(splits, epochs=1, learning_rate=0, group_size=16, workdir=tmp_path)
    bias = start.variables["params"]["Dense_0"]["bias"]
    np.testing.assert_allclose(expit(bias), labels[:64].mean(axis=0), atol=0.01)


@pytest.fixture
def cpus_as_a_tpu(monkeypatch):
    cpus = SimpleNamespace(devices=jax.devices())
    monkeypatch.setattr("jax.experimental.topologies.get_topology_desc", lambda *_, **__: cpus)
    monkeypatch.setattr("os.environ", os.environ.copy())
    return ["--tpu=v4-8", "--compile-only"]


@quick
def test_its_programs_compile_without_running(table, cpus_as_a_tpu, capsys):
    assert main(["train", f"--dataset={table}", *cpus_as_a_tpu, *FLAGS]) == 0
    assert re.search(r"^  test .* ms, 12 time", capsys.readouterr().out, re.MULTILINE)


@pytest.mark.integration
def test_a_fine_tunes_programs_compile_too(table, tmp_path, cpus_as_a_tpu, capsys):
    weights = f"--weights={write_tiny_vit(tmp_path)}"
    assert main(["train", f"--dataset={table}", weights, *cpus_as_a_tpu, *FLAGS]) == 0
    assert "It compiles for v4-8" in capsys.readouterr().out


@pytest.mark.integration
@pytest.mark.parametrize("fine_tunes", [False, True])
def test_two_hosts_score_every_image_once(fine_tunes, table, tmp_path, monkeypatch):
    monkeypatch.setattr("aajax.train.classifier.build_model", build_model)
    start = f"--weights={write_tiny_vit(tmp_path / 'vit')}" if fine_tunes else "--arch=small"
    command = ["train", f"--dataset={table}", f"--workdir={tmp_path / 'run'}", start]
    with two_hosts([*command, *FLAGS], tmp_path) as hosts:
        assert hosts.statuses() == [0, 0], hosts.output(0)
    model, (images, labels) = load_model(tmp_path / "run"), tinted(213)
    expected = average_precision_score(labels[160:], model.predict(images[160:]))
    assert model.metrics["test"] == {"map": pytest.approx(expected), "count": 53}


@pytest.fixture
def uneven(tmp_path):
    """A file with 96, 24 and 8 training images in its three classes."""
    images, labels = tinted(256)[0], np.tile(np.repeat(["a", "b", "c"], [96, 24, 8]), 2)
    arrays = {"x_train": images[:128], "x_test": images[128:]}
    np.savez(tmp_path / "uneven.npz", **arrays, y_train=labels[:128], y_test=labels[128:])
    return tmp_path / "uneven.npz"


@pytest.fixture
def drawn(monkeypatch):
    """The labels of every training batch."""
    take_step, labels = DataParallelStep.__call__, []

    def recording(self, state, batch):
        labels.extend(batch.labels)
        return take_step(self, state, batch)

    monkeypatch.setattr(DataParallelStep, "__call__", recording)
    return labels


def uneven_command(data, *flags):
    settings = ["--batch-size=32", "--group-size=32", "--schedule=steps", "--epochs=1"]
    return ["train", f"--dataset={data}", f"--workdir={data.parent / 'run'}", *settings, *flags]


@quick
def test_uneven_classes_are_drawn_equally_and_scored_one_by_one(uneven, drawn, capsys):
    assert main(uneven_command(uneven)) == 0
    assert np.bincount(drawn) == pytest.approx([128 / 3] * 3, abs=1)
    output, model, data = (
        capsys.readouterr().out,
        load_model(uneven.parent / "run"),
        np.load(uneven),
    )
    assert re.search("sampling +balanced.*--balance", output)
    answers = np.array(model.class_names)[model.predict(data["x_test"]).argmax(axis=1)]
    recalls = dict(zip("abc", recall_score(data["y_test"], answers, average=None), strict=True))
    assert model.class_metrics == {"test": recalls}
    listed = ", ".join(f"{name} {recalls[name]:.1%}" for name in sorted(recalls, key=recalls.get))
    assert f"  accuracy by class: {listed}\n" in output


@quick
def test_a_run_from_before_balanced_sampling_resumes_without_it(uneven, drawn, capsys):
    assert main(uneven_command(uneven, "--no-balance")) == 0
    config = json.loads((path := uneven.parent / "run/config.json").read_text())
    del config["settings"]["balance"], config["inputs"]["multi_label"]
    config["chosen"].remove("balance")
    path.write_text(json.dumps(config))
    assert main(uneven_command(uneven, "--epochs=2")) == 0
    assert np.bincount(drawn).tolist() == [192, 48, 16]
    assert "sampling" not in capsys.readouterr().out.replace(str(uneven.parent), "")
    assert main(uneven_command(uneven, "--epochs=3", "--balance")) == 2
    assert "balance was False and is now True" in capsys.readouterr().err


@quick
def test_of_many_classes_only_the_weakest_are_printed(tmp_path, capsys):
    np.savez(data := tmp_path / "many.npz", images=tinted(120)[0], labels=np.arange(120) % 12)
    assert main(uneven_command(data)) == 0
    scores = lines(tmp_path / "run/metrics.jsonl")[-1]["by_class"]
    listed = re.search("accuracy by class, the lowest of 12: (.*)", capsys.readouterr().out)[1]
    assert re.findall(r"\S+%", listed) == [f"{score:.1%}" for score in sorted(scores)[:5]]
