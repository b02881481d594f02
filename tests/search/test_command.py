import json
import re
import shutil

import numpy as np
import pytest

import aajax
from aajax.cli.main import main
from aajax.search.children.training import Children
from aajax.search.verdict.verdict import GIVEN_ARMS
from tests.cli.commands import kill_when, lines, refusal
from tests.stripes import save_stripes, stripes

SMALL = ["--samples=10", "--samples-per-update=4", "--child-epochs=30", "--verdict-seeds=2"]


def command(data, workdir, *flags):
    return ["search", f"--dataset={data}", f"--workdir={workdir}", *SMALL, *flags]


pytestmark = pytest.mark.usefixtures("no_report")


@pytest.fixture(scope="module")
def unbroken(stripes_file, tmp_path_factory):
    workdir = tmp_path_factory.mktemp("unbroken")
    assert main(command(stripes_file, workdir)) == 0
    return workdir


def test_what_a_search_leaves_and_says(unbroken, stripes_file, capsys):
    trials = lines(unbroken / "trials.jsonl")
    keys = {"trial", "update", "stage", "epochs", "seed", "status", "sub_policies", "reward"}
    assert [set(trial) for trial in trials] == [keys] * 10
    assert max(trial["reward"] for trial in trials) > 1 / 3
    # Transposing turns stripes across into stripes down.
    probes = json.loads((unbroken / "config.json").read_text())["state"]["probes"]
    strangeness = {probe["operation"]: probe["strangeness"] for probe in probes}
    assert strangeness["Transpose"] > 0.5 > strangeness["Invert"]
    assert "Transpose" not in aajax.load_policy(unbroken / "policy.json").operations
    arms = json.loads((unbroken / "verdict.json").read_text())["arms"]

    page = (unbroken / "report.html").read_text()
    assert "Use " in page
    assert "What helps and what harms" in page
    assert main(["show", str(unbroken)]) == 0
    assert re.search("Transpose +none +(likely )?harms", capsys.readouterr().out)

    assert main(command(stripes_file, unbroken)) == 0
    output = capsys.readouterr().out
    assert "96 training, 61 validation, 53 test images" in output
    assert str(unbroken / "policy.json") in output
    assert list(arms) == [*GIVEN_ARMS, "found"]
    assert all(f"{arm['mean']:.1%}" in output for arm in arms.values())
    assert output.count("\nUse ") == 1
    assert not {"\r", "\x1b"} & set(output)


@pytest.mark.integration
def test_a_killed_search_resumes_and_repeats_nothing(
    unbroken, stripes_file, tmp_path, monkeypatch, capsys
):
    workdir, trained, fit = tmp_path / "run", [], Children.fit
    log = workdir / "trials.jsonl"
    kill_when(lambda: log.exists() and log.stat().st_size, command(stripes_file, workdir), tmp_path)
    finished = len(lines(log))
    assert 0 < finished < 10

    def spy(self, policies, *arguments):
        trained.extend(policy.sub_policies[0] for policy in policies)
        return fit(self, policies, *arguments)

    monkeypatch.setattr(Children, "fit", spy)
    assert main(command(stripes_file, workdir)) == 0
    assert " for the verdict" in capsys.readouterr().out
    expected = [trial["sub_policies"][0] for trial in lines(log)[finished:]]
    assert json.loads(json.dumps(trained[: len(expected)])) == expected
    later = (lines(workdir / f"{stage}_trials.jsonl") for stage in ("finals", "verdict"))
    assert len(trained) == len(expected) + sum(map(len, later))
    for name in ("trials.jsonl", "policy.json", "verdict.json"):
        assert (workdir / name).read_text() == (unbroken / name).read_text()


@pytest.mark.integration
def test_arrays_and_their_file_give_one_search_and_resume_each_other(
    unbroken, stripes_file, tmp_path
):
    with np.load(stripes_file) as file:
        splits = ("train", "validation", "test")
        arrays = {name: (file[f"{name}_images"], file[f"{name}_labels"]) for name in splits}
    settings = {"samples_per_update": 4, "child_epochs": 30, "workdir": tmp_path, "progress": False}
    aajax.search.search(arrays, samples=4, verdict_seeds=0, **settings)
    assert main(command(stripes_file, tmp_path, "--samples=8", "--verdict-seeds=0")) == 0
    result = aajax.search.search(arrays, samples=10, verdict_seeds=2, **settings)
    assert result.policy == aajax.load_policy(unbroken)
    assert [t.reward for t in result.trials] == [
        t["reward"] for t in lines(unbroken / "trials.jsonl")
    ]
    assert result.verdict.as_json()["arms"]["found"]["accuracies"] == found_accuracies(unbroken)

    # The search's workdir gives `compare` its child, though the arrays have another name.
    policies = {"mine": result.policy, "stored": unbroken}
    verdict = aajax.search.compare(policies, arrays, seeds=1, workdir=tmp_path / "compare")
    assert (
        verdict.accuracies["mine"] == verdict.accuracies["stored"] == found_accuracies(unbroken)[:1]
    )


def found_accuracies(workdir):
    return json.loads((workdir / "verdict.json").read_text())["arms"]["found"]["accuracies"]


def test_images_that_are_too_long_to_augment_are_refused(tmp_path, capsys):
    images = np.random.default_rng(0).integers(0, 256, (10, 2, 17000), np.uint8)
    np.savez(data := tmp_path / "long.npz", images=images, labels=np.arange(10) % 2)
    arguments = [*command(data, tmp_path / "run"), "--child-arch=wrn-10-1"]  # It keeps their size.
    assert "a smaller --image-size" in refusal(arguments, capsys)


