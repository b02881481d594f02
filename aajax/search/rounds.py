"""Planned trials become finished ones: a round of children at a time, each logged as it ends."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence

import jax

from aajax.distributed import preemption
from aajax.errors import PreemptedError
from aajax.policy.table import Policy
from aajax.search.children import Children, SplitName
from aajax.search.config import SearchConfig
from aajax.search.selection import JOINED
from aajax.search.space import LENGTH, SUB_POLICIES, Table
from aajax.search.trials import Trial, TrialLog
from aajax.train.progress import Progress

SHARED_ROWS = 200  # random sub-policies, under which the shared weights train


def for_children(policy: Policy | Table, config: SearchConfig) -> Policy:
    """The same in effect, but of one size and operation set where it can be, to compile once."""
    if not isinstance(policy, Policy):
        policy = Policy.from_sub_policies(policy, config.scale)
    rows = policy.sub_policies
    size = SHARED_ROWS if config.fine_tune else JOINED * SUB_POLICIES
    return Policy.from_sub_policies(
        rows if size % len(rows) else rows * (size // len(rows)),
        policy.scale,
        bins=policy.bins,
        draws=policy.draws,
        operations={*policy.operations, *config.operations},
    )


def no_policy(config: SearchConfig) -> Policy:
    """One that never fires, so that it too shares the compilation."""
    return Policy.from_sub_policies([[(config.operations[0], 0.0, 0)] * LENGTH], config.scale)


def compilation_of(policy: Policy) -> Hashable:
    return jax.tree.structure(policy), policy.codes.shape


def in_rounds(policies: Sequence[Policy], slots: int) -> list[list[int]]:
    """Indices of the policies that train together, which must share a compilation."""
    alike: dict[Hashable, list[int]] = defaultdict(list)
    for index, policy in enumerate(policies):
        alike[compilation_of(policy)].append(index)
    return [each[at : at + slots] for each in alike.values() for at in range(0, len(each), slots)]


def train_rounds(
    children: Children,
    trials: Sequence[Trial],
    policies: Sequence[Policy],
    split: SplitName,
    log: TrialLog,
    progress: Progress,
) -> Iterator[list[Trial]]:
    for indices in in_rounds(policies, children.slots):
        watch = watcher(progress, len(indices), saved=len(log.trials))
        watch(0)
        seeds = [trials[index].seed for index in indices]
        accuracies = children.train([policies[i] for i in indices], seeds, split, on_progress=watch)
        finished = [trials[i].finished(each) for i, each in zip(indices, accuracies, strict=True)]
        log.append(finished)
        for trial in finished:
            if trial.status == "diverged":
                progress.say(f"{trial.stage} child {trial.trial} diverged and scores 0")
        yield finished


def watcher(progress: Progress, children: int, saved: int) -> Callable[[float], None]:
    """What a round calls as it goes: it shows progress, and heeds SIGTERM."""

    def watch(share: float) -> None:
        if preemption.poll():
            raise PreemptedError(f"with {saved:,} trials saved")
        progress.working(share * children)

    return watch
