"""Dividing a target into the photos that choose a policy and those that test it."""

import numpy as np

from aajax.data.dataset import UNKNOWN, Dataset, Split
from aajax.data.splits.copies import distinct, shared_ids
from aajax.data.splits.cuts import fixed_permutation, subset
from aajax.data.splits.groups import assign_groups, linked

FEWEST_LABELS = 40  # With fewer, a test could show only a gain of over 20 points.
MAX_CHOOSING = 1000  # photos with a label, and as many without


def cut_target(photos: Split, source: Dataset, cuts_test: bool) -> tuple[Split, Split | None]:
    """Returns a sample of the photos that may choose, and about half of the labeled ones as a test.

    No test photo shares a copy or a group with a photo that chooses, or is a copy of an image of
    `source`. There is no test if that leaves too few photos, or only one class.
    """
    is_test = is_kept_out = np.zeros(len(photos), bool)
    is_labeled = photos.labels != UNKNOWN
    if cuts_test and is_labeled.sum() >= FEWEST_LABELS:
        ids, *of_source = shared_ids(photos, *source.splits.values())
        together = ids if photos.groups is None else linked(ids, photos.groups)
        is_free = is_labeled & ~np.isin(ids, np.concatenate(of_source))
        is_test = is_free.copy()
        if is_free.any():
            groups = distinct(together[is_free])[1]
            is_test[is_free] = assign_groups(photos.labels[is_free], groups, [0.5, 0.5]) == 1
        # Whole groups rarely give exact halves.
        is_test &= is_test.sum() >= FEWEST_LABELS / 4 and len(set(photos.labels[is_test])) > 1
        is_kept_out = np.isin(together, together[is_test])
    labeled, unlabeled = (np.flatnonzero(~is_kept_out & each) for each in (is_labeled, ~is_labeled))
    sample = photos.take(unlabeled[np.sort(fixed_permutation(len(unlabeled))[:MAX_CHOOSING])])
    choosing = subset(photos.take(labeled), MAX_CHOOSING) + sample
    return choosing, photos.take(np.flatnonzero(is_test)) or None
