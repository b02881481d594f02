"""What the search's loop asks of a method."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar, cast

from aajax.distributed.forecast import Program
from aajax.errors import InputError
from aajax.options import MAX_COUNT
from aajax.policy.table import Policy
from aajax.runs.budget import Clock
from aajax.runs.config import name_of
from aajax.runs.progress import Progress
from aajax.runs.workdir import Workdir
from aajax.search.budget import Budget, ChildSize
from aajax.search.children.training import Children
from aajax.search.config import SearchConfig
from aajax.search.findings import Finding
from aajax.search.scorers import ChildScorer, Reward, Scorer, accuracy, smooth_accuracy
from aajax.search.space import Table
from aajax.search.trials import Trial
from aajax.train.metrics import ClassScores
from aajax.train.optimizer import OptimizerConfig

if TYPE_CHECKING:
    from aajax.search.options import SearchOptions
    from aajax.search.task import Task

Config = TypeVar("Config", bound=SearchConfig)
State = TypeVar("State")


@dataclass(frozen=True)
class Cost:
    """What a method still has to train. The loop turns it into times.

    Attributes:
        trial: how the child of one trial trains; None if a trial has no child.
        starts_warm: whether that child starts from weights that `prepare` trains.
        first_rounds: the rounds of full-length children in `prepare`.
        last_rounds: those in `conclude`.
        last_share: a share of the budget that is kept for `conclude`, beside those rounds.
        samples: if not 0, there are this many trials, and a budget limits only `prepare`.
        most_samples: a budget buys no more trials than this.
    """

    trial: OptimizerConfig | None
    starts_warm: bool = False
    first_rounds: int = 0
    last_rounds: float = 0.0
    last_share: float = 0.0
    samples: int = 0
    most_samples: int = MAX_COUNT


@dataclass(frozen=True)
class Outcome:
    """The policy that a method found, and what else it learned.

    Attributes:
        findings: what helps and what harms the data.
        classes: each class's score on the validation images, for the arms "none" and "found".
    """

    policy: Policy
    findings: tuple[Finding, ...] = ()
    classes: dict[str, ClassScores] = field(default_factory=dict)


@dataclass(frozen=True)
class Context:
    """What a method gets from the loop.

    Attributes:
        options: the user's, with any strategy or reward that is their own code.
        chosen: the names of the settings that the user chose.
        budget: None if the number of samples is given, or if the budget has already ended.
    """

    options: SearchOptions
    chosen: tuple[str, ...]
    workdir: Workdir[Any]
    budget: Budget | None
    clock: Clock
    progress: Progress


class Method(ABC, Generic[Config, State]):
    """One way to search. A subclass needs only `strategies`, `ask`, `tell` and `conclude`.

    The loop calls `fit_budget`, `cost` and `prepare`; then `ask` and `tell` for all trials; and
    last `conclude`. A search that resumes makes the same calls, with the rewards of finished trials
    taken from its log. By default, a trial's reward is the accuracy of a full-length child.

    Attributes:
        strategies: the values of the option `strategy` that it takes. The first is its default.
        rewards: likewise for `reward`.
        config_type: the dataclass of its settings.
        state_type: the dataclass of what `save` stores, if it saves anything.
        takes_target: whether it can search for a target. The photos are in `SearchData.target`.
        takes_samples: whether the user may set the number of trials.
        children: full-length children, as the verdict will train them.
        state: what it last saved, in this run or before the search was stopped; or None.
    """

    strategies: ClassVar[tuple[str, ...]]
    rewards: ClassVar[tuple[str, ...]] = ("accuracy", "smooth_accuracy")
    config_type: ClassVar[type[SearchConfig]] = SearchConfig
    state_type: ClassVar[type | None] = None
    takes_target: ClassVar[bool] = False
    takes_samples: ClassVar[bool] = True

    def __init__(self, children: Children, state: State | None, context: Context) -> None:
        self.children, self.state, self.context = children, state, context

    @property
    def config(self) -> Config:
        return cast(Config, self.children.config)

    @classmethod
    def accepts(cls, options: SearchOptions) -> bool:
        """Whether these options ask for this method."""
        return options.strategy in cls.strategies

    @classmethod
    def configure(cls, preset: SearchConfig, options: SearchOptions, task: Task) -> SearchConfig:
        """Returns its default settings, or refuses the options. They are applied afterwards."""
        if options.has_target and not cls.takes_target:
            raise InputError(
                f'`strategy="{name_of(options.strategy or cls.strategies[0])}"` cannot search for '
                "a `target`. Leave out `strategy`, `reward` and `preset`, or leave out the target"
            )
        if options.reward is not None and not cls.takes_reward(options.reward):
            raise InputError(
                f'`strategy="{name_of(options.strategy or cls.strategies[0])}"` needs `reward` to '
                f"be {' or '.join(cls.rewards)}"
            )
        config = cls.config_type(**preset.values_of(SearchConfig))
        return replace(config, strategy=cls.strategies[0], reward=cls.rewards[0])

    @classmethod
    def takes_reward(cls, reward: object) -> bool:
        return reward in cls.rewards

    @classmethod
    def reward(cls, config: Config) -> Reward:
        return (smooth_accuracy if config.reward == "smooth_accuracy" else accuracy)(config)

    @classmethod
    def warning(cls, config: Config, state: State | None) -> str | None:
        """Returns a sentence if the user should doubt the result."""
        return None

    def fit_budget(self, budget: Budget) -> None:
        """May shorten the children with `resize`. The loop then checks that the time is enough."""

    def cost(self) -> Cost:
        return Cost(self.config.child)

    def prepare(self) -> Scorer:
        """Does what must come before the first trial, and returns what scores the trials."""
        return ChildScorer(self.children, self.reward(self.config))

    @abstractmethod
    def ask(self, seed: int) -> Table:
        """Returns sub-policies to try. It must change nothing, since a resumed search skips it."""

    @abstractmethod
    def tell(self, tables: Sequence[Table], rewards: Sequence[float]) -> None:
        """Learns from the rewards of `samples_per_update` trials."""

    @abstractmethod
    def conclude(self, trials: Sequence[Trial]) -> Outcome:
        """Returns the result of the search. At least one trial has the status "ok"."""

    def programs(self) -> dict[str, Program]:
        """Returns what it runs on a device beside children, for `compile_only` to compile."""
        return {}

    def save(self, state: State) -> None:
        """Stores what a resumed search could not rebuild from the log of trials."""
        self.state = state
        self.context.workdir.store(state=state)

    def resize(self, config: SearchConfig) -> None:
        """Gives all children the size and length of `config`, as the budget allows or demands."""
        self.children = replace(self.children, config=config)
        self.context.workdir.store(budget_child=ChildSize(config.child_arch, config.child.epochs))
