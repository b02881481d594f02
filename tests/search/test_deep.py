"""Searches, comparisons and previews with more than 8 bits, other bands, and timm's policies."""

import io
import json

import flax.linen as nn
import numpy as np
import pytest
from PIL import Image

import aajax
from aajax.cli.main import main
from aajax.distributed.hardware import find_cluster
from aajax.errors import InputError
from aajax.report.pictures import Display, sub_policy_grids
from aajax.runs.progress import Progress
from aajax.search import search
from aajax.search.children.rounds import pad_policy
from aajax.search.config import PRETRAINED, preset_config
from aajax.search.options import SearchOptions
from aajax.search.run import open_search
from tests.data.images import banded_tiff, deep_png, write

LABELS = np.arange(100) % 2
TIMM = ["rand-m9-mstd0.5-inc1", "augmix-m5-w4", "rand-m9-t3aw"]


class Linear(nn.Module):
    @nn.compact
    def __call__(self, images, train):
        return nn.Dense(2)(images.mean(axis=(1, 2)))


def scenes(bands):
    images = np.random.default_rng(0).integers(0, 900, (100, 16, 16, bands)).astype(np.uint16)
    images[..., -1] += 300 * LABELS[:, None, None].astype(np.uint16)
    images[0, 0, :4] = [[2000], [4000], [8000], [16000]]  # a bright spot, and no lone value
    return images


@pytest.mark.parametrize(("bands", "factor"), [(13, 1), (4, 1e-4)])
@pytest.mark.integration
def test_a_search_learns_from_the_last_band_and_reports_it(tmp_path, bands, factor):
    arguments = {"child_arch": Linear(), "child_epochs": 20, "samples": 2, "verdict_seeds": 0}
    arguments |= {"operations": ["FlipX", "Contrast"], "workdir": tmp_path, "progress": False}
    result = search((scenes(bands) * factor, LABELS), **arguments)
    config = json.loads((tmp_path / "config.json").read_text())
    assert min(config["state"]["rewards"]) > 0.9
    assert config["pixel_scale"]["limits"] == [0, 16383 if factor == 1 else 2]
    assert "The first three bands are shown" in (tmp_path / "report.html").read_text()
    assert search((scenes(bands) * factor, LABELS), **arguments).policy == result.policy


def test_operations_that_need_rgb_are_left_out_or_refused(tmp_path, monkeypatch):
    with pytest.raises(InputError, match="Tint can change only RGB images, and these have 2"):
        search((scenes(2), LABELS), operations=["Tint"], workdir=tmp_path, progress=False)
    own = aajax.Operation("Same", lambda image, _: image)
    with pytest.raises(InputError, match="Same needs `on_floats`"):
        search((scenes(3), LABELS), operations=[own], workdir=tmp_path, progress=False)
    monkeypatch.setattr("aajax.search.task.preset_config", lambda *_: PRETRAINED)
    for bands, left_out in ((3, set()), (4, {"Temperature", "Tint"})):
        options = SearchOptions((scenes(bands), LABELS), strategy="random", workdir=tmp_path)
        config = open_search(options, find_cluster(), Progress()).record.settings
        assert set(PRETRAINED.operations) - set(config.operations) == left_out


@pytest.mark.parametrize("name", TIMM)
def test_a_childs_policy_keeps_its_sampling(name):
    policy = aajax.load_policy(name)
    assert pad_policy(policy, preset_config("quick", "")) == policy


def test_policies_that_differ_only_in_their_sampling_get_their_own_children(world):
    world.score = lambda policy: 0.5 + policy.sampling.magnitude_std / 100
    for name, expected in (("rand-m9-mstd0.5-inc1", 0.6), ("rand-m9-mstd1-inc1", 0.7)):
        verdict = world.compare({"mine": name}, (scenes(3), LABELS), seeds=1, workdir=world.workdir)
        assert verdict.accuracies["mine"] == [pytest.approx(expected)]


@pytest.mark.parametrize("bands", [2, 3, 13])
def test_dark_deep_images_are_shown_bright(bands):
    images = scenes(bands)[1:3]
    policy = aajax.Policy.from_sub_policies([[("Identity", 1.0, 0)]])
    (picture,) = sub_policy_grids(policy, images, None if bands == 3 else bands)
    tile = np.asarray(Image.open(io.BytesIO(picture)))[:16, :16, :3]
    assert np.corrcoef(tile[..., 0].ravel(), images[0, ..., 0].ravel())[0, 1] > 0.999
    assert tile.mean() > 80
    assert "times as bright" in Display.of(images, None).describe()


@pytest.mark.parametrize(
    ("policy", "content"),
    [
        ("svhn", deep_png(scenes(1)[1])),
        (TIMM[0], banded_tiff(scenes(13)[1])),
        (TIMM[1], deep_png(scenes(3)[1])),
    ],
    ids=["gray", "bands", "augmix"],
)
def test_a_preview_shows_deep_files(tmp_path, policy, content, monkeypatch):
    shown = []
    monkeypatch.setattr("matplotlib.axes.Axes.imshow", lambda _, image: shown.append(image))
    write(tmp_path, "a.tif", content=content)
    flags = f"--out={tmp_path}/out.png", "--sub-policies=1", "--draws=1"
    assert main(["preview", policy, str(tmp_path / "a.tif"), *flags]) == 0
    assert len(shown) == 2 + policy.startswith("augmix")
    assert (shown[0].dtype, shown[0].shape) == (np.uint8, (16, 16, 3))
    assert shown[0].mean() > 60
