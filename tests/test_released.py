"""What the release stored still opens, resumes and extends, and its flags are kept."""

import argparse
import json
import shutil
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np
import pytest

import aajax
from aajax.cli.main import COMMANDS as CLI
from aajax.cli.main import main
from aajax.data.load import load_dataset
from aajax.search import config as search_config
from aajax.search.children.steps import ChildSteps
from aajax.search.verdict.analyses import ablate
from aajax.train import load_model, recipes
from aajax.transforms.preprocessing import Preprocessing
from tests.cli.commands import contents, lines, refusal
from tests.released import COMMANDS, FIXTURES, RELEASED, WORKDIRS, copy_everything

pytestmark = pytest.mark.usefixtures("no_report")
with_children, with_training = pytest.mark.xdist_group("search"), pytest.mark.xdist_group("train")


@pytest.fixture(autouse=True)
def _where_the_release_ran(tmp_path, monkeypatch):
    copy_everything(tmp_path)
    monkeypatch.chdir(tmp_path)


def edit_config(workdir, change):
    config = json.loads((workdir / "config.json").read_text())
    change(config)
    (workdir / "config.json").write_text(json.dumps(config))


def assert_no_new_workdir():
    assert len(list(Path("runs").iterdir())) == len(WORKDIRS)


@pytest.mark.parametrize("command", json.loads((RELEASED / "flags.json").read_text()).items())
def test_every_flag_is_kept(command):
    CLI[command[0]].add_flags(parser := argparse.ArgumentParser())
    assert set(command[1]) <= set(parser._option_string_actions)


def test_a_policy_file_opens_and_is_saved_as_it_was():
    policy = aajax.load_policy("policy.json")
    assert policy == aajax.load_policy("svhn").without("Invert")
    policy.save("again.json")
    assert Path("again.json").read_bytes() == Path("policy.json").read_bytes()


@pytest.mark.parametrize("name", ["finished", "compare", "train"])
def test_a_finished_run_is_found_under_any_name_and_keeps_its_results(name, capsys):
    workdir = WORKDIRS[name].rename("runs/renamed")
    before = contents(workdir)
    assert main(COMMANDS[name]) == 0
    assert "runs/renamed" in capsys.readouterr().out
    assert_no_new_workdir()
    del before["config.json"]
    assert before.items() <= contents(workdir).items()


@pytest.mark.parametrize("name", ["finished", "compare", "train"])
@pytest.mark.parametrize("white", [1, 255])
def test_a_run_on_floats_that_were_rounded_to_8_bits_is_found_and_resumes(name, white, capsys):
    """The release rounded these floats to the bytes of stripes.npz, so it stored the same run."""
    with np.load("stripes.npz") as file:
        arrays = dict(file)
    for key in (key for key, array in arrays.items() if array.ndim > 2):
        noise = np.random.default_rng(0).uniform(-0.4, 0.4, arrays[key].shape)
        arrays[key] = np.float32((arrays[key] + noise).clip(0, 255) * white / 255)
    np.savez("stripes.npz", **arrays)
    assert load_dataset("stripes.npz").scale.dtype == "float32"
    workdir = WORKDIRS[name].rename("runs/renamed")
    assert main(COMMANDS[name]) == 0
    assert "runs/renamed" in capsys.readouterr().out
    assert_no_new_workdir()
    if (name, white) == ("finished", 1):
        assert len(ablate(workdir, sizes=[1], draws=1, progress=False).accuracies) > 0


@pytest.mark.parametrize("name", ["finished", "compare", "train"])
def test_new_fields_and_retuned_defaults_orphan_no_run(name, monkeypatch):
    def forget_fields(config):
        settings = config["settings"]
        del settings["cutout"], settings.get("child", settings.get("optimisation"))["clip_norm"]

    quick, small = search_config.QUICK, recipes._OWN_SMALL
    child = replace(quick.child, learning_rate=0.3)
    retuned = replace(quick, child=child, pad=2, train_size=50, padded_size=100)
    monkeypatch.setattr(search_config, "QUICK", retuned)
    monkeypatch.setattr(recipes, "_OWN_SMALL", replace(small, learning_rate=0.3, weight_decay=0.0))
    edit_config(WORKDIRS[name], forget_fields)
    logs = {path: path.read_bytes() for path in WORKDIRS[name].glob("*.jsonl")}
    for _ in range(2):  # in format 1, and then as it is migrated
        assert main(COMMANDS[name]) == 0
        assert_no_new_workdir()
        assert {path: path.read_bytes() for path in logs} == logs
        settings = json.loads((WORKDIRS[name] / "config.json").read_text())["settings"]
        assert settings.get("child", settings.get("optimizer"))["learning_rate"] <= 0.1


