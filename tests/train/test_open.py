"""Which run the options of `train` lead to, and how a workdir's table is read again."""

import json
import shutil
from pathlib import Path

import pytest

from aajax import transforms
from aajax.distributed.devices import Cluster
from aajax.errors import InputError
from aajax.runs.progress import Progress
from aajax.search import compare
from aajax.train import train
from aajax.train.evaluation import evaluate
from aajax.train.opening import open_training
from aajax.train.options import TrainOptions
from tests.cli.commands import contents
from tests.released import FORMAT_2, copy_everything

SHORT = {"arch": "small", "epochs": 2, "batch_size": 8, "schedule": "steps", "progress": False}
COLUMNS = {"label_column": "corrected", "group_column": "donor"}


@pytest.fixture(autouse=True)
def _among_stored_runs(tmp_path, monkeypatch):
    copy_everything(tmp_path, FORMAT_2)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def remembering():
    """The finished run on groups. Running its command again stores its columns."""
    return train("data/groups.csv", **SHORT, **COLUMNS)


def opened(data="data/deep", **options):
    return open_training(TrainOptions(data, **options), Cluster.found(), Progress())


def test_a_run_is_found_for_more_epochs_and_nothing_is_written():
    before = contents(Path())
    assert opened(**SHORT | {"epochs": 9}).workdir.path == Path("runs/deep")
    assert contents(Path()) == before


@pytest.mark.parametrize(
    ("change", "message"),
    [({"flip": True}, "flip was False"), ({"policy": "svhn"}, "policy was none")],
)
def test_another_choice_starts_a_new_run_or_is_refused_by_name(change, message):
    assert not opened(**SHORT | change).stored
    with pytest.raises(InputError, match=message):
        opened(**SHORT | change, workdir="runs/deep")


def test_missing_files_continue_only_the_run_of_that_dataset():
    (shutil.copytree("data/deep", Path("cleaned")) / "down/01.png").unlink()
    assert not opened("cleaned", **SHORT, skip_unreadable=True).stored
    assert opened("cleaned", **SHORT, skip_unreadable=True, workdir="runs/deep").stored


def test_evaluate_reads_the_labels_and_groups_that_training_read(remembering):
    ((result,),) = evaluate(remembering.workdir, "data/groups.csv", progress=False)
    assert result.scores == remembering.metrics["validation"]

    # With the column `label`, this table would have a class that the model lacks.
    header, *rows = Path("data/groups.csv").read_text().splitlines()
    rows = [row.split(",") for row in rows]
    lines = [f"{file},unknown,{label},{donor}" for file, _, label, donor in rows]
    Path("data/new.csv").write_text("\n".join([header, *lines]))
    ((again,),) = evaluate(remembering.workdir, "data/new.csv", progress=False)
    assert again.scores == result.scores


def test_a_fine_tune_of_a_workdir_reads_its_columns(remembering):
    run = opened("data/groups.csv", weights=remembering.workdir, batch_size=8, tune="head")
    assert run.record.table.given() == COLUMNS
    assert run.setup.dataset.validation.groups is not None


def test_running_it_again_forgets_no_column():
    config = json.loads((path := Path("runs/labels/config.json")).read_text())
    path.write_text(json.dumps(config | {"table": {"file_column": "file"}}))
    assert opened("data/labels.csv", **SHORT).record.table.file_column == "file"


@pytest.mark.integration
def test_a_final_fit_trains_on_every_image_and_has_no_score():
    for _ in range(2):
        model = train("data/deep", **SHORT, with_validation=True)
        assert (model.step, model.metrics) == (2 * (45 // 8), {})


def test_a_chain_is_not_taken_for_a_policy_to_compare():
    chain = transforms.chain(transforms.flip())
    for policies in (chain, [chain], {"mine": chain}):
        with pytest.raises(InputError, match=r"each of `policies` must be an aajax\.Policy"):
            compare(policies, "stripes.npz")
