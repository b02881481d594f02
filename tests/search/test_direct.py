"""The direct search: its judges, race and policy on made-up features, and whole searches."""

import json
import shutil
from collections import Counter

import numpy as np
import pytest
from PIL import Image
from sklearn.neighbors import kneighbors_graph

from aajax.data.dataset import Examples
from aajax.distributed.hardware import find_cluster
from aajax.errors import InputError
from aajax.runs.progress import Progress
from aajax.search.methods.direct.judges import ByNeighbors, Gains, by_labels, combined
from aajax.search.methods.direct.race import race
from aajax.search.methods.direct.spreading import is_symmetry, spread_policy
from aajax.search.methods.features.bank import CROPS
from aajax.search.methods.features.head import LinearHead
from aajax.search.methods.features.views import View
from aajax.search.options import SearchOptions
from aajax.search.run import open_search
from aajax.search.space import PLAIN
from tests.models.tiny_pretrained import write_tiny_resnet
from tests.search.test_features import INVERT, made_up
from tests.search.test_pretrained import Chunks, accuracy_after_training_with, colors, stored

NONE = np.zeros(2, bool)  # of two views is a symmetry


def test_agreement_is_the_correlation_of_answers_between_neighbors():
    random = np.random.default_rng(0)
    features = random.normal(size=(60, 5))
    outputs = features[:, :1] * [1, -1] + random.normal(size=(60, 1)) * [1, -1]
    links = kneighbors_graph(features - features.mean(axis=0), 5, metric="cosine").toarray()
    links += links.T
    answers = np.tanh(2 * outputs[:, 0] / outputs[:, 0].std())  # the softmax of two classes
    answers -= answers.mean()
    expected = answers @ (links @ answers / links.sum(axis=1)) / (answers @ answers)
    assert ByNeighbors(features).agreement(outputs).mean() == pytest.approx(expected)


def test_one_answer_for_all_photos_has_no_agreement():
    judge = ByNeighbors(np.random.default_rng(0).normal(size=(60, 5)))
    assert judge.agreement(np.tile([1.0, 0, 0], (60, 1))).mean() == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize("classes", [(0, 1, 2, 3, 4), (0, 1, 3)])
def test_both_judges_prefer_the_view_that_shows_what_the_new_photos_have(classes):
    bank, labels, new = made_up(0, shift=2, classes=5, width=30)
    new = Examples(*(each[np.isin(new.labels, classes)] for each in new))
    head = LinearHead(bank, labels, new, 5, balance=False)
    for judge in (by_labels, ByNeighbors(new.images)):
        means, errors = judge(head)
        assert means.argmax() == INVERT
        assert means[INVERT] > 2 * errors[INVERT]


def test_the_more_precise_estimate_counts_more():
    both = combined([Gains(np.ones(1), np.full(1, 3.0)), Gains(np.full(1, 6), np.full(1, 4.0))])
    assert np.concatenate(both) == pytest.approx([(16 + 6 * 9) / 25, 12 / 5])


class PretendRows:
    """Records what a race asks for. A row of a view has that view's gain in every feature."""

    def __init__(self, gains, affordable=512):
        self.values = np.tile(np.array([0] * CROPS + gains)[:, None], (512, 1, 1))
        self.asked, self.affordable = [], affordable

    def fill(self, count, columns, least):
        self.asked.append((count, [column - CROPS for column in columns[CROPS:]]))
        return min(count, self.affordable)

    def race(self):
        def fit(features):
            return type("Head", (), {"strengths": features[0, CROPS:, 0]})

        return race(
            self, 64, 32, fit, lambda head: Gains(head.strengths, 0 * head.strengths + 0.005)
        )


def test_the_race_stops_when_no_view_might_win():
    (rows := PretendRows([0.0, -0.1, 0.004])).race()
    assert rows.asked == [(64, [0, 1, 2])]


def test_only_the_best_views_that_might_win_get_more_images():
    gains = [0.1 + n / 100 for n in range(18)]
    standing = (rows := PretendRows(gains)).race()
    assert [(count, views[0], len(views)) for count, views in rows.asked] == [
        *((64, 0, 18), (128, 12, 6), (256, 14, 4), (512, 14, 4))
    ]
    assert standing.gains.means.tolist() == gains


