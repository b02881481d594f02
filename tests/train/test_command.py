import json
import re
import shutil
import statistics
import struct
from pathlib import Path

import jax
import numpy as np
import pytest
from PIL import Image
from tensorboardX.proto.event_pb2 import Event

import aajax
from aajax.cli.main import main
from aajax.runs.checkpoints import Checkpoints
from aajax.train import load_model, train
from aajax.train.data_parallel import DataParallelStep
from tests.cli.commands import ROOT, contents, kill_when, lines, refusal

SMALL = ["--arch=small", "--epochs=40", "--batch-size=32", "--group-size=8", "--schedule=steps"]
POLICY = ROOT / "tests/fixtures/policy_format_1.json"


def command(data, workdir, *flags):
    return [
        "train",
        f"--dataset={data}",
        f"--workdir={workdir}",
        f"--policy={POLICY}",
        *SMALL,
        *flags,
    ]


def assert_same_weights(one, other):
    jax.tree.map(
        np.testing.assert_array_equal, load_model(one).variables, load_model(other).variables
    )


@pytest.fixture(scope="module")
def unbroken(stripes_file, tmp_path_factory):
    workdir = tmp_path_factory.mktemp("unbroken")
    assert main(command(stripes_file, workdir, "--tensorboard")) == 0
    return workdir


def test_training_learns_and_scores_every_image(unbroken):
    first, *_, validation, test = lines(unbroken / "metrics.jsonl")
    assert test["loss"] < first["loss"] / 2
    assert (validation["split"], validation["count"]) == ("validation", 61)
    assert (test["split"], test["count"], test["step"], test["top5"]) == ("test", 53, 120, 1)
    assert test["top1"] > 0.7


def test_tensorboard_has_the_same_losses(unbroken):
    (path,) = (unbroken / "tensorboard").iterdir()
    content, losses = path.read_bytes(), {}
    while content:  # a record is its length, a checksum, the event and a checksum
        (length,) = struct.unpack_from("<Q", content)
        event, content = Event.FromString(content[12 : 12 + length]), content[16 + length :]
        for value in event.summary.value:
            if value.tag == "train/loss":
                losses[event.step] = value.simple_value
    assert losses == pytest.approx(
        {r["step"]: r["loss"] for r in lines(unbroken / "metrics.jsonl")}
    )


@pytest.mark.integration
def test_a_killed_run_resumes_to_the_same_bits(unbroken, stripes_file, tmp_path, capsys):
    metrics = tmp_path / "run/metrics.jsonl"
    arguments = command(stripes_file, metrics.parent)
    kill_when(lambda: metrics.exists() and metrics.read_text().count("\n") > 5, arguments, tmp_path)
    assert main(arguments) == 0
    assert 0 < int(re.search(r"resuming +from step (\d+)", capsys.readouterr().out)[1]) < 120
    assert metrics.read_text() == (unbroken / "metrics.jsonl").read_text()
    assert_same_weights(metrics.parent, unbroken)


def test_a_run_that_resumes_or_is_finished_reads_its_checkpoint_once(
    stripes_file, tmp_path, monkeypatch
):
    assert main(command(stripes_file, tmp_path, "--epochs=1")) == 0
    restore, steps = Checkpoints.restore, []
    monkeypatch.setattr(Checkpoints, "restore", lambda own, n: steps.append(n) or restore(own, n))
    assert main(command(stripes_file, tmp_path, "--epochs=1")) == 0
    assert steps == [3]
    assert main(command(stripes_file, tmp_path, "--epochs=2")) == 0
    assert steps == [3, 3, 6]


def test_more_epochs_extend_a_run_where_the_schedule_allows(
    unbroken, stripes_file, tmp_path, capsys
):
    assert main(command(stripes_file, tmp_path / "steps", "--epochs=7")) == 0
    assert main(command(stripes_file, tmp_path / "steps")) == 0
    assert_same_weights(tmp_path / "steps", unbroken)

    cosine = command(stripes_file, tmp_path / "cosine", "--schedule=cosine")
    assert main([*cosine, "--epochs=1"]) == 0
    assert "epochs was 1 and is now 40" in refusal(cosine, capsys)


def test_a_loss_that_is_not_finite_keeps_the_last_good_checkpoint(
    stripes_file, tmp_path, monkeypatch, capsys
):
    step = DataParallelStep.__call__

    def poisoned(self, state, batch):
        if state.step == 7:
            state = state._replace(variables=jax.tree.map(lambda x: x * np.nan, state.variables))
        return step(self, state, batch)

    monkeypatch.setattr(DataParallelStep, "__call__", poisoned)
    assert main(command(stripes_file, tmp_path)) == 1
    model = load_model(tmp_path)
    assert (
        f"nan at step 8, and the checkpoint of step {model.step} is kept" in capsys.readouterr().err
    )
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(model.variables))


@pytest.mark.integration
def test_gray_images_under_a_papers_recipe_after_a_start_that_diverged(stripes_file, tmp_path):
    data = np.load(stripes_file)
    np.savez(tmp_path / "gray.npz", **{n: a[..., 0] if a.ndim == 4 else a for n, a in data.items()})
    flags = ["--recipe=cifar10", "--policy=none", "--epochs=1"]
    arguments = command(tmp_path / "gray.npz", tmp_path / "run", *flags)
    assert main([*arguments, "--learning-rate=1e30"]) == 1
    assert main(arguments) == 0
    assert len(json.loads((tmp_path / "run/config.json").read_text())["inputs"]["mean"]) == 1


