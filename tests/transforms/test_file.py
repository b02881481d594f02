"""A recipe's file: saving, loading, editing it by hand, and what is refused."""

import inspect
import json
import pickle
import re
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import aajax
from aajax import transforms as T
from aajax.errors import InputError
from aajax.transforms.calls import MAKERS, defaults_of
from aajax.transforms.entries import MAX_DEPTH, MAX_PARTS
from aajax.transforms.file import from_json, to_json
from tests.cli.commands import ROOT, no_room_past
from tests.transforms.recipes import comparable, made_with_defaults
from tests.transforms.samples import KEY, POLICY, assert_same, noise

FIXTURE = ROOT / "tests/fixtures/recipe_format_1.json"
STORED = T.chain(
    T.random_resized_crop((10, 12), scale=(0.5, 1.0)),
    T.choice(T.flip(vertical=True), T.chain(), weights=[3, 1]),
    T.policy(POLICY, fill=np.uint8([1, 2, 3])),
    T.normalize((0.5, 0.4, 0.3), 0.25, dtype=jnp.bfloat16),
    ignore_label=9,
)
FLIP = {"name": "flip"}


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def chain_of(*entries):
    return {"name": "chain", "transforms": list(entries)}


def loaded(entry):
    Path("recipe.json").write_text(json.dumps({"format": 1, "recipe": entry}))
    return T.load("recipe.json")


def refused(message):
    return pytest.raises(InputError, match=re.escape(message))


@pytest.mark.integration
def test_a_stored_file_gives_the_pixels_of_its_recipe_also_after_pickling():
    recipe = pickle.loads(pickle.dumps(T.load(FIXTURE)))
    np.testing.assert_array_equal(recipe(noise(), KEY), STORED(noise(), KEY))
    assert to_json(recipe) == to_json(STORED)


def test_a_file_has_a_line_for_each_transform_and_every_default():
    STORED.save("recipe.json")
    assert Path("recipe.json").read_text() == FIXTURE.read_text()
    assert to_json(STORED) == json.loads(FIXTURE.read_text())


def test_a_file_can_name_every_public_transform():
    public = {name for name in T.__all__ if inspect.isfunction(getattr(T, name))}
    assert public - {"load"} <= MAKERS.keys()


@pytest.mark.parametrize("name", MAKERS)
def test_every_transform_is_loaded_as_it_was(name):
    (recipe := made_with_defaults(name, bands=3, keypoint_pairs=[(0, 1)])).save("recipe.json")
    assert comparable(T.load("recipe.json")) == comparable(recipe)
    assert to_json(recipe)["recipe"].keys() >= defaults_of(name).keys()


def test_a_policy_is_stored_whole_and_not_as_its_path():
    aajax.load_policy("rand-m9-mstd0.5-inc1").save("policy.json")
    recipe = T.policy(Path("policy.json"))
    Path("policy.json").unlink()
    recipe.save("recipe.json")
    assert T.load("recipe.json").policy == aajax.load_policy("rand-m9-mstd0.5-inc1")


def test_an_edited_file_may_leave_out_defaults_and_name_a_policy():
    recipe = loaded(chain_of(FLIP, {"name": "policy", "policy": "SVHN"}))
    assert comparable(recipe) == comparable(T.chain(T.flip(), T.policy("svhn")))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_from_windows(encoding):
    Path("recipe.json").write_bytes(FIXTURE.read_text().replace("\n", "\r\n").encode(encoding))
    assert to_json(T.load("recipe.json")) == to_json(STORED)


def test_own_operations_are_given_when_loading():
    own = aajax.Operation("Rotate", lambda image, _: image)
    policy = aajax.Policy.from_sub_policies([[(own, 1, 0)]])
    T.chain(T.policy(policy)).save("recipe.json")
    assert T.load("recipe.json", custom=[own]).parts[0].policy == policy
    with refused("recipe.transforms[0] (policy): 'Rotate' in this file is a user's own"):
        T.load("recipe.json")
    with refused("another has the built-in one of that name"):
        T.chain(T.policy(policy), T.policy("imagenet")).save("both.json")


ENTRIES = {
    "recipe.transforms[1]: unknown transform 'Filp'; did you mean flip?": chain_of(
        FLIP, {"name": "Filp"}
    ),
    "unknown transform 'os.system'; use one of": {"name": "os.system"},
    "unknown transform 'load'": {"name": "load", "path": "recipe.json"},
    "recipe (flip): unknown argument 'probabilty'; did you mean probability?": FLIP
    | {"probabilty": 1},
    "recipe.transforms[0].transforms[0] (flip): `probability` must be a number from 0 to 1": (
        chain_of(chain_of(FLIP | {"probability": 50}))
    ),
    "`vertical` must be true or false, got 'false'": FLIP | {"vertical": "false"},
    "`value_range` must be two numbers": FLIP | {"value_range": 255},
    "`keypoint_pairs` must be a list of pairs": FLIP | {"keypoint_pairs": [1, 2]},
    "`fill` must be a whole number from 0 to 255": {"name": "pad_and_crop", "fill": "gray"},
    "`dtype` must be float16": {"name": "normalize", "mean": 0, "std": 1, "dtype": "(,)f4"},
    "`size` must be a number, text or a list": {"name": "resize", "size": {"height": 3}},
    "`mean` must be a number, text or a list": {"name": "normalize", "mean": [], "std": 1},
    "recipe (resize): the argument 'size' is missing": {"name": "resize"},
    "the argument 'transforms' is missing": {"name": "chain"},
    "`transforms` must be a list of transforms": {"name": "chain", "transforms": FLIP},
    'expected a transform, such as {"name": "flip"}; got \'flip\'': chain_of("flip"),
    "`policy` must be the content of a policy file": {"name": "policy", "policy": str(FIXTURE)},
    "(policy): sub_policies[0][0]: unknown operation 'Rotat'": {
        "name": "policy",
        "policy": {"format": 1, "scale": "paper", "sub_policies": [[["Rotat", 1, 1]]]},
    },
}


