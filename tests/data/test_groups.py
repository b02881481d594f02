"""Cuts that keep groups whole, and cuts of data with several labels or uneven classes."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.model_selection import StratifiedGroupKFold

from aajax.data.batches.stream import fingerprint
from aajax.data.classes import evaluation_split
from aajax.data.dataset import Dataset
from aajax.data.load import load_dataset
from aajax.data.splits.cuts import hold_out, subset
from aajax.data.splits.manifest import Manifest
from aajax.errors import InputError
from tests.data.numbered import numbered, numbers
from tests.data.tables import label_names, write_images, write_table


def toy(labels, groups=None):
    train = numbered(labels)
    classes = train.labels.shape[1] if train.labels.ndim == 2 else train.labels.max() + 1
    train = replace(train, groups=None if groups is None else np.array(groups, np.uint64))
    return Dataset("toy", tuple(map(str, range(classes))), 3, (1, 1), train)


def counts(dataset):
    return [
        split.class_counts(len(dataset.class_names)).tolist() for split in dataset.splits.values()
    ]


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 20)), min_size=2, max_size=80))
def test_any_cut_keeps_groups_whole_and_trains_on_every_class(rows):
    labels, groups = zip(*rows, strict=True)
    with suppress(InputError):
        dataset = hold_out(toy(labels, groups))
        splits = dataset.splits.values()
        assert sum(len(set(split.groups)) for split in splits) == len(set(groups))
        assert sorted(number for split in splits for number in numbers(split)) == [
            *range(len(rows))
        ]
        assert set(dataset.train.labels) == set(labels)


def test_equal_groups_are_cut_exactly():
    groups = np.repeat(np.arange(40), 5)
    dataset = hold_out(toy(groups % 4 // 3, groups))
    assert counts(dataset) == [[90, 30], [30, 10], [30, 10]]
    assert dataset.notes == (
        "Each group is in only one split: 24 in train, 8 in validation, 8 in test.",
    )


@pytest.mark.parametrize("is_mixed", [False, True])
def test_uneven_groups_are_stratified_as_well_as_by_scikit_learn(is_mixed):
    ours, theirs = [], []
    for seed in range(10):
        random = np.random.RandomState(seed)
        groups = np.repeat(np.arange(40), np.ceil(random.lognormal(1.5, 1, 40)).astype(int))
        labels = random.choice(3, len(groups), p=[0.6, 0.3, 0.1]) if is_mixed else groups % 3
        held_out = hold_out(toy(labels, groups), ["validation"]).validation.labels
        folds = StratifiedGroupKFold(5).split(labels, labels, groups)
        for errors, parts in (ours, [held_out]), (theirs, [labels[fold] for _, fold in folds]):
            errors += [
                abs(np.bincount(part, minlength=3) / np.bincount(labels) - 0.2) for part in parts
            ]
    assert np.max(ours) < 0.05
    assert np.mean(ours) <= np.mean(theirs)


@pytest.mark.parametrize(
    ("labels", "sizes", "names", "expected"),
    [
        ([0, 0, 1, 1], [10] * 4, ["validation"], [[10, 10], [10, 10]]),
        ([0, 1] * 3, [10] * 6, ["validation", "test"], [[10, 10]] * 3),
        ([0, 0, 0, 1, 1], [500, 9, 8, 30, 7], ["validation"], [[500, 30], [17, 7]]),
        ([0, 1] * 5 + [2], [4] * 10 + [50], ["validation"], [[16, 16, 50], [4, 4, 0]]),
    ],
)
def test_few_groups(labels, sizes, names, expected):
    dataset = toy(np.repeat(labels, sizes), np.repeat(range(len(sizes)), sizes))
    assert counts(hold_out(dataset, names)) == expected


@pytest.mark.parametrize("groups", [[0] * 20, [0, 1] * 10, [0, 1, 0, 2] * 5])
def test_too_few_groups_are_refused(groups):
    with pytest.raises(InputError, match=r"groups? of training images.*`group_column=\"none\"`"):
        hold_out(toy([0, 1] * 10, groups), ["validation"])


def test_groups_that_share_an_image_stay_together():
    dataset = toy(np.arange(60) % 2, np.arange(60) // 2)
    rows = np.where(np.arange(60) % 4 == 2, np.arange(60) - 2, np.arange(60))
    cut = hold_out(replace(dataset, train=replace(dataset.train, rows=rows)))
    assert [len(set(split.groups // 2)) for split in cut.splits.values()] == [9, 3, 3]


def test_the_names_of_groups_do_not_change_the_cut():
    groups = np.arange(90) // 3
    first, second = (hold_out(toy(groups % 2, names)) for names in (groups, 99 - groups))
    assert fingerprint(first) == fingerprint(second)


@pytest.mark.parametrize("groups", [None, range(103)])
def test_classes_of_one_and_two_images_are_trained_on_and_named(groups):
    dataset = hold_out(toy(np.repeat(range(4), [50, 50, 2, 1]), groups), ["validation"])
    assert counts(dataset) == [[40, 40, 2, 1], [10, 10, 0, 0]]
    assert dataset.notes[-1].startswith("The validation scores leave out 2, 3, with too few")


def test_several_labels_are_each_stratified():
    labels = np.random.RandomState(0).rand(500, 5) < [0.5, 0.3, 0.1, 0.02, 0]
    labels[7, 4] = True
    dataset = hold_out(toy(labels))
    assert np.abs(counts(dataset) - np.outer([0.6, 0.2, 0.2], labels.sum(axis=0))).max() <= 2
    assert abs(len(dataset.test) - 100) <= 2
    assert subset(dataset.train, 6).labels.any(axis=0).all()


def test_a_model_with_several_labels_is_scored_by_name():
    several, one = toy([[1, 1], [0, 1]]), toy([0, 1])
    assert evaluation_split(several, ("1", "5", "0"), True).labels.tolist() == [
        [1, 0, 1],
        [1, 0, 0],
    ]
    assert evaluation_split(one, ("1", "5", "0"), True).labels.tolist() == [[0, 0, 1], [1, 0, 0]]
    with pytest.raises(InputError, match="trained to give each image one"):
        evaluation_split(several, ("0", "1"))


def test_a_group_that_was_trained_on_is_known_by_its_name_or_by_an_image():
    whole = toy(np.arange(12) % 2, [1, 1, 2, 2, 1, 1, 3, 3, 4, 4, 4, 4])
    manifest = Manifest.from_bytes(
        Manifest.of(replace(whole, train=whole.train.take(range(4)))).to_bytes()
    )
    renamed = replace(whole.train, groups=np.array([7] * 7 + [8] * 5, np.uint64))
    for split, left in (whole.train.take(range(4, 12)), range(6, 12)), (renamed, range(7, 12)):
        unseen = manifest.without_training_groups(split, manifest.without_training_images(split))
        assert numbers(unseen) == [*left]


def test_a_run_with_several_labels_and_groups_survives_a_lost_file(tmp_path):
    rows = [(f"{at:02}.png", "a;b;c" if at == 0 else "ab"[at % 2], at // 2) for at in range(30)]
    write_images(tmp_path, [file for file, *_ in rows])
    path = write_table(tmp_path, [("file", "label", "group"), *rows, ("01.png", "c", 0)])
    before = hold_out(load_dataset(path, multi_label=True))
    manifest = Manifest.of(before)
    (tmp_path / "00.png").unlink()
    after = manifest.restore(load_dataset(path, skip_unreadable=True, multi_label=True))
    assert label_names(after)[1:] == label_names(before)[1:]
    np.testing.assert_array_equal(after.test.groups, before.test.groups)
    assert manifest.changed_splits(after) == ["train"]
