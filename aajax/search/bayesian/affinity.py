"""What each operation costs a trained child when its validation images go through it.

Gontijo-Lopes et al. (2020) call this affinity. It needs no training for each operation, and it
tells one that destroys labels from one that may be worth a child.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Annotated

import jax
import msgspec
import numpy as np

from aajax.data.batches.balance import strata
from aajax.data.splits.cuts import stratified_order
from aajax.errors import DivergedError
from aajax.ops.augment import augment
from aajax.policy.operations import uses_magnitude
from aajax.policy.table import Policy
from aajax.runs.config import Fraction
from aajax.runs.progress import Progress
from aajax.search.config import SearchConfig
from aajax.search.plan import SearchPlan
from aajax.search.rounds import OnProgress, pad_policy, split_into_rounds, start_round
from aajax.search.scoring import Score, score_of
from aajax.search.space import MAGNITUDES, PLAIN, Table, is_built_in
from aajax.search.trials import derive_seed
from aajax.train.step import TrainState

PROBED_MAGNITUDES = (1, 2, 3, 4, 6, 9)

_PROBED_IMAGES = 100, 500  # the least and the most
_TRAINED_A_PROBED = 64  # images: then all probes take about half of a child's time
_LEAST_SKILL = 0.1  # a child that is nearer to chance would make every loss look large


@dataclass(frozen=True)
class Probe:
    """`loss` is the share of its lead over chance that the child loses on such images."""

    operation: str
    magnitude: Annotated[int, msgspec.Meta(ge=0, lt=MAGNITUDES)]
    loss: Fraction


@dataclass(frozen=True)
class Affinity:
    """The first two children of a search.

    Attributes:
        rewards: of the children with `first_tables`.
        probes: of the first child, from the least change in pixels to the most. What changes no
            pixel is left out.
    """

    rewards: tuple[Fraction, Fraction]
    probes: tuple[Probe, ...]


def first_tables(config: SearchConfig) -> list[Table]:
    """A small shift, without which a child knows too little to be probed; and no policy."""
    can_shift = any(is_built_in(name, "Shift") for name in config.choices)
    return [[[("Shift", 1.0, 2)]] if can_shift else PLAIN, PLAIN]


def measure_affinity(
    plan: SearchPlan, value: Callable[[Score], float], progress: Progress
) -> Affinity:
    """`value` gives the reward for a child's score."""
    config, children = plan.config, plan.children
    policies = [pad_policy(table, config) for table in first_tables(config)]
    scores: list[Score | None] = []
    progress.begin("first children", len(policies), "children")
    for indices in split_into_rounds(policies, children.slots):
        on_progress = start_round(progress, len(indices), saved=0)
        seeds = [derive_seed(config.seed, "probe", index) for index in indices]
        state = children.fit([policies[index] for index in indices], seeds, on_progress)
        scores += children.score(state, "validation")[: len(indices)]
        if scores[0] is None:
            raise DivergedError(
                "the child diverged, so there is no policy; try another `child_arch`"
            )
        if 0 in indices:
            pairs = sorted(_probe(plan, state, value, on_progress), key=lambda pair: pair[0])
            probes = tuple(probe for _, probe in pairs)
        progress.advance(len(indices))
    shifted, plain = (value(score) if score else 0.0 for score in scores)
    return Affinity((shifted, plain), probes)


def _probe(
    plan: SearchPlan, state: TrainState, value: Callable[[Score], float], on_progress: OnProgress
) -> Iterator[tuple[float, Probe]]:
    """Yields each probe, after its mean change of a pixel."""
    config, validation = plan.config, plan.data.validation
    trained = plan.train_step.total_steps * plan.train_step.optimizer.batch_size
    count = np.clip(trained // _TRAINED_A_PROBED, *_PROBED_IMAGES)
    chosen = stratified_order(strata(validation.labels))[:count]
    images, labels = validation.images[chosen], validation.labels[chosen]

    def reward(logits: np.ndarray) -> float:
        return value(score) if (score := score_of(logits, labels)) else 0.0

    clean = reward(logits := plan.children.logits(state, images)[0])
    skill = max(clean - reward(np.random.RandomState(0).permutation(logits)), _LEAST_SKILL)
    key = jax.random.key(derive_seed(config.seed, "probe"))
    for name in config.choices:
        on_progress(1)
        for magnitude in PROBED_MAGNITUDES if uses_magnitude(name) else (0,):
            rows = [[(name, 1.0, magnitude)]]
            policy = Policy.from_sub_policies(rows, config.scale, operations=config.choices)
            changed = np.asarray(augment(images, policy, key, bands=config.bands))
            if change := np.abs(changed.astype(np.float32) - images).mean(dtype=np.float64):
                loss = (clean - reward(plan.children.logits(state, changed)[0])) / skill
                yield change, Probe(str(name), magnitude, round(min(max(loss, 0.0), 1.0), 4))
