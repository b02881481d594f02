"""Does the `features` reward agree with fine-tunes? Its ranking of 16 policies, against theirs.

    python benchmarks/features.py DATASET --workdir=runs/features

The reward sees only validation images, and the fine-tunes are scored on the test images.
`--workdir` is the search's folder. A finished search there is not run again.
"""

import argparse

import numpy as np
from scipy.stats import spearmanr

from aajax.distributed.hardware import find_cluster
from aajax.policy.table import Policy
from aajax.runs.budget import stopwatch
from aajax.runs.progress import PrintedProgress
from aajax.search import search
from aajax.search.children.training import Children
from aajax.search.config import with_epochs
from aajax.search.methods.features.method import FeaturesMethod
from aajax.search.methods.method import Context
from aajax.search.options import SearchOptions
from aajax.search.run import open_search
from aajax.search.space import SearchSpace
from aajax.search.trials import TrialLog
from aajax.search.verdict.evaluator import Evaluator

POLICIES = 16


def varied_policies(operations: tuple[str, ...], scale: str) -> list[Policy]:
    """Random policies, each from three random operations, so that they differ in kind."""
    random = np.random.RandomState(0)
    spaces = (SearchSpace(tuple(random.choice(operations, 3, False))) for _ in range(POLICIES))
    tables = (space.random(seed) for seed, space in enumerate(spaces))
    return [Policy.from_sub_policies(table, scale) for table in tables]


def searched(flags: argparse.Namespace) -> FeaturesMethod:
    """A finished search's method, whose children are shortened to `flags.epochs`."""
    given = {"weights": flags.weights, "budget": flags.budget, "workdir": flags.workdir}
    options = SearchOptions(flags.dataset, strategy="ppo", verdict_seeds=0, **given)
    search(flags.dataset, **options.given())
    run = open_search(options, find_cluster(), progress := PrintedProgress())
    children = Children(with_epochs(run.record.config, flags.epochs), run.setup)
    context = Context(options, run.record.chosen, run.workdir, None, stopwatch(), progress)
    return FeaturesMethod(children, run.record.state, context)


def fine_tune(
    children: Children, policies: dict[str, Policy], seeds: int
) -> dict[str, list[float]]:
    arms = {name: [policy] * seeds for name, policy in policies.items()}
    accuracies, table = Evaluator(children, TrialLog(), PrintedProgress()).test(arms, "tuning")
    print(table)
    return accuracies


def correlation(flags: argparse.Namespace) -> None:
    method = searched(flags)
    policies = varied_policies(method.config.operations, method.config.scale)
    rewards = method.prepare().score(policies, [], lambda share: None)
    names = [f"{' '.join(p.operations)}: {r:.3f}" for p, r in zip(policies, rewards, strict=True)]
    accuracies = fine_tune(method.children, dict(zip(names, policies, strict=True)), flags.seeds)
    means = np.mean(list(accuracies.values()), axis=1)
    print(f"Spearman's correlation is {spearmanr(rewards, means).statistic:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    parser.add_argument("--weights", default="timm/resnet18.a1_in1k")
    parser.add_argument("--budget", default="10m")
    parser.add_argument("--workdir", required=True)
    parser.add_argument("--epochs", type=int, default=4)
    parser.add_argument("--seeds", type=int, default=2)
    correlation(parser.parse_args())


if __name__ == "__main__":
    main()
