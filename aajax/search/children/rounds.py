"""Rounds: groups of policies whose children train at once, and so must share a compilation."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from aajax.distributed import preemption
from aajax.errors import PreemptedError
from aajax.policy.table import NO_OPERATION, Policy
from aajax.runs.progress import Progress
from aajax.search.config import SearchConfig
from aajax.search.space import LENGTH

OnProgress = Callable[[float], None]  # takes the share of a round that is done


def pad_policy(policy: Policy, config: SearchConfig) -> Policy:
    """Returns a policy with the same effect, and if possible the run's one shape and operations."""
    if policy.sampling.changed():  # It compiles on its own anyway, and its rows may have weights.
        return policy
    used = {name.lower() for name in policy.operations}
    others = (
        name for name in dict.fromkeys((*config.choices, "Identity")) if name.lower() not in used
    )
    policy = Policy.from_sub_policies(
        policy.sub_policies,
        policy.scale,
        bins=policy.bins,
        draws=policy.draws,
        operations=[*policy.operations, *others],
    )
    (rows, length), size = policy.codes.shape, config.padded_size
    is_own = (policy.scale, policy.draws) == (config.scale, 1)
    edges = (0, 0), (0, max(config.padded_length - length, 0) * is_own)

    def padded(array: Any, filler: int = 0) -> np.ndarray:
        wide = np.pad(array, edges, constant_values=filler)
        return np.tile(wide, (1 if size % rows else size // rows, 1))

    return replace(
        policy,
        codes=padded(policy.codes, NO_OPERATION),
        probabilities=padded(policy.probabilities),
        magnitudes=padded(policy.magnitudes),
    )


def no_policy(config: SearchConfig) -> Policy:
    """A policy that never fires. Unlike None, it shares the compilation of the others."""
    return Policy.from_sub_policies([[(config.operations[0], 0.0, 0)] * LENGTH], config.scale)


def compilation_key(policy: Policy) -> Hashable:
    return jax.tree.structure(policy), policy.codes.shape


def split_into_rounds(policies: Sequence[Policy], size: int) -> list[list[int]]:
    """The indices of each round's policies."""
    alike: dict[Hashable, list[int]] = defaultdict(list)
    for index, policy in enumerate(policies):
        alike[compilation_key(policy)].append(index)
    return [each[at : at + size] for each in alike.values() for at in range(0, len(each), size)]


def start_round(progress: Progress, children: int, saved: int) -> OnProgress:
    """The callback for a round of that many children. It shows progress, and stops on SIGTERM."""

    def on_progress(share: float) -> None:
        if preemption.poll():
            raise PreemptedError(f"with {saved:,} trials saved")
        progress.working(share * children)

    on_progress(0)
    return on_progress
