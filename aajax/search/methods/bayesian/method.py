"""The Bayesian search as a method: probes, trials and finals."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from aajax.search.budget import Budget, epochs_that_fit
from aajax.search.config import SearchConfig, with_epochs
from aajax.search.methods.bayesian.finals import CLOSE_CALLS_SHARE, Finals, final_rounds
from aajax.search.methods.bayesian.probes import FirstChildren, train_first_children
from aajax.search.methods.bayesian.strategy import BayesianSearch
from aajax.search.methods.method import Cost, Method, Outcome
from aajax.search.scorers import Scorer
from aajax.search.space import FLIPS, Table
from aajax.search.tidying import tidied
from aajax.search.trials import Trial, TrialLog
from aajax.search.verdict.evaluator import Evaluator
from aajax.transforms.preprocessing import unfit_operations

if TYPE_CHECKING:
    from aajax.search.options import SearchOptions
    from aajax.search.task import Task

EXTRAS = "Zoom", "Rotate90", "Hue", "Stain", "Temperature", "Gamma", "Noise", "GaussianBlur"
_WITH_PROBES = 1.2  # the probes make the first children and one update take this much longer
_SPARE_ROUNDS = 3  # children that must be shortened leave time for so many more rounds
_SHORTEST = 1 / 16  # of their length. Shorter children would tell nothing.


class BayesianMethod(Method[SearchConfig, FirstChildren]):
    strategies = ("bayesian",)
    rewards = ("smooth_accuracy", "accuracy")
    state_type = FirstChildren

    @classmethod
    def accepts(cls, options: SearchOptions) -> bool:
        is_default = _is_plain(options) and options.reward in (None, "smooth_accuracy")
        return super().accepts(options) or (is_default and not options.strategy)

    @classmethod
    def configure(cls, preset: SearchConfig, options: SearchOptions, task: Task) -> SearchConfig:
        shape = None if task.weights or preset.image_size else task.dataset.image_shape
        is_square, update = not shape or shape[0] == shape[1], 4
        unfit = {*unfit_operations(EXTRAS, task.dataset.scale.dtype, task.dataset.bands)}
        unfit |= set() if is_square else {"Transpose", "Rotate90"}
        if options.budget:  # The result depends on the hardware anyway, so an update fills it.
            update = min(max(len(task.cluster.devices), 2), 8) if task.cluster.is_cpu else 8
        config = replace(
            super().configure(preset, options, task),
            samples=0 if preset.budget else 24,
            samples_per_update=update,
            moves=tuple(name for name in (*FLIPS, "Shift") if name not in unfit),
            extras=tuple(name for name in EXTRAS if name not in unfit),
            scale="quick",
            padded_size=2520,  # a multiple of every number up to 10
            padded_length=7,
        )
        # It chooses flips and shifts itself, whatever the dataset is called.
        return replace(config, flip=False, pad=0) if _is_plain(options) else config

    def fit_budget(self, budget: Budget) -> None:
        """Shortens the children if there is no time even for the first two and one update."""
        if self.state or "child.epochs" in self.context.chosen:
            return
        children, before = self.children, budget.left()
        least = children.rounds_for(2) + children.rounds_for(self.config.samples_per_update)
        if children.seconds_for(least) * _WITH_PROBES <= (left := budget.left()):
            return
        compiling, rounds = before - left, [children.sample_policy] * (least + _SPARE_ROUNDS)
        epochs = epochs_that_fit(children, rounds, left - 2 * compiling, budget.clock)
        if epochs >= _SHORTEST * self.config.child.epochs:
            self.context.progress.say(f"To fit the budget, children train for {epochs} epoch(s)")
            self.resize(with_epochs(self.config, epochs))

    def cost(self) -> Cost:
        return Cost(
            self.config.child,
            first_rounds=0 if self.state else self.children.rounds_for(2),
            last_rounds=final_rounds(self.children),
            last_share=CLOSE_CALLS_SHARE,
        )

    def prepare(self) -> Scorer:
        reward, progress = self.reward(self.config), self.context.progress
        self.save(first := self.state or train_first_children(self.children, reward, progress))
        self._strategy = BayesianSearch(self.config, first)
        return super().prepare()

    def ask(self, seed: int) -> Table:
        return self._strategy.ask(seed)

    def tell(self, tables: Sequence[Table], rewards: Sequence[float]) -> None:
        self._strategy.tell(tables, rewards)

    def conclude(self, trials: Sequence[Trial]) -> Outcome:
        context = self.context
        log = TrialLog.named(context.workdir.path, "finals")
        evaluator = Evaluator(self.children, log, context.progress, context.budget)
        finals = Finals(self._strategy, evaluator, self.reward(self.config))
        policy = tidied(finals.run(len(trials), context.progress), self.children.setup.image_shape)
        return Outcome(policy, self._strategy.findings(policy))


def _is_plain(options: SearchOptions) -> bool:
    return options.preset_name == "quick" and not (options.tpu or options.weights)
