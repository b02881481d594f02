import json
from dataclasses import replace
from pathlib import Path

import jax
import pytest

import aajax
from aajax.policy.file import policy_bytes
from aajax.policy.operations import NEW_IN_FORMAT_3

FIXTURE = Path(__file__).parents[1] / "fixtures/policy_format_1.json"
GOOD = '{"format": 1, "scale": "paper",\n"sub_policies": [[["Rotate", 0.7, 2]]]}'


def test_format_1_still_opens():
    policy = aajax.load_policy(FIXTURE)
    assert policy.sub_policies == [[("Rotate", 0.7, 2), ("Invert", 0.1, 7)], [("Identity", 1, 0)]]
    assert (policy.scale, policy.bins, policy.draws) == ("torchvision", 31, 2)


def test_format_3_still_opens_and_is_written_the_same():
    policy = aajax.load_policy(path := FIXTURE.with_name("policy_format_3.json"))
    assert policy.sub_policies == [[("Stain", 0.7, 2), ("Rotate", 0.1, 7)], [("Gamma", 1, 4)]]
    assert (policy.custom, policy_bytes(policy)) == ((), path.read_bytes())


@pytest.mark.parametrize("name", NEW_IN_FORMAT_3)
@pytest.mark.parametrize("version", [1, 2])
def test_a_later_name_in_an_older_file_is_the_users_own(name, version, tmp_path):
    own, path = aajax.Operation(name, lambda image, _: image), tmp_path / "p.json"
    sampling = {"magnitude_std": 1} if version == 2 else None
    aajax.Policy.from_sub_policies([[(own, 1.0, 2)]], sampling=sampling).save(path)
    fields = json.loads(path.read_text())
    assert (fields["format"], "custom" in fields) == (version, False)
    assert aajax.load_policy(path, custom=[own]).custom == (own,)
    path.write_text(path.read_text().replace(name, name.upper()))
    with pytest.raises(
        ValueError, match=rf"\[0\]\[0\]: unknown operation '{name.upper()}'.*custom="
    ):
        aajax.load_policy(path)


def test_format_3_lists_a_users_operation_that_has_a_later_name(tmp_path):
    own = aajax.Operation("Gamma", lambda image, _: image)
    policy = aajax.Policy.from_sub_policies([[(own, 1.0, 2), ("Noise", 1.0, 2)]])
    policy.save(path := tmp_path / "p.json")
    assert aajax.load_policy(path, custom=[own]) == policy
    with pytest.raises(ValueError, match="'Gamma' in this file is a user's own operation"):
        aajax.load_policy(path)


def test_a_later_name_that_is_only_allowed_needs_no_new_format():
    policy = aajax.Policy.from_sub_policies([[("Rotate", 0.7, 2)]], operations=["Rotate", "Hue"])
    assert json.loads(policy_bytes(policy)) == json.loads(GOOD)


def test_no_other_librarys_list_has_a_later_name(tmp_path):
    (tmp_path / "p.json").write_text('[[["Gamma", 0.5, 3]]]')
    with pytest.raises(ValueError, match="have no operation 'Gamma'"):
        aajax.load_policy(tmp_path / "p.json", "paper")


@pytest.mark.parametrize("name", ["cifar10", "imagenet", "randaugment", "trivialaugment"])
def test_round_trip(name, tmp_path):
    aajax.load_policy(name).save(str(tmp_path / "p.json"))
    assert aajax.load_policy(tmp_path / "p.json") == aajax.load_policy(name)


def test_a_workdir_stands_for_its_policy_file(tmp_path):
    with pytest.raises(ValueError, match=r"policy\.json.*workdir of a finished search"):
        aajax.load_policy(tmp_path)
    (tmp_path / "policy.json").write_text(GOOD)
    assert aajax.load_policy(str(tmp_path)).sub_policies == [[("Rotate", 0.7, 2)]]


def test_the_bytes_are_those_that_the_first_release_wrote(tmp_path):
    policy = aajax.load_policy(FIXTURE)
    policy.save(tmp_path / "p.json")
    assert policy_bytes(policy) == (tmp_path / "p.json").read_bytes() == FIXTURE.read_bytes()


def test_defaults_are_left_out(tmp_path):
    aajax.Policy.from_sub_policies([[("Rotate", 0.7, 2)]]).save(tmp_path / "p.json")
    assert json.loads((tmp_path / "p.json").read_text()) == json.loads(GOOD)


