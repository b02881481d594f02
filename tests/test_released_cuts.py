"""A run of commit 4ba45e2, which knew no near copies, resumes on the cut that it began with.

`twice.npz` has ten photos twice, once as they come back from JPEG. All test images of
`tested_on_copies.npz` are such copies of training images.
"""

import json
import shutil
from pathlib import Path

import pytest

from aajax.distributed.devices import Cluster
from aajax.errors import InputError
from aajax.runs.progress import Progress
from aajax.search.run import open_search
from aajax.train.opening import open_training
from aajax.train.options import TrainOptions
from tests.released import FIXTURES, FORMAT_2, copy_everything
from tests.search.pretend import options_from


@pytest.fixture(autouse=True)
def _where_the_release_ran(tmp_path, monkeypatch):
    copy_everything(tmp_path, FIXTURES / "format_2_near_copies")
    monkeypatch.chdir(tmp_path)
    for workdir in Path("runs").glob("train-*"):  # Opening a run only asks whether it has one.
        shutil.copytree(FORMAT_2 / "runs/deep/checkpoints", workdir / "checkpoints")


def train(data, workdir):
    options = TrainOptions(data, arch="small", epochs=1, batch_size=4, workdir=workdir)
    return open_training(options, Cluster.found(), Progress())


def search(data, workdir):
    flags = "--strategy=random", "--samples=1", "--child-epochs=1", "--verdict-seeds=0"
    options = options_from(*flags, f"--dataset={data}", f"--workdir={workdir}")
    return open_search(options, Cluster.found(), Progress())


@pytest.mark.parametrize("command", [train, search])
@pytest.mark.parametrize("name", ["twice", "tested_on_copies"])
def test_a_stored_run_keeps_its_cut(command, name):
    workdir = Path(f"runs/{command.__name__}-{name}")
    stored = json.loads((workdir / "config.json").read_text())["data"]
    assert command(f"{name}.npz", workdir).record.data == stored


@pytest.mark.parametrize("command", [train, search])
def test_a_new_run_gets_another_cut_or_a_refusal(command):
    stored = json.loads(Path(f"runs/{command.__name__}-twice/config.json").read_text())["data"]
    assert command("twice.npz", "new").record.data["validation"] != stored["validation"]
    with pytest.raises(InputError, match=r"All test images .* are copies"):
        command("tested_on_copies.npz", "new")
