"""Training and scoring on a user's folder, where a wrong number could look right."""

import re
import shutil

import flax.linen as nn
import numpy as np
import pytest
from PIL import Image

import aajax
from aajax.cli.main import main
from aajax.errors import InputError
from aajax.train import load_model, train
from aajax.train.data_parallel import DataParallelStep
from tests.cli.commands import lines, refusal

SETTINGS = {"epochs": 30, "batch_size": 16, "group_size": 16}


class Memorizer(nn.Module):
    width: int = 64

    @nn.compact
    def __call__(self, images, train):
        return nn.Dense(2)(nn.relu(nn.Dense(self.width)(images.reshape(len(images), -1))))


@pytest.fixture(autouse=True)
def _small_is_quick_to_compile(monkeypatch):
    monkeypatch.setattr("aajax.train.classifier.build_model", lambda *_: Memorizer())


def save_noise(folder, counts=(50, 50)):
    random = np.random.default_rng(0)
    for name, count in zip("ab", counts, strict=True):
        (folder / name).mkdir(parents=True)
        for number in range(count):
            pixels = random.integers(0, 256, (8, 8, 3), np.uint8)
            Image.fromarray(pixels).save(folder / name / f"{number}.png")
    return folder


def evaluated(capsys, workdir, data, *flags):
    capsys.readouterr()
    assert main(["evaluate", str(workdir), f"--dataset={data}", *flags]) == 0
    top1, count = re.search(r"top-1 ([\d.]+)%.* on (\d+) images", capsys.readouterr().out).groups()
    return pytest.approx(float(top1) / 100, abs=1e-4), int(count)


def test_a_score_leaves_out_the_images_that_the_model_trained_on(tmp_path, capsys):
    data, workdir = save_noise(tmp_path / "noise"), tmp_path / "run"
    own = train(data, workdir=workdir, **SETTINGS).metrics["validation"]["top1"], 20
    assert own == evaluated(capsys, workdir, data)
    top1, count = evaluated(capsys, workdir, data, "--with-training-images")
    assert (count, top1) == (100, (80 + 20 * own[0]) / 100)

    # The same images under other names, and called a test set.
    moved = shutil.copytree(data, tmp_path / "other/test")
    for path in list(moved.glob("*/*.png")):
        path.rename(path.with_stem(f"copy of {path.stem}"))
    assert own == evaluated(capsys, workdir, moved.parent)

    (workdir / "images.manifest").unlink()  # as in a run of format 1
    assert own == evaluated(capsys, workdir, data)
    (data / "a/0.png").unlink()
    assert "no list of its training" in refusal(
        ["evaluate", str(workdir), f"--dataset={data}"], capsys
    )


def test_a_run_is_found_only_for_the_same_images_and_classes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(
        "aajax.data.decoding.files._HASHED_BYTES", 8
    )  # so the fingerprints are all equal
    first = train(data := save_noise(tmp_path / "noise"), **SETTINGS).workdir
    assert train(shutil.copytree(data, "moved"), **SETTINGS).workdir == first

    renamed, edited = (
        shutil.copytree(data, tmp_path / "renamed"),
        shutil.copytree(data, tmp_path / "edited"),
    )
    (renamed / "b").rename(renamed / "c")
    shutil.copy(data / "a/0.png", edited / "a/1.png")
    shutil.copy(data / "a/1.png", edited / "a/0.png")
    assert train(renamed, **SETTINGS).class_names == ("a", "c")
    assert train(edited, **SETTINGS).workdir != first
    with pytest.raises(InputError, match=r"data has changed .*\(class names\)"):
        train(renamed, workdir=first, **SETTINGS)


def test_the_metrics_of_a_run_without_checkpoints_are_kept(tmp_path):
    data, workdir = save_noise(tmp_path / "noise"), tmp_path / "run"
    train(data, workdir=workdir, **SETTINGS)
    before = (workdir / "metrics.jsonl").read_bytes()
    shutil.rmtree(workdir / "checkpoints")
    train(data, workdir=workdir, **SETTINGS)
    assert (workdir / "metrics.1.jsonl").read_bytes() == before


