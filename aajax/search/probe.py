"""Two full children before a quick search: is the child big enough, and the weights to share."""

import re
from collections.abc import Collection
from dataclasses import dataclass, replace

import jax
import numpy as np

from aajax.errors import DivergedError
from aajax.search.children import Children, Score
from aajax.search.config import SearchConfig
from aajax.search.rounds import SHARED_ROWS, for_children, in_rounds, no_policy, watcher
from aajax.search.space import SearchSpace
from aajax.search.trials import derive_seed
from aajax.train.progress import Progress
from aajax.train.step import Variables

FITTED = 0.95  # of its own training images; a child that gets fewer right has no room to spare


@dataclass(frozen=True)
class Probe:
    """Validation accuracy with no policy and with a random one, and the latter's on train."""

    none: float
    random: float
    fit: float
    advice: str = ""  # what a larger child needs, if this one is too small and could not grow

    @property
    def is_too_small(self) -> bool:
        """Harm alone is not enough: random operations may simply destroy these labels."""
        return self.random <= self.none and self.fit < FITTED

    def describe(self) -> str:
        return (
            f"{self.random:.1%} with random policies and {self.none:.1%} with none; "
            f"with them it fits {self.fit:.0%} of its training images"
        )

    def warning(self, config: SearchConfig) -> str:
        return (
            f"The child ({config.describe_child()}) is too small for this data, which makes "
            f"policies look harmful: it scores {self.describe()}. {self.advice}"
        ).strip()


def run_probe(
    config: SearchConfig, children: Children, progress: Progress
) -> tuple[Probe, Variables]:
    """Also the weights of the child that trained under random policies; only the leader's are."""
    seed = derive_seed(config.seed, "probe")
    uniform = SearchSpace(config.operations).random(seed, SHARED_ROWS)
    policies = [for_children(policy, config) for policy in (uniform, no_policy(config))]
    scores: list[Score | None] = []
    progress.begin("probe", len(policies), "children")
    for indices in in_rounds(policies, children.slots):
        watch = watcher(progress, len(indices), saved=0)
        state = children.fit([policies[index] for index in indices], [seed], watch)
        if not scores:
            fit = children.score(state, "train")[0]
            weights = jax.tree.map(lambda leaf: np.asarray(leaf)[0, 0], state.variables)
        scores += children.score(state, "validation")[: len(indices)]
        progress.advance(len(indices))
    random, none = scores
    if random is None or fit is None:
        raise DivergedError("the child diverged, so there is no policy; try another --child-arch")
    return Probe(none.accuracy if none else 0.0, random.accuracy, fit.accuracy), weights


def grown(config: SearchConfig, fixed: Collection[str] = ()) -> SearchConfig | None:
    """The next larger child, or None. `fixed` may name "child_arch" and "child_epochs"."""
    small = re.fullmatch(r"small(?:-(\d+))?", config.child_arch)
    if small and (width := int(small[1] or 1)) < 4 and "child_arch" not in fixed:
        return replace(config, child_arch=f"small-{2 * width}")
    if "child_epochs" in fixed:
        return None
    return replace(config, child=replace(config.child, epochs=2 * config.child.epochs))
