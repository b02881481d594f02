"""What a search asks of a reward."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Protocol

from aajax.policy.table import Policy
from aajax.runs.arguments import MAX_COUNT
from aajax.runs.progress import Progress
from aajax.search.capacity import CapacityCheck
from aajax.search.config import SearchConfig
from aajax.search.plan import SearchPlan
from aajax.search.rounds import OnProgress
from aajax.search.scoring import METRIC_NAMES
from aajax.search.trials import Trial, derive_seed
from aajax.search.workdir import Conclusion, SearchWorkdir
from aajax.train.optimizer import OptimizerConfig


class Reward(Protocol):
    """Scores policies; higher is better. A subclass needs only `label` and `score`.

    A reward is built from the config alone, which must be cheap, because the report does it too.

    Attributes:
        child: how the child of one trial trains, if there is one. Estimates of time use it.
        warm_start: whether `prepare` trains two full-length children, whose weights trials reuse.
        round_size: the most policies that one call of `score` takes.
        is_fraction: whether rewards lie in 0..1, and are shown as percentages.
        most_samples: a budget buys no more trials than this.
        closing_share: the part of a budget that is kept for `conclude`.
    """

    config: SearchConfig
    child: OptimizerConfig | None = None
    warm_start: bool = False
    round_size: int = 1
    is_fraction: bool = False
    most_samples: int = MAX_COUNT
    closing_share: float = 0.0

    def __init__(self, config: SearchConfig) -> None:
        self.config = config

    @property
    @abstractmethod
    def label(self) -> str:
        """A few words for the plan and for the axis of a plot."""

    @abstractmethod
    def score(
        self, policies: Sequence[Policy], seeds: Sequence[int], on_progress: OnProgress
    ) -> Sequence[float | None]:
        """A reward for each policy. None means that its child diverged, and counts as 0.

        A reward that is not finite is left out of the search. Never use the test images.
        """

    def prepare(
        self, plan: SearchPlan, workdir: SearchWorkdir | None, progress: Progress
    ) -> CapacityCheck | None:
        """Called before `score`, also on resuming. `plan` has the data and the children.

        A reward that can tell whether the child is too small returns that check.
        """
        return None

    def conclude(self, trials: Sequence[Trial]) -> Conclusion | None:
        """The result of the search, if this reward knows more than the trials say."""
        return None

    def seed(self, trial: int) -> int:
        """The seed that `score` gets for this trial."""
        return derive_seed(self.config.seed, "child", trial)

    def describe(self) -> str:
        return self.label


def likelihood_label(config: SearchConfig) -> str:
    """For a reward that is the likelihood where it would be the plain accuracy."""
    name = "likelihood" if config.metric == "accuracy" else METRIC_NAMES[config.metric]
    return f"validation {name}"