@pytest.mark.parametrize("message", ENTRIES)
def test_a_mistake_is_refused_with_its_file_and_place(message):
    with refused(message) as caught:
        loaded(ENTRIES[message])
    assert str(caught.value).startswith("recipe.json: recipe")


TEXTS = {
    "not valid JSON: Expecting": '{"format": 1,}',
    "the key 'format' appears twice": '{"format": 1, "format": 1}',
    "a newer format needs a newer aajax": '{"format": 2, "recipe": 0, "more": 0}',
    "the key 'format' is missing": '{"recipe": {"name": "flip"}}',
    "unknown key 'recipes'": '{"format": 1, "recipes": []}',
    "expected a JSON object with the keys format and recipe": "[]",
    "this is a policy, not a recipe": (FIXTURE.parent / "policy_format_1.json").read_text(),
    "it is nested too deeply": "[" * 10**5,
    "a recipe file can have at most 4,194,304 bytes": " " * (2**22 + 1),
    f"at most {MAX_PARTS} transforms": json.dumps(
        {"format": 1, "recipe": chain_of(*[FLIP] * 10**5)}
    ),
    f"nested at most {MAX_DEPTH} deep": '{"format": 1, "recipe": '
    + '{"name": "chain", "transforms": [' * 200
    + "]}" * 200
    + "}",
}


@pytest.mark.parametrize("message", TEXTS)
def test_a_file_is_refused_quickly(message):
    Path("recipe.json").write_text(TEXTS[message])
    started = time.process_time()
    with refused(message) as caught:
        T.load("recipe.json")
    assert str(caught.value).startswith("recipe.json: ")
    assert time.process_time() - started < 2


def test_a_missing_file():
    with refused("cannot read the recipe 'absent.json': No such file"):
        T.load("absent.json")


def test_a_recipe_is_not_taken_for_a_policy():
    with refused(f"{FIXTURE}: this is a recipe of transforms, and a policy is needed"):
        aajax.load_policy(FIXTURE)


def test_what_cannot_be_saved_leaves_the_old_file():
    def sharpen(batch, key):
        return batch

    def save_traced(strength):
        T.chain(T.policy(POLICY, strength=strength)).save("recipe.json")

    STORED.save("recipe.json")
    with refused("recipe.transforms[1]: sharpen is your own code"):
        T.chain(T.flip(), sharpen).save("recipe.json")
    with refused("recipe.transforms[0] (policy): `strength` is traced"):
        jax.eval_shape(save_traced, 0.5)
    with refused("`policy` is traced"):
        jax.eval_shape(lambda policy: T.policy(policy).save("recipe.json"), POLICY)
    with refused(f"at most {MAX_PARTS} transforms"):
        T.chain(*[T.flip()] * MAX_PARTS).save("recipe.json")
    with no_room_past(20), pytest.raises(OSError, match="too large"):
        T.flip().save("recipe.json")
    assert [path.read_text() for path in Path().iterdir()] == [FIXTURE.read_text()]


def test_reading_a_dict_does_not_change_it():
    fields = to_json(STORED)
    assert comparable(from_json(fields)) == comparable(STORED)
    assert fields == to_json(STORED)


def test_a_recipe_prints_as_its_calls():
    recipe = T.chain(STORED, T.erase(0.25), T.policy("svhn"), noise)
    assert str(recipe) == repr(recipe)
    assert repr(recipe).splitlines() == [
        "T.chain(",
        "    T.chain(",
        "        T.random_resized_crop((10, 12), scale=(0.5, 1)),",
        "        T.choice(",
        "            T.flip(vertical=True),",
        "            T.chain(),",
        "            weights=(3, 1),",
        "        ),",
        "        T.policy(<2 sub-policies on the paper scale>, fill=(1, 2, 3)),",
        "        T.normalize((0.5, 0.4, 0.3), 0.25, dtype='bfloat16'),",
        "        ignore_label=9,",
        "    ),",
        "    T.erase(),",
        "    T.policy('svhn'),",
        "    <noise>,",
        ")",
    ]
    assert repr(T.load(FIXTURE)) == repr(STORED)


def test_a_numpy_generator_serves_as_the_key():
    recipe, batch, generator = T.flip(), {"image": noise()}, np.random.default_rng(0)
    first, second = recipe(batch, generator), recipe(batch, generator)
    assert_same(recipe(batch, np.random.default_rng(0)), first)
    assert not np.array_equal(first["image"], second["image"])
    drawn = recipe.draw(np.random.default_rng(0), batch["image"].shape)
    assert_same(recipe.apply(batch, drawn), first)
    with pytest.raises(TypeError, match="under jit, a NumPy Generator"):
        jax.eval_shape(lambda batch: recipe(batch, generator), batch)
