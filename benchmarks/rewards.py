"""How well does a fine-tune rank policies? python benchmarks/rewards.py DATASET

Random policies are scored by a full child, and by fine-tunes of several kinds, all on validation
images. It prints Spearman's rank correlation of each kind with the full children.
"""

import argparse
import time
from dataclasses import replace

import numpy as np
from scipy.stats import spearmanr

from aajax.data.batches.reduced import search_data
from aajax.data.load import load_dataset
from aajax.distributed.devices import Cluster, use_every_core
from aajax.policy.table import Policy
from aajax.runs.progress import Progress
from aajax.search.children import Children
from aajax.search.config import preset_config
from aajax.search.plan import SearchPlan
from aajax.search.rewards.fine_tune import FineTuneReward, train_shared_weights
from aajax.search.rounds import pad_policy, split_into_rounds
from aajax.search.space import SearchSpace


def scored(children: Children, policies: list[Policy]) -> tuple[np.ndarray, float]:
    """Each policy's accuracy and likelihood, and the seconds that one took."""
    children.measure_timing(policies[0])  # compiles
    start, scores = time.perf_counter(), []
    for indices in split_into_rounds(policies, children.slots):
        finished = children.train([policies[index] for index in indices], [0], "validation")
        scores += [(each.accuracy, each.likelihood) if each else (0, 0) for each in finished]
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
    space, full = SearchSpace(config.operations), plan.children
    # The preset's fine-tune was chosen on policies with seeds below 1,000.
    policies = [pad_policy(space.random(1000 + n), config) for n in range(flags.policies)]
    truth, seconds = scored(full, policies)
    print(f"full child, {config.child.epochs} epochs: {seconds:.2f} s a policy")
    weights, chosen = train_shared_weights(plan, Progress())[1], config.fine_tune
    for kind in (chosen, replace(chosen, share=chosen.share / 2)):
        child = FineTuneReward(replace(config, fine_tune=kind)).child
        scores, seconds = scored(full.warm_start(plan.steps_for(child), weights), policies)
        accuracy, likelihood = (spearmanr(each, truth[:, 0]).statistic for each in scores.T)
        print(
            f"fine-tune, {child.epochs} epochs: {seconds:.2f} s a policy, "
            f"correlation {accuracy:.2f} by accuracy and {likelihood:.2f} by likelihood"
        )


if __name__ == "__main__":
    main()
