"""The search's bookkeeping, with a cheap reward in place of training."""

import pytest

import aajax
from aajax.errors import DivergedError, InputError
from aajax.search.space import SearchSpace
from aajax.search.tidying import tidied
from tests.cli.commands import contents, lines, no_room_past
from tests.search.pretend import mean_probability


@pytest.fixture
def search(world, stripes_file, tmp_path):
    """It returns the children that it trained."""
    world.score = mean_probability

    def run(name="run", **arguments):
        usual = {"strategy": "ppo", "samples": 20, "samples_per_update": 4, "verdict_seeds": 0}
        arguments = usual | arguments
        world.search(stripes_file, workdir=tmp_path / name, **arguments)
        return world.trained

    return run


def test_the_best_five_are_joined_and_divergence_scores_zero(search, tmp_path):
    search()
    trials = lines(tmp_path / "run/trials.jsonl")
    assert [(t["trial"], t["update"]) for t in trials] == [(n, n // 4) for n in range(20)]
    assert {t["reward"] for t in trials if t["status"] == "diverged"} == {0}
    best = sorted(trials, key=lambda t: -t["reward"])[:5]
    joined = aajax.Policy.from_sub_policies([row for t in best for row in t["sub_policies"]])
    assert aajax.load_policy(tmp_path / "run/policy.json") == tidied(joined, (12, 12, 3))


def test_rewards_never_come_from_test_images(search):
    assert [child.split for child in search()] == ["validation"] * 20


def test_fine_tunes_share_a_seed_and_full_children_do_not(search):
    assert len({child.seed for child in search()}) == 1
    assert len({child.seed for child in search("full", reward="accuracy")}) == 20


@pytest.mark.parametrize(("kept", "torn"), [(0, 10), (3, 0), (8, 50), (13, -1), (19, 1)])
def test_resuming_trains_only_what_is_missing(search, tmp_path, kept, torn):
    everything = search()
    whole = (tmp_path / "run/trials.jsonl").read_bytes().splitlines(keepends=True)
    (tmp_path / "run/trials.jsonl").write_bytes(b"".join(whole[:kept]) + whole[kept][:torn])
    # A line that lacks only its line end is complete.
    assert search() == everything[kept + (torn == -1) : 20]
    assert (tmp_path / "run/trials.jsonl").read_bytes() == b"".join(whole)


def test_a_full_disk_loses_no_trial(search, tmp_path):
    everything = search("unbroken", strategy="random", samples=48)
    search(strategy="random", samples=40)
    log = tmp_path / "run/trials.jsonl"
    with no_room_past(log.stat().st_size + 100), pytest.raises(OSError, match=r"trials\.jsonl"):
        search(strategy="random", samples=48)
    assert search(strategy="random", samples=48) == everything[40:]
    assert log.read_bytes() == (tmp_path / "unbroken/trials.jsonl").read_bytes()


def test_a_damaged_line_is_named_and_nothing_is_lost(search, tmp_path):
    search()
    log = tmp_path / "run/trials.jsonl"
    log.write_text(damaged := log.read_text().replace('"trial": 4,', '"trial" 4,'))
    with pytest.raises(InputError, match=r"line 5 of .*trials\.jsonl"):
        search()
    assert log.read_text() == damaged


@pytest.mark.parametrize("strategy", ["ppo", "random", "evolution"])
def test_an_extended_search_is_the_longer_search(search, tmp_path, strategy):
    search("extended", strategy=strategy, samples=42)
    (tmp_path / "extended/verdict.json").write_text("of the shorter search")
    assert len(search("extended", strategy=strategy, samples=56)) == 14
    search(strategy=strategy, samples=56)
    extended, unbroken = contents(tmp_path / "extended"), contents(tmp_path / "run")
    assert extended.pop("verdict.1.json") == b"of the shorter search"
    del extended[".written.jsonl"], unbroken[".written.jsonl"]
    assert extended == unbroken
    assert ("checkpoints/controller.msgpack" in unbroken) == (strategy == "ppo")


def test_no_policy_comes_of_children_that_all_diverge(search, world):
    world.score = lambda policy: None
    with pytest.raises(DivergedError, match="every child diverged"):
        search()


class Counting:
    """A user's strategy that counts its updates."""

    updates = 0

    def ask(self, seed):
        return SearchSpace(("Rotate", "Invert")).random(seed)

    def tell(self, tables, rewards):
        self.updates += 1


def test_a_finished_search_replays_nothing_and_leaves_an_edited_policy(search, tmp_path):
    search(strategy=(first := Counting()))
    aajax.load_policy("svhn").save(tmp_path / "run/policy.json")
    before = contents(tmp_path / "run")
    assert search(strategy=(second := Counting())) == []
    assert (first.updates, second.updates) == (5, 0)
    assert contents(tmp_path / "run") == before


def test_an_edit_that_is_no_policy_is_named_and_kept(search, tmp_path):
    search(strategy="random")
    (path := tmp_path / "run/policy.json").write_text("my own edit")
    with pytest.raises(InputError, match=r"policy\.json"):
        search(strategy="random")
    assert path.read_text() == "my own edit"


def test_extending_a_search_keeps_an_edited_policy_beside_the_new_one(search, tmp_path, capsys):
    for samples in (8, 12):
        search(strategy="random", samples=samples)
        (tmp_path / "run/policy.json").write_text(f"my edit of {samples}")
    search(strategy="random")
    assert "kept as policy.2.json" in capsys.readouterr().out
    kept = [(tmp_path / f"run/policy.{number}.json").read_text() for number in (1, 2)]
    assert kept == ["my edit of 8", "my edit of 12"]
    assert len(aajax.load_policy(tmp_path / "run").sub_policies) == 25


def test_a_kill_before_the_policy_is_written_does_not_leave_the_old_one(search, tmp_path):
    search("unbroken", strategy="random")
    search(strategy="random", samples=8)
    (draft := tmp_path / "run/.policy.json.draft").mkdir()  # so that writing it fails
    with pytest.raises(OSError, match=r"policy\.json"):
        search(strategy="random")
    draft.rmdir()
    assert search(strategy="random") == []
    assert aajax.load_policy(tmp_path / "run") == aajax.load_policy(tmp_path / "unbroken")


def test_damaged_shared_weights_are_trained_again(search, world, tmp_path, capsys):
    search(strategy="random", samples=8)
    path = tmp_path / "run/checkpoints/shared.msgpack"
    sound, middle = path.read_bytes(), path.stat().st_size // 2
    path.write_bytes(sound[:middle] + b"\1" * 64 + sound[middle + 64 :])
    search(strategy="random")
    assert "shared.msgpack is damaged" in capsys.readouterr().out
    assert (world.checked, path.read_bytes()) == (["small", "small"], sound)


def test_a_trial_that_appears_twice_is_refused(search, tmp_path):
    search(strategy="random", samples=8)
    log = tmp_path / "run/trials.jsonl"
    log.write_text(log.read_text() * 2)
    with pytest.raises(InputError, match=r"trial 0 in .* appears twice"):
        search(strategy="random", samples=16)
