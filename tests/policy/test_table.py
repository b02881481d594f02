import copy
from dataclasses import FrozenInstanceError

import jax
import pytest
from hypothesis import given
from hypothesis import strategies as st

from aajax import Policy
from aajax.policy.operations import REGISTRY

ROWS = [[("Rotate", 0.7, 2), ("Invert", 0.1, 7)], [("SamplePairing", 1.0, 9)]]
POLICY = Policy.from_sub_policies(ROWS)

entries = st.tuples(st.sampled_from(list(REGISTRY)), st.floats(0, 1), st.integers(0, 9))
tables = st.lists(st.lists(entries, min_size=1, max_size=4), min_size=1, max_size=6)


@given(tables)
def test_sub_policies_come_back_as_given(rows):
    assert Policy.from_sub_policies(rows).sub_policies == rows


def test_a_policy_survives_jit_and_copying():
    assert jax.jit(lambda policy: policy)(POLICY).sub_policies == ROWS
    assert {POLICY: "found"}[copy.deepcopy(POLICY)] == "found"
    assert Policy.from_sub_policies(ROWS, "authors") != POLICY


def test_a_policy_is_immutable():
    with pytest.raises(FrozenInstanceError):
        POLICY.scale = "authors"
    with pytest.raises(ValueError, match="read-only"):
        POLICY.magnitudes[0, 0] = 5


def test_operations_are_those_used_unless_widened():
    assert POLICY.operations == ("Rotate", "Invert", "SamplePairing")
    one = Policy.from_sub_policies([[("Rotate", 1, 1)]], operations=["Invert", "Rotate"])
    other = Policy.from_sub_policies([[("Invert", 1, 1)]], operations=["Rotate", "Invert"])
    assert jax.tree.structure(one) == jax.tree.structure(other)


def test_without_keeps_every_sub_policy_its_turn():
    rest = POLICY.without("SamplePairing", "rotate")
    assert rest.sub_policies == [[("Invert", 0.1, 7)], [("Identity", 1.0, 0)]]
    assert rest.operations == ("Invert", "Identity")


@pytest.mark.parametrize(
    ("rows", "options", "error", "message"),
    [
        ([], {}, ValueError, "sub_policies is empty"),
        ([[]], {}, ValueError, r"sub_policies\[0\] is empty"),
        ([("Rotate", 0.7, 2)], {}, TypeError, "list of lists"),
        ([[("Rotate", 0.7)]], {}, TypeError, r"got \('Rotate', 0.7\)"),
        ([*ROWS, [("Colour", 1, 1)]], {}, ValueError, r"\[2\]\[0\].*'Colour'; did you mean Color"),
        ([[("Blur", 1, 1)]], {}, ValueError, "one of ShearX"),
        ([[("Rotate", 2, 0.7)]], {}, ValueError, "probability.*0 to 1, got 2"),
        ([[("Rotate", float("nan"), 1)]], {}, ValueError, "got nan"),
        ([[("Rotate", "0.7", 1)]], {}, TypeError, "number from 0 to 1, got '0.7'"),
        ([[("Rotate", 1, 10)]], {}, ValueError, "0 to 9, got 10"),
        ([[("Rotate", 1, 2.5)]], {}, ValueError, "whole number.*2.5"),
        (ROWS, {"scale": "keras"}, ValueError, "'keras'.*paper, authors"),
        (ROWS, {"bins": 1}, ValueError, "bins.*got 1"),
        (ROWS, {"draws": 51}, ValueError, "limit of 100"),
        (ROWS, {"operations": ["Rotate"]}, ValueError, "Invert, SamplePairing"),
        (ROWS, {"operations": "Rotate"}, TypeError, "list of names"),
    ],
)
def test_wrong_tables_are_refused(rows, options, error, message):
    with pytest.raises(error, match=message):
        Policy.from_sub_policies(rows, **options)


def test_a_policy_keeps_every_digit_as_a_pytree():
    policy = Policy.from_sub_policies([[("Invert", 1 / 3, 0)]])
    assert jax.tree.map(lambda leaf: leaf, policy).sub_policies == [[("Invert", 1 / 3, 0)]]
