"""`aajax predict`: which files it finds, what it writes, and what it refuses."""

import csv
import dataclasses
import os
from pathlib import Path

import jax
import numpy as np
import pytest
from PIL import ExifTags, Image

from aajax.cli.main import main
from aajax.errors import InputError
from aajax.train import load_model, predict_files
from aajax.train.classifier import Classifier
from tests.cli.commands import no_room_past, refusal
from tests.data.images import JPEG, encode, noise, write
from tests.released import copy_workdir

OLD = b"file,label,probability\r\nold.png,down,0.5\r\n"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return load_model(copy_workdir("train", tmp_path_factory.mktemp("runs") / "stripes"))


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Path()


def read(path="out.csv"):
    with Path(path).open(encoding="utf-8", errors="surrogateescape", newline="") as file:
        header, *rows = csv.reader(file)
    assert header == ["file", "label", "probability"]
    return rows


def predicted(model, *paths, **options):
    predict_files(model, paths, "out.csv", **options)
    return read()


def test_the_command_descends_into_folders_and_keeps_paths_as_given(model, here, capsys):
    files = ["./new/a.png", "./new/b/c/d.PNG", "./new/no suffix", "one.png"]
    for seed, name in enumerate(files):
        write(here, name, content=encode(noise(seed, 20, 31)))
    write(here, "new/notes.txt", "new/.hidden.png", content=b"text")
    assert (
        main(["predict", str(model.workdir), "./new", "one.png", "one.png", "--out=a/b.csv"]) == 0
    )
    assert "The predictions for 4 images are in a/b.csv" in capsys.readouterr().out
    assert read("a/b.csv") == [
        [name, model.class_names[row.argmax()], f"{row.max():.6f}"]
        for name, row in zip(files, model.predict(files), strict=True)
    ]


def test_rows_keep_their_files_across_batches(model, here, monkeypatch):
    monkeypatch.setattr("aajax.train.prediction._FILES_AT_ONCE", 4)
    images = [noise(seed, 12, 12) for seed in range(9)]
    for seed, image in enumerate(images):
        write(here, f"new/{seed}.png", content=encode(image))
    expected = [model.predict([image]).max() for image in images]
    assert [float(row[2]) for row in predicted(model, "new")] == pytest.approx(expected, abs=1e-5)


def test_odd_file_names_come_back(model, here):
    names = ['a,"b".png', "line\nbreak.png", "é 猫.png", os.fsdecode(b"\xff.png")]
    try:
        write(here / "new", *names)
    except OSError:
        pytest.skip("this file system takes only UTF-8 names")
    assert [row[0] for row in predicted(model, "new")] == [f"new/{name}" for name in names]


@pytest.mark.parametrize("name", ["=1+1", "+A1", "-1+A1", "@SUM(A1)", "\t=1", "\r=1"])
def test_a_name_that_looks_like_a_formula_stays_text(model, here, name):
    write(here, name)
    [(file, label, _)] = predicted(dataclasses.replace(model, class_names=(name,) * 3), name)
    assert file == label == f"'{name}"


@pytest.mark.parametrize("name", ["-1", "+0.5", "a=b"])
def test_other_class_names_are_unchanged(model, here, name):
    write(here, "a.png")
    assert predicted(dataclasses.replace(model, class_names=(name,) * 3), "a.png")[0][1] == name


def test_gray_rotated_and_transparent_images_are_read_as_they_are_shown(model, here):
    color, gray = noise(0, 12, 18), noise(1, 12, 18)[..., 0]
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    opaque = np.broadcast_to(np.arange(18)[:, None] < 9, (12, 18, 1))
    write(here, "new/1.png", content=encode(gray))
    write(here, "new/2.png", content=encode(gray.astype(np.uint16) * 257))
    write(here, "new/3.png", content=encode(np.rot90(color), exif=exif))
    write(here, "new/4.png", content=encode(np.dstack([color, np.uint8(255) * opaque])))
    shown = [np.dstack([gray] * 3)] * 2 + [color, np.where(opaque, color, np.uint8(255))]
    expected = [f"{row.max():.6f}" for row in model.predict(shown)]
    assert len(set(expected)) == 3
    assert [row[2] for row in predicted(model, "new")] == expected
    opened = [Image.open(f"new/{number}.png") for number in range(1, 5)]
    assert [f"{row.max():.6f}" for row in model.predict(opened)] == expected


