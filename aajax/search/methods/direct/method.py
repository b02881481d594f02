"""The direct search as a method. Its work is the race, and its trials record each view's gain."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from scipy.special import ndtri

from aajax.data.dataset import UNKNOWN, Examples
from aajax.distributed.devices import one_thread
from aajax.errors import InputError
from aajax.policy.operations import REGISTRY
from aajax.policy.table import Policy
from aajax.search.config import SearchConfig
from aajax.search.findings import Finding
from aajax.search.methods.direct.judges import ByNeighbors, Gains, Judge, by_labels, combined
from aajax.search.methods.direct.race import Standing, race
from aajax.search.methods.direct.spreading import is_reflection, is_symmetry, spread_policy
from aajax.search.methods.features.bank import CROPS, FeatureBank
from aajax.search.methods.features.head import LinearHead
from aajax.search.methods.features.method import require_features
from aajax.search.methods.features.refinement import RISK, refine
from aajax.search.methods.features.rows import FeatureCount, Rows, finite, least_rows
from aajax.search.methods.features.views import Views
from aajax.search.methods.method import Cost, Method, Outcome
from aajax.search.scorers import FunctionScorer, Reward, Scorer
from aajax.search.space import Table
from aajax.search.tidying import tidied
from aajax.search.trials import Trial
from aajax.train.metrics import score_of
from aajax.train.trained import to_compare
from aajax.train.unlike import LEAST_IMAGES, MOST_CLASSES, is_unlike
from aajax.transforms.preprocessing import unfit_operations

if TYPE_CHECKING:
    from aajax.search.options import SearchOptions
    from aajax.search.task import Task

_BANDS = (2, 3, 5), (6, 7, 9)
# ZoomIn and ZoomOut stand for Zoom. A recipe has FlipX already, unless a mirror changes the class.
_LEFT_OUT = "Identity", "SamplePairing", "Zoom", "FlipX"
_MIRRORS = "FlipY", "Transpose"
# The rows of the first and of the last stage. Unlike photos tell less, and every view counts.
_ROWS_IF_ALIKE, _ROWS_IF_UNLIKE = (64, 512), (128, 256)
_SHOWN = 0.04  # an operation with a smaller share of the images is listed only if it is sure


class DirectMethod(Method[SearchConfig, FeatureCount]):
    """New photos are the target's, or else the validation images.

    If they are like the training photos, a policy must surely gain on the validation images. If
    they are not, the policy spreads over the operations that may help.
    """

    strategies = ("direct",)
    rewards = ("features",)
    state_type = FeatureCount
    takes_target, takes_samples = True, False

    _next = 0  # the view of the next trial

    @classmethod
    def accepts(cls, options: SearchOptions) -> bool:
        is_quick = options.weights and options.preset_name == "quick"
        is_open = not (options.strategy or options.reward or options.samples_per_update)
        is_default = is_quick and is_open and (options.has_target or not options.samples)
        return super().accepts(options) or bool(is_default)

    @classmethod
    def configure(cls, preset: SearchConfig, options: SearchOptions, task: Task) -> SearchConfig:
        require_features(task, 'strategy="direct"')
        if options.samples or options.samples_per_update or options.preset_name != "quick":
            raise InputError(
                "the direct search scores each operation once, so it takes no `samples`, "
                "`samples_per_update` or paper's `preset`; to shorten it, give `budget`, "
                "`operations` or `image_size`"
            )
        if task.target and (count := len(task.target.photos)) < LEAST_IMAGES:
            raise InputError(
                f"a search needs at least {LEAST_IMAGES} target photos, and has {count}; give "
                "more, or leave out the target"
            )
        unfit = unfit_operations(REGISTRY, task.dataset.scale.dtype, task.dataset.bands)
        left_out = {*_LEFT_OUT, *unfit, *(() if preset.flip else _MIRRORS)}
        operations = tuple(name for name in REGISTRY if name not in left_out)
        config = super().configure(preset, options, task)
        return replace(config, operations=operations, samples_per_update=1)

    @classmethod
    def reward(cls, config: SearchConfig) -> Reward:
        details = "of a linear head on the model's features under each operation"
        return Reward("estimated gain", lambda score: score.likelihood, details)

    @property
    def views(self) -> Views:
        return Views(self.config.operations, self.config.scale, _BANDS)

    def cost(self) -> Cost:
        return Cost(None, samples=len(self.views.each))

    def prepare(self) -> Scorer:
        data, classes = self.children.setup.data, self._classes
        self._bank = bank = FeatureBank(self.children, self.views)
        self._is_unlike = self._are_new_photos_unlike()
        labeled, judges = self._judges()

        def fit(features: np.ndarray) -> LinearHead:
            labels = data.train.labels[bank.images_of(len(features))]
            with one_thread():
                return LinearHead(features, labels, labeled, classes, self._balances)

        def judge(head: LinearHead) -> Gains:
            with one_thread():
                return combined([each(head) for each in judges])

        least = least_rows(classes)
        first, last = (max(n, least) for n in (_ROWS_IF_ALIKE, _ROWS_IF_UNLIKE)[self._is_unlike])
        last = self.state.rows if self.state else min(last, bank.most_rows)
        self._rows = Rows(bank, self.context, last, labeled.images.shape[1])
        self._standing = race(self._rows, first, last if self.state else least, fit, judge)
        self.save(FeatureCount(self._standing.rows))
        return FunctionScorer(lambda _: self._standing.gains.means[self._next])

    def ask(self, seed: int) -> Table:
        return self.views.each[self._next].sub_policies()

    def tell(self, tables: Sequence[Table], rewards: Sequence[float]) -> None:
        self._next += 1

    def conclude(self, trials: Sequence[Trial]) -> Outcome:
        standing, views, setup = self._standing, self.views.each, self.children.setup
        classes = {}
        with one_thread():
            if self._is_unlike:
                photos = len((setup.data.target or setup.data.validation).labels)
                measured = standing.gains, standing.strengths, self._symmetries()
                table = spread_policy(views, *measured, photos)
            else:
                finalists, head = [views[index] for index in standing.views], standing.head
                groups = setup.data.validation_groups
                if self._uses_target and (groups := setup.data.target_groups) is not None:
                    groups = groups[: len(head.labels)]  # Labeled photos come first.
                allowed = standing.contenders.tolist()
                # The same photos picked these few from all views, so luck had that many chances.
                risk = RISK * len(allowed) / len(views)
                table, mixture = refine(head, finalists, allowed, groups, risk)
                for arm, shares in (("none", 0 * mixture), ("found", mixture)):
                    score = score_of(head.logits(shares), head.labels)
                    if score and score.classes and not self._uses_target:
                        classes[arm] = score.classes
        policy = tidied(self.config.policy(table), setup.image_shape)
        return Outcome(policy, self._findings(standing, policy), classes)

    @property
    def _classes(self) -> int:
        return len(self.children.setup.data.class_names)

    @property
    def _balances(self) -> bool:
        """Nothing says that a target has the classes in the training images' proportions."""
        return self.config.balance or self._uses_target

    @property
    def _uses_target(self) -> bool:
        """Only labels can show a sure gain, so photos that are alike need enough of those."""
        target = self.children.setup.data.target
        return bool(target and (self._is_unlike or _useful_labels(target.labels) >= LEAST_IMAGES))

    def _are_new_photos_unlike(self) -> bool:
        data, say = self.children.setup.data, self.context.progress.say
        weights = self.children.setup.weights
        assert weights
        assert data.train_as_scored
        new = (data.target or data.validation).images
        known = weights.summaries(data.train_as_scored.images)
        summaries = weights.summaries(new[to_compare(len(new))])
        answer = is_unlike(summaries, known, self._classes, is_target=bool(data.target))
        answer = answer if self._classes <= MOST_CLASSES else None
        if answer and not data.target:
            say("The validation images are unlike the training images, so they serve as a target")
        if answer is False and data.target:
            say("The target photos are like the training photos, so a policy must surely gain")
        return bool(data.target) if answer is None else answer

    def _judges(self) -> tuple[Examples, list[Judge]]:
        """Returns the features of the labeled photos that choose, and who judges the views."""
        data = self.children.setup.data
        images, labels = data.target if data.target and self._uses_target else data.validation
        features = finite(self._bank.of_images(images))
        if not self._uses_target:
            return Examples(features, labels), [by_labels]
        labeled = Examples(features[labels != UNKNOWN], labels[labels != UNKNOWN])
        judges: list[Judge] = [by_labels] if _useful_labels(labels) else []
        return labeled, judges + [ByNeighbors(features)] * self._is_unlike

    def _symmetries(self) -> np.ndarray:
        data, symmetries = self.children.setup.data, np.zeros(len(self.views.each), bool)
        for index in np.flatnonzero(list(map(is_reflection, self.views.each))).tolist():
            features = self._rows.having([*range(CROPS), CROPS + index])
            images = self._bank.images_of(len(features))
            labels = data.train.labels[images]
            symmetries[index] = is_symmetry(features, labels, images, self._classes)
        return symmetries

    def _findings(self, standing: Standing, policy: Policy) -> tuple[Finding, ...]:
        """For each operation that the policy uses, or that is sure, its best view's gain."""
        findings, table, (means, errors) = [], policy.sub_policies, standing.gains
        # The intervals hold for all views at once, or some of so many would be sure by luck.
        errors = errors * ndtri(1 - RISK / 2 / len(errors)) / ndtri(1 - RISK / 2)
        is_guess = self._is_unlike and self._uses_target
        for name in self.config.operations:
            own = [index for index, view in enumerate(self.views.each) if view.operation == name]
            best = max(own, key=lambda index: means[index])
            entries = [(p, magnitude) for row in table for op, p, magnitude in row if op == name]
            magnitudes = sorted({m for _, m in entries} or {*self.views.each[best].magnitudes})
            share = sum(p for p, _ in entries) / len(table)
            gain = float(means[best]), float(errors[best])
            finding = Finding(name, tuple(magnitudes), share, *gain, is_guess=is_guess)
            if share >= _SHOWN or finding.word != "unclear":
                findings.append(finding)
        return tuple(sorted(findings, key=lambda each: (-each.share, -(each.effect or 0))))


def _useful_labels(labels: np.ndarray) -> int:
    """Counts the known labels. Those of only one class would reward any bias toward it."""
    known = labels[labels != UNKNOWN]
    return len(known) if len(np.unique(known)) > 1 else 0
