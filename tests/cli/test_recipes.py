"""`aajax show` and `aajax preview` of a recipe, and masks and boxes in a preview."""

import json
import re
import shlex
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import aajax
from aajax import transforms as T
from aajax.cli.main import main
from aajax.report.box_files import read_boxes
from aajax.report.preview import preview
from aajax.report.scenes import Scene
from aajax.transforms.file import from_json
from tests.cli.commands import contents, refusal
from tests.test_examples import code_blocks
from tests.train.conftest import _quick_to_compile  # noqa: F401

RED, BLUE = (200, 0, 0), (0, 0, 200)
ANNOTATED = ["red.png", "--draws=1", "--masks", "mask.png", "--boxes", "box.txt"]


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    """The mask and the box cover the top left quarter of a red image."""
    monkeypatch.chdir(tmp_path)
    Image.new("RGB", (16, 12), RED).save("red.png")
    Image.new("RGB", (30, 50), BLUE).save("blue.png")
    Image.fromarray(np.pad(np.full((6, 8), 255, np.uint8), [(0, 6), (0, 8)])).save("mask.png")
    Path("box.txt").write_text("3 0.25 0.25 0.5 0.5\n")
    T.chain(T.flip(1), T.normalize((0.5, 0.4, 0.3), 0.2)).save("recipe.json")


@pytest.fixture
def cells(monkeypatch):
    """The image and the boxes (left, top, right, bottom) of each cell, column by column."""
    found = []

    def record(figure, *_, **__):
        for axes in sorted(figure.axes, key=lambda each: each.get_subplotspec().colspan[0]):
            boxes = [(each.get_bbox().extents + 0.5).round(4).tolist() for each in axes.patches]
            found.append((np.asarray(axes.images[0].get_array()), boxes))

    monkeypatch.setattr("matplotlib.figure.Figure.savefig", record)
    return found


def test_show_prints_a_recipe_and_its_policies(capsys):
    T.chain(T.flip(), T.policy("imagenet")).save("recipe.json")
    assert main(["show", "imagenet"]) == 0
    table = capsys.readouterr().out
    assert main(["show", "recipe.json"]) == 0
    assert capsys.readouterr().out == f"{T.load('recipe.json')}\n\n{table}"


def test_a_mistake_in_a_recipe_is_not_shown_as_a_flag(capsys):
    Path("recipe.json").write_text('{"format": 1, "recipe": {"name": "erase", "scale": 2}}')
    assert "recipe.json: recipe (erase): `scale` must be" in refusal(
        ["show", "recipe.json"], capsys
    )


@pytest.mark.parametrize(
    "arguments", [["export", "--out=x.py"], ["compare", "--dataset=demo"]], ids=lambda x: x[0]
)
def test_a_command_that_needs_a_policy_says_so(arguments, capsys):
    assert "recipe.json: this is a recipe" in refusal([*arguments, "recipe.json"], capsys)


@pytest.mark.parametrize("source", ["recipe.json", "policy.json"])
def test_masks_and_boxes_are_drawn_where_they_moved(source, cells):
    aajax.Policy.from_sub_policies([[("FlipX", 1, 0)]]).save("policy.json")
    assert main(["preview", source, *ANNOTATED]) == 0
    (original, before), *_, (result, after) = cells
    assert len(cells) == (6 if source == "recipe.json" else 2)
    assert_array_equal((original != RED).any(axis=-1), np.asarray(Image.open("mask.png")) > 0)
    assert_array_equal(result, original[:, ::-1])  # so normalizing was undone
    assert (before, after) == ([[0, 0, 8, 6]], [[8, 0, 16, 6]])


def test_each_image_is_mixed_with_another(cells):
    recipe = T.chain(T.mixup(1000, alpha=1e6), value_range=(-1, 1))
    preview(recipe, ["red.png", "blue.png"], "preview.png", draws=2)
    assert {image.shape for image, _ in cells} == {(12, 16, 3)}
    colors = [image[0, 0] for image, _ in cells]
    assert_array_equal(colors[:4], [RED, RED, BLUE, BLUE])
    assert_allclose(colors[4:], [(100, 0, 100)] * 20, atol=1)


def test_a_mosaic_of_one_image_has_four_boxes(cells):
    preview(T.mosaic(0.5), ["red.png"], "preview.png", boxes=["box.txt"], draws=1)
    assert sorted(cells[-1][1]) == [[0, 0, 4, 3], [0, 6, 4, 9], [8, 0, 12, 3], [8, 6, 12, 9]]


