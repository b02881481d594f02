"""Training and scoring from a table of labels, with and without groups."""

import json
import re
import shutil

import numpy as np
import pytest
from PIL import Image

from aajax.cli.main import main
from aajax.errors import InputError
from aajax.train import train
from aajax.train.evaluation import evaluate
from tests.cli.commands import lines, refusal
from tests.data.tables import CLASSES, ROWS, as_text, write_images, write_table
from tests.data.test_spreadsheet import SPELLINGS

pytestmark = pytest.mark.usefixtures("_quick_to_compile")

HEADER = ("file", "label", "group")
SETTINGS = {"epochs": 8, "batch_size": 40, "group_size": 40, "learning_rate": 0.05}


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return write_images(tmp_path_factory.mktemp("photos"), [file for file, _ in ROWS])


@pytest.fixture(scope="module")
def outcome(tmp_path_factory, _quick_to_compile):
    """Gives a function from data to the classes, splits, losses and scores of a short run."""

    def outcome(data):
        workdir = tmp_path_factory.mktemp("run")
        model = train(data, epochs=1, batch_size=5, workdir=workdir, progress=False)
        splits = json.loads((workdir / "config.json").read_text())["data"]
        return model.class_names, splits, lines(workdir / "metrics.jsonl")

    return outcome


@pytest.fixture(scope="module")
def from_folders(photos, outcome):
    result = outcome(photos)
    assert result[0] == CLASSES
    return result


QUICK = ("byte-order mark", "semicolons", "blank rows", "title", "headers", "backslashes")


@pytest.mark.parametrize(
    "name",
    [pytest.param(n, marks=[] if n in QUICK else pytest.mark.integration) for n in SPELLINGS],
)
def test_every_spelling_of_a_csv_trains_as_the_folders_do(name, photos, outcome, from_folders):
    content = SPELLINGS[name]
    content = content.encode(errors="surrogateescape") if isinstance(content, str) else content
    (photos / "labels.csv").write_bytes(content)
    assert outcome(photos / "labels.csv") == from_folders


def test_parquet_trains_as_the_folders_do(photos, outcome, from_folders, tmp_path, monkeypatch):
    arrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    records = [
        {"image": {"bytes": (photos / file).read_bytes(), "path": file}, "label": label}
        for file, label in ROWS
    ]
    parquet.write_table(arrow.Table.from_pylist(records), tmp_path / "images.parquet")
    assert outcome(tmp_path / "images.parquet") == from_folders


@pytest.fixture(scope="module")
def plants(tmp_path_factory):
    """A folder of 100 groups of four related images, and its rows. Labels are arbitrary."""
    folder, random, rows = tmp_path_factory.mktemp("plants"), np.random.default_rng(0), []
    for group in range(100):
        original = random.integers(40, 216, (8, 8, 3))
        for copy in range(4):
            pixels = (original + random.integers(-40, 41, original.shape)).astype(np.uint8)
            Image.fromarray(pixels).save(folder / f"{group}-{copy}.png")
            rows.append((f"{group}-{copy}.png", "abcd"[group % 4], f"plant {group}"))
    write_table(folder, [HEADER, *rows])
    return folder, rows


@pytest.fixture(scope="module")
def grouped(plants, tmp_path_factory, _quick_to_compile):
    return train(plants[0] / "labels.csv", workdir=tmp_path_factory.mktemp("run"), **SETTINGS)


def test_related_images_score_far_above_chance_only_without_their_groups(plants, grouped, tmp_path):
    leaky = train(plants[0] / "labels.csv", group_column="none", workdir=tmp_path, **SETTINGS)
    assert leaky.metrics["validation"]["top1"] > 0.9
    assert grouped.metrics["validation"]["top1"] < 0.5  # chance is 0.25, on 20 groups
    assert lines(grouped.workdir / "metrics.jsonl")[-1]["loss"] < 0.1

    message = 'trained on every group.*`group_column="none"`'
    with pytest.raises(InputError, match=message):
        evaluate([tmp_path], plants[0] / "labels.csv", group_column="group")
    [[result]] = evaluate([tmp_path], plants[0] / "labels.csv")  # The workdir remembers "none".
    assert result.scores == leaky.metrics["validation"]


def test_a_run_resumes_from_a_table_that_was_moved_and_saved_again(
    plants, grouped, tmp_path, monkeypatch, interrupt_at, capsys
):
    monkeypatch.chdir(tmp_path)
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in SETTINGS.items()]
    interrupt_at(20)
    assert main(["train", f"--dataset={plants[0] / 'labels.csv'}", *flags]) == 130

    table = shutil.copytree(plants[0], tmp_path / "moved") / "labels.csv"
    header, rows = ("Photo", "Disease", "Plant"), plants[1][::-1]
    table.write_text(as_text([header, *rows], delimiter=";"), "utf-8-sig")
    columns = ["--file-column=photo", "--label-column=disease", "--group-column=plant"]
    command = ["train", f"--dataset={table}", *columns, *flags]
    assert main(command) == 0
    assert re.search("resuming +from step 16", capsys.readouterr().out)
    (workdir,) = (tmp_path / "runs").iterdir()
    assert lines(workdir / "metrics.jsonl") == lines(grouped.workdir / "metrics.jsonl")

    write_table(table.parent, [header, (rows[0][0], "a", rows[0][2]), *rows[1:]])
    assert "the data has changed" in refusal(command, capsys)


def test_evaluate_leaves_out_training_images_and_their_groups(plants, grouped, tmp_path, capsys):
    [[result]] = evaluate([grouped.workdir], plants[0] / "labels.csv")
    assert result.scores == grouped.metrics["validation"]
    assert result.class_scores == grouped.class_metrics["validation"]
    assert "trained on 320 of them, which are left out" in capsys.readouterr().out

    # One new photo of each plant.
    rows = plants[1][::4]
    write_images(tmp_path, [file for file, *_ in rows])
    table = write_table(tmp_path, [HEADER, *rows])
    [[result]] = evaluate([grouped.workdir], table)
    assert result.scores["count"] == 20
    assert "trained on the groups of 80 other images" in capsys.readouterr().out
    [[result]] = evaluate([grouped.workdir], table, with_training_images=True)
    assert result.scores["count"] == 100

    write_table(tmp_path, [("file", "label", "tree"), *rows])
    with pytest.raises(InputError, match="If one of tree holds them"):
        evaluate([grouped.workdir], table)
    assert evaluate([grouped.workdir], table, group_column="tree")[0][0].scores["count"] == 20


def test_a_tables_numbers_are_not_taken_for_the_models_classes(plants, grouped, tmp_path):
    write_images(tmp_path, ["1.png", "2.png"])
    table = write_table(tmp_path, [("file", "label"), ("1.png", 1), ("2.png", 2)])
    with pytest.raises(InputError, match="Nothing says which number is which name"):
        evaluate([grouped.workdir], table)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("file_column", 0),
        ("group_column", ""),
        ("label_column", ["a", 1]),
        ("label_column", []),
        ("label_separator", b";"),
        ("multi_label", "yes"),
        ("balance", 1),
    ],
)
def test_an_argument_of_another_type_is_refused(name, value):
    with pytest.raises(InputError, match=f"`{name}` must be"):
        train("labels.csv", **{name: value})
