"""A search for a target: which photos choose, which test, and what the verdict may claim."""

import base64
import io
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from aajax import load_policy
from aajax.data.batches.reduced import search_data
from aajax.data.dataset import Split
from aajax.data.load import load_dataset
from aajax.data.splits import target_cut
from aajax.data.splits.target_cut import cut_target
from aajax.data.target import TargetOptions, load_target
from aajax.errors import InputError
from aajax.search import Verdict, methods, options
from aajax.search.methods.method import Cost, Method, Outcome
from aajax.search.scorers import FunctionScorer
from aajax.search.verdict.report import report
from aajax.search.verdict.unverified import photos_to_label
from aajax.search.workdir import SearchWorkdir
from tests.data.images import noise, pictures, write_noise
from tests.models.tiny_pretrained import write_tiny_resnet

FIXTURES = Path(__file__).parents[1] / "fixtures"
INVERT = [[("Invert", 0.5, 0)]]


def photos(seeds):
    return np.stack([noise(seed) for seed in seeds])


def labeled(seeds, classes=2):
    return photos(seeds), np.array(seeds) % classes


SOURCE = labeled(range(1000, 1030))


class Inverting(Method):
    strategies, takes_target = ("inverting",), True

    def cost(self):
        return Cost(None)

    def prepare(self):
        return FunctionScorer(lambda policy: 0.5)

    def ask(self, seed):
        return INVERT

    def tell(self, tables, rewards):
        pass

    def conclude(self, trials):
        return Outcome(self.config.policy(INVERT))


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    return write_tiny_resnet(tmp_path_factory.mktemp("resnet"))


@pytest.fixture
def search(world, weights, monkeypatch):
    monkeypatch.chdir(world.workdir)
    monkeypatch.setitem(methods.METHODS, "inverting", Inverting)
    monkeypatch.setattr(methods, "METHODS", {"inverting": Inverting})
    monkeypatch.setattr(options, "STRATEGIES", ["inverting"])
    usual = {"strategy": "inverting", "samples": 1, "flip": False, "progress": False}
    return lambda **own: world.search(SOURCE, weights=weights, **usual | own)


def everything_said(result):
    page = report(result.workdir, progress=False).read_text()
    return str(result), page, (result.workdir / "verdict.json").read_text()


def test_the_test_is_half_of_the_labeled_target_photos_and_the_source_is_not_cut_for_it():
    dataset = load_dataset(SOURCE)
    given = TargetOptions(target=photos(range(70)), target_labels=labeled(range(60)))
    data = search_data(dataset, 100, None, target=(target := load_target(given, dataset)))
    assert (len(data.train.labels), len(data.validation.labels)) == (24, 6)
    assert np.bincount(data.test.labels).tolist() == [15, 15]
    assert np.bincount(data.target.labels + 1).tolist() == [10, 15, 15]
    both = np.concatenate([data.target.images, data.test.images])
    assert {each.tobytes() for each in both} == {each.tobytes() for each in photos(range(70))}
    whole = search_data(dataset, 100, None, cuts_test=False, target=target)
    assert (len(whole.test.labels), np.sum(whole.target.labels >= 0)) == (0, 60)


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.integers(0, 2**16), st.integers(8, 200))
def test_no_test_photo_shares_a_copy_or_a_group_with_what_chooses(seed, groups):
    random = np.random.RandomState(seed)
    seeds = np.append(random.randint(0, 300, 100), range(1000, 1010))
    labels = np.where(random.rand(110) < 0.3, -1, seeds % 3)
    split = Split.from_arrays(photos(seeds), labels)
    split = Split(split.store, split.rows, split.labels, (seeds % groups).astype(np.uint64))
    source = load_dataset(SOURCE)
    choosing, test = cut_target(split, source, True)
    assert set(pictures(test)).isdisjoint(pictures(choosing) + pictures(source.train))
    assert set(test.groups).isdisjoint(choosing.groups)
    assert test.labels.min() >= 0


def test_a_resized_copy_of_a_test_photo_does_not_choose():
    def enlarged(side):
        return [np.asarray(Image.fromarray(x).resize((side, side), 3)) for x in photos(range(40))]

    dataset = load_dataset(SOURCE)
    given = TargetOptions(target=enlarged(96), target_labels=(enlarged(64), np.arange(40) % 2))
    choosing, test = cut_target(load_target(given, dataset).photos, dataset, True)
    assert (len(test), np.sum(choosing.labels < 0)) == (20, 20)


@pytest.mark.parametrize("labels", [np.arange(39) % 2, np.zeros(60)])
def test_too_few_labels_or_one_class_all_choose_beside_a_sample_of_the_rest(labels, monkeypatch):
    monkeypatch.setattr(target_cut, "MAX_CHOOSING", 70)
    split = Split.from_arrays(photos(range(len(labels) + 90)), [*labels, *[-1] * 90])
    choosing, test = cut_target(split, load_dataset(SOURCE), True)
    assert (test, len(choosing)) == (None, len(labels) + 70)


