"""The paper's reward: the validation accuracy of a child that trains from scratch."""

from collections.abc import Sequence

from aajax.policy.table import Policy
from aajax.runs.progress import Progress
from aajax.search.capacity import CapacityCheck
from aajax.search.config import SearchConfig
from aajax.search.plan import SearchPlan
from aajax.search.rewards.protocol import Reward
from aajax.search.rounds import OnProgress, pad_policy
from aajax.search.scoring import METRIC_NAMES, Score
from aajax.search.workdir import SearchWorkdir


class AccuracyReward(Reward):
    """A reward that reads another figure from the child's `Score` overrides `value`."""

    is_fraction = True

    def __init__(self, config: SearchConfig) -> None:
        self.config, self.child = config, config.child

    @property
    def label(self) -> str:
        return f"validation {METRIC_NAMES[self.config.metric]}"

    def prepare(
        self, plan: SearchPlan, workdir: SearchWorkdir | None, progress: Progress
    ) -> CapacityCheck | None:
        self.children, self.round_size = plan.children, plan.slots
        return None

    def score(
        self, policies: Sequence[Policy], seeds: Sequence[int], on_progress: OnProgress
    ) -> list[float | None]:
        padded = [pad_policy(policy, self.config) for policy in policies]
        scores = self.children.train(padded, seeds, "validation", on_progress)
        return [self.value(score) if score else None for score in scores]

    def value(self, score: Score) -> float:
        return score.balanced if self.config.balance else score.accuracy
