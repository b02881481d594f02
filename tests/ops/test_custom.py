"""Operations of a user's own: in a batch, in a file and in a search."""

import json
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import aajax
from aajax.policy.operations import uses_magnitude
from aajax.search import Searcher
from tests.ops.samples import (
    IN_CI,
    always,
    random_choices,
    varied_images,
)

pytestmark = pytest.mark.usefixtures("quick_compilation")

KEY = jax.random.key(0)
IMAGES = varied_images(40, 6, 8, channels=4)


def add(image, amount):
    return jnp.clip(image + amount, 0, 255).astype(jnp.uint8)


ADD = aajax.Operation("Add", add, 10, 100, signed=True)


def test_it_runs_in_turn_with_the_others_and_spares_alpha(backend):
    rows = [[("Invert", 0.5, 0), (ADD, 0.5, 2)], [("Invert", 0.5, 0), ("add", 0.5, 9)]]
    policy = aajax.Policy.from_sub_policies(rows, custom=[ADD])
    choices = random_choices(policy, 40)
    row, fired, sign = (field[:, 0] for field in choices[:3])
    expected = IMAGES.astype(int)
    expected[fired[:, 0], ..., :3] = 255 - expected[fired[:, 0], ..., :3]
    expected[..., :3] += (fired[:, 1] * sign[:, 1] * np.where(row, 100, 30))[:, None, None, None]
    assert_array_equal(jax.jit(aajax.apply)(IMAGES, policy, choices), expected.clip(0, 255))


def test_a_namesake_is_not_served_from_the_cache():
    for level in (3, 4):
        flat = aajax.Operation("Flat", lambda image, _, level=level: jnp.full_like(image, level))
        assert (aajax.augment(IMAGES[..., :3], always(flat), KEY) == level).all()


def test_it_wins_over_the_built_in_operation_of_its_name(tmp_path):
    own, images = aajax.Operation("invert", add, 10, 100), IMAGES[..., :3]
    always("Invert").save(path := tmp_path / "policy.json")
    assert_array_equal(aajax.augment(images, aajax.load_policy(path), KEY), 255 - images)
    for policy in (
        aajax.load_policy(path, custom=[own]),
        aajax.Policy.from_sub_policies([[("Invert", 1.0, 0)]], operations=["Invert", own]),
    ):
        assert_array_equal(aajax.augment(images, policy, KEY), np.minimum(images, 245) + 10)
    assert aajax.load_policy("cifar10", custom=[own]).sub_policies[0][0][0] is own
    assert uses_magnitude(own)


def test_a_file_that_needs_it_does_not_load_with_the_built_in_operation(tmp_path):
    own = aajax.Operation("Invert", add)
    always(own).save(path := tmp_path / "policy.json")
    assert aajax.load_policy(path, custom=[own]) == always(own)
    with pytest.raises(ValueError, match=r"'Invert' in this file is a user's own.*custom="):
        aajax.load_policy(path)


def test_it_shares_no_compilation_with_the_built_in_operation_of_its_name():
    own, built_in = always(aajax.Operation("Invert", add, 10, 100)), always("Invert")
    assert own != built_in
    step, images = jax.jit(aajax.apply), IMAGES[..., :3]
    choices = random_choices(own, len(images))
    assert_array_equal(step(images, built_in, choices), 255 - images)
    assert_array_equal(step(images, own, choices), np.minimum(images, 245) + 10)


def test_a_file_holds_the_name_and_loading_needs_the_operation(tmp_path):
    policy = aajax.Policy.from_sub_policies([[(ADD, 0.5, 2), ("Invert", 1.0, 0)]])
    policy.save(path := tmp_path / "policy.json")
    assert json.loads(path.read_text())["sub_policies"][0][0] == ["Add", 0.5, 2]
    assert aajax.load_policy(path, custom=[ADD]) == policy == pickle.loads(pickle.dumps(policy))
    assert aajax.load_policy(path, "wide", custom=[ADD]).operations[1].high == 100
    assert policy.without("add") == always("Invert")
    with pytest.raises(ValueError, match=r"\[0\]\[0\]: unknown operation 'Add'.*custom="):
        aajax.load_policy(path)


@pytest.mark.parametrize("strategy", [pytest.param("ppo", marks=IN_CI), "evolution"])
def test_a_search_learns_to_use_it(strategy):
    def uses(policy):
        return np.mean([name is ADD for row in policy.sub_policies for name, _, _ in row])

    searcher = Searcher(strategy, operations=["Rotate", ADD, "Invert", "Color"])
    assert uses(searcher.run(uses, samples=160)) > 0.65


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda: aajax.Operation("identity", add), ValueError, "another name"),
        (lambda: aajax.Operation("<b>", add), ValueError, "one word"),
        (lambda: aajax.Operation("Add", 3), TypeError, "a name and a function"),
        (lambda: aajax.Operation("Add", add, 0, np.inf), ValueError, "finite"),
        (lambda: aajax.load_policy("x.json", custom=[add]), TypeError, "aajax.Operation"),
        (lambda: Searcher(operations=[ADD, aajax.Operation("Add", add)]), ValueError, "rename"),
        (
            lambda: aajax.augment(IMAGES, always(aajax.Operation("Add", jnp.add)), KEY),
            TypeError,
            r"Add must return a uint8 image of shape \(6, 8, 3\), got float32",
        ),
    ],
)
def test_mistakes_are_named(build, error, message):
    with pytest.raises(error, match=message):
        build()
