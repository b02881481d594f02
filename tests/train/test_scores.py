import json
import re
import subprocess
import sys

import numpy as np
import pytest
from sklearn.metrics import balanced_accuracy_score, top_k_accuracy_score

from aajax.distributed.devices import Cluster
from aajax.train.scores import count_correct
from tests.cli.commands import ROOT
from tests.isolation import isolated
from tests.train.thirteen import score_in_batches_of_eight


def test_top_k_against_scikit_learn():
    random = np.random.default_rng(0)
    logits, labels = random.normal(size=(300, 12)).astype(np.float32), random.integers(-1, 12, 300)
    hits, real = count_correct(logits, labels), labels >= 0
    assert hits.examples.sum() == real.sum()
    for k, count in ((1, hits.top1), (5, hits.top5)):
        assert count.sum() == top_k_accuracy_score(labels[real], logits[real], k=k, normalize=False)
    balanced = balanced_accuracy_score(labels[real], logits[real].argmax(axis=1))
    assert hits.scores()["balanced"] == pytest.approx(balanced)


def test_constant_or_broken_outputs_are_not_all_right():
    labels = np.arange(10)
    assert tuple(np.sum(count_correct(np.zeros((10, 10)), labels), axis=1)) == (10, 1, 5, 0)
    assert tuple(np.sum(count_correct(np.full((10, 10), np.nan), labels), axis=1)) == (10, 0, 0, 10)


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
