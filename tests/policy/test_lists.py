"""Other libraries' lists of triples. The expected values follow each library's own formulas."""

import json
import math
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

import aajax
from aajax.cli.main import main
from aajax.errors import InputError
from aajax.policy.operations import REGISTRY, physical_value
from aajax.policy.published import EFFICIENTNET
from tests.cli.commands import refusal
from tests.pillow_reference import TORCHVISION
from tests.policy.test_fuzzing import anything, assert_loads_or_is_refused, places_in

WARPS = {"ShearX": 0.3, "ShearY": 0.3, "TranslateX": 0.45 * 32, "TranslateY": 0.45 * 32}
# Fast AutoAugment's ranges in an image of 32 pixels, over which a level goes from 0 to 1.
FAST = {name: (-end, end) for name, end in (WARPS | {"Rotate": 30}).items()}
FAST |= dict.fromkeys(("Contrast", "Color", "Brightness", "Sharpness"), (0.1, 1.9))
FAST |= {"Solarize": (0, 256), "Posterize": (4, 8), "Posterize2": (0, 4), "Cutout": (0, 6.4)}
IN_PIXELS = {"TranslateXAbs": (0, 10), "TranslateYAbs": (0, 10), "CutoutAbs": (0, 20)}
SOURCES = ["authors", "efficientnet", "torchvision", "paper", "fast_autoaugment"]


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("lists") / "list.json"


def load(path, rows, scale=None, **options):
    path.write_text(json.dumps(rows))
    return aajax.load_policy(path, scale, **options)


def value_of(policy, side=32):
    (((name, _, magnitude),),) = policy.sub_policies
    size = {"scale": policy.scale, "bins": policy.bins, "height": side, "width": side}
    return physical_value(REGISTRY[name], magnitude, 1, **size)


@pytest.mark.parametrize("name", ["cifar10", "svhn", "imagenet"])
def test_torchvisions_tables_need_no_scale(name, path):
    rows = TORCHVISION["policies"][name]
    policy = load(path, rows)
    assert (policy.scale, policy.bins) == ("torchvision", 10)
    assert policy.sub_policies == [[(op, p, m or 0) for op, p, m in row] for row in rows]


def test_the_authors_table_with_either_librarys_names(path):
    rows = aajax.load_policy("cifar10").sub_policies
    assert load(path, rows, "authors") == aajax.load_policy("cifar10")
    renamed = re.sub("(Translate.)", r"\1Abs", json.dumps(rows)).replace("Posterize", "Posterize2")
    assert load(path, json.loads(renamed), "authors") == aajax.load_policy("cifar10")
    flips = load(path, [[("FlipLR", 0.5, 0), ("FlipUD", 0.25, 3)]], "authors")
    assert flips.sub_policies == [[("FlipX", 0.5, 0), ("FlipY", 0.25, 3)]]


@pytest.mark.parametrize("level", range(11))
def test_efficientnets_values(level, path):
    share = level / 10
    expected = {"Rotate": share * 30, "ShearX": share * 0.3, "TranslateY": share * 250}
    expected |= {"Posterize": int(share * 4), "Solarize": int(share * 256)}
    expected |= {"SolarizeAdd": int(share * 110), "Color": share * 1.8 + 0.1}
    for name, value in expected.items():
        policy = load(path, [[(name, 1, level)]], "efficientnet")
        assert value_of(policy, 224) == value_of(policy, 380) == pytest.approx(value), name


def test_efficientnets_table(path):
    assert load(path, EFFICIENTNET, "efficientnet").sub_policies == EFFICIENTNET


@given(st.sampled_from([*FAST, *IN_PIXELS]), st.floats(0, 1), st.booleans())
def test_fast_autoaugments_values(path, name, level, is_small):
    low, high = (FAST | IN_PIXELS)[name]
    scale = "fast_autoaugment_32" if is_small or name in IN_PIXELS else "fast_autoaugment"
    ours = value_of(load(path, [[(name, 0.5, level)]], scale))
    theirs = abs(level * (high - low) + low)  # it draws a sign too
    if name.startswith("Posterize"):
        assert ours == int(theirs)
    elif name == "Solarize":
        assert ours == math.ceil(theirs)  # the first level that is inverted
    elif name.startswith("Cutout"):
        assert abs(ours - theirs) < 1
    else:
        assert abs(ours - theirs) < high / 340


def test_fractions_mean_fast_autoaugment_and_the_result_can_be_saved(path):
    policy = load(path, [[("Rotate", 0.68, 0.25), ("Equalize", 0.38, 0.88)]])
    assert policy.scale == "fast_autoaugment"
    assert policy.sub_policies[0][0] == ("Rotate", 0.68, 128)
    policy.save(path)
    assert aajax.load_policy(path) == policy


