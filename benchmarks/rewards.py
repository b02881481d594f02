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
from aajax.search.children.setup import Setup
from aajax.search.children.training import Children
from aajax.search.config import preset_config
from aajax.search.methods.ppo.fine_tune import FineTuneConfig, train_shared_weights
from aajax.search.space import SearchSpace


def scored(children: Children, policies: list[Policy]) -> tuple[np.ndarray, float]:
    """Each policy's accuracy and likelihood, and the seconds that one took."""
    children.seconds_for(rounds=1)  # compiles
    start, scores = time.perf_counter(), []
    for indices in children.rounds(policies):
        trained = children.fit([policies[index] for index in indices], [0], lambda _: None)
        finished = trained.scores("validation")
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
    full = Children(config, Setup(search_data(dataset, config.train_size, None), Cluster.found()))
    space = SearchSpace(config.operations)
    # The preset's fine-tune was chosen on policies with seeds below 1,000.
    policies = [config.policy(space.random(1000 + n)) for n in range(flags.policies)]

    truth, seconds = scored(full, policies)
    print(f"full child, {config.child.epochs} epochs: {seconds:.2f} s a policy")
    weights, chosen = train_shared_weights(full, Progress())[1], FineTuneConfig()
    for kind in (chosen, replace(chosen, share=chosen.share / 2)):
        short = replace(config, child=(child := kind.of(config.child)))
        scores, seconds = scored(replace(full, config=short, start=weights), policies)
        accuracy, likelihood = (spearmanr(each, truth[:, 0]).statistic for each in scores.T)
        print(
            f"fine-tune, {child.epochs} epochs: {seconds:.2f} s a policy, "
            f"correlation {accuracy:.2f} by accuracy and {likelihood:.2f} by likelihood"
        )


if __name__ == "__main__":
    main()
