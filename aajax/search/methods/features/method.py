"""A strategy such as PPO, whose reward is the linear head. The features take most of its time."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from aajax.data.dataset import Examples
from aajax.distributed.devices import one_thread
from aajax.errors import InputError
from aajax.policy.table import Policy
from aajax.search.budget import LAPTOP_FLOPS
from aajax.search.children.rounds import OnProgress
from aajax.search.config import SearchConfig, with_epochs
from aajax.search.methods.features.bank import FeatureBank
from aajax.search.methods.features.head import LinearHead
from aajax.search.methods.features.refinement import refine
from aajax.search.methods.features.rows import FeatureCount, Rows, finite, least_rows
from aajax.search.methods.features.views import Views
from aajax.search.methods.method import Cost, Outcome
from aajax.search.methods.ppo.selection import ENOUGH_TO_FIT, effects_of, findings_of
from aajax.search.methods.ppo.strategies import StrategyConfig, StrategyMethod
from aajax.search.scorers import Reward, Scorer, likelihood
from aajax.search.tidying import tidied
from aajax.search.trials import Trial, best_first
from aajax.train.metrics import Score, score_of

if TYPE_CHECKING:
    from aajax.search.options import SearchOptions
    from aajax.search.task import Task

SHORTLIST = 8  # operations
_PASSES_IN_A_VERDICT = 32  # over each image in an epoch: 16 children, forward and partly backward


class HeadScorer(Scorer):
    """Scores a policy by the linear head that it would train, which takes milliseconds."""

    def __init__(self, head: LinearHead, views: Views, config: SearchConfig) -> None:
        self.head, self.views, self._reward = head, views, likelihood(config)
        self.round_size = config.samples_per_update

    def score(
        self, policies: Sequence[Policy], seeds: Sequence[int], on_progress: OnProgress
    ) -> list[float]:
        mixtures = (self.views.mixture(p.sub_policies, self.head.strengths) for p in policies)
        with one_thread():
            return [self._reward.value(self.score_of(mixture)) for mixture in mixtures]

    def score_of(self, mixture: np.ndarray) -> Score:
        score = score_of(self.head.logits(mixture), self.head.labels)
        assert score
        return score


class FeaturesMethod(StrategyMethod[StrategyConfig, FeatureCount]):
    rewards = ("features",)
    state_type = FeatureCount

    @classmethod
    def accepts(cls, options: SearchOptions) -> bool:
        is_default = options.weights and options.preset_name == "quick" and not options.reward
        return super().accepts(options) and bool(is_default or options.reward == "features")

    @classmethod
    def configure(cls, preset: SearchConfig, options: SearchOptions, task: Task) -> SearchConfig:
        require_features(task, 'reward="features"')
        assert task.weights
        config = super().configure(preset, options, task)
        if options.budget or not options.samples or not task.cluster.is_cpu:
            return config
        # No budget will shorten the verdict's children, so they get the length that suits a laptop.
        passes = _PASSES_IN_A_VERDICT * len(task.data(config).train.labels)
        epochs = int(LAPTOP_FLOPS / max(passes * task.weights.flops(config.image_size or 1), 1))
        return with_epochs(config, min(max(epochs, 1), config.child.epochs))

    @classmethod
    def reward(cls, config: StrategyConfig) -> Reward:
        details = "of a linear head on the model's features under each operation"
        return likelihood(config)._replace(details=details)

    def cost(self) -> Cost:
        return Cost(None, last_share=0.1, most_samples=1024)

    def prepare(self) -> Scorer:
        config, data = self.config, self.children.setup.data
        bank = FeatureBank(self.children, views := Views(config.operations, config.scale))
        validation = Examples(
            finite(bank.of_images(data.validation.images)), data.validation.labels
        )
        count = self.state.rows if self.state else bank.most_rows
        least = count if self.state else min(least_rows(len(data.class_names)), count)
        stored = Rows(bank, self.context, count, validation.images.shape[1])
        rows = stored.values[: stored.fill(count, range(bank.columns), least)]
        self.save(FeatureCount(len(rows)))
        labels = data.train.labels[bank.images_of(len(rows))]
        with one_thread():
            head = LinearHead(rows, labels, validation, len(data.class_names), config.balance)
        self._scorer = HeadScorer(head, views, config)
        return self._scorer

    def conclude(self, trials: Sequence[Trial]) -> Outcome:
        scorer, setup = self._scorer, self.children.setup
        with one_thread():
            allowed, groups = _shortlist(trials, scorer.views), setup.data.validation_groups
            table, mixture = refine(scorer.head, scorer.views.each, allowed, groups)
        scores = {"none": scorer.score_of(0 * mixture), "found": scorer.score_of(mixture)}
        policy = tidied(self.config.policy(table), setup.image_shape)
        self.save_controller()
        classes = {arm: score.classes for arm, score in scores.items() if score.classes}
        return Outcome(policy, findings_of(trials, policy.sub_policies), classes)


def require_features(task: Task, choice: str) -> None:
    """Refuses a task that has no features. `choice` is the option that asked for them."""
    if not task.weights:
        raise InputError(f"`{choice}` works only with `weights`")
    if task.cluster.hosts > 1:
        raise InputError('features are computed on one host; on several, use `preset="paper"`')


def _shortlist(trials: Sequence[Trial], views: Views) -> list[int]:
    """Returns the views of the operations that did best in the trials."""
    names: Sequence[str] = views.operations
    if len(scored := best_first(trials)) >= ENOUGH_TO_FIT:
        effects = effects_of(scored)
        names = sorted(effects, key=lambda name: -effects[name].max())[:SHORTLIST]
    return [index for index, view in enumerate(views.each) if view.operation in names]