def test_the_number_to_label_gives_an_interval_of_that_size():
    for gain in (0.1, 0.05):
        differences = np.random.RandomState(0).choice(
            [-1, 0, 1], (4000, photos_to_label(gain) // 2), p=[0.1, 0.8, 0.1]
        )
        assert 1.96 * differences.mean(axis=1).std() == pytest.approx(gain, rel=0.05)


def test_without_labels_no_child_trains_and_everything_says_unverified(search, world):
    result = search(target=photos(range(50)))
    assert not world.trained
    assert load_policy(result.workdir).sub_policies == result.policy.sub_policies
    assert result.policy.operations == ("Invert",)
    verdict = result.verdict
    assert (verdict.is_unverified, verdict.is_sure_gain) == (True, False)
    assert verdict == SearchWorkdir(result.workdir).read_verdict()
    for text in everything_said(result):
        assert "Unverified" in text
        assert "label about 160 target photos" in text
        assert "target_labels" in text


def test_the_result_and_the_report_show_how_the_photos_differ(search):
    result = search(target=(target := photos(range(30)) // 4))
    assert "target photos are darker" in result.differences
    printed, page, _ = everything_said(result)
    assert result.differences in printed
    assert result.differences in page
    section = page.partition("<h2>The target")[2].partition("<h2>")[0]
    training, changed, shown = (
        np.asarray(Image.open(io.BytesIO(base64.b64decode(content))).convert("RGB"), float)
        for content in re.findall(r'base64,([^"]+)', section)
    )
    assert np.mean(training == changed) == pytest.approx(0.5, abs=0.35)  # about half are inverted
    assert shown.mean() == pytest.approx(target.mean(), rel=0.1)


def test_without_a_verdict_all_labels_choose_and_none_can_test_later(search):
    given = {"target_labels": labeled(range(50)), "workdir": "run"}
    assert "no test was made with the 50 labels" in str(search(verdict_seeds=0, **given))
    with pytest.raises(InputError, match="chose by all labeled target photos"):
        search(**given)


def test_a_search_that_held_photos_out_can_have_its_verdict_later(search):
    given = {"target_labels": labeled(range(50)), "workdir": "run"}
    search(verdict_seeds=2, **given)
    Path("run/verdict.json").unlink()
    assert search(verdict_seeds=0, **given).verdict.is_unverified
    assert search(verdict_seeds=2, **given).verdict.test_images in (24, 25, 26)


def test_a_column_may_be_named_for_the_targets_table_alone(search):
    write_noise(Path(), range(2), "{seed}.png")
    Path("some.csv").write_text("file,first,second\n0.png,x,0\n1.png,y,1\n")
    assert search(target_labels="some.csv", label_column="second").verdict.target_labels == 2


def test_with_labels_the_verdict_says_where_it_measured(search, world):
    world.score = lambda policy: 0.9 if policy.operations == ("Invert",) else 0.5
    result = search(target_labels=labeled(range(80)), verdict_seeds=2)
    assert {child.split for child in world.trained} == {"test"}
    verdict = result.verdict
    assert (verdict.is_unverified, verdict.is_sure_gain) == (False, True)
    assert (verdict.metric, verdict) == ("accuracy", SearchWorkdir(result.workdir).read_verdict())
    for text in everything_said(result):
        assert "on 40 held-out labeled target photos" in text


def test_an_uneven_target_is_judged_by_balanced_accuracy(search):
    pair = photos(range(80)), np.arange(80) < 16
    assert search(target_labels=pair, verdict_seeds=2).verdict.metric == "balanced"


def test_no_gain_is_claimed_for_a_control_that_the_test_photos_chose(search, world):
    world.score = lambda policy: 0.2 if policy.operations == ("Invert",) else 0.9
    result = search(target_labels=labeled(range(80)), verdict_seeds=2)
    assert (result.verdict.recommendation, result.verdict.is_unverified) == ("none", True)
    assert "unverified" in (said := result.verdict.conclusion())
    assert "beats" not in said


def test_another_target_is_another_run_and_a_moved_one_resumes(search, world):
    first = search(target=write_noise(Path("a"), range(5)))
    assert search(target=shutil.move("a", "b")).workdir == first.workdir
    assert search(target=photos(range(6))).workdir != first.workdir
    assert search(verdict_seeds=0).workdir != first.workdir
    with pytest.raises(InputError, match="other settings: target was"):
        search(target=photos(range(6)), workdir=first.workdir)


def test_refusals(world, weights):
    with pytest.raises(InputError, match=r"`target` needs a pretrained model.*`weights`"):
        world.command("--dataset=demo", "--target=new")
    with pytest.raises(InputError, match=r'`strategy="ppo"` cannot search for a `target`'):
        world.search(SOURCE, weights=weights, target=photos([0]), strategy="ppo", flip=False)


def stored_verdict(name):
    return json.loads((FIXTURES / f"format_3/verdict_{name}.json").read_text())


@pytest.mark.parametrize("name", ["unverified", "tested"])
def test_a_verdict_of_format_3_opens(name):
    verdict = Verdict.from_json(stored_verdict(name), name)
    assert (verdict.recommendation, verdict.is_unverified) == ("found", name == "unverified")