def test_scoring_only_training_images_is_refused(tmp_path, capsys):
    data = save_noise(tmp_path / "noise/train", (40, 40))
    shutil.copytree(save_noise(tmp_path / "more", (90, 1)), data.parent / "test")
    train(data.parent, workdir=tmp_path / "run", **SETTINGS)
    message = refusal(["evaluate", str(tmp_path / "run"), f"--dataset={data}"], capsys)
    assert "trained on all of these 80 images" in message
    assert "--with-training-images" in message


def test_uneven_classes_show_in_the_plan_and_the_result(tmp_path, capsys):
    images = np.random.default_rng(0).integers(100, 102, (400, 8, 8, 3), np.uint8)
    np.savez(data := tmp_path / "uneven.npz", images=images, labels=np.arange(400) < 20)
    flags = ["--epochs=1", "--batch-size=16", "--learning-rate=0.02", "--weight-decay=1"]
    flags += ["--no-balance"]
    assert main(["train", f"--dataset={data}", f"--workdir={tmp_path / 'run'}", *flags]) == 0
    output = capsys.readouterr().out
    assert "imbalanced, with from 16 (1) to 304 (0) training images" in output
    assert "validation: top-1 95.00%, balanced accuracy 50.00%, on 80 images" in output
    assert "top-5" not in output


@pytest.mark.parametrize("calls", [7, 150])
def test_files_that_are_removed_during_a_run_cost_no_training(calls, tmp_path, monkeypatch, capsys):
    """After the last of its 150 steps, only the validation images are still to be read."""
    monkeypatch.setattr("aajax.data.batches.held.MAX_HELD_BYTES", 0)  # as for a large dataset
    data, step, taken = save_noise(tmp_path / "noise"), DataParallelStep.__call__, []

    def removing(self, state, batch):
        taken.append(int(state.step))
        if len(taken) == calls:
            for number in range(10):
                (data / f"{'ab'[number % 2]}/{number}.png").unlink()
        return step(self, state, batch)

    monkeypatch.setattr(DataParallelStep, "__call__", removing)
    monkeypatch.chdir(tmp_path)
    command = ["train", f"--dataset={data}", "--epochs=30", "--batch-size=16", "--group-size=16"]
    assert "--skip-unreadable" in refusal(command, capsys)
    assert main([*command, "--skip-unreadable"]) == 0
    assert taken == list(range(150))
    (workdir,) = (tmp_path / "runs").iterdir()
    assert 10 <= load_model(workdir).metrics["validation"]["count"] < 20


def test_an_own_module_and_operation_train_and_load(tmp_path):
    data, dim = save_noise(tmp_path / "noise"), aajax.Operation("Dim", lambda image, _: image // 2)
    aajax.Policy.from_sub_policies([[(dim, 0.1, 0)]]).save(policy := tmp_path / "policy.json")
    arguments = {"policy": policy, "custom": [dim], "workdir": tmp_path / "run", **SETTINGS}
    model = train(data, arch=Memorizer(32), **arguments)
    first, *_, last = lines(model.workdir / "metrics.jsonl")
    assert last["loss"] < first["loss"] / 2
    image = [data / "a/0.png"]
    assert (
        load_model(model.workdir, arch=Memorizer(32)).predict(image) == model.predict(image)
    ).all()
    with pytest.raises(InputError, match="a Flax module of your own"):
        load_model(model.workdir)
    with pytest.raises(InputError, match="arch was custom Memorizer"):
        train(data, arch=Memorizer(33), **arguments)


def test_a_large_folder_is_refused_for_a_held_out_file_before_training(
    tmp_path, monkeypatch, capsys
):
    monkeypatch.setattr("aajax.data.decoding.files.MAX_INSPECTED_FILES", 0)
    monkeypatch.setattr("aajax.data.decoding.files.SAMPLED_FILES", 1)
    save_noise(tmp_path / "data/train", (8, 8))
    path = save_noise(tmp_path / "data/test", (10, 10)) / "b/9.png"
    path.write_bytes(path.read_bytes()[:-60])
    command = ["train", f"--dataset={tmp_path / 'data'}", f"--workdir={tmp_path / 'run'}"]
    assert "test/b/9.png" in refusal(command, capsys)
    assert not (tmp_path / "run").exists()
