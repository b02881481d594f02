import base64
import io
import json
import re
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image, ImageOps

import aajax
from aajax.cli.main import main
from aajax.report.pictures import sub_policy_grids
from aajax.report.plots import transfer_plot
from tests.cli.commands import refusal
from tests.released import copy_workdir

MARKUP = '<script>alert("$é$ & 猫")</script>'


class Page(HTMLParser):
    def __init__(self, workdir):
        super().__init__()
        self.tags, self.sources, self.text = set(), [], []
        assert main(["report", str(workdir)]) == 0
        self.feed((workdir / "report.html").read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text.append(data)

    def images(self, kind):
        start = f"data:image/{kind};base64,"
        return [base64.b64decode(s[len(start) :]) for s in self.sources if s.startswith(start)]


@pytest.fixture
def workdir(tmp_path):
    return copy_workdir("finished", tmp_path / "run")


def test_the_page_is_whole_in_itself_and_names_stay_text(workdir):
    config = json.loads((workdir / "config.json").read_text())
    config["inputs"] |= {"dataset": MARKUP, "class_names": [MARKUP, "b", "c"]}
    (workdir / "config.json").write_text(json.dumps(config))
    page, policy = Page(workdir), aajax.load_policy(workdir / "policy.json")
    assert not page.tags & {"script", "link"}
    assert {MARKUP, f"A policy for {MARKUP}"} <= set(page.text)
    assert any(text.startswith("Use ") for text in page.text)
    assert len(page.images("svg+xml")) == 3
    assert len(page.images("png")) == 3 + len(policy.sub_policies) == len(page.sources) - 3


@pytest.mark.parametrize(("trials", "plots"), [(0, 0), (1, 2)])
def test_an_unfinished_run_is_reported_and_left_as_it_is(workdir, trials, plots):
    log = workdir / "trials.jsonl"
    log.write_text(torn := "".join(log.read_text().splitlines(True)[:trials]) + '{"trial": ')
    (workdir / "verdict.json").unlink()
    (workdir / "policy.json").unlink()
    page = Page(workdir)
    assert f"This search is unfinished, at {trials} of 6 trials." in page.text
    assert len(page.images("svg+xml")) == plots
    assert log.read_text() == torn


def test_a_null_reward_is_named(workdir, capsys):
    log = workdir / "trials.jsonl"
    log.write_text(re.sub(r'"reward": [\d.]+', '"reward": null', log.read_text(), count=1))
    assert re.search(
        r"trials.jsonl is damaged.*null.*reward", refusal(["report", str(workdir)], capsys)
    )


def test_what_is_not_a_search_is_refused(tmp_path, capsys):
    assert str(tmp_path) in refusal(["report", str(tmp_path)], capsys)


@pytest.mark.parametrize("channels", [1, 3])
def test_a_picture_shows_the_sub_policy(channels):
    images = np.random.default_rng(0).integers(0, 256, (2, 5, 7, channels), np.uint8)
    (picture,) = sub_policy_grids(aajax.Policy.from_sub_policies([[("Invert", 1.0, 0)]]), images)
    tile = Image.open(io.BytesIO(picture)).convert("RGB").crop((8, 6, 15, 11))
    assert_array_equal(tile, ImageOps.invert(Image.fromarray(images[1].squeeze())).convert("RGB"))


def test_names_in_a_plot_stay_text():
    plot = transfer_plot({MARKUP: {"none": [0.5, 0.6], "_mine": [0.6, 0.8]}}, "accuracy")
    assert {MARKUP, "_mine"} <= set(ElementTree.fromstring(plot).itertext())