def test_a_choice_that_is_left_out_does_not_resume_the_run(capsys):
    command = [flag for flag in COMMANDS["unfinished"] if flag != "--flip"]
    workdir = f"--workdir={WORKDIRS['unfinished']}"
    assert "flip was True and is now False" in refusal([*command, workdir], capsys)


def test_a_run_on_data_that_now_reads_differently_is_refused_by_name(capsys):
    edit_config(WORKDIRS["finished"], lambda config: config["data"].update(validation="0" * 16))
    assert "has changed since the run in" in (message := refusal(COMMANDS["finished"], capsys))
    assert "(validation)" in message


@with_children
@pytest.mark.integration
def test_a_finished_search_extends_and_old_versions_only_warn(capsys):
    workdir = WORKDIRS["finished"]
    edit_config(workdir, lambda config: config["versions"].update(jax="0.0.1"))
    stored = lines(workdir / "trials.jsonl")
    assert main([*COMMANDS["finished"], "--samples=8"]) == 0
    assert "began with jax 0.0.1" in capsys.readouterr().out
    assert lines(workdir / "trials.jsonl")[:-2] == stored
    assert json.loads((workdir / "verdict.json").read_text())["arms"].keys() > {"found"}
    assert_no_new_workdir()


@pytest.fixture
def _flips_of_the_release(monkeypatch):
    """The release drew other flips from the same key. With those, its rewards can be compared."""
    for_training = Preprocessing.for_training

    def as_released(self, batch, policy, key):
        keys = jax.random.split(jax.random.split(key, 3)[0], len(batch["image"]))
        flips = jax.vmap(lambda key: jax.random.bernoulli(jax.random.split(key, 3)[0]))(keys)
        flipped = aajax.transforms.flip().apply(batch, flips)
        return for_training(replace(self, flip=False), flipped, policy, key)

    monkeypatch.setattr(Preprocessing, "for_training", as_released)
    monkeypatch.setattr(
        "aajax.search.children.training.ChildSteps", ChildSteps
    )  # not the tests' shared cache


@with_children
@pytest.mark.integration
@pytest.mark.usefixtures("_flips_of_the_release")
def test_an_unfinished_search_resumes_with_the_policies_that_the_release_would_try():
    log = WORKDIRS["unfinished"] / "trials.jsonl"
    stored = lines(log)
    log.write_text("".join(log.read_text().splitlines(keepends=True)[:4]))
    assert main([*COMMANDS["unfinished"], "--samples=8"]) == 0
    resumed = lines(log)
    assert len(resumed) == 8
    for old, new in zip(stored, resumed, strict=False):
        assert new == old | {"reward": pytest.approx(old["reward"], abs=1e-3)}
    assert_no_new_workdir()


@with_training
def test_a_training_run_predicts_as_it_did_and_extends(capsys):
    workdir = WORKDIRS["train"]
    stored, model, data = (
        lines(workdir / "metrics.jsonl"),
        load_model(workdir),
        np.load("stripes.npz"),
    )
    predicted = np.array(model.class_names)[model.predict(data["test_images"]).argmax(axis=1)]
    assert np.mean(predicted == data["test_labels"]) == stored[-1]["top1"]
    assert model.metrics["test"]["top1"] == stored[-1]["top1"]
    assert main(["evaluate", str(workdir), "--dataset=stripes.npz"]) == 0
    assert f"top-1 {stored[-1]['top1']:.2%}" in capsys.readouterr().out
    assert main([*COMMANDS["train"], "--epochs=11"]) == 0
    assert lines(workdir / "metrics.jsonl")[: len(stored)] == stored
    assert load_model(workdir).step == 33
    assert_no_new_workdir()


@with_training
def test_a_run_on_fewer_images_than_a_batch_is_found_again(capsys):
    """The release took all 40 images as one batch. Today's default would be a smaller one."""
    np.savez("few.npz", **{name: array[:40] for name, array in np.load("stripes.npz").items()})
    workdir = shutil.copytree(FIXTURES / "format_1_one_batch", Path("runs/few"))
    stored = lines(workdir / "metrics.jsonl")
    assert main(["train", "--dataset=few.npz", "--arch=small", "--epochs=1"]) == 0
    assert "runs/few" in capsys.readouterr().out
    assert lines(workdir / "metrics.jsonl") == stored


@pytest.mark.parametrize(
    ("name", "folder"), [("finished", "search"), ("finished", "bayesian"), ("train", "train")]
)
def test_a_workdir_of_format_2_opens_and_is_left_as_it_is(name, folder):
    shutil.rmtree("runs")
    workdir = shutil.copytree(FIXTURES / "format_2" / folder, Path("runs/stored"))
    before = contents(workdir)
    assert main(COMMANDS[name]) == 0
    assert list(Path("runs").iterdir()) == [workdir]
    assert before.items() <= contents(workdir).items()
