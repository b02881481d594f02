"""Operations of a user's own: in a batch, in a file and in a search."""

import json
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import aajax
from aajax.search import Searcher
from tests.ops.samples import always, varied_images

KEY = jax.random.key(0)
IMAGES = varied_images(40, 6, 8, channels=4)


def add(image, amount):
    return jnp.clip(image + amount, 0, 255).astype(jnp.uint8)


ADD = aajax.Operation("Add", add, 10, 100, signed=True)


def test_it_runs_in_turn_with_the_others_and_spares_alpha(lowering):
    rows = [[("Invert", 0.5, 0), (ADD, 0.5, 2)], [("Invert", 0.5, 0), ("add", 0.5, 9)]]
    policy = aajax.Policy.from_sub_policies(rows, custom=[ADD])
    row, fired, sign, *_ = (np.asarray(field)[:, 0] for field in aajax.draw(policy, KEY, 40))
    expected = IMAGES.astype(int)
    expected[fired[:, 0], ..., :3] = 255 - expected[fired[:, 0], ..., :3]
    expected[..., :3] += (fired[:, 1] * sign[:, 1] * np.where(row, 100, 30))[:, None, None, None]
    assert_array_equal(jax.jit(aajax.augment)(IMAGES, policy, KEY), expected.clip(0, 255))


def test_a_namesake_is_not_served_from_the_cache():
    for level in (3, 4):
        flat = aajax.Operation("Flat", lambda image, _, level=level: jnp.full_like(image, level))
        assert (aajax.augment(IMAGES[..., :3], always(flat), KEY) == level).all()


def test_a_file_holds_the_name_and_loading_needs_the_operation(tmp_path):
    policy = aajax.Policy.from_sub_policies([[(ADD, 0.5, 2), ("Invert", 1.0, 0)]])
    policy.save(path := tmp_path / "policy.json")
    assert json.loads(path.read_text())["sub_policies"][0][0] == ["Add", 0.5, 2]
    assert aajax.load_policy(path, custom=[ADD]) == policy == pickle.loads(pickle.dumps(policy))
    assert aajax.load_policy(path, "wide", custom=[ADD]).operations[1].high == 100
    assert policy.without("add") == always("Invert")
    with pytest.raises(ValueError, match=r"\[0\]\[0\]: unknown operation 'Add'.*custom="):
        aajax.load_policy(path)


@pytest.mark.parametrize("strategy", ["ppo", "evolution"])
def test_a_search_learns_to_use_it(strategy):
    def uses(policy):
        return np.mean([name is ADD for row in policy.sub_policies for name, _, _ in row])

    searcher = Searcher(strategy, operations=["Rotate", ADD, "Invert", "Color"])
    assert uses(searcher.run(uses, samples=160)) > 0.65


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda: aajax.Operation("rotate", add), ValueError, "another name"),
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
