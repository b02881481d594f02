"""Mixup, CutMix, erasing, label smoothing and the policy's interpolation, in the trainer."""

import json
from pathlib import Path

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import log_expit, log_softmax

from aajax.cli.main import main
from aajax.data.dataset import Examples
from aajax.distributed.devices import Cluster
from aajax.errors import InputError
from aajax.train import load_model, train
from aajax.train.data_parallel import DataParallelStep, Layout
from aajax.train.optimizer import OptimizerConfig
from aajax.train.step import TrainStep
from aajax.transforms.preprocessing import Preprocessing
from tests.cli.commands import lines, refusal
from tests.models.tiny_pretrained import write_tiny_resnet
from tests.stripes import stripes
from tests.train.conftest import Perceptron
from tests.train.test_labels import tinted

KEY = jax.random.key(0)
CLASSES, SMOOTHING = 4, 0.2
BOTH = {"mixup": 0.8, "cutmix": 1.0}
FLAGS = ["--mixup=0.8", "--cutmix=1", "--erase=0.25", "--label-smoothing=0.1"]
quick = pytest.mark.usefixtures("_quick_to_compile")


class Spy(nn.Module):
    """Linear in the mean color. It gives its input to `seen`, and has an auxiliary head."""

    seen: object

    @nn.compact
    def __call__(self, images, train):
        if not self.is_initializing():
            jax.debug.callback(self.seen, images)
        logits = 5 * nn.Dense(CLASSES)(images.mean(axis=(1, 2)))
        if train:
            self.sow("auxiliary", "logits", -logits)
        return logits


