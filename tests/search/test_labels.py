"""Searches on uneven classes, and on images with several labels."""

import json

import numpy as np
import pytest
from sklearn import metrics

from aajax.search import Verdict, search
from aajax.train.metrics import ClassScores, score_of
from tests.cli.commands import lines
from tests.stripes import stripes

RANDOM = np.random.default_rng(0)
HOSTILE = "<script>$x$</script>"


def test_a_score_against_scikit_learn():
    logits, labels = RANDOM.normal(size=(200, 5)), RANDOM.choice(4, 200, p=[0.6, 0.2, 0.1, 0.1])
    logits[:, 4] = -9  # a class without images
    score, answers = score_of(logits, labels), logits.argmax(axis=1)
    assert score.accuracy == pytest.approx(metrics.accuracy_score(labels, answers))
    assert score.balanced == pytest.approx(metrics.balanced_accuracy_score(labels, answers))
    recalls = metrics.recall_score(labels, answers, average=None)
    assert score.classes.values == (*map(pytest.approx, recalls), None)
    expected = metrics.confusion_matrix(labels, answers, labels=range(5))
    assert np.array_equal(score.classes.matrix(), expected)
    assert np.array_equal(ClassScores.joined([score.classes] * 3).matrix(), 3 * expected)


def test_a_score_of_several_labels_against_scikit_learn():
    logits, labels = RANDOM.normal(size=(200, 4)), RANDOM.integers(0, 2, (200, 4))
    score = score_of(logits, labels)
    assert score.accuracy == pytest.approx(metrics.average_precision_score(labels, logits))
    loss = metrics.log_loss(labels.ravel(), 1 / (1 + np.exp(-logits.ravel())))
    assert score.likelihood == pytest.approx(np.exp(-loss))


def uneven():
    images, labels = stripes(600)
    kept = (labels == 0) | (np.arange(600) % 10 < 2)
    return images[kept], np.array(["across", "down", HOSTILE])[labels[kept]]


@pytest.mark.parametrize("reward", ["accuracy", "fine_tune"])
@pytest.mark.parametrize(("balance", "expected"), [(None, 0.25), (False, 0.5)])
def test_uneven_classes_are_rewarded_by_balanced_accuracy(world, reward, balance, expected):
    """A pretend child's balanced accuracy is half of its accuracy."""
    options = {"samples": 8, "strategy": "random", "verdict_seeds": 0, "progress": False}
    result = world.search(
        uneven(), reward=reward, balance=balance, workdir=world.workdir, **options
    )
    assert {trial.reward for trial in result.trials} == {expected}


def test_balanced_accuracy_decides_the_verdict():
    arms = dict.fromkeys(["none", "random", "trivialaugment", "published"], (0.90, 0.91))
    balanced = dict.fromkeys(arms, (0.50, 0.51)) | {"found": (0.80, 0.81)}
    verdict = Verdict(arms | {"found": (0.85, 0.86)}, "svhn", balanced, 500, "balanced")
    stored = Verdict.from_json(json.loads(json.dumps(verdict.as_json())), "verdict.json")
    assert stored.recommendation == "found"
    assert "by 30.0 points of balanced accuracy" in stored.sentence()


SHORT = {"samples": 4, "strategy": "random", "reward": "accuracy", "operations": ["Rotate"]}


@pytest.mark.integration
def test_the_report_shows_each_class_as_text(tmp_path):
    result = search(uneven(), child_epochs=8, verdict_seeds=1, workdir=tmp_path, **SHORT)
    for arm, classes in result.verdict.classes.items():
        matrix = classes.matrix()
        assert matrix.sum() == result.verdict.test_images
        assert np.trace(matrix) / matrix.sum() == pytest.approx(result.verdict.mean(arm))
    page = (tmp_path / "report.html").read_text()
    assert "<script" not in page
    assert "<td>&lt;script&gt;$x$&lt;/script&gt;</td>" in page
    assert "Confusion matrix with no policy" in page


@pytest.mark.integration
def test_several_labels_are_rewarded_by_mean_average_precision(tmp_path):
    labels = RANDOM.integers(0, 2, (300, 3))
    images = (100 * labels[:, None, None] + RANDOM.integers(0, 100, (300, 12, 12, 3))).astype("u1")
    result = search((images, labels), child_epochs=8, verdict_seeds=1, workdir=tmp_path, **SHORT)
    assert min(line["reward"] for line in lines(tmp_path / "trials.jsonl")) > 0.9
    assert str(result.verdict).startswith("Test mean average precision")
    assert "average precision for the verdict" in (tmp_path / "report.html").read_text()
