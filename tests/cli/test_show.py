"""`aajax show`, `aajax preview`, and a notebook's table."""

import re
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image

import aajax
from aajax.cli.main import main
from aajax.errors import InputError
from aajax.report.preview import preview
from tests.cli.commands import refusal


def shown(capsys, *arguments):
    assert main(["show", *arguments]) == 0
    return [re.split(" {2,}", line) for line in capsys.readouterr().out.splitlines()]


def test_show_gives_physical_units(capsys):
    summary, _, _, *rows = shown(capsys, "imagenet")
    assert summary == ["25 sub-policies on the paper scale of 10 bins; an image draws 1"]
    assert rows[0] == ["0", "Posterize", "0.4", "8", "8 bits", "Rotate", "0.6", "9", "±30.0°"]
    assert rows[1] == ["1", "Solarize", "0.6", "5", "from level 143", "AutoContrast", "0.6"]


@pytest.mark.parametrize(
    ("flags", "length", "factor"),
    [
        ([], "±45.3% of a side", "factor 1.90"),
        (["--image-size=331"], "±150 px", "factor 1.90"),
        (["--scale=wide"], "±32 px", "factor 1 ± 0.99"),
    ],
)
def test_values_follow_the_scale_and_the_size(flags, length, factor, tmp_path, capsys):
    path = tmp_path / "policy.json"
    aajax.Policy.from_sub_policies([[("TranslateY", 1, 9), ("Color", 1, 9)]]).save(path)
    assert shown(capsys, str(path), *flags)[-1][4::4] == [length, factor]


def test_a_notebook_gets_a_table():
    own = aajax.Operation("Blur", lambda image, _: image, 1, 10)
    policy = aajax.Policy.from_sub_policies([[(own, 0.5, 3), ("Invert", 1, 0)], [("ShearX", 1, 9)]])
    rows = ElementTree.fromstring(policy._repr_html_()).find("tbody")
    assert [[cell.text or "" for cell in row] for row in rows] == [
        ["0", "Blur", "0.5", "3", "4", "Invert", "1", "", ""],
        ["1", "ShearX", "1", "9", "±0.30", "", "", "", ""],
    ]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Image.new("RGB", (40, 30), (255, 0, 0)).save("red.png")
    Image.new("RGB", (300, 500), (0, 255, 0)).save("green $x$.bmp")
    aajax.Policy.from_sub_policies([[("Invert", 1, 0)], [("Brightness", 1, 2)]]).save("policy.json")
    return tmp_path


def test_a_preview_has_a_row_an_image_and_a_column_a_sub_policy(folder):
    assert main(["preview", "policy.json", "red.png", "green $x$.bmp"]) == 0
    sheet = np.asarray(Image.open("preview.png").convert("RGB"))
    colors = [
        [(255, 0, 0), (0, 255, 255), (127, 0, 0)],
        [(0, 255, 0), (255, 0, 255), (0, 127, 0)],
    ]
    centers = np.array(
        [[np.argwhere((sheet == each).all(-1)).mean(0) for each in row] for row in colors]
    )
    assert (np.diff(centers[..., 0], axis=0) > 100).all()
    assert (np.diff(centers[..., 1], axis=1) > 100).all()


def test_a_preview_holds_only_one_large_image_at_a_time(folder, monkeypatch):
    def as_batch(scenes):
        raise InputError(f"at most {max(max(each.picture.size) for each in scenes)} pixels")

    Image.new("RGB", (3000, 2000)).save("large.png")
    monkeypatch.setattr("aajax.report.preview.as_batch", as_batch)
    with pytest.raises(InputError, match="at most 224 pixels"):
        preview(aajax.load_policy("svhn"), ["large.png"] * 2, "preview.png")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["policy.json"], "cannot read the image policy.json"),
        (["~nobody0/x.png"], "No such file"),
        (["absent.png"], "absent.png: No such file"),
        (["red.png", "--sub-policies=0,2"], "no sub-policy 2; they are 0 to 1"),
        (["red.png", "--draws=31"], "at most 30 rows"),
        (["red.png", "--out=policy.json"], r"\.png file"),
        (["red.png", "--out=./red.png"], "one of the images"),
    ],
)
def test_a_preview_refuses_and_writes_nothing(arguments, message, folder, capsys):
    before = {path: path.read_bytes() for path in folder.iterdir()}
    assert re.search(message, refusal(["preview", "policy.json", *arguments], capsys))
    assert {path: path.read_bytes() for path in folder.iterdir()} == before