def test_predictions_are_those_that_were_scored(unbroken, stripes_file, tmp_path):
    model, data = load_model(unbroken), np.load(stripes_file)
    probabilities = model.predict(data["test_images"])
    right = np.array(model.class_names)[probabilities.argmax(axis=1)] == data["test_labels"]
    assert right.mean() == lines(unbroken / "metrics.jsonl")[-1]["top1"]

    Image.fromarray(data["test_images"][0]).save(tmp_path / "one.png")
    wider = np.pad(data["test_images"][1], ((0, 0), (3, 3), (0, 0)))
    np.testing.assert_allclose(
        model.predict([tmp_path / "one.png", wider]), probabilities[:2], atol=1e-5
    )
    with pytest.raises(ValueError, match="uint8"):
        model.predict(data["test_images"] / 255)
    with pytest.raises(TypeError, match=r"write \[image\]"):
        model.predict(data["test_images"][0])


@pytest.mark.integration
def test_evaluate_gives_mean_and_spread_on_any_test_set(unbroken, tmp_path, stripes_file, capsys):
    data, seeds = np.load(stripes_file), [str(tmp_path / seed) for seed in "01"]
    for seed, workdir in enumerate(seeds):
        assert main(command(stripes_file, workdir, "--epochs=3", f"--seed={seed}")) == 0
    kept = data["validation_labels"] != "across"  # so the classes are numbered differently
    images, labels = data["validation_images"][kept], data["validation_labels"][kept]
    np.savez(tmp_path / "new.npz", test_images=images, test_labels=labels)
    accuracies = [
        np.mean(np.array(model.class_names)[model.predict(images).argmax(axis=1)] == labels)
        for model in map(load_model, seeds)
    ]
    assert main(["evaluate", str(unbroken), *seeds, f"--dataset={tmp_path / 'new.npz'}"]) == 0
    expected = f"top-1 {statistics.mean(accuracies):.2%} +- {statistics.stdev(accuracies):.2%}"
    assert f"of 2 like {seeds[0]}: {expected}" in capsys.readouterr().out


@pytest.mark.integration
def test_a_folder_of_photographs(real_data, tmp_path):
    flags = [
        "--arch=small",
        "--image-size=24",
        "--batch-size=16",
        "--epochs=1",
        "--preprocessing=inception",
    ]
    assert (
        main(["train", f"--dataset={real_data / 'imagenette'}", f"--workdir={tmp_path}", *flags])
        == 0
    )
    assert [(r["step"], r["count"]) for r in lines(tmp_path / "metrics.jsonl")] == [(15, 80)]
    names = sorted(path.name for path in (real_data / "imagenette/train").iterdir())
    assert json.loads((tmp_path / "config.json").read_text())["inputs"]["class_names"] == names


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--arch=resnet20", "resnet200"),
        ("--arch=wrn-16-100000", "wrn-16-100000"),
        ("--policy=cifar", "cifar10, svhn"),
        ("--batch-size=97", "lower --batch-size"),
        ("--learning-rate=-1", "--learning-rate must be a number from 0"),
        ("--preprocessing=inception", "--image-size"),
    ],
)
def test_mistakes_end_with_one_message_and_no_workdir(
    flag, message, stripes_file, tmp_path, capsys
):
    assert message in refusal(command(stripes_file, tmp_path / "run", flag), capsys)
    assert not (tmp_path / "run").exists()


def test_another_policy_is_refused(unbroken, stripes_file, capsys):
    assert "policy was" in refusal(command(stripes_file, unbroken, "--policy=svhn"), capsys)


def zeros_in_the_middle(path):
    content, middle = path.read_bytes(), path.stat().st_size // 2
    path.write_bytes(content[:middle] + bytes(4096) + content[middle + 4096 :])


def cut_short(path):
    path.write_bytes(path.read_bytes()[:-1000])


def damage(checkpoint, how):
    how(max((p for p in checkpoint.rglob("*") if p.is_file()), key=lambda p: p.stat().st_size))


@pytest.mark.parametrize("how", [zeros_in_the_middle, cut_short, Path.unlink])
def test_a_damaged_checkpoint_is_named_and_the_run_goes_back(
    how, unbroken, stripes_file, tmp_path, capsys
):
    workdir = shutil.copytree(unbroken, tmp_path / "run")
    damage(workdir / "checkpoints/120", how)
    with pytest.raises(ValueError, match="checkpoints/120 is damaged"):
        load_model(workdir)
    assert main(command(stripes_file, workdir)) == 0
    assert re.search("120 is damaged.*goes back to step", capsys.readouterr().out)
    assert_same_weights(workdir, unbroken)
    assert lines(workdir / "metrics.jsonl") == lines(unbroken / "metrics.jsonl")


def test_a_run_with_no_sound_checkpoint_is_refused_and_kept(
    unbroken, stripes_file, tmp_path, capsys
):
    workdir = shutil.copytree(unbroken, tmp_path / "run")
    for checkpoint in (workdir / "checkpoints").glob("[0-9]*"):
        damage(checkpoint, zeros_in_the_middle)
    before = contents(workdir)
    assert "no sound checkpoint" in refusal(command(stripes_file, workdir), capsys)
    assert contents(workdir) == before


def test_arrays_and_a_policy_object_give_the_commands_model(unbroken, stripes_file, tmp_path):
    with np.load(stripes_file) as file:
        splits = ("train", "validation", "test")
        arrays = {name: (file[f"{name}_images"], file[f"{name}_labels"]) for name in splits}
    settings = {
        "arch": "small",
        "epochs": 40,
        "batch_size": 32,
        "group_size": 8,
        "schedule": "steps",
    }
    model = train(arrays, policy=aajax.load_policy(POLICY), workdir=tmp_path, **settings)
    assert_same_weights(model.workdir, unbroken)
    last = lines(unbroken / "metrics.jsonl")[-1]
    assert model.metrics["test"] == {name: last[name] for name in ("top1", "balanced", "count")}
