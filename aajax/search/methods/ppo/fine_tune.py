"""The `fine_tune` reward: a short training from weights that all children share.

The idea is that of Augmentation-wise Weight Sharing (Tian et al. 2020). Few answers change in so
short a time, so the reward is the likelihood.
"""

from dataclasses import dataclass, replace

from aajax.errors import DivergedError
from aajax.runs.config import Fraction, Rate
from aajax.runs.progress import Progress
from aajax.search.children.rounds import no_policy, start_round
from aajax.search.children.training import Children
from aajax.search.methods.ppo.capacity import CapacityCheck
from aajax.search.scorers import ChildScorer, likelihood
from aajax.search.space import SearchSpace
from aajax.search.trials import derive_seed
from aajax.train.metrics import Score
from aajax.train.optimizer import OptimizerConfig
from aajax.train.step import Variables

SHARED_SUB_POLICIES = 200  # random ones, under which the shared weights train


@dataclass(frozen=True)
class FineTuneConfig:
    share: Fraction = 6 / 80  # of a full child's epochs
    learning_rate: Rate = 0.05

    def scaled(self, usual: float, chosen: float | None) -> "FineTuneConfig":
        """Returns this in proportion, if a full child's learning rate is not the usual one."""
        if chosen is None:
            return self
        return replace(self, learning_rate=self.learning_rate / usual * chosen)

    def of(self, child: OptimizerConfig) -> OptimizerConfig:
        """Returns the short form of a full-length child's training."""
        epochs = max(round(self.share * child.epochs), 1)
        return replace(child, epochs=epochs, learning_rate=self.learning_rate)

    def scorer(self, children: Children, weights: Variables) -> ChildScorer:
        """All trials see the same batches, so their rewards differ only by their policies."""
        config = replace(children.config, child=self.of(children.config.child))
        short = replace(children, config=config, start=weights)
        return ChildScorer(short, likelihood(config), shares_seed=True)


def train_shared_weights(children: Children, progress: Progress) -> tuple[CapacityCheck, Variables]:
    """Trains one child under random policies, and one with none to compare it with."""
    config = children.config
    seed = derive_seed(config.seed, "probe")
    uniform = SearchSpace(config.operations).random(seed, SHARED_SUB_POLICIES)
    policies = [config.policy(uniform), no_policy(config)]
    scores: list[Score | None] = []
    progress.begin("shared weights", len(policies), "children")
    for indices in children.rounds(policies):
        on_progress = start_round(progress, len(indices), saved=0)
        trained = children.fit([policies[i] for i in indices], [seed] * len(indices), on_progress)
        if not scores:
            fit, weights = trained.scores("train")[0], trained.weights()
        scores += trained.scores("validation")
        progress.advance(len(indices))
    random, none = scores
    if random is None or fit is None:
        raise DivergedError("the child diverged, so there is no policy; try another `child_arch`")
    return CapacityCheck(none.accuracy if none else 0.0, random.accuracy, fit.accuracy), weights