@pytest.mark.integration
def test_seeds_0_0_and_1(unbroken, stripes_file, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for seed in (0, 1):
        flags = [f"--seed={seed}", "--samples=4", "--verdict-seeds=0"]
        assert main(["search", f"--dataset={stripes_file}", *SMALL, *flags]) == 0
    same, other = (lines(path) for path in sorted(tmp_path.glob("runs/*/trials.jsonl")))
    assert same == lines(unbroken / "trials.jsonl")[:4]
    assert [t["sub_policies"] for t in same] != [t["sub_policies"] for t in other]
    assert not list(tmp_path.glob("runs/*/verdict.json"))


def test_changes_are_refused_by_name_and_lose_nothing(unbroken, stripes_file, tmp_path, capsys):
    before = {path: path.read_bytes() for path in unbroken.glob("*.json*")}
    other_data = save_stripes(tmp_path / "stripes.npz", seed=1)
    assert "the data has changed" in refusal(command(other_data, unbroken), capsys)
    for flag, message in [
        ("--child-epochs=31", "child.epochs was 30 and is now 31"),
        ("--samples=9", "samples was 10 and is now 9"),
        ("--flip", "flip was False and is now True"),
    ]:
        assert message in refusal(command(stripes_file, unbroken, flag), capsys)
    assert {path: path.read_bytes() for path in unbroken.glob("*.json*")} == before


def test_a_search_that_was_made_too_long_can_be_shortened(unbroken, stripes_file, tmp_path):
    workdir = shutil.copytree(unbroken, tmp_path / "run")
    config = json.loads((workdir / "config.json").read_text())
    config["settings"]["samples"] = 1000
    (workdir / "config.json").write_text(json.dumps(config))
    assert main(command(stripes_file, workdir)) == 0


@pytest.mark.integration
def test_compare_gives_the_searchs_own_verdict(unbroken, stripes_file, tmp_path, capsys):
    flags = [f"--dataset={stripes_file}", f"--workdir={tmp_path}", "--seeds=2"]
    assert main(["compare", str(unbroken), *flags]) == 0
    ours, theirs = (json.loads((w / "verdict.json").read_text()) for w in (tmp_path, unbroken))
    assert list(ours["arms"].values()) == list(theirs["arms"].values())
    assert list(ours["arms"])[-1] == str(unbroken)
    assert "name another policy" in refusal(["compare", "none", *flags], capsys)


def test_ablate_draws_from_the_log(unbroken, tmp_path, capsys):
    workdir = shutil.copytree(unbroken, tmp_path / "run")
    assert main(["ablate", str(workdir), "--sizes", "1", "5", "--draws=2"]) == 0
    accuracies = json.loads((workdir / "ablation.json").read_text())["accuracies"]
    assert {size: len(each) for size, each in accuracies.items()} == {"none": 2, "1": 2, "5": 2}
    logged = [row for trial in lines(workdir / "trials.jsonl") for row in trial["sub_policies"]]
    drawn = [t for t in lines(workdir / "ablation_trials.jsonl") if t["stage"] == "5"]
    assert [trial["reward"] for trial in drawn] == accuracies["5"]
    assert all(row in logged for trial in drawn for row in trial["sub_policies"])
    assert "sub-policies" in (workdir / "ablation.svg").read_text()
    assert "500 of the" in refusal(["ablate", str(workdir), "--sizes=500"], capsys)


@pytest.mark.integration
def test_transfer_trains_each_policy_on_each_dataset(unbroken, stripes_file, tmp_path):
    # Other test images. The same training images keep the children's compilation.
    images, _ = stripes(53, seed=9)
    np.savez(other := tmp_path / "other.npz", **{**np.load(stripes_file), "test_images": images})
    flags = [f"--dataset={stripes_file}", f"--dataset={other}", "--child-epochs=30", "--seeds=2"]
    assert main(["transfer", str(unbroken), "svhn", f"--workdir={tmp_path / 'run'}", *flags]) == 0
    home, away = json.loads((tmp_path / "run/transfer.json").read_text())["accuracies"].values()
    assert list(home) == list(away) == ["none", str(unbroken), "svhn"]
    assert home[str(unbroken)] == found_accuracies(unbroken)
    assert home != away
    assert "other.npz" in (tmp_path / "run/transfer.svg").read_text()


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--samples=0", "--samples must be a whole number from 1"),
        ("--image-size=0", "--image-size must be a whole number from 1"),
        ("--sample=3", "unrecognized arguments"),
        ("--exclude=Invert,Rotat", "did you mean Rotate"),
        ("--child-arch=wrn-41-2", "6n + 4"),
        ("--child-arch=inception-v4", "12"),
        ("--dataset=missing.npz", "no such folder or file"),
        ("--train-size=2", "--train-size=2"),
        ("--budget=soon", "10m"),
        ("--strategy=grid", "evolution"),
    ],
)
def test_mistakes_end_with_one_message_and_no_workdir(
    flag, message, stripes_file, tmp_path, capsys
):
    assert message in refusal(command(stripes_file, tmp_path / "run", flag), capsys)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("name", "content"),
    [("policy.json", "{}"), ("samples.npz", "mine"), ("config.json", '{"a": 1}')],
)
def test_other_files_are_not_overwritten(name, content, stripes_file, tmp_path, capsys):
    (tmp_path / name).write_text(content)
    assert "choose another" in refusal(command(stripes_file, tmp_path), capsys)
    assert (tmp_path / name).read_text() == content