def test_a_multi_label_model_gives_a_row_for_every_label(model, here, monkeypatch):
    write(here, "a.png", "b.png")
    answers = np.float32([[0.9, 0.8, 0.125], [0, 0.25, 1]])
    monkeypatch.setattr(Classifier, "classify_and_summarize", lambda *_: (answers, answers))
    several = dataclasses.replace(model, multi_label=True, class_names=("cat", "=dog", "emu"))
    assert predict_files(several, ["a.png", "b.png"], "out.csv") == 2
    assert list(map(" ".join, read())) == [
        *("a.png cat 0.900000", "a.png '=dog 0.800000", "a.png emu 0.125000"),
        *("b.png cat 0.000000", "b.png '=dog 0.250000", "b.png emu 1.000000"),
    ]


def test_unreadable_files_are_named_or_skipped(model, here, capsys):
    write(here, "new/good.png")
    write(here, "new/cut.jpg", content=JPEG[: len(JPEG) * 3 // 4])
    write(here, "new/empty.png", content=b"")
    Path("new/link.png").symlink_to("nowhere")
    command = ["predict", str(model.workdir), "new"]
    message = refusal(command, capsys)
    for part in ("new/cut.jpg", "new/empty.png", "new/link.png", "--skip-unreadable"):
        assert part in message
    assert not Path("predictions.csv").exists()
    assert main([*command, "--skip-unreadable"]) == 0
    assert "Left out 3 unreadable files" in capsys.readouterr().out
    assert [row[0] for row in read("predictions.csv")] == ["new/good.png"]


@pytest.mark.parametrize(
    ("paths", "out", "message"),
    [
        (["missing.png"], "out.csv", "there is no file or folder missing.png"),
        (["a.png", "empty"], "out.csv", "there are no images in empty"),
        ([], "out.csv", "`paths` is empty"),
        (["labels.csv"], "out.csv", "cannot read labels.csv"),
        (["pipe"], "out.csv", "cannot read pipe"),
        ([""], "out.csv", "need local paths"),
        (["a.png"], "gs://bucket/out.csv", "need local paths"),
        (["a.png"], "empty", "empty is not an ordinary file"),
        (["a.png"], "pipe", "pipe is not an ordinary file"),
        (["a.png"], "a.png", "a.png exists and does not hold predictions"),
        (["a.png"], "labels.csv", "labels.csv exists and does not hold predictions"),
    ],
)
def test_a_mistake_is_named_and_changes_nothing(model, here, paths, out, message):
    write(here, "a.png")
    write(here, "labels.csv", content=b"file,label\na.png,down\n")
    Path("empty").mkdir()
    os.mkfifo("pipe")
    before = {path: path.stat().st_mtime_ns for path in here.iterdir()}
    with pytest.raises(InputError, match=message):
        predict_files(model, paths, out, skip_unreadable=True)
    assert {path: path.stat().st_mtime_ns for path in here.iterdir()} == before


def test_one_path_needs_a_list(model):
    with pytest.raises(TypeError, match=r"write \['new'\]"):
        predict_files(model, "new", "out.csv")


def test_a_file_of_the_wrong_size_is_named(model, here):
    classifier = dataclasses.replace(model._classifier, image_shape=(12, 16, 3))
    write(here, "new/a.png", content=encode(noise(0, 12, 16)))
    write(here, "new/b.png")
    with pytest.raises(InputError, match=r"classify new/b.png: .* takes images of shape \(12, 16"):
        predicted(dataclasses.replace(model, _classifier=classifier), "new")


def test_earlier_predictions_are_replaced_through_a_link_and_stay_private(model, here):
    write(here, "a.png")
    write(here, "kept/real.csv", content=OLD)
    Path("kept/real.csv").chmod(0o600)
    Path("out.csv").symlink_to("kept/real.csv")
    assert [row[0] for row in predicted(model, "a.png")] == ["a.png"]
    assert Path("out.csv").is_symlink()
    assert Path("kept/real.csv").stat().st_mode & 0o777 == 0o600
    predicted(model, "a.png")  # the same answers need no copy
    (old,) = Path("kept").glob("real.*.csv")
    assert (old.name, old.read_bytes(), old.stat().st_mode & 0o777) == ("real.1.csv", OLD, 0o600)


def test_a_failure_keeps_the_earlier_predictions(model, here):
    write(here, "a.png")
    write(here, "out.csv", content=OLD)
    diverged = jax.tree.map(lambda x: np.full(x.shape, np.nan, x.dtype), model.variables)
    with pytest.raises(InputError, match=r"gives NaN for a\.png"):
        predicted(dataclasses.replace(model, variables=diverged), "a.png")
    model.predict(["a.png"])  # so that nothing is compiled and cached while the disk is full
    with pytest.raises(OSError, match=r"out\.csv"), no_room_past(30):
        predicted(model, "a.png")
    assert Path("out.csv").read_bytes() == OLD
    assert sorted(path.name for path in here.iterdir()) == ["a.png", "out.csv"]
