"""Scoring the held-out splits of a run again and again, without repeating what cannot change."""

import math
from dataclasses import replace

import jax
import numpy as np

from aajax.data.batches.held import can_hold
from aajax.data.dataset import Examples, Split
from aajax.train.classifier import Classifier
from aajax.train.halves import output_of
from aajax.train.metrics import SplitScores
from aajax.train.plan import TrainPlan
from aajax.train.step import Variables


class HeldOutScorer:
    """A small split is decoded once. On a CPU, it also goes through the frozen blocks only once."""

    def __init__(self, plan: TrainPlan) -> None:
        self._plan, self._held = plan, dict[Split, tuple[Classifier, list[Examples]]]()
        card, tuned = plan.inputs.card, plan.train_step.tuned or ()
        frozen = [name for name in card.blocks if name not in tuned] if card else []
        self._block = frozen[-1] if frozen and plan.cluster.is_cpu else ""
        self._tail = replace(plan.classifier, after_block=self._block)
        self._frozen = jax.pmap(
            self._frozen_output, in_axes=(None, 0), devices=plan.cluster.local_devices
        )

    def __call__(self, variables: Variables, split: Split) -> SplitScores:
        classifier, cluster = self._plan.classifier, self._plan.cluster
        if not can_hold(len(split) * math.prod(classifier.image_shape), classifier.scale.dtype):
            return classifier.score(variables, split, cluster)
        if split not in self._held:
            self._held[split] = self._hold(variables, split)
        scorer, batches = self._held[split]
        return scorer.score_batches(variables, batches, cluster)

    def _hold(self, variables: Variables, split: Split) -> tuple[Classifier, list[Examples]]:
        """Returns a split's batches, with the classifier that takes them."""
        batches = self._plan.classifier.batches_to_score(split, self._plan.cluster)
        if not (self._block and self._can_hold_outputs(variables, split)):
            return self._plan.classifier, list(batches)
        return self._tail, [Examples(np.asarray(self._frozen(variables, x)), y) for x, y in batches]

    def _can_hold_outputs(self, variables: Variables, split: Split) -> bool:
        classifier = self._plan.classifier
        image = jax.ShapeDtypeStruct((1, *classifier.image_shape), classifier.scale.dtype)
        output = jax.eval_shape(self._frozen_output, variables, image)
        return can_hold(len(split) * output.size, output.dtype)

    def _frozen_output(self, variables: Variables, images: jax.Array) -> jax.Array:
        classifier = self._plan.classifier
        inputs = classifier.preprocessing.standardize(images)
        return output_of(self._block, classifier.model, variables, inputs)
