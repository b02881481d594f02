"""Our measures against scikit-learn's."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as reference

from aajax.train import metrics


@given(st.integers(0, 2**31), st.integers(1, 60), st.sampled_from([1, 2, 5, 10**6]))
def test_average_precision_with_ties_and_absent_labels(seed, count, levels):
    random = np.random.RandomState(seed)
    labels = (random.rand(count, 4) < [0.9, 0.5, 0.1, 0]).astype(np.int32)
    labels[0, 0] = 1
    scores = random.randint(levels, size=labels.shape).astype(np.float32)
    present = np.flatnonzero(labels.any(axis=0))
    expected = np.full(4, np.nan)
    expected[present] = [
        reference.average_precision_score(labels[:, at], scores[:, at]) for at in present
    ]
    np.testing.assert_allclose(metrics.average_precisions(labels, scores), expected)
    macro = reference.average_precision_score(labels[:, present], scores[:, present])
    assert metrics.mean_average_precision(labels, scores) == pytest.approx(macro)


@pytest.mark.filterwarnings("ignore::UserWarning")
@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 4)), min_size=1))
def test_accuracies_and_the_confusion_matrix(pairs):
    labels, answers = np.array(pairs).T
    every = range(5)
    np.testing.assert_array_equal(
        metrics.confusion_matrix(labels, answers, 5),
        reference.confusion_matrix(labels, answers, labels=every),
    )
    recalls = reference.recall_score(
        labels, answers, labels=every, average=None, zero_division=np.nan
    )
    np.testing.assert_allclose(metrics.class_accuracies(labels, labels == answers, 5), recalls)
    expected = reference.balanced_accuracy_score(labels, answers)
    assert metrics.balanced_accuracy(labels, labels == answers) == pytest.approx(expected)
