"""Any policy file gives a policy, or one short message."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import aajax
from aajax.errors import InputError
from aajax.policy.file import policy_bytes
from aajax.policy.operations import NEW_IN_FORMAT_3, REGISTRY
from aajax.policy.scales import SCALES

GOOD = policy_bytes(aajax.randaugment())
more_examples = settings(max_examples=2 * settings().max_examples)

scalars = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.floats(),
    st.text(st.characters()),
    st.sampled_from([10**400, "x" * 10**4, "\n" * 500, "\ud800", "Rotate", "paper"]),
)
anything = st.recursive(
    scalars,
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=12,
)
entries = st.tuples(st.sampled_from(list(REGISTRY)), st.floats(0, 1), st.integers(0, 9)).map(list)
documents = st.fixed_dictionaries(
    {
        "format": st.integers(1, 3),
        "scale": st.sampled_from(list(SCALES)),
        "sub_policies": st.lists(st.lists(entries, min_size=1, max_size=3), min_size=1, max_size=3),
        "bins": st.integers(10, 256),
        "draws": st.integers(1, 40),
        "custom": st.builds(list),
    }
)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzzing") / "policy.json"


def assert_loads_or_is_refused(path, content):
    path.write_bytes(content)
    try:
        policy = aajax.load_policy(path)
    except InputError as error:
        message = str(error)
    else:
        policy.save(path)
        assert aajax.load_policy(path) == policy
        return
    assert message.startswith(f"{path}: ")
    assert message.isprintable()
    assert len(message) < len(str(path)) + 400


def places_in(value):
    """Every (container, key) in a JSON value."""
    if isinstance(value, dict | list):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places_in(value[key])


@more_examples
@given(documents, anything, st.sampled_from(["replace", "wrap", "delete"]), st.data())
def test_one_wrong_value_anywhere(path, document, value, change, data):
    container, key = data.draw(st.sampled_from(list(places_in(document))))
    if change == "delete":
        del container[key]
    else:
        container[key] = value if change == "replace" else [container[key]]
    assert_loads_or_is_refused(path, json.dumps(document).encode())


@more_examples
@given(st.integers(0, len(GOOD)), st.integers(0, 20), st.binary(max_size=8), st.integers(1, 5000))
def test_damaged_bytes(path, start, length, inserted, repeats):
    for middle in (inserted, inserted * repeats):
        assert_loads_or_is_refused(path, GOOD[:start] + middle + GOOD[start + length :])


@given(
    st.lists(entries, min_size=1, max_size=4), st.sets(st.sampled_from(["Rotate", "Gamma", "Hue"]))
)
def test_a_file_has_the_oldest_format_that_keeps_whose_each_operation_is(path, row, own):
    custom = [aajax.Operation(name, lambda image, _: image) for name in own]
    policy = aajax.Policy.from_sub_policies([row], custom=custom)
    policy.save(path)
    names = {name for name, _, _ in row}
    is_new = (names - own).intersection(NEW_IN_FORMAT_3)
    assert json.loads(path.read_text())["format"] == (3 if is_new else 1)
    assert aajax.load_policy(path, custom=custom) == policy
    if names & own:
        with pytest.raises(InputError, match="custom="):
            aajax.load_policy(path)


@more_examples
@given(anything)
def test_any_json(path, value):
    assert_loads_or_is_refused(path, json.dumps(value).encode())