@pytest.mark.parametrize(
    "rows",
    [
        [[("Rotate", 0.7, 2), ("Invert", 0.1, 7)]],
        [[("Rotate", 0.7, 1.0), ("Invert", 0.1, 0.0)]],
        [[("Rotate", 0.7, 0.5), ("Color", 0.1, 7)]],
        [[("Rotate", 0.7, 2), ("Invert", 0.1, None), ("Equalize", 0.1, 4)]],
        [[("rotate", 0.7, 2), ("invert", 0.1, None)]],
        [[("SolarizeAdd", 0.7, 10)]],
    ],
)
def test_any_other_list_needs_a_scale(rows, path):
    with pytest.raises(InputError, match=r"does not say what its magnitudes mean\. Give `scale`"):
        load(path, rows)


def test_the_commands_say_how_to_go_on_and_that_works(path, capsys):
    path.write_text(rows := '[[["Rotate", 0.7, 2]]]')
    message = refusal(["show", str(path)], capsys)
    assert "Give --scale" in message
    assert main(["show", str(path), "--scale=authors"]) == 0
    assert "±6.0°" in capsys.readouterr().out
    path.write_text(re.search("{.*}", message)[0].replace("THE_LIST", rows))
    assert aajax.load_policy(path).scale == "authors"
    assert aajax.load_policy(path, "efficientnet").bins == 11


@pytest.mark.parametrize(
    ("entry", "scale", "message"),
    [
        (("CropBilinear", 1, 3), "authors", "CropBilinear is not one of aajax's operations"),
        (("Rotate", 1, 10), "authors", "whole number from 0 to 9, got 10"),
        (("Rotate", 1, 0.5), "torchvision", "whole number from 0 to 9, got 0.5"),
        (("Rotate", 1, None), "torchvision", "got None"),
        (("Rotate", 1, True), "paper", "got True"),
        (("Rotate", 1, 2), "fast_autoaugment", "a number from 0 to 1, got 2"),
        (("Cutout", 1, 2), "torchvision", "no operation 'Cutout'"),
        (("Cutout", 1, 2), "efficientnet", "Cutout is in pixels"),
        (("CutoutAbs", 1, 0.5), None, "CutoutAbs is in pixels.*fast_autoaugment_32"),
        (("TranslateXAbs", 1, 0.5), "fast_autoaugment", "TranslateXAbs is in pixels"),
        (("Rotate", 70, 2), "authors", "probability must be a number from 0 to 1"),
    ],
)
def test_what_cannot_be_represented_is_refused_by_name(entry, scale, message, path):
    with pytest.raises(InputError, match=rf"list.json: sub_policies\[0\]\[0\]: .*{message}"):
        load(path, [[entry]], scale)


@pytest.mark.parametrize(
    ("document", "scale", "message"),
    [
        ([("Rotate", 1, 2)], "authors", "must be a list of triples"),
        ([[("Rotate", 1, 2)]], "wide", "cannot be read on the scale 'wide'"),
        ({"triples": [[("Rotate", 1, 2)]]}, None, 'exactly one other key, "scale"'),
        ({"scale": "authors", "triples": {}}, None, '"triples" must be a list'),
    ],
)
def test_a_wrong_form_is_named(document, scale, message, path):
    with pytest.raises(InputError, match=message):
        load(path, document, scale)


def test_an_operation_of_ones_own_can_supply_a_missing_one(path):
    blur = aajax.Operation("Blur", lambda image, _: image)
    policy = load(path, [[("Blur", 0.5, 3)]], "authors", custom=[blur])
    assert (policy.custom, policy.sub_policies) == ((blur,), [[("Blur", 0.5, 3)]])


names = st.sampled_from([*REGISTRY, *FAST, *IN_PIXELS, "FlipLR", "Smooth"])
magnitudes = st.sampled_from([st.integers(0, 10), st.floats(0, 1), st.none() | st.integers(0, 9)])
tables = magnitudes.flatmap(
    lambda magnitude: st.lists(
        st.lists(st.tuples(names, st.floats(0, 1), magnitude).map(list), min_size=1, max_size=2),
        min_size=1,
        max_size=2,
    )
)


@given(tables, st.sampled_from([None, *SOURCES]))
def test_any_table_loads_or_is_refused(path, rows, scale):
    assert_loads_or_is_refused(path, json.dumps({"scale": scale, "triples": rows}).encode())


@given(tables, st.sampled_from([None, *SOURCES]), anything, st.data())
def test_one_wrong_value_anywhere(path, rows, scale, value, data):
    document = rows if scale is None else {"scale": scale, "triples": rows}
    container, key = data.draw(st.sampled_from(list(places_in(document))))
    container[key] = value
    assert_loads_or_is_refused(path, json.dumps(document).encode())


@given(st.lists(st.tuples(names, st.floats(0, 1), st.integers(0, 10)), min_size=1, max_size=4))
def test_whole_numbers_are_never_given_a_scale(path, row):
    with pytest.raises(InputError, match="Give `scale`"):
        load(path, [row])
