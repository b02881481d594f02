from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

import aajax
from aajax.data.batches.reduced import SearchData
from aajax.data.dataset import Examples
from aajax.distributed.devices import Cluster
from aajax.runs.progress import Progress
from aajax.search.children.setup import Setup
from aajax.search.config import preset_config
from aajax.search.space import SearchSpace
from aajax.search.trials import Trial, TrialLog
from aajax.search.verdict.analyses import ablation_arms, best_sub_policies
from aajax.search.verdict.judge import Judge
from aajax.search.verdict.verdict import GIVEN_ARMS, Verdict
from tests.cli.commands import lines
from tests.stripes import stripes

CONFIG = replace(preset_config("quick", "any"), verdict_seeds=3)
SPACE = SearchSpace(CONFIG.operations)
FOUND = aajax.Policy.from_sub_policies(SPACE.random(0, 25))

RANDOM = np.array([0.70, 0.80, 0.75])
STEADY, ERRATIC = np.array([0.020, 0.021, 0.019]), np.array([0, 0.08, 0.01])


def verdict(published=RANDOM, **arms):
    given = {"none": RANDOM - 0.2, "random": RANDOM, "trivialaugment": RANDOM - 0.1}
    arms = given | {"published": published} | arms
    return Verdict({name: each.tolist() for name, each in arms.items()}, "svhn")


def give_verdict(world, log, config=CONFIG, test_labels=(0, 1)):
    images = stripes(60)
    test = Examples(images.images[: len(test_labels)], np.array(test_labels))
    setup = Setup(SearchData(images, images, test, tuple("abc"), {}), Cluster.found())
    return Judge(world.children(config, setup), TrialLog(log), Progress()).verdict({"found": FOUND})


def invert_share(policy):
    return np.mean([name == "Invert" for row in policy.sub_policies for name, _, _ in row])


def test_seeds_are_paired_and_the_published_policy_is_chosen_on_validation(world):
    world.score = invert_share
    result = give_verdict(world, log := world.workdir / "log.jsonl")
    assert result.published == "svhn"  # the one with most Invert
    assert [child.split for child in world.trained] == ["validation"] * 6 + ["test"] * 18
    arms = {a: [t for t in lines(log) if t["stage"].split()[0] == a] for a in result.accuracies}
    assert len({tuple(t["seed"] for t in trials) for trials in arms.values()}) == 1
    assert len({t["seed"] for t in arms["found"]}) == 3
    assert len({str(t["sub_policies"]) for t in arms["random"]}) == 3
    assert {len(t["sub_policies"]) for t in arms["random"]} == {200}

    give_verdict(world, log, replace(CONFIG, verdict_seeds=4))
    assert len(world.trained) == 24 + 6


@pytest.mark.parametrize("labels", [[0, 0, 1, 1], [0] * 19 + [1]])
def test_uneven_classes_add_the_balanced_accuracy(world, labels):
    world.score = lambda _: 0.95
    result = give_verdict(world, None, test_labels=labels)
    assert ("%); balanced 47.5%" in str(result)) == (len(labels) == 20)
    assert Verdict.from_json(result.as_json(), "verdict.json") == result


@pytest.mark.parametrize(
    ("arms", "recommendation", "words"),
    [
        ({"found": RANDOM + STEADY}, "found", "beats random policies by 2.0 points"),
        ({"found": RANDOM + ERRATIC}, "random", "may be luck"),
        ({"found": RANDOM}, "random", "scores the same as the found policy"),
        ({"found": RANDOM - 0.3}, "random", "beats the found policy by 30.0"),
        (
            {"found": RANDOM + STEADY, "trivialaugment": RANDOM + 0.1},
            "trivialaugment",
            "8.0 points",
        ),
        ({"found": RANDOM + STEADY, "published": RANDOM + STEADY}, "found", "does as well"),
        ({"found": RANDOM + STEADY, "published": RANDOM + 3 * STEADY}, "published", "svhn"),
        (
            {"found": RANDOM - STEADY, "published": RANDOM + STEADY},
            "published",
            "beats random policies",
        ),
    ],
)
def test_only_a_sure_paired_gain_is_recommended(arms, recommendation, words):
    result = verdict(**arms)
    assert result.recommendation == recommendation
    assert result.conclusion().startswith(f"Use {result.label(recommendation)}: ")
    assert words in result.conclusion()
    assert ("does as well" in result.conclusion()) == (words == "does as well")


def test_intervals_against_scipy():
    result = verdict(found=RANDOM + ERRATIC)
    expected = stats.ttest_1samp(RANDOM, 0).confidence_interval()
    assert result.as_json()["arms"]["random"]["interval"] == pytest.approx(expected)
    low, high = stats.ttest_rel(RANDOM, RANDOM + ERRATIC).confidence_interval()
    assert f"{-100 * high:.1f} to {-100 * low:.1f}) below" in result.sentence()


@pytest.mark.parametrize(
    ("gain", "allowed", "recommendation", "words"),
    [
        (-ERRATIC / 4, "random", "found", "below random policies, which may be luck"),
        (-ERRATIC, "random", "random", "above the found policy, which may be luck"),
        (-STEADY, "random", "random", "beats the found policy by 2.0"),
        (-STEADY, "trivialaugment", "found", "could not choose random policies, which is 2.0"),
    ],
)
def test_a_searchs_policy_stays_unless_it_clearly_loses(gain, allowed, recommendation, words):
    result = replace(verdict(found=RANDOM + gain), choices=("found", "none", allowed))
    assert result.recommendation == recommendation
    assert words in result.conclusion()
    assert result.replaces_found == (recommendation != "found")
    assert Verdict.from_json(result.as_json(), "verdict.json") == result


@pytest.mark.parametrize(("images", "is_enough"), [(50, False), (5000, True)])
def test_a_small_test_set_cannot_tell(images, is_enough):
    result = replace(verdict(found=RANDOM + STEADY), test_images=images)
    assert result.is_sure_gain == is_enough
    assert ("The test set is too small to tell" in str(result)) != is_enough


def test_one_seed_gives_no_interval_and_no_claim():
    result = Verdict({arm: [0.5] for arm in GIVEN_ARMS} | {"found": [0.9]}, "svhn").as_json()
    assert (result["arms"]["found"]["interval"], result["recommendation"]) == (None, "none")


@pytest.mark.parametrize("candidates", [1, 10])
def test_pure_noise_is_rarely_called_a_gain(candidates):
    noise, arms = np.random.default_rng(0), [*GIVEN_ARMS, *map(str, range(candidates))]
    verdicts = [
        Verdict({arm: list(noise.normal(0.7, 0.02, 4)) for arm in arms}, "svhn") for _ in range(200)
    ]
    assert sum(each.recommendation in arms[4:] for each in verdicts) <= 20
    searches = [replace(each, choices=("0", *GIVEN_ARMS[:4])) for each in verdicts]
    assert sum(each.is_sure_gain for each in searches) <= 20


def test_an_ablation_draws_from_the_best_500():
    trials = [Trial(n, 0, "search", 1, 0, SPACE.random(n), "ok", n / 200) for n in range(200)]
    best = [row for trial in trials[100:] for row in trial.sub_policies]
    pool = best_sub_policies(trials)
    assert sorted(pool) == sorted(best)
    sets = [policy.sub_policies for policy in ablation_arms(CONFIG, pool, [20], 5)["20"]]
    assert [len(set(map(str, rows))) for rows in sets] == [20] * 5
    assert len(set(map(str, sets))) == 5
    assert all(row in best for rows in sets for row in rows)
