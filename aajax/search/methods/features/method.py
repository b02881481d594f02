"""The search for a pretrained model as a method. The features take most of its time."""

from __future__ import annotations

import io
import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

import msgspec
import numpy as np
from threadpoolctl import threadpool_limits

from aajax.data.dataset import Examples
from aajax.errors import InputError
from aajax.policy.table import Policy
from aajax.search.budget import LAPTOP_FLOPS, too_short
from aajax.search.children.rounds import OnProgress, start_round
from aajax.search.config import SearchConfig, with_epochs
from aajax.search.methods.features.bank import CHUNK, FeatureBank
from aajax.search.methods.features.head import LinearHead
from aajax.search.methods.features.refinement import refine
from aajax.search.methods.features.views import Views
from aajax.search.methods.method import Cost, Outcome
from aajax.search.methods.ppo.selection import findings_of
from aajax.search.methods.ppo.strategies import StrategyConfig, StrategyMethod
from aajax.search.scorers import Reward, Scorer, likelihood
from aajax.search.tidying import tidied
from aajax.search.trials import Trial
from aajax.train.metrics import Score, score_of

if TYPE_CHECKING:
    from aajax.search.options import SearchOptions
    from aajax.search.task import Task

FEATURES_SHARE = 0.75  # of a budget: the most that the features may take
_FEATURES = "checkpoints/features.npy"
_SECONDS_BETWEEN_SAVES = 30
_LEAST_ROWS = 32
_PASSES_IN_A_VERDICT = 32  # over each image in an epoch: 16 children, forward and partly backward


@dataclass(frozen=True)
class FeatureCount:
    """How many rows of features the search uses. Once that is stored, a resumed one keeps to it."""

    rows: Annotated[int, msgspec.Meta(ge=CHUNK, le=2**14, multiple_of=CHUNK)]


class HeadScorer(Scorer):
    """Scores a policy by the linear head that it would train, which takes milliseconds."""

    def __init__(self, head: LinearHead, views: Views, config: SearchConfig) -> None:
        self.head, self.views, self._reward = head, views, likelihood(config)
        self.round_size = config.samples_per_update

    def score(
        self, policies: Sequence[Policy], seeds: Sequence[int], on_progress: OnProgress
    ) -> list[float]:
        mixtures = (self.views.mixture(p.sub_policies, self.head.strengths) for p in policies)
        with _one_thread():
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
        if not task.weights:
            raise InputError('`reward="features"` works only with `weights`')
        if task.cluster.hosts > 1:
            raise InputError('features are computed on one host; on several, use `preset="paper"`')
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
        validation = Examples(bank.of_images(data.validation.images), data.validation.labels)
        rows = self._rows(bank, (bank.columns, validation.images.shape[1]))
        if not (np.isfinite(rows).all() and np.isfinite(validation.images).all()):
            raise InputError("the model in `weights` gives features that are not finite")
        labels = data.train.labels[bank.images_of(len(rows))]
        with _one_thread():
            head = LinearHead(rows, labels, validation, len(data.class_names), config.balance)
        self._scorer = HeadScorer(head, views, config)
        return self._scorer

    def conclude(self, trials: Sequence[Trial]) -> Outcome:
        scorer, setup = self._scorer, self.children.setup
        with _one_thread():
            table, mixture = refine(scorer.head, scorer.views, trials, setup.data.validation_groups)
        scores = {"none": scorer.score_of(0 * mixture), "found": scorer.score_of(mixture)}
        policy = tidied(self.config.policy(table), setup.image_shape)
        self.save_controller()
        classes = {arm: score.classes for arm, score in scores.items() if score.classes}
        return Outcome(policy, findings_of(trials, policy.sub_policies), classes)

    def _rows(self, bank: FeatureBank, shape: tuple[int, int]) -> np.ndarray:
        """Computes rows of features until their share of the budget has ended."""
        budget, progress = self.context.budget, self.context.progress
        fixed = self.state.rows if self.state else 0
        rows = np.empty((fixed or bank.most_rows, *shape), np.float16)
        saved = self._saved_rows(shape)[: len(rows)]
        rows[: len(saved)] = saved
        classes = len(self.children.setup.data.class_names)
        least = fixed or min(max(2 * classes, _LEAST_ROWS), len(rows))
        now = self.context.clock
        end = now() + budget.left() - (1 - FEATURES_SHARE) * budget.seconds if budget else math.inf
        first = done = len(saved)
        slowest, last_save, is_unsaved = 0.0, now(), False
        progress.begin("features", len(rows), "images", done=done, limit=end - now())
        try:
            while done < least or (done < len(rows) and now() + slowest < end):
                start_round(progress, CHUNK, saved=0)
                started = now()
                rows[done : done + CHUNK] = bank.chunk(done)
                progress.advance(CHUNK, images=bank.columns)
                done, seconds = done + CHUNK, now() - started
                if done == first + CHUNK:  # This one compiled, so its time says little.
                    continue
                slowest, is_unsaved = max(slowest, seconds), bool(first) or done >= least
                missing = now() + seconds * math.ceil((least - done) / CHUNK) - end
                if done < least and missing > 0:
                    raise too_short(missing, "`image_size`")
                if is_unsaved and now() > last_save + _SECONDS_BETWEEN_SAVES:
                    self._save_rows(rows[:done])
                    last_save, is_unsaved = now(), False
        finally:
            if is_unsaved:
                self._save_rows(rows[:done])
        self.save(FeatureCount(done))
        if done < len(rows):
            progress.say(f"The budget has room for the features of {done:,} images")
        return rows[:done]

    def _save_rows(self, rows: np.ndarray) -> None:
        np.save(content := io.BytesIO(), rows)
        self.context.workdir.outputs.overwrite(_FEATURES, content.getvalue())

    def _saved_rows(self, shape: tuple[int, int]) -> np.ndarray:
        """Returns no rows if the file is missing or damaged."""
        workdir = self.context.workdir
        if workdir.outputs.exists(_FEATURES):
            with suppress(ValueError, EOFError):
                rows = np.load(io.BytesIO(workdir.outputs.read_intact(_FEATURES)))
                if rows.shape[1:] == shape:
                    return rows
            fault = f"{workdir.path / _FEATURES} is damaged"
            self.context.progress.say(f"{fault}, so the features are computed again")
        return np.empty((0, *shape), np.float16)


def _one_thread() -> threadpool_limits:
    """On a busy machine, BLAS's threads make these small products up to a hundred times slower."""
    return threadpool_limits(1, user_api="blas")