@pytest.mark.parametrize(("affordable", "views"), [(64, 2), (96, 1)])
def test_the_race_ends_with_the_budget(affordable, views):
    standing = PretendRows([0.1, -0.1], affordable).race()
    assert (standing.rows, len(standing.views)) == (affordable, views)


@pytest.mark.parametrize("swaps_classes", [False, True])
def test_a_view_is_a_symmetry_if_it_leaves_the_class_as_clear_as_before(swaps_classes):
    random, labels = np.random.default_rng(0), np.arange(128) % 4
    bank = random.normal(size=(4, 16))[labels, None] + random.normal(size=(128, CROPS + 1, 16))
    if swaps_classes:
        bank[labels == 0, -1], bank[labels == 1, -1] = bank[labels == 1, -1], bank[labels == 0, -1]
    assert is_symmetry(bank, labels, np.arange(128), 4) != swaps_classes


def test_an_image_gets_a_symmetry_a_zoom_and_a_color_by_their_gains():
    names = "FlipY", "Rotate90", "ZoomIn", "ZoomOut", "Hue", "Gamma", "Noise"
    gains = Gains(np.array([0, -0.1, -0.1, 0.1, 0.1, 0.1, -0.1]), np.full(7, 0.01))
    views = [View(name, (6, 7, 9)) for name in names]
    table = spread_policy(views, gains, np.array([1, 1, 1, 1, 16, 1, 1]), np.arange(7) == 0, 100)
    counts = Counter(name for row in table for name, _, _ in row)
    assert (len(table), counts) == (50, {"FlipY": 25, "ZoomOut": 50, "Hue": 40, "Gamma": 10})


def test_few_photos_decide_only_their_part_of_the_policy():
    views = [View(name, (9,)) for name in ("ZoomOut", "Hue", "Gamma")]
    gains = Gains(np.array([0.2, 0.2, -0.2]), np.full(3, 0.01))
    table = spread_policy(views, gains, np.ones(3), np.zeros(3, bool), 40)
    counts = Counter(name for row in table for name, _, _ in row)
    assert (counts["ZoomOut"], counts["Hue"], counts["Gamma"]) == (20, 20 + 12, 12)


def test_views_that_go_in_opposite_directions_keep_their_own_gains():
    views = [View("Color", (0, 0, 0)), View("Color", (6, 7, 9))]
    table = spread_policy(
        views, Gains(np.array([-0.5, 0.1]), np.full(2, 0.01)), np.ones(2), NONE, 100
    )
    assert {entry for row in table for entry in row} == {("Color", 1.0, m) for m in (6, 7, 9)}


def test_noisy_gains_that_all_views_share_pile_up_no_operations():
    names = ["ZoomIn", "ZoomOut", "Rotate", "ShearX", "TranslateX", "Hue", "Gamma", "Noise"]
    views = [View(name, (m,)) for name in names for m in (3, 6, 9)]
    gains = Gains(np.random.default_rng(0).normal(0.1, 0.04, 24), np.full(24, 0.01))
    table = spread_policy(views, gains, np.ones(24), np.zeros(24, bool), 100)
    assert np.mean([any(name in names[2:5] for name, _, _ in row) for row in table]) < 0.25


def test_if_every_view_loses_the_policy_changes_nothing():
    views, gains = [View("Hue", (9,)), View("ZoomIn", (9,))], Gains(-np.ones(2), np.ones(2) / 100)
    assert spread_policy(views, gains, np.ones(2), NONE, 100) == PLAIN * 50


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    return write_tiny_resnet(tmp_path_factory.mktemp("resnet"))


def source():
    """Enough training images to tell whether others are unlike them."""
    images, labels = zip(*colors(is_shifted=False, seed=1).values(), strict=True)
    return {"train": (np.concatenate(images), np.concatenate(labels))}


NEGATIVES = colors()["validation"]


