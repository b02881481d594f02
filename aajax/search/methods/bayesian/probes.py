"""The first two children of a search, and how strange each operation looks to the first of them.

An operation's strangeness is the share of its lead over chance that a trained child loses on
validation images that went through the operation. It follows the affinity of Gontijo-Lopes et al.
(2020). It needs no training for each operation, and it tells one that destroys labels from one that
may be worth a child.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated

import msgspec
import numpy as np

from aajax.data.batches.balance import strata
from aajax.data.splits.cuts import stratified_order
from aajax.errors import DivergedError
from aajax.policy.operations import uses_magnitude
from aajax.policy.table import Policy
from aajax.runs.config import Fraction
from aajax.runs.progress import Progress
from aajax.search.children.rounds import OnProgress, start_round
from aajax.search.children.training import Children, TrainedRound
from aajax.search.config import SearchConfig
from aajax.search.scorers import Reward
from aajax.search.space import MAGNITUDES, PLAIN, Table, is_built_in
from aajax.search.trials import derive_seed
from aajax.train.metrics import Score, score_of

PROBED_MAGNITUDES = (1, 2, 3, 4, 6, 9)
_PROBED_IMAGES = 100, 500  # the least and the most
# With this share of the images that a child trains on, all probes take about half of its time.
_PROBED_SHARE = 1 / 64
_LEAST_LEAD = 0.1  # over chance. A child with less would make every operation look strange.


@dataclass(frozen=True)
class Probe:
    """One operation at one magnitude, and its strangeness."""

    operation: str
    magnitude: Annotated[int, msgspec.Meta(ge=0, lt=MAGNITUDES)]
    strangeness: Fraction


@dataclass(frozen=True)
class FirstChildren:
    """What the first two children showed.

    Attributes:
        rewards: of the children with `first_tables`.
        probes: from the least change in pixels to the most. What changes no pixel is left out.
    """

    rewards: tuple[Fraction, Fraction]
    probes: tuple[Probe, ...]


def first_tables(config: SearchConfig) -> list[Table]:
    """Returns a small shift, without which a child knows too little to be probed; and no policy."""
    can_shift = any(is_built_in(name, "Shift") for name in config.choices)
    return [[[("Shift", 1.0, 2)]] if can_shift else PLAIN, PLAIN]


def train_first_children(children: Children, reward: Reward, progress: Progress) -> FirstChildren:
    config = children.config
    policies = list(map(config.policy, first_tables(config)))
    scores: list[Score | None] = []
    progress.begin("first children", len(policies), "children")
    for indices in children.rounds(policies):
        on_progress = start_round(progress, len(indices), saved=0)
        seeds = [derive_seed(config.seed, "probe", index) for index in indices]
        trained = children.fit([policies[index] for index in indices], seeds, on_progress)
        scores += trained.scores("validation")
        if scores[0] is None:
            raise DivergedError(
                "the child diverged, so there is no policy; try another `child_arch`"
            )
        if 0 in indices:
            pairs = sorted(_probes(children, trained, reward, on_progress), key=lambda x: x[0])
        progress.advance(len(indices))
    shifted, plain = (reward.value(score) if score else 0.0 for score in scores)
    return FirstChildren((shifted, plain), tuple(probe for _, probe in pairs))


def _probes(
    children: Children, trained: TrainedRound, reward: Reward, on_progress: OnProgress
) -> Iterator[tuple[float, Probe]]:
    """Yields each probe's mean change of a pixel, and the probe."""
    config, step, labels = (
        children.config,
        children.train_step,
        children.setup.data.validation.labels,
    )
    count = int(_PROBED_SHARE * step.total_steps * step.optimizer.batch_size)
    rows = stratified_order(strata(labels))[: np.clip(count, *_PROBED_IMAGES)]

    def value(logits: np.ndarray) -> float:
        return reward.value(score) if (score := score_of(logits, labels[rows])) else 0.0

    seed = derive_seed(config.seed, "probe")
    clean = value(logits := trained.probe(rows, None, seed)[0])
    lead = max(clean - value(np.random.RandomState(0).permutation(logits)), _LEAST_LEAD)
    for name in config.choices:
        on_progress(1)
        for magnitude in PROBED_MAGNITUDES if uses_magnitude(name) else (0,):
            table = [[(name, 1.0, magnitude)]]
            policy = Policy.from_sub_policies(table, config.scale, operations=config.choices)
            logits, change = trained.probe(rows, policy, seed)
            if change:
                lost = min(max((clean - value(logits)) / lead, 0.0), 1.0)
                yield change, Probe(str(name), magnitude, round(lost, 4))
