"""Is the search for a pretrained model real? Its reward and its result, against fine-tunes.

    python benchmarks/features.py correlation DATASET    # the reward of 16 policies
    python benchmarks/features.py rotated DATASET        # or tinted: held-out images that differ

The reward sees only validation images, and the fine-tunes are scored on the test images.
`--workdir` is the search's folder. A finished search there is not run again.
"""

import argparse
from typing import Any

import numpy as np
from PIL import Image
from scipy.stats import spearmanr

from aajax.data.batches.crops import CenterCrop
from aajax.data.load import load_dataset
from aajax.data.splits.cuts import hold_out
from aajax.distributed.hardware import find_cluster
from aajax.policy.table import Policy
from aajax.runs.progress import PrintedProgress
from aajax.search import SearchResult, search
from aajax.search.budget import stopwatch
from aajax.search.children.rounds import no_policy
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
SIDE = 160  # of the images that are rotated or tinted


def varied_policies(operations: tuple[str, ...], scale: str) -> list[Policy]:
    """Random policies, each from three random operations, so that they differ in kind."""
    random = np.random.RandomState(0)
    spaces = (SearchSpace(tuple(random.choice(operations, 3, False))) for _ in range(POLICIES))
    tables = (space.random(seed) for seed, space in enumerate(spaces))
    return [Policy.from_sub_policies(table, scale) for table in tables]


def shifted(source: str, kind: str) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """The data with every validation and test image changed by Pillow or NumPy."""
    random, splits = np.random.RandomState(0), {}

    def change(image: Any) -> Any:
        if kind == "rotated":
            return image.rotate(random.uniform(0, 360), Image.Resampling.BILINEAR)
        return np.clip(np.asarray(image) * (0.6, 0.9, 1.1) + (0, 15, 50), 0, 255).astype(np.uint8)

    for name, split in hold_out(load_dataset(source)).splits.items():
        images = (CenterCrop()(split.open(index), SIDE) for index in range(len(split)))
        splits[name] = (
            np.stack([*map(np.asarray if name == "train" else change, images)]),
            split.labels,
        )
    return splits


def searched(data: Any, flags: argparse.Namespace) -> tuple[SearchResult, FeaturesMethod]:
    """A search's result, and its method, whose children are shortened to `flags.epochs`."""
    options = SearchOptions(
        data, weights=flags.weights, budget=flags.budget, workdir=flags.workdir, verdict_seeds=0
    )
    result, progress = search(data, **options.given()), PrintedProgress()
    run = open_search(options, find_cluster(), progress)
    children = Children(with_epochs(run.record.config, flags.epochs), run.setup)
    context = Context(options, run.record.chosen, run.workdir, None, stopwatch(), progress)
    return result, FeaturesMethod(children, run.record.state, context)


def fine_tune(
    children: Children, policies: dict[str, Policy], seeds: int
) -> dict[str, list[float]]:
    arms = {name: [policy] * seeds for name, policy in policies.items()}
    accuracies, table = Evaluator(children, TrialLog(), PrintedProgress()).test(arms, "tuning")
    print(table)
    return accuracies


def correlation(flags: argparse.Namespace) -> None:
    _, method = searched(flags.dataset, flags)
    policies = varied_policies(method.config.operations, method.config.scale)
    rewards = method.prepare().score(policies, [], lambda share: None)
    names = [f"{' '.join(p.operations)}: {r:.3f}" for p, r in zip(policies, rewards, strict=True)]
    accuracies = fine_tune(method.children, dict(zip(names, policies, strict=True)), flags.seeds)
    means = np.mean(list(accuracies.values()), axis=1)
    print(f"Spearman's correlation is {spearmanr(rewards, means).statistic:.2f}")


def shift(flags: argparse.Namespace) -> None:
    result, method = searched(shifted(flags.dataset, flags.check), flags)
    print(found := result.policy)
    policies = {"crop and flip": no_policy(method.config), "found": found}
    fine_tune(method.children, policies, flags.seeds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("check", choices=["correlation", "rotated", "tinted"])
    parser.add_argument("dataset")
    parser.add_argument("--weights", default="timm/resnet18.a1_in1k")
    parser.add_argument("--budget", default="10m")
    parser.add_argument("--workdir", required=True)
    parser.add_argument("--epochs", type=int, default=4)
    parser.add_argument("--seeds", type=int, default=2)
    flags = parser.parse_args()
    (correlation if flags.check == "correlation" else shift)(flags)


if __name__ == "__main__":
    main()
