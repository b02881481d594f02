import math

import flax.linen as nn
import numpy as np
import pytest

from aajax.search import Searcher


def invert_share(policy):
    return np.mean([name == "Invert" for row in policy.sub_policies for name, _, _ in row])


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("strategy", ["ppo", "evolution"])
def test_learning_clearly_beats_random_sampling(strategy, seed):
    control = invert_share(Searcher("random", seed=seed).run(invert_share, 320))
    assert control < 0.4
    assert invert_share(Searcher(strategy, seed=seed).run(invert_share, 320)) > control + 0.1


def test_the_scale_of_rewards_does_not_matter():
    plain = Searcher().run(invert_share, 32)
    assert Searcher().run(lambda policy: 1024 * invert_share(policy) - 4096, 32) == plain


def test_ask_and_tell():
    searcher = Searcher(operations=["Rotate", "Invert"], scale="authors")
    policies = searcher.ask(7)
    assert {(p.scale, frozenset(p.operations)) for p in policies} == {
        ("authors", frozenset({"Rotate", "Invert"}))
    }
    searcher.tell(policies, [math.nan, 1, 2, 3, 4, 5, 6])
    assert searcher.best().sub_policies == [row for p in policies[:1:-1] for row in p.sub_policies]


def test_ppo_searches_the_magnitudes_of_a_single_operation():
    assert Searcher(operations=["Invert"]).run(invert_share, 16).operations == ("Invert",)


def test_mistakes_lose_nothing():
    searcher = Searcher("random")
    policies = searcher.ask(2)
    with pytest.raises(ValueError, match="finite reward"):
        searcher.best()
    with pytest.raises(ValueError, match="2 policies and 1 rewards"):
        searcher.tell(policies, [1])
    with pytest.raises(ValueError, match="once"):
        searcher.tell([policies[0]] * 2, [1, 1])
    searcher.tell(policies, [1, 2])
    assert len(searcher.best().sub_policies) == 10
    with pytest.raises(ValueError, match="ppo, random, evolution"):
        Searcher("grid")


class Child(nn.Module):
    @nn.compact
    def __call__(self, images, train):
        features = nn.relu(nn.Conv(16, (5, 5), padding="VALID")(images)).mean((1, 2))
        return nn.Dense(3)(nn.Dropout(0.1, deterministic=not train)(features))


@pytest.mark.filterwarnings("ignore:The child")
def test_a_users_child_learns_to_avoid_what_destroys_its_labels(stripes_file):
    """A turn changes which way the stripes run, and Invert does not."""
    searcher = Searcher(operations=["Rotate", "Invert"], scale="wide")
    rows = searcher.run_children(Child(), stripes_file, samples=96, epochs=80).sub_policies

    def turning(rows):
        return np.mean([p * m * (name == "Rotate") for row in rows for name, p, m in row])

    untaught = Searcher(operations=["Rotate", "Invert"]).ask(50)
    assert turning(rows) < 0.7 * turning([row for p in untaught for row in p.sub_policies])
