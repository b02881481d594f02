"""Workdirs of aajax 0.1.0 resume on ordinary data, and not on data that is now read differently."""

import json
from pathlib import Path

import pytest

from aajax.data.load import load_dataset
from aajax.data.splits.cuts import hold_out
from tests.data.released import CHANGED, ORDINARY, REAL, summary

RELEASED = json.loads(Path(__file__).with_name("released.json").read_text())


@pytest.mark.parametrize("name", ORDINARY)
def test_ordinary_data_is_read_as_it_was(tmp_path, name):
    data = ORDINARY[name](tmp_path)
    assert summary(data) == RELEASED[name]
    assert hold_out(load_dataset(data)).notes == ()


@pytest.mark.parametrize("name", REAL)
def test_real_data_is_read_as_it_was(real_data, name):
    assert summary(real_data / name, 16) == RELEASED[name]


@pytest.mark.parametrize("name", CHANGED)
def test_data_that_is_read_differently_has_new_fingerprints(tmp_path, name):
    found = summary(CHANGED[name](tmp_path))
    assert found["train"] != RELEASED[name]["train"]
    assert found["search"] != RELEASED[name]["search"]
