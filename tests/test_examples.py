"""The examples, and the code in the docs, run as they stand."""

import re
import runpy
import subprocess
import sys
from importlib.util import find_spec

import pytest

import aajax
from aajax.cli.main import main
from aajax.search.rewards import REWARDS
from aajax.search.scoring import Score
from tests.cli.commands import ROOT, lines
from tests.isolation import isolated

needs_torch = pytest.mark.skipif(not find_spec("torch"), reason="torch is not installed")


def accuracy(printed):
    return int(re.search(r"Accuracy.*: (\d+)%", printed)[1])


@pytest.mark.parametrize("name", ["linen_step", "nnx_step", "sharded_step"])
def test_a_step_learns(name, capsys):
    if name == "nnx_step":  # it reaches into JAX's private names, so a new JAX can break it
        pytest.importorskip("flax.nnx", exc_type=ImportError)
    runpy.run_path(f"{ROOT}/examples/{name}.py")
    assert accuracy(capsys.readouterr().out) > 70


@needs_torch
@pytest.mark.integration
def test_the_torch_loader_learns():
    command = isolated([sys.executable, ROOT / "examples/torch_loader.py"])
    assert accuracy(subprocess.check_output(command, text=True)) > 70


@pytest.mark.integration
def test_the_search_writes_a_policy(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = runpy.run_path(f"{ROOT}/examples/search_own_model.py")
    policy = aajax.load_policy("policy.json", custom=[names["GAMMA"]])
    assert policy == names["result"].policy
    assert (
        set() < set(policy.operations) - {"Identity"} <= {"Rotate", "ShearX", "TranslateY", "Gamma"}
    )


def test_the_page_on_applying_a_policy(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/augment.md").read_text(), re.DOTALL)
    exec("\n".join(blocks), names := {})
    assert names["moved"]["boxes"].shape == (8, 5, 4)
    assert aajax.load_policy("gamma.json", custom=[names["GAMMA"]]) == names["policy"]


def test_the_rewards_on_the_architecture_page(stripes_file, tmp_path, monkeypatch, no_report):
    page = (ROOT / "docs/architecture.md").read_text()
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), names := {})
    monkeypatch.setitem(REWARDS, "mild", names["MildReward"])
    flags = ["--reward=mild", "--operations=Invert", "--strategy=random", "--verdict-seeds=0"]
    command = [
        "search",
        f"--dataset={stripes_file}",
        f"--workdir={tmp_path}",
        "--samples=8",
        *flags,
    ]
    assert main(command) == 0
    for trial in lines(tmp_path / "trials.jsonl"):
        # An image is unchanged if both inversions fire, or neither.
        chances = [p * q + (1 - p) * (1 - q) for (_, p, _), (_, q, _) in trial["sub_policies"]]
        assert trial["reward"] == pytest.approx(sum(chances) / 5, abs=0.2)
    assert names["LikelihoodReward"].value(None, Score(0.9, 0.8, 0.5)) == 0.8