@pytest.mark.parametrize(
    ("mixers", "group_size", "multi_label", "fine_tunes"),
    [
        ({"mixup": 0.8}, 6, False, False),
        ({"cutmix": 1.0}, 3, False, True),
        (BOTH, 3, True, False),
        (BOTH, 2, True, True),
    ],
)
def test_the_loss_against_numpy(mixers, group_size, multi_label, fine_tunes):
    """Image i is white in band i alone, so what the model sees tells whose label has what share."""
    count, random, seen = 12, np.random.default_rng(0), []
    images = np.broadcast_to(255 * np.eye(count, dtype=np.uint8)[:, None, None], (12, 7, 9, 12))
    labels = random.integers(0, 2, (12, CLASSES)) if multi_label else np.arange(12) % CLASSES
    labels[[4, 11]] = -1
    stages = Preprocessing((0.0,) * 12, (1.0,) * 12, bands=12, classes=CLASSES, **mixers)
    settings = OptimizerConfig(1, count, 0.1, 0.0, label_smoothing=SMOOTHING)
    model = Spy(lambda inputs: seen.append(np.array(inputs)))
    train_step = TrainStep(model, stages, settings, 1, ("Dense_0",) if fine_tunes else None)
    state = train_step.init(KEY, images.shape[1:])
    batch = (each.reshape(-1, group_size, *each.shape[1:]) for each in (images, labels))
    groups = np.arange(count // group_size)
    output = jax.jit(train_step.compute_grads)(state, *batch, groups, None, KEY)
    jax.effects_barrier()

    shares = np.concatenate(seen).mean(axis=(1, 2), dtype=float)
    assert shares.shape == (12, 12)
    group_of = np.arange(count) // group_size
    assert not shares[group_of[:, None] != group_of[None]].any()
    is_real = np.reshape(labels, (count, -1))[:, 0] >= 0
    assert not shares[is_real][:, ~is_real].any()
    assert (np.diag(shares) < 0.95).sum() >= 4

    own = labels if multi_label else np.eye(CLASSES)[labels]
    targets = ((1 - SMOOTHING) * shares @ own + SMOOTHING / CLASSES)[is_real]
    logits = 5 * shares[is_real] @ np.array(state.variables["params"]["Dense_0"]["kernel"])

    def loss(z):
        if multi_label:
            return -(targets * log_expit(z) + (1 - targets) * log_expit(-z)).sum() / count
        return -(targets * log_softmax(z, axis=1)).sum() / count

    assert output.loss == pytest.approx(loss(logits) + 0.4 * loss(-logits) * (not fine_tunes), 1e-4)


@pytest.mark.integration
def test_devices_and_accumulation_do_not_change_the_mixing():
    stages = Preprocessing((0.5,) * 3, (0.25,) * 3, erase=0.5, classes=3, **BOTH)
    train_step = TrainStep(Perceptron(3), stages, OptimizerConfig(1, 12, 0.1, 0.0), 3)

    def weights(layout):
        step = DataParallelStep(train_step, (12, 12, 3), None, 0, layout, Cluster.found())
        state = step.start()
        for _ in range(3):
            state, _ = step(state, Examples(*stripes(12)))
        return np.concatenate([jnp.ravel(leaf) for leaf in jax.tree.leaves(state.variables)])

    assert_allclose(weights(Layout(2, 2, 1, 3)), weights(Layout(1, 1, 4, 3)), atol=1e-5)


@pytest.fixture
def command(stripes_file, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sizes = ["--epochs=2", "--batch-size=32", "--group-size=32", "--learning-rate=0.01"]
    return ["train", f"--dataset={stripes_file}", *sizes]


def settings_of(workdir):
    return json.loads((workdir / "config.json").read_text())["settings"]


@quick
@pytest.mark.integration
def test_the_flags_are_shown_and_stored_and_identify_the_run(command, interrupt_at, capsys):
    assert main([*command, *FLAGS]) == 0
    plan, (workdir,) = capsys.readouterr().out, Path("runs").iterdir()
    assert "standardize, erasing with probability 0.25, Mixup 0.8 or CutMix 1\n" in plan
    assert ", label smoothing 0.1\n" in plan
    settings = settings_of(workdir)
    assert [settings[name] for name in ("mixup", "cutmix", "erase")] == [0.8, 1, 0.25]
    assert settings["optimizer"]["label_smoothing"] == 0.1

    for flag in FLAGS:
        name, others = flag.partition("=")[0], [each for each in FLAGS if each != flag]
        for change in ([f"{name}=0.5"], []):
            message = refusal([*command, *others, *change, f"--workdir={workdir}"], capsys)
            assert f"{name[2:].replace('-', '_')} was" in message

    interrupt_at(4)
    assert main([*command, *FLAGS, "--workdir=broken"]) == 130
    assert main([*command, *FLAGS, "--workdir=broken"]) == 0
    assert "from step 3" in capsys.readouterr().out
    jax.tree.map(assert_array_equal, *(load_model(each).variables for each in (workdir, "broken")))

    assert main(command) == 0
    (plain,) = set(Path("runs").iterdir()) - {workdir}
    assert lines(plain / "metrics.jsonl")[0]["loss"] != lines(workdir / "metrics.jsonl")[0]["loss"]


@quick
def test_several_labels_are_learned_from_mixed_images(tmp_path):
    data = {"train": tinted(160), "test": tinted(60, seed=1)}
    sizes = {"epochs": 15, "batch_size": 32, "group_size": 32, "learning_rate": 0.03}
    model = train(data, workdir=tmp_path, progress=False, **sizes, **BOTH)
    assert model.metrics["test"]["map"] > 0.9


@pytest.mark.integration
def test_a_fine_tune_mixes_and_can_turn_its_smoothing_off(tmp_path, capsys):
    data = {"train": stripes(48, noise=10), "validation": stripes(16, seed=1, noise=10)}
    (source := tmp_path / "resnet").mkdir()
    sizes = {"epochs": 4, "batch_size": 16, "group_size": 16, "workdir": tmp_path / "run"}
    train(data, weights=write_tiny_resnet(source), tune="head", label_smoothing=0, mixup=1, **sizes)
    plan, metrics = "".join(capsys.readouterr()), lines(tmp_path / "run/metrics.jsonl")
    assert "Mixup 1\n" in plan
    assert "smoothing" not in plan
    assert metrics[-1]["loss"] < metrics[0]["loss"]


@quick
@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (["--policy=cifar10"], "nearest"),
        (["--policy=rand-m9-inc1"], "bilinear"),
        (["--policy=v0", "--policy-interpolation=nearest"], "nearest"),
        (["--policy=imagenet", "--policy-interpolation=bicubic"], "bicubic"),
    ],
)
def test_the_policys_interpolation(flags, expected, command, monkeypatch, capsys):
    def stop(trainer, tensorboard):
        assert trainer._plan.train_step.preprocessing.interpolation == expected
        raise KeyboardInterrupt

    monkeypatch.setattr("aajax.train.loop.Trainer.run", stop)
    assert main([*command, *flags, "--workdir=run"]) == 130
    assert settings_of(Path("run"))["policy_interpolation"] == expected
    assert (f"with {expected} warps" in capsys.readouterr().out) == (expected != "nearest")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"mixup": -1}, "`mixup` must be an alpha"),
        ({"cutmix": 1e-9}, "`cutmix` must be an alpha"),
        ({"mixup": True}, "`mixup` must be an alpha"),
        ({"erase": 25}, "`erase` must be a number from 0 to 1"),
        ({"label_smoothing": float("nan")}, "`label_smoothing` must be a number from 0 to 1"),
        ({"policy_interpolation": "linear"}, "one of nearest, bilinear, bicubic"),
        ({"policy_interpolation": 2}, "`policy_interpolation` must be one of nearest"),
        ({"cutmix": 1, "group_size": 1}, "these groups have one; raise `group_size`"),
    ],
)
def test_bad_arguments_are_refused_before_anything_is_written(arguments, message, tmp_path):
    with pytest.raises(InputError, match=message):
        train(stripes(60), workdir=tmp_path / "run", progress=False, **arguments)
    assert not (tmp_path / "run").exists()
