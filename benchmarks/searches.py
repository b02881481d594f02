"""Does a search beat an expert's recipe? python benchmarks/searches.py DATA[=CONTROL,...] ...

It searches each dataset, and trains new children on the found policy and on the controls, with the
same seeds. The same command resumes.

A control is a policy on top of moves, as in "random+xs". The policies are none, random and
trivialaugment. The moves are x and y for the flips, t for transposition, s for padding by four
pixels and cropping, and m for such shifts with a mirrored edge. If no controls are named, the best
two by one child on the validation images are used. The table gives the one that does best on the
test images.
"""

import argparse
import itertools
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.stats import spearmanr

from aajax import Policy, load_policy
from aajax.data.options import TableOptions
from aajax.distributed.devices import Cluster, use_every_core
from aajax.report.intervals import Scores, gain_interval
from aajax.runs.progress import as_progress
from aajax.runs.reading import DataReader
from aajax.search import search
from aajax.search.children.setup import SplitName
from aajax.search.children.training import Children
from aajax.search.methods.bayesian.strategy import BayesianSearch
from aajax.search.options import ChildOptions
from aajax.search.task import Task
from aajax.search.trials import TrialLog
from aajax.search.verdict.controls import control
from aajax.search.verdict.evaluator import Evaluator
from aajax.search.workdir import SearchWorkdir

MOVES = {
    "x": ("FlipX", 0.5, 0),
    "y": ("FlipY", 0.5, 0),
    "t": ("Transpose", 0.5, 0),
    "m": ("Shift", 1.0, 4),
}
CONTROLS = [
    f"{policy}+{flips}{shift}"
    for policy, flips, shift in itertools.product(
        ("none", "random", "trivialaugment"), ("", "x", "xyt"), ("", "s", "m")
    )
]
HEADINGS = (
    *("Data", "Budget", "Seed", "Took", "Trials", "Found", "Best control", "Gain (95% interval)"),
    "Model's rank correlation: all, better half",
)


class Judge:
    """Children that no search has seen, with no flip or crop unless a control asks for it."""

    def __init__(self, data: str, folder: Path, arch: str, seeds: int) -> None:
        options = ChildOptions()
        task = Task(options, DataReader(data, options, TableOptions()), None, Cluster.found())
        config = replace(task.defaults("quick", 0), flip=False, balance=False, child_arch=arch)
        setup = task.setup(task.data(config))
        self.children = {pad: Children(replace(config, pad=pad), setup) for pad in (0, 4)}
        self.images = len(setup.data.test.labels)
        self._log, self._seeds = TrialLog(folder / f"judged_by_{arch}.jsonl"), seeds

    def policy(self, policy: Policy) -> Scores:
        return self._scores({"policy": [policy] * self._seeds}, 0, "test")["policy"]

    def controls(self, names: list[str], split: SplitName = "test") -> dict[str, Scores]:
        scores: dict[str, Scores] = {}
        seeds = self._seeds if split == "test" else 1
        for pad in self.children:
            own = [name for name in names if ("s" in name.partition("+")[2]) == bool(pad)]
            arms = {name: [self._control(name, seed) for seed in range(seeds)] for name in own}
            scores |= self._scores(arms, pad, split)
        return scores

    def _control(self, name: str, repeat: int) -> Policy:
        kind, _, moves = name.partition("+")
        base = control(kind, self.children[0].config, repeat=repeat)
        first = [MOVES[move] for move in moves if move != "s"]
        first = [(op, p, round(m * (base.bins - 1) / 9)) for op, p, m in first]
        rows = [[*first, *row] for row in base.sub_policies]
        return Policy.from_sub_policies(rows, base.scale, bins=base.bins)

    def _scores(
        self, arms: dict[str, list[Policy]], pad: int, split: SplitName
    ) -> dict[str, Scores]:
        evaluator = Evaluator(self.children[pad], self._log, as_progress(True))
        return {
            name: Scores([t.reward for t in trials], [t.without or () for t in trials])
            for name, trials in evaluator.evaluate(arms, split, "judging").items()
        }


