"""What a policy is measured against before it is recommended."""

from collections.abc import Mapping

from aajax.policy.load import load_policy
from aajax.policy.published import PUBLISHED
from aajax.policy.table import Policy
from aajax.search.bench import Arms, Bench
from aajax.search.config import SearchConfig
from aajax.search.rounds import no_policy
from aajax.search.space import SearchSpace
from aajax.search.trials import derive_seed
from aajax.search.verdict import Verdict
from aajax.train.progress import Progress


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
