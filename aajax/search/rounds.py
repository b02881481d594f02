"""Rounds: groups of policies whose children train at once, and so must share a compilation."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence

import jax

from aajax.distributed import preemption
from aajax.errors import PreemptedError
from aajax.policy.table import Policy
from aajax.runs.progress import Progress
from aajax.search.config import SearchConfig
from aajax.search.space import LENGTH, Table

OnProgress = Callable[[float], None]  # takes the share of a round that is done


def pad_policy(policy: Policy | Table, config: SearchConfig) -> Policy:
    """A policy with the same effect and, where possible, the run's one size and operation set."""
    if not isinstance(policy, Policy):
        policy = Policy.from_sub_policies(policy, config.scale)
    rows, size = policy.sub_policies, config.padded_size
    used = {name.lower() for name in policy.operations}
    return Policy.from_sub_policies(
        rows if size % len(rows) else rows * (size // len(rows)),
        policy.scale,
        bins=policy.bins,
        draws=policy.draws,
        operations=[
            *policy.operations,
            *(op for op in config.operations if op.lower() not in used),
        ],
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
