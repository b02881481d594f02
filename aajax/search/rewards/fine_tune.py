"""A cheap proxy reward: a short fine-tune from weights that all children share.

The idea is that of Augmentation-wise Weight Sharing (Tian et al. 2020).
"""

from dataclasses import replace

import jax
import numpy as np

from aajax.distributed.hosts import arrays_from_leader
from aajax.errors import DivergedError
from aajax.runs.progress import Progress
from aajax.search.capacity import CapacityCheck
from aajax.search.config import SearchConfig
from aajax.search.plan import SearchPlan
from aajax.search.rewards.accuracy import AccuracyReward
from aajax.search.rewards.protocol import likelihood_label
from aajax.search.rounds import no_policy, pad_policy, split_into_rounds, start_round
from aajax.search.scoring import Score
from aajax.search.space import SearchSpace
from aajax.search.trials import derive_seed
from aajax.search.workdir import SearchWorkdir
from aajax.train.optimizer import OptimizerConfig
from aajax.train.step import Variables

SHARED_SUB_POLICIES = 200  # random ones, under which the shared weights train


class FineTuneReward(AccuracyReward):
    """It is the likelihood, since few answers change in so short a time."""

    warm_start = True
    child: OptimizerConfig

    def __init__(self, config: SearchConfig) -> None:
        epochs = max(round(config.fine_tune.share * config.child.epochs), 1)
        rate = config.fine_tune.learning_rate
        self.config, self.child = config, replace(config.child, epochs=epochs, learning_rate=rate)

    @property
    def label(self) -> str:
        return likelihood_label(self.config)

    def prepare(
        self, plan: SearchPlan, workdir: SearchWorkdir | None, progress: Progress
    ) -> CapacityCheck:
        like = plan.train_step.state_shapes(plan.image_shape).variables
        if workdir and (saved := workdir.read_shared_weights(like, progress)):
            check, weights = saved
        else:
            check, weights = train_shared_weights(plan, progress)
            if workdir:
                workdir.write_shared_weights(weights)
        self.children = plan.children.warm_start(plan.steps_for(self.child), weights)
        self.round_size = plan.slots
        return check

    def value(self, score: Score) -> float:
        return score.likelihood if self.config.metric == "accuracy" else score.balanced

    def seed(self, trial: int) -> int:
        """All fine-tunes see the same batches, so their rewards differ only by their policies."""
        return super().seed(0)

    def describe(self) -> str:
        return f"{self.label}, after {self.child.epochs} epoch(s) from shared weights"


def train_shared_weights(plan: SearchPlan, progress: Progress) -> tuple[CapacityCheck, Variables]:
    """Trains one child under random policies, and one with none to compare it with."""
    config, children = plan.config, plan.children
    seed = derive_seed(config.seed, "probe")
    uniform = SearchSpace(config.operations).random(seed, SHARED_SUB_POLICIES)
    policies = [pad_policy(policy, config) for policy in (uniform, no_policy(config))]
    scores: list[Score | None] = []
    progress.begin("shared weights", len(policies), "children")
    for indices in split_into_rounds(policies, children.slots):
        on_progress = start_round(progress, len(indices), saved=0)
        state = children.fit([policies[index] for index in indices], [seed], on_progress)
        if not scores:
            fit = children.score(state, "train")[0]
            own = jax.tree.map(lambda leaf: np.asarray(leaf)[0, 0], state.variables)
        scores += children.score(state, "validation")[: len(indices)]
        progress.advance(len(indices))
    random, none = scores
    if random is None or fit is None:
        raise DivergedError("the child diverged, so there is no policy; try another `child_arch`")
    check = CapacityCheck(none.accuracy if none else 0.0, random.accuracy, fit.accuracy)
    return check, arrays_from_leader(lambda: own, own) if plan.cluster.hosts > 1 else own
