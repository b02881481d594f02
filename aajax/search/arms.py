"""Which policies go on the bench: for a verdict, and for the paper's two analyses."""

from collections.abc import Mapping, Sequence

import numpy as np

from aajax.errors import InputError
from aajax.policy.load import load_policy
from aajax.policy.published import PUBLISHED
from aajax.policy.table import Policy
from aajax.search.bench import Arms, Bench
from aajax.search.config import SearchConfig
from aajax.search.rounds import no_policy
from aajax.search.space import SearchSpace, Table
from aajax.search.trials import Trial, best_first, derive_seed
from aajax.search.verdict import Verdict
from aajax.train.progress import Progress

ABLATION_POOL = 500


def give_verdict(bench: Bench, candidates: Mapping[str, Policy], progress: Progress) -> Verdict:
    """The published policy is chosen on validation images, and all arms are scored on the test."""
    scores = bench.accuracies(published_arms(), "validation", "published policies", progress)
    published = max(scores, key=lambda name: scores[name])
    arms = verdict_arms(bench.config, published, candidates)
    return Verdict(bench.accuracies(arms, "test", "verdict", progress), published)


def published_arms() -> Arms:
    return {name: [load_policy(name)] for name in PUBLISHED}


def verdict_arms(config: SearchConfig, published: str, candidates: Mapping[str, Policy]) -> Arms:
    """Each seed has a new random policy, of the size of the first candidate."""
    space, repeats = SearchSpace(config.operations), config.verdict_seeds
    size = len(next(iter(candidates.values())).sub_policies)
    tables = (space.random(derive_seed(config.seed, "random arm", n), size) for n in range(repeats))
    return {
        "none": [no_policy(config)] * repeats,
        "random": [Policy.from_sub_policies(table, config.scale) for table in tables],
        "trivialaugment": [load_policy("trivialaugment")] * repeats,
        "published": [load_policy(published)] * repeats,
    } | {name: [policy] * repeats for name, policy in candidates.items()}


def transfer_arms(config: SearchConfig, policies: Mapping[str, Policy], repeats: int) -> Arms:
    return {
        name: [each] * repeats for name, each in {"none": no_policy(config), **policies}.items()
    }


def best_sub_policies(trials: Sequence[Trial]) -> Table:
    """Those of the best trials, as many as the paper draws from for its Figure 3."""
    return [row for trial in best_first(trials) for row in trial.sub_policies][:ABLATION_POOL]


def ablation_arms(config: SearchConfig, pool: Table, sizes: Sequence[int], draws: int) -> Arms:
    """Each repeat of an arm has its own set of that many sub-policies."""
    if (largest := max(sizes, default=1)) > len(pool):
        raise InputError(f"cannot draw {largest} of the {len(pool)} sub-policies of this search")

    def drawn(size: int, number: int) -> Policy:
        random = np.random.RandomState(derive_seed(config.seed, f"ablation {size}", number))
        rows = [pool[index] for index in random.permutation(len(pool))[:size]]
        return Policy.from_sub_policies(rows, config.scale)

    arms = {str(size): [drawn(size, number) for number in range(draws)] for size in sizes}
    return {"none": [no_policy(config)] * draws} | arms