@pytest.fixture
def search(world, weights):
    usual = {"operations": ["Invert", "Posterize"], "flip": False, "verdict_seeds": 0}
    usual |= {"progress": False, "weights": weights, "workdir": world.workdir}
    return lambda data=None, **own: world.search(data or source(), **usual | own)


def test_labeled_target_photos_choose_what_they_have(search):
    result = search(target_labels=NEGATIVES)
    assert accuracy_after_training_with(result.policy) > 0.95
    assert [trial.sub_policies[0][0][0] for trial in result.trials] == ["Invert"] + [
        "Posterize"
    ] * 2
    assert result.verdict.is_unverified


@pytest.mark.integration
def test_without_labels_no_operation_is_said_to_help(search):
    result = search(target=NEGATIVES[0])
    assert accuracy_after_training_with(result.policy) > 0.95
    assert " helps  " not in result.findings
    assert result.verdict.is_unverified


@pytest.mark.integration
def test_with_no_target_a_site_that_is_held_out_chooses(search, tmp_path):
    sites = {"a": source()["train"], "b": NEGATIVES}
    lines = ["file,label,group,split"]
    for site, (images, labels) in sites.items():
        for index, (image, label) in enumerate(zip(images, labels, strict=True)):
            Image.fromarray(image).save(tmp_path / f"{site}{index}.png")
            lines.append(f"{site}{index}.png,c{label},{site},{'train' if site == 'a' else 'val'}")
    (tmp_path / "labels.csv").write_text("\n".join(lines))
    assert accuracy_after_training_with(search(tmp_path / "labels.csv").policy) > 0.95


@pytest.mark.integration
def test_a_target_from_the_same_source_gets_the_plain_recipe_after_one_stage(search, world):
    target = colors(is_shifted=False)["validation"][0]
    result = search(target=target, progress=(chunks := Chunks(world, 1)))
    assert (result.policy.sub_policies, chunks.count) == (PLAIN, 4)


@pytest.mark.integration
def test_a_killed_race_resumes_with_its_features_to_the_same_result(search, world, tmp_path):
    class Killing(Chunks):
        def advance(self, *arguments, **options):
            super().advance(*arguments, **options)
            if self.count == 11:
                raise KeyboardInterrupt

    whole = search(target=NEGATIVES[0], progress=(first := Chunks(world, 0)))
    shutil.rmtree(world.workdir)
    with pytest.raises(KeyboardInterrupt):
        search(target=NEGATIVES[0], progress=Killing(world, 0))
    resumed = search(target=NEGATIVES[0], progress=(second := Chunks(world, 0)))
    assert (resumed.policy, resumed.trials) == (whole.policy, whole.trials)
    assert second.count == first.count - 11

    unfinished = stored(world.workdir) | {"conclusion": None, "budget_samples": 0}
    (world.workdir / "config.json").write_text(json.dumps(unfinished))
    again = search(target=NEGATIVES[0], progress=(third := Chunks(world, 0)))
    assert (again.policy, third.count) == (whole.policy, 0)


@pytest.mark.integration
def test_samples_cannot_extend_it_and_leave_its_workdir_as_it_was(search, world):
    search()
    before = stored(world.workdir)
    with pytest.raises(InputError, match="`samples` cannot extend it"):
        search(samples=200)
    assert stored(world.workdir) == before


def test_to_exclude_zoom_excludes_both_directions(weights, tmp_path):
    options = SearchOptions(source(), weights=weights, exclude=["Zoom"], workdir=tmp_path)
    operations = open_search(options, find_cluster(), Progress()).record.config.operations
    assert {"FlipY", "Rotate90", "Stain"} < set(operations)
    assert not [name for name in operations if name.startswith("Zoom")]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": NEGATIVES[0][:19]}, "at least 20 target photos, and has 19"),
        ({"target": NEGATIVES[0], "samples": 8}, "takes no `samples`"),
        ({"target": NEGATIVES[0], "strategy": "ppo"}, "cannot search for a `target`"),
        ({"strategy": "direct", "weights": None}, "works only with `weights`"),
    ],
)
def test_what_the_direct_search_cannot_do_is_refused(search, options, message):
    with pytest.raises(InputError, match=message):
        search(**options)
