"""Training workdirs of format 2 predict as they did, resume and extend, whatever their data is."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from aajax.cli.main import main
from aajax.data.decoding.scale import PixelScale
from aajax.data.options import DataOptions, TableOptions
from aajax.errors import InputError
from aajax.runs.config import convert
from aajax.runs.reading import DataReader
from aajax.train import load_model
from tests.cli.commands import contents, lines, refusal
from tests.misread import MISREAD, UNCHANGED, hashes
from tests.released import FIXTURES, FORMAT_2, FORMAT_2_COMMANDS, copy_everything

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


def stored_scale(name):
    """The scale that the release stored for this data, and the hashes of its pixels."""
    stored = json.loads((FIXTURES / "misread.json").read_text())[name]
    return convert(stored["scale"], PixelScale, name), stored["hashes"]


@pytest.mark.parametrize("name", MISREAD)
def test_a_model_gets_misread_data_as_it_did_but_its_run_does_not_resume(tmp_path, name):
    (make, cause), (scale, expected) = MISREAD[name], stored_scale(name)
    reader = DataReader(make(tmp_path / "tiles"), DataOptions(), TableOptions())
    found = hashes(reader.load(scale))
    assert found[0] == expected[0]
    assert found[1] == expected[1] or cause != "missing pixels"
    with pytest.raises(InputError, match=f"began on other pixels: tiles has .*{cause}"):
        reader.as_stored(scale, None)
    assert reader.as_stored(reader.dataset.scale, None) is reader.dataset


@pytest.mark.parametrize("name", UNCHANGED)
def test_a_run_resumes_on_pixels_that_read_the_same(tmp_path, name):
    scale, expected = stored_scale(name)
    reader = DataReader(UNCHANGED[name](tmp_path / "tiles"), DataOptions(), TableOptions())
    assert hashes(reader.as_stored(scale, None)) == expected


def test_the_command_says_why_a_run_does_not_resume(capsys):
    shutil.rmtree("data/deep")
    MISREAD["untagged"][0](Path("data/deep"))
    before = contents(Path("runs/deep"))
    command = [*FORMAT_2_COMMANDS["deep"], "--workdir=runs/deep", "--skip-unreadable"]
    assert "deep has missing pixels" in refusal(command, capsys)
    assert contents(Path("runs/deep")) == before
