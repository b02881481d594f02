"""The reward for a pretrained model: how well a linear head on its features would do."""

import math
from collections.abc import Sequence

import numpy as np
from threadpoolctl import threadpool_limits

from aajax.data.dataset import Examples
from aajax.errors import InputError
from aajax.policy.table import Policy
from aajax.runs.progress import Progress, duration
from aajax.search.config import SearchConfig
from aajax.search.plan import SearchPlan, now
from aajax.search.probe.bank import CHUNK, FeatureBank
from aajax.search.probe.head import LinearHead
from aajax.search.probe.refinement import refine
from aajax.search.probe.views import Views
from aajax.search.rewards.protocol import Reward, likelihood_label
from aajax.search.rounds import OnProgress, start_round
from aajax.search.scoring import Score, score_of
from aajax.search.trials import Trial
from aajax.search.workdir import Conclusion, SearchWorkdir

_SECONDS_BETWEEN_SAVES = 30
_LEAST_ROWS = 32


class FeatureReward(Reward):
    """`prepare` takes most of a budget. A trial then takes milliseconds."""

    is_fraction = True
    most_samples = 1024
    closing_share = 0.1

    def __init__(self, config: SearchConfig) -> None:
        self.config, self.round_size = config, config.samples_per_update
        self._views = Views(config.operations, config.scale)

    @property
    def label(self) -> str:
        return likelihood_label(self.config)

    def prepare(self, plan: SearchPlan, workdir: SearchWorkdir | None, progress: Progress) -> None:
        bank, data = FeatureBank(plan, self._views), plan.data
        validation = Examples(bank.of_images(data.validation.images), data.validation.labels)
        shape = bank.columns, validation.images.shape[1]
        rows = _fill(bank, shape, plan, workdir, progress)
        if not (np.isfinite(rows).all() and np.isfinite(validation.images).all()):
            raise InputError("the model in `weights` gives features that are not finite")
        labels, classes = data.train.labels[bank.images_of(len(rows))], len(data.class_names)
        self._groups = data.validation_groups
        with _one_thread():
            self._head = LinearHead(rows, labels, validation, classes, self.config.balance)

    def score(
        self, policies: Sequence[Policy], seeds: Sequence[int], on_progress: OnProgress
    ) -> list[float]:
        mixtures = (self._views.mixture(p.sub_policies, self._head.strengths) for p in policies)
        with _one_thread():
            scores = list(map(self._score, mixtures))
        return [s.likelihood if self.config.metric == "accuracy" else s.balanced for s in scores]

    def conclude(self, trials: Sequence[Trial]) -> Conclusion:
        with _one_thread():
            table, mixture = refine(self._head, self._views, trials, self._groups)
        scores = {"none": self._score(0 * mixture), "found": self._score(mixture)}
        return Conclusion(
            len(trials), table, {k: s.classes for k, s in scores.items() if s.classes}
        )

    def describe(self) -> str:
        return f"{self.label}, of a linear head on the model's features under each operation"

    def _score(self, mixture: np.ndarray) -> Score:
        score = score_of(self._head.logits(mixture), self._head.labels)
        assert score
        return score


def _one_thread() -> threadpool_limits:
    """On a busy machine, BLAS's threads make these small products up to a hundred times slower."""
    return threadpool_limits(1, user_api="blas")


def _fill(
    bank: FeatureBank,
    shape: tuple[int, int],
    plan: SearchPlan,
    workdir: SearchWorkdir | None,
    progress: Progress,
) -> np.ndarray:
    """Computes rows until the deadline. Once their number is stored, a run keeps to it."""
    fixed = workdir.read().feature_rows if workdir else 0
    rows = np.empty((fixed or bank.most_rows, *shape), np.float16)
    saved = workdir.read_features(shape, progress)[: len(rows)] if workdir else rows[:0]
    rows[: (done := len(saved))] = saved
    least = fixed or min(max(2 * len(plan.data.class_names), _LEAST_ROWS), len(rows))
    first, slowest, last_save, unsaved = done, 0.0, now(), False
    progress.begin("features", len(rows), "images", done=done)
    try:
        while done < least or (done < len(rows) and now() + slowest < plan.deadline):
            start_round(progress, CHUNK, saved=0)
            started = now()
            rows[done : done + CHUNK] = bank.chunk(done)
            done, seconds = done + CHUNK, now() - started
            progress.advance(CHUNK, images=bank.columns)
            if done == first + CHUNK:  # this one compiled, so its time says little
                continue
            slowest, unsaved = max(slowest, seconds), bool(first) or done >= least
            missing = now() + seconds * math.ceil((least - done) / CHUNK) - plan.deadline
            if done < least and missing > 0:
                raise InputError(
                    f"the shortest search needs {duration(missing)} more than `budget` gives it "
                    "here; raise that, or lower `image_size`"
                )
            if workdir and unsaved and now() > last_save + _SECONDS_BETWEEN_SAVES:
                workdir.write_features(rows[:done])
                last_save, unsaved = now(), False
    finally:
        if workdir and unsaved:
            workdir.write_features(rows[:done])
    if workdir:
        workdir.update(feature_rows=done)
    if done < len(rows):
        progress.say(f"The budget has room for the features of {done:,} images")
    return rows[:done]