@pytest.mark.parametrize(
    "content",
    [
        GOOD.encode("utf-8-sig"),
        GOOD.encode("utf-16"),
        GOOD.replace("\n", "\r\n").encode(),
        GOOD.replace("Rotate", "ROTATE").replace("paper", " Paper ").encode(),
        GOOD.replace("2]", "2.0]").replace(": 1,", ": 1.0,").encode(),
    ],
    ids=["byte-order mark", "UTF-16", "CRLF", "capitals", "2.0"],
)
def test_edited_files_load_the_same(content, tmp_path):
    (tmp_path / "p.json").write_bytes(content)
    policy = aajax.load_policy(tmp_path / "p.json")
    assert (policy.sub_policies, policy.scale) == ([[("Rotate", 0.7, 2)]], "paper")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (GOOD[:-1], "not valid JSON.*line 2"),
        ("[" * 100_000, "not valid JSON"),
        ("[]", "JSON object"),
        (GOOD.replace('"format": 1', '"format": 4'), "format is 4.*newer aajax"),
        (GOOD.replace('"format": 1', '"format": "1"'), 'write "format": 1'),
        (GOOD.replace('"scale"', '"scales"'), "unknown key 'scales'"),
        (GOOD.replace('"scale": "paper",', ""), "'scale' is missing"),
        (GOOD.replace('"scale"', '"scale": "wide", "scale"'), "'scale' appears twice"),
        (GOOD.replace("Rotate", "Rotat"), r"sub_policies\[0\]\[0\].*did you mean Rotate"),
        (GOOD.replace("0.7", "null"), "probability must be a number"),
        (GOOD + " " * 2**22, "at most 4,194,304 bytes"),
        (GOOD.replace("[[[", "[" + "[]," * 100_000 + "[["), "at most 100,000 sub-policies"),
        (GOOD.replace("[[[", "[[" + "[]," * 100 + "["), "limit of 100"),
        (GOOD.replace("2]", "1" * 5000 + "]"), "number with too many digits"),
    ],
    ids=range(14),
)
def test_wrong_files_are_refused_by_name(text, message, tmp_path):
    (tmp_path / "p.json").write_text(text)
    with pytest.raises(ValueError, match=rf"p\.json: .*{message}"):
        aajax.load_policy(tmp_path / "p.json")


def test_a_table_nested_one_level_too_deep_gets_a_short_message(tmp_path):
    rows = aajax.load_policy("cifar10").sub_policies
    document = json.loads(GOOD) | {"sub_policies": [[rows * 400]]}
    (tmp_path / "p.json").write_text(json.dumps(document))
    with pytest.raises(ValueError, match="a policy is a list of lists") as error:
        aajax.load_policy(tmp_path / "p.json")
    assert len(str(error.value)) < len(str(tmp_path)) + 300


def test_a_large_policy_loads_again(tmp_path):
    rows = aajax.load_policy("cifar10").sub_policies * 1040
    aajax.Policy.from_sub_policies(rows).save(tmp_path / "p.json")
    assert aajax.load_policy(tmp_path / "p.json").sub_policies == rows


def test_a_policy_that_would_not_load_is_not_saved(tmp_path, monkeypatch):
    policy = aajax.load_policy("cifar10")
    with pytest.raises(ValueError, match="probability must be a number from 0 to 1"):
        replace(policy, probabilities=2 * policy.probabilities).save(tmp_path / "p.json")
    with pytest.raises(ValueError, match="stack of policies"):
        jax.tree.map(lambda leaf: leaf[None], policy).save(tmp_path / "p.json")
    for limit, message in [("MAX_SUB_POLICIES", "24 sub-policies"), ("MAX_FILE_BYTES", "24 bytes")]:
        monkeypatch.setattr(f"aajax.policy.file.{limit}", 24)
        with pytest.raises(ValueError, match=f"at most {message}"):
            policy.save(tmp_path / "p.json")
    assert not list(tmp_path.iterdir())


def test_a_files_contents_in_place_of_its_path_get_a_short_message():
    with pytest.raises(ValueError, match="cannot read the policy") as error:
        aajax.load_policy(GOOD * 1000)
    assert len(str(error.value)) < 300


def test_an_unknown_name_lists_the_known():
    with pytest.raises(ValueError, match=r"'cifar'.*cifar10, svhn, imagenet"):
        aajax.load_policy("cifar")
