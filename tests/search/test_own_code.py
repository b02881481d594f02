"""`search` with a user's own reward, strategy, operation and child."""

import math
from pathlib import Path

import flax.linen as nn
import numpy as np
import pytest

import aajax
from aajax.cli.main import main
from aajax.search import Searcher, search
from aajax.search.tidying import tidied
from tests.search.test_searcher import Child, invert_share

SHAPE = 12, 12, 3
QUIET = {"verdict_seeds": 0, "progress": False}
DIM = aajax.Operation("Dim", lambda image, _: image // 2)


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def sometimes_nan(policy):
    return math.nan if policy.sub_policies[0][0][1] < 0.2 else -invert_share(policy) - 5


def test_search_and_searcher_agree_and_a_stopped_search_resumes(stripes_file, no_report):
    scored = []

    def reward(policy):
        if len(scored) == 13 and stops:
            raise KeyboardInterrupt
        scored.append(policy)
        return sometimes_nan(policy)

    arguments = {"reward": reward, "strategy": "evolution", "samples": 120, "workdir": "run"}
    stops = True
    with pytest.raises(KeyboardInterrupt):
        search(stripes_file, **arguments, **QUIET)
    stops = False
    result = search(stripes_file, **arguments, **QUIET)
    assert result.policy == tidied(Searcher("evolution").run(sometimes_nan, 120), SHAPE)
    assert len(scored) == len(result.trials) == 120
    assert {trial.status for trial in result.trials} == {"ok", "skipped"}
    with pytest.raises(ValueError, match="reward was custom reward and is now custom invert_share"):
        search(stripes_file, **arguments | {"reward": invert_share}, **QUIET)


def test_own_code_never_gets_an_earlier_runs_results_by_default(stripes_file, no_report):
    def best(sign):
        arguments = {"reward": lambda policy: sign * invert_share(policy), "strategy": "random"}
        return invert_share(search(stripes_file, samples=40, **arguments, **QUIET).policy)

    assert best(1) > best(-1) == 0


def test_extending_a_search_rewrites_its_report(stripes_file, monkeypatch):
    monkeypatch.setattr("aajax.search.verdict.report._history", lambda *_: [])
    monkeypatch.setattr("aajax.search.verdict.report._policy", lambda *_: [])
    for samples in (8, 24):  # with equal rewards, the first five stay the best
        arguments = {"reward": lambda _: 0, "strategy": "random", "workdir": "run", **QUIET}
        search(stripes_file, samples=samples, **arguments)
        assert f"<td>{samples}</td>" in Path("run/report.html").read_text()


class Ladder:
    """Proposes ever more sub-policies, and counts what it is told."""

    told = 0

    def ask(self, seed):
        return [[("dim", 1.0, seed % 10)]] * (1 + self.told // 8)

    def tell(self, tables, rewards):
        self.told += len(tables)


def test_an_own_strategy_and_operation_resume_and_are_reported(stripes_file):
    arguments = {"operations": [DIM], "reward": lambda p: len(p.codes), "workdir": "run", **QUIET}
    search(stripes_file, strategy=Ladder(), samples=12, **arguments)
    result = search(stripes_file, strategy=Ladder(), samples=24, **arguments)
    assert [trial.reward for trial in result.trials] == [1] * 8 + [2] * 8 + [3] * 8
    assert result.policy.operations[0].function is DIM.function
    assert aajax.load_policy("run", custom=[DIM]) == result.policy
    assert "<figcaption>Dim, 100%" in Path("run/report.html").read_text()
    assert main(["report", "run"]) == 0
    assert "only the search can draw it" in Path("run/report.html").read_text()


@pytest.mark.filterwarnings("ignore:The child")
@pytest.mark.integration
def test_an_own_child_gives_what_searcher_gives(stripes_file, no_report):
    space = {"operations": ["Rotate", "Invert"], "scale": "wide"}
    options = {"strategy": "ppo", "samples": 16, "child_epochs": 80, **space, **QUIET}
    expected = Searcher(**space).run_children(Child(), stripes_file, samples=16, epochs=80)
    assert search(stripes_file, child_arch=Child(), **options).policy == tidied(expected, SHAPE)


class TwoOutputs(nn.Module):
    def __call__(self, images, train):
        return images[:, 0, 0, :2]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"samples": 0}, "`samples` must be a whole number"),
        ({"samples": True}, "`samples` must be a whole number"),
        ({"budget": "soon"}, "`budget` must be a time"),
        ({"budget": "1m", "samples": 8}, "`budget` takes the place of `samples`"),
        ({"flip": "no"}, "`flip` must be True or False"),
        ({"preset": "fast"}, "`preset` must be one of quick, paper"),
        ({"reward": "loss"}, "`reward` must be one of"),
        ({"reward": 3}, "`reward` must be"),
        ({"strategy": Ladder}, "`strategy` must be .* an object"),
        ({"child_arch": Child}, "`child_arch` must be a name or an instance"),
        ({"child_arch": TwoOutputs()}, r"shape \(2, 2\) .* 3 classes"),
        ({"child_learning_rate": -0.1}, "`child_learning_rate` must be a number"),
        ({"exclude": "Rotate"}, "`exclude` must be a list"),
        ({"operations": []}, "`operations` is empty"),
        ({"train_size": np.int64(2)}, "`train_size=2`"),
    ],
)
def test_mistakes_name_the_argument_and_leave_no_workdir(arguments, message, stripes_file):
    with pytest.raises(ValueError, match=message) as refused:
        search(stripes_file, **arguments, **QUIET)
    assert "--" not in str(refused.value)
    assert not Path("runs").exists()