def searched(data: str, folder: Path, budget: str, seed: int) -> tuple[SearchWorkdir, str]:
    """A finished search, and how long it took if it ran in one go. It never sees a test image."""
    workdir = SearchWorkdir(folder / f"{budget}-seed{seed}")
    if not (took := folder / f"{workdir.path.name}.txt").exists():
        is_new, start = not workdir.path.exists(), time.monotonic()
        search(data, budget=budget, seed=seed, workdir=workdir.path, verdict_seeds=0)
        took.write_text(f"{time.monotonic() - start:.0f} s" if is_new else "resumed")
    return workdir, took.read_text()


def rank_correlations(workdir: SearchWorkdir) -> tuple[float, float]:
    """Of each trial's reward with what the model expects from the other trials alone.

    The second figure is for the half of the trials of which it expects the most.
    """
    run = workdir.read()
    trials, expected = workdir.trial_log(run.settings).trials, []
    for left_out in trials:
        others, strategy = (
            [t for t in trials if t is not left_out],
            BayesianSearch(run.settings, run.state),
        )
        strategy.tell([t.sub_policies for t in others], [t.reward for t in others])
        expected.append(strategy.predict(left_out.sub_policies))
    pairs = np.array(sorted(zip(expected, (t.reward for t in trials), strict=True)))
    return spearmanr(pairs).statistic, spearmanr(pairs[len(pairs) // 2 :]).statistic


def rows_of(source: str, flags: argparse.Namespace) -> list[tuple[str, ...]]:
    data, _, named = source.partition("=")
    folder = flags.workdir / (name := Path(data).stem)
    each = list(itertools.product(flags.budgets, flags.search_seeds))
    searches = [searched(data, folder, budget, seed) for budget, seed in each]
    judge = Judge(data, folder, flags.judge, flags.seeds)
    if not (names := named.split(",") if named else []):
        screened = judge.controls(CONTROLS, "validation")
        names = sorted(screened, key=lambda name: -screened[name].values[0])[:2]
    best, theirs = max(judge.controls(names).items(), key=lambda arm: np.mean(arm[1].values))

    def comparison(policy: Policy) -> tuple[str, ...]:
        ours = judge.policy(policy)
        found, rival = 100 * np.mean(ours.values), 100 * np.mean(theirs.values)
        low, high = 100 * np.array(gain_interval(ours, theirs, judge.images))
        gain = f"{found - rival:+.1f} ({low:.1f} to {high:.1f})"
        return f"{found:.1f}", f"{rival:.1f} ({best})", gain

    rows = []
    for (budget, seed), (workdir, took) in zip(each, searches, strict=True):
        search_cells = name, budget, str(seed), took, str(workdir.read().config.samples)
        ranks = "{:.2f}, {:.2f}".format(*rank_correlations(workdir))
        rows.append((*search_cells, *comparison(load_policy(workdir.path)), ranks))
    return rows + [(name, p, "", "", "", *comparison(load_policy(p)), "") for p in flags.also]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("data", nargs="+", metavar="DATA[=CONTROL,...]")
    add("--workdir", type=Path, default=Path("runs/searches"))
    add("--budgets", nargs="+", default=["10m"])
    add("--search-seeds", nargs="+", type=int, default=[0])
    add("--seeds", type=int, default=4, help="children for each policy, 2 or more")
    add("--judge", default="small", help="their architecture")
    add("--also", nargs="+", default=[], metavar="POLICY", help="more policies to judge")
    flags = parser.parse_args()
    use_every_core()
    rows = [row for source in flags.data for row in rows_of(source, flags)]
    for row in (HEADINGS, ("---",) * len(HEADINGS), *rows):
        print(f"| {' | '.join(row)} |")


if __name__ == "__main__":
    main()
