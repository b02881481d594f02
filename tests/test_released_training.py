"""Training workdirs of format 2 predict as they did, resume and extend, whatever their data is."""

import json
from pathlib import Path

import numpy as np
import pytest

from aajax.cli.main import main
from aajax.train import load_model
from tests.cli.commands import contents, lines
from tests.released import FORMAT_2, FORMAT_2_COMMANDS, copy_everything

KINDS = ["groups", "labels", "deep", "bands", "pretrained"]
pytestmark = pytest.mark.xdist_group("train")


@pytest.fixture(autouse=True)
def _where_the_release_ran(tmp_path, monkeypatch):
    copy_everything(tmp_path, FORMAT_2)
    monkeypatch.chdir(tmp_path)


def first_images(kind):
    if kind == "bands":
        return np.load("data/bands.npz")["images"][:4]
    return sorted(Path("data").glob(f"{'deep/*' if kind == 'deep' else 'photos'}/0[0-3].png"))


@pytest.mark.parametrize("kind", KINDS)
def test_a_model_predicts_as_it_did(kind):
    expected = json.loads(Path("predictions.json").read_text())[kind]
    assert load_model(f"runs/{kind}").predict(first_images(kind)) == pytest.approx(
        np.array(expected), abs=1e-4
    )


@pytest.mark.parametrize("kind", KINDS)
def test_a_finished_run_is_found_and_keeps_its_results(kind, capsys):
    workdirs, before = set(Path("runs").iterdir()), contents(Path("runs", kind))
    assert main(FORMAT_2_COMMANDS[kind]) == 0
    assert f"The model is in runs/{kind}" in capsys.readouterr().out
    assert set(Path("runs").iterdir()) == workdirs
    del before["config.json"]
    assert before.items() <= contents(Path("runs", kind)).items()


@pytest.mark.integration
@pytest.mark.parametrize("kind", KINDS)
def test_a_run_extends(kind):
    log = Path("runs", kind, "metrics.jsonl")
    stored = lines(log)
    assert main([*FORMAT_2_COMMANDS[kind], "--epochs=3"]) == 0
    assert lines(log)[: len(stored)] == stored
    assert lines(log)[-1]["step"] == stored[-1]["step"] * 3 // 2
