"""How well does a fine-tune rank policies? python benchmarks/rewards.py DATASET

Random policies are scored by a full child, and by fine-tunes of several kinds, all on validation
images. It prints Spearman's rank correlation of each kind with the full children.
"""

import argparse
import time
from dataclasses import replace

import numpy as np
from scipy.stats import spearmanr

from aajax.data.load import load_dataset
from aajax.data.reduced import search_data
from aajax.distributed.devices import Cluster, use_every_core
from aajax.policy.table import Policy
from aajax.search.children import Children
from aajax.search.config import FineTuneConfig, preset_config
from aajax.search.plan import SearchPlan
from aajax.search.probe import run_probe
from aajax.search.rounds import pad_policy, in_rounds
from aajax.search.space import SearchSpace
from aajax.runs.progress import Progress


def scored(children: Children, policies: list[Policy]) -> tuple[np.ndarray, float]:
    """Each policy's accuracy and likelihood, and the seconds that one took."""
    children.pace(policies[0])  # compiles
    start, scores = time.perf_counter(), []
    for indices in in_rounds(policies, children.slots):
        state = children.fit([policies[index] for index in indices], [0], lambda share: None)
        scores += [each or (0, 0) for each in children.score(state, "validation")[: len(indices)]]
    return np.array(scores), (time.perf_counter() - start) / len(policies)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    parser.add_argument("--policies", type=int, default=24)
    flags = parser.parse_args()
    use_every_core()
    dataset = load_dataset(flags.dataset)
    config = preset_config("quick", dataset.name)
    plan = SearchPlan(config, search_data(dataset, config.train_size, None), Cluster.found())
    space, full = SearchSpace(config.operations), plan.children()
    # The preset's fine-tune was chosen on policies with seeds below 1,000.
    policies = [pad_policy(space.random(1000 + n), config) for n in range(flags.policies)]
    truth, seconds = scored(full, policies)
    print(f"full child, {config.child.epochs} epochs: {seconds:.2f} s a policy")
    weights, chosen = run_probe(config, full, Progress())[1], config.fine_tune
    assert chosen
    for kind in (chosen, FineTuneConfig(chosen.share / 2, chosen.learning_rate)):
        tuned = plan.for_config(replace(config, fine_tune=kind))
        scores, seconds = scored(full.inheriting(tuned.rewarded, weights), policies)
        accuracy, likelihood = (spearmanr(each, truth[:, 0]).statistic for each in scores.T)
        print(
            f"fine-tune, {tuned.config.rewarded.epochs} epochs: {seconds:.2f} s a policy, "
            f"correlation {accuracy:.2f} by accuracy and {likelihood:.2f} by likelihood"
        )


if __name__ == "__main__":
    main()
