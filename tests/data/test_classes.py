"""Matching the classes of a dataset to those of a model."""

from dataclasses import replace

import numpy as np
import pytest

from aajax.data.classes import evaluation_split
from aajax.data.dataset import Dataset, Split
from aajax.data.splits.manifest import Manifest
from aajax.errors import InputError

CIFAR_10 = "airplane automobile bird cat deer dog frog horse ship truck"


def labels_for(model, names, **source):
    """`source` describes the data that the model was trained on."""
    test = Split.from_arrays(np.zeros((3, 2, 2, 1), np.uint8), [0, 1, 1])
    dataset = Dataset.of("other", names, 1, (2, 2), {"test": test})
    own = replace(
        Dataset.of("own", model.split(), 1, (2, 2), {"train": test, "test": test}), **source
    )
    manifest = Manifest.from_bytes(Manifest.of(own).to_bytes())
    return evaluation_split(dataset, model.split(), trained_on=manifest).labels.tolist()


def test_numbers_are_not_matched_to_the_names_of_a_table_in_any_order():
    with pytest.raises(InputError, match="give the labels as names"):
        labels_for("light dark", ("0", "1"), spare_columns=())


@pytest.mark.parametrize("model", ["dark light", "ant cat dog"])
def test_numbers_are_not_matched_to_names_that_aajax_may_have_sorted(model):
    with pytest.raises(InputError, match="give the labels as names"):
        labels_for(model, ("0", "1"))


@pytest.mark.parametrize(
    ("model", "official"), [("rock paper scissors", False), (CIFAR_10, False), ("a b c", True)]
)
def test_numbers_are_positions_among_names_in_their_sources_order(model, official):
    assert labels_for(model, ("0", "2"), official=official) == [0, 2, 2]
