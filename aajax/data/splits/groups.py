"""Cutting splits when some images must stay together, or an image has several labels."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

_MAX_EXCESS = 2  # To get every class, a held-out split may grow to this many times its share.


def linked(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Numbers the images. Two get the same number if they share a value in either array."""
    _, rows = np.unique(first, return_inverse=True)
    _, columns = np.unique(second, return_inverse=True)
    columns = columns + rows.max() + 1
    size = columns.max() + 1
    graph = sparse.coo_array((np.ones(len(rows), bool), (rows, columns)), shape=(size, size))
    return connected_components(graph, directed=False)[1][rows]


def assign_groups(labels: np.ndarray, groups: np.ndarray, shares: Sequence[float]) -> np.ndarray:
    """Divides whole groups so that each part gets about its share of every class.

    Args:
        labels: a class for each image, or a row of 0 and 1.
        groups: each image's group, numbered from 0 without gaps.
        shares: the fraction of the images for each part. Part 0 is for training, and always gets
            every class.

    Returns:
        Each image's part. A part other than 0 may be empty if there are too few groups.
    """
    counts = _counts(labels, groups)
    parts = _greedy(counts, np.array(shares))
    _cover_classes(counts, parts, shares)
    return parts[groups]


def _counts(labels: np.ndarray, groups: np.ndarray) -> sparse.csr_array:
    """Returns each group's number of images of each class. A last column counts all its images."""
    everyone = np.arange(len(labels))
    images, classes = np.nonzero(labels) if labels.ndim == 2 else (everyone, labels)
    classes = np.unique(classes, return_inverse=True)[1]
    rows = groups[np.concatenate([images, everyone])]
    columns = np.concatenate([classes, np.full(len(labels), classes.max(initial=-1) + 1)])
    return sparse.coo_array((np.ones(len(rows), np.int64), (rows, columns))).tocsr()


def _greedy(counts: sparse.csr_array, shares: np.ndarray) -> np.ndarray:
    """Gives each group, in turn, to the part where it raises the cost least.

    The cost is the sum of fraction ** 2 / share over all parts and classes, where `fraction` is how
    much of the class the part has. It is lowest when every fraction equals its part's share. Groups
    that hold much of a class go first, so that the small ones can correct the proportions.
    """
    # Python's own floats round in the same way on every machine, which keeps ties the same.
    fractions = (counts.data / counts.sum(axis=0)[counts.indices]).tolist()
    columns, starts = counts.indices.tolist(), counts.indptr.tolist()
    largest = np.maximum.reduceat(fractions, starts[:-1])
    shuffled = np.random.RandomState(0).permutation(len(largest))
    filled = [[0.0] * counts.shape[1] for _ in shares]
    parts = np.zeros(len(largest), np.int8)
    for group in shuffled[np.argsort(-largest[shuffled], kind="stable")].tolist():
        entries = [(columns[at], fractions[at]) for at in range(starts[group], starts[group + 1])]
        costs = []
        for part, share in zip(filled, shares.tolist(), strict=True):
            cost = 0.0
            for column, fraction in entries:
                cost += (2 * part[column] + fraction) * fraction
            costs.append(cost / share)
        parts[group] = best = costs.index(min(costs))
        for column, fraction in entries:
            filled[best][column] += fraction
    return parts


def _cover_classes(counts: sparse.csr_array, parts: np.ndarray, shares: Sequence[float]) -> None:
    """Moves groups until training has every class, and the other parts as many as possible."""
    by_class = counts.tocsc()
    sizes, totals = by_class[:, [-1]].toarray()[:, 0], counts.sum(axis=0)
    held = np.stack([counts[parts == part].sum(axis=0) for part in range(len(shares))])

    def groups_with(column: int) -> np.ndarray:
        found = by_class.indices[by_class.indptr[column] : by_class.indptr[column + 1]]
        return found[np.argsort(sizes[found], kind="stable")]

    def entries(group: int) -> tuple[np.ndarray, np.ndarray]:
        span = slice(counts.indptr[group], counts.indptr[group + 1])
        return counts.indices[span], counts.data[span]

    def move(group: int, part: int) -> None:
        columns, numbers = entries(group)
        held[parts[group], columns] -= numbers
        held[part, columns] += numbers
        parts[group] = part

    def can_leave(group: int) -> bool:
        """Returns whether the group's part would keep all its classes without the group."""
        columns, numbers = entries(group)
        return bool((held[parts[group], columns] > numbers).all())

    for column in range(len(totals)):
        if not held[0, column]:
            move(groups_with(column)[-1], 0)
    for part, share in list(enumerate(shares))[1:]:
        for column in np.argsort(-totals, kind="stable"):
            is_scorable = np.count_nonzero(held[part, :-1]) > 1
            if held[part, column] or (is_scorable and totals[column] * share < 1):
                continue
            room = _MAX_EXCESS * share * totals[-1] - held[part, -1] if is_scorable else np.inf
            group = next(filter(can_leave, groups_with(column)), None)
            if group is not None and sizes[group] <= room:
                move(group, part)