def test_a_preview_of_a_recipe_is_a_picture():
    assert main(["preview", "recipe.json", *ANNOTATED]) == 0
    sheet = np.asarray(Image.open("preview.png").convert("RGB"))
    assert (sheet == RED).all(axis=-1).mean() > 0.2
    assert (sheet == (255, 230, 0)).all(axis=-1).any()


def test_transpose_keeps_an_oblong_image(cells):
    policy = aajax.Policy.from_sub_policies([[("Transpose", 1, 0)]])
    preview(policy, ["red.png"], "preview.png", draws=1)
    assert [image.shape for image, _ in cells] == [(12, 16, 3)] * 2


def test_a_mask_and_boxes_are_cut_with_their_image():
    mask = np.zeros((20, 30))
    mask[4:12, 9:15] = 1
    boxes = np.array([[4 / 20, 9 / 30, 12 / 20, 15 / 30], [0, 0, 1, 0.1]])
    scene = Scene(Image.fromarray(np.uint8(255 * mask)), mask, boxes).fitted(10, 10)
    assert_allclose(scene.boxes, [[0.2, 0.2, 0.6, 0.5], [0, 0, 1, 0]], atol=1e-9)
    assert_array_equal(scene.mask, np.pad(np.ones((4, 3)), [(2, 4), (2, 5)]))
    assert_array_equal(np.asarray(scene.picture) > 127, scene.mask)


@pytest.mark.parametrize(
    ("box_format", "line"),
    [
        ("yolo", "cat 0.375 0.5 0.25 0.5"),
        ("pixels", "4, 3, 8, 9"),
        ("coco", "4\t3\t4\t6"),
        ("aajax", ".25 .25 .75 .5"),
    ],
)
def test_each_format_of_boxes(box_format, line):
    Path("box.txt").write_text(f"{line}\r\n\r\n", "utf-8-sig")
    assert_allclose(read_boxes(Path("box.txt"), box_format, (12, 16)), [[0.25, 0.25, 0.75, 0.5]])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("recipe.json red.png --sub-policies=1", "leave out --sub-policies"),
        ("recipe.json red.png --scale=wide", "leave out --scale"),
        ("recipe.json red.png blue.png --masks mask.png", "--masks needs a file for each of the 2"),
        ("recipe.json blue.png --masks mask.png", "mask.png is 12x16, but its image blue.png is"),
        ("recipe.json red.png --masks box.txt", "cannot read the mask box.txt"),
        ("recipe.json red.png --masks mask.png --out=mask.png", "one of the images"),
        ("recipe.json red.png --boxes absent.txt", "cannot read the boxes absent.txt"),
        ("recipe.json red.png --boxes mask.png", "not text"),
        ("recipe.json red.png --boxes pixels.txt", "line 2: .* format yolo.*see --box-format"),
        ("recipe.json red.png --boxes box.txt --box-format=coco", "line 1: .* format coco"),
        ("mixup.json red.png --masks mask.png", "mixup mixes two images, so 'mask' cannot"),
        ("crop.json red.png", "cannot take these images: center_crop cannot cut 99x99"),
    ],
)
def test_a_preview_refuses_and_writes_nothing(arguments, message, capsys):
    Path("pixels.txt").write_text("\n0 4 3 8 9")
    T.mixup(2).save("mixup.json")
    T.center_crop(99).save("crop.json")
    before = contents(Path())
    assert re.search(message, refusal(["preview", *arguments.split()], capsys))
    assert contents(Path()) == before


@pytest.mark.integration
@pytest.mark.usefixtures("_quick_to_compile")
def test_the_page_on_recipe_files():
    for name in ("cat.jpg", "dog.jpg", "street.png"):
        Image.open("red.png").save(name)
    Path("mask.png").rename("street_mask.png")
    Path("box.txt").rename("street.txt")
    names = {}
    for language, code in code_blocks("recipe-files.md"):
        if language == "python":
            exec(code, names)
        elif language == "json":
            assert len(from_json(json.loads(code)).parts) == 3
        else:
            for line in code.splitlines():
                assert main(shlex.split(line, comments=True)[1:]) == 0
    (workdir,) = Path("runs").iterdir()
    assert repr(T.load(workdir / "recipe.json")) == repr(names["loaded"])
