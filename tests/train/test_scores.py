import json
import re
import subprocess
import sys

import numpy as np
import pytest
from sklearn.metrics import balanced_accuracy_score, top_k_accuracy_score

from aajax.distributed.devices import Cluster
from aajax.train.metrics import ranks_of, split_scores
from tests.cli.commands import ROOT
from tests.isolation import isolated
from tests.train.thirteen import score_in_batches_of_eight


def scores_of(logits, labels):
    return split_scores(np.asarray(ranks_of(logits, labels)), labels, logits.shape[1]).overall


def test_top_k_against_scikit_learn():
    random = np.random.default_rng(0)
    logits, labels = random.normal(size=(300, 12)).astype(np.float32), random.integers(-1, 12, 300)
    scores, real = scores_of(logits, labels), labels >= 0
    assert scores["count"] == real.sum()
    for k in (1, 5):
        assert scores[f"top{k}"] == top_k_accuracy_score(labels[real], logits[real], k=k)
    balanced = balanced_accuracy_score(labels[real], logits[real].argmax(axis=1))
    assert scores["balanced"] == pytest.approx(balanced)


@pytest.mark.parametrize(("value", "top1", "top5"), [(0, 0.1, 0.5), (np.nan, 0, 0)])
def test_constant_or_broken_outputs_are_not_all_right(value, top1, top5):
    scores = scores_of(np.full((10, 10), value), np.arange(10))
    assert (scores["count"], scores["top1"], scores["top5"]) == (10, top1, top5)


@pytest.mark.parametrize("devices", [1, 4])
def test_every_example_counts_once(devices):
    assert score_in_batches_of_eight(Cluster.found().at_most(devices)) == (5 / 13, 1, 13)


@pytest.mark.integration
def test_every_example_counts_once_over_two_processes():
    both = 'for host in 0 1; do timeout 200 "$0" -m tests.train.thirteen $host & done; wait'
    command = isolated(["sh", "-c", both, sys.executable])
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True)
    reports = [json.loads(text) for text in re.findall(r"\[4, [^]]*\]", result.stdout)]
    assert reports == [[4, 5 / 13, 1, 13]] * 2, result.stderr
