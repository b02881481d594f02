"""Any recipe survives its file, and any file gives a recipe or one short message."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from aajax import transforms as T
from aajax.errors import InputError
from aajax.transforms.calls import MAKERS
from aajax.transforms.file import recipe_bytes, to_json
from tests.policy.test_fuzzing import anything, places_in
from tests.transforms.recipes import comparable, made_with_defaults

GOOD = recipe_bytes(T.chain(*map(made_with_defaults, MAKERS)))
more_examples = settings(max_examples=2 * settings().max_examples)

chances = st.floats(0, 1)
single = st.one_of(
    st.sampled_from(sorted(MAKERS)).map(made_with_defaults),
    st.builds(T.flip, chances, vertical=st.booleans()),
    st.builds(T.erase, chances, scale=st.tuples(chances, chances).map(sorted)),
    st.builds(T.resize, st.integers(1, 99) | st.tuples(st.integers(1, 99), st.integers(1, 99))),
    st.builds(T.pad_and_crop, fill=st.lists(st.integers(0, 255), min_size=3, max_size=3)),
    st.builds(T.normalize, chances, st.floats(0.1, 1), value_range=st.just((-1, 1.5))),
)


def joined(parts):
    lists = st.lists(parts, min_size=1, max_size=3)
    weighted = lists.map(lambda each: T.choice(*each, weights=list(range(1, len(each) + 1))))
    return lists.map(lambda each: T.chain(*each)) | weighted


recipes = st.recursive(single, joined, max_leaves=6)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzzing") / "recipe.json"


def assert_loads_or_is_refused(path, content):
    path.write_bytes(content)
    try:
        recipe = T.load(path)
    except InputError as error:
        message = str(error)
    else:
        recipe.save(path)
        assert recipe_bytes(T.load(path)) == path.read_bytes()
        return
    assert message.startswith(f"{path}: ")
    assert message.isprintable()
    assert len(message) < len(str(path)) + 700


@more_examples
@given(recipes)
def test_a_recipe_is_loaded_as_it_was_saved(path, recipe):
    recipe.save(path)
    assert comparable(T.load(path)) == comparable(recipe)
    assert json.loads(path.read_text()) == to_json(recipe)


@more_examples
@given(recipes, anything, st.sampled_from(["replace", "wrap", "delete"]), st.data())
def test_one_wrong_value_anywhere(path, recipe, value, change, data):
    document = to_json(recipe)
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


@more_examples
@given(anything)
def test_any_json(path, value):
    for document in (value, {"format": 1, "recipe": value}):
        assert_loads_or_is_refused(path, json.dumps(document).encode())
