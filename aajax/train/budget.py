"""Fitting a new training run to its budget: first with fewer epochs, then with smaller images."""

import math
from bisect import bisect_right
from collections.abc import Collection
from contextlib import closing
from dataclasses import dataclass
from typing import NamedTuple

import jax
import numpy as np

from aajax.distributed.hosts import on_leader
from aajax.errors import InputError
from aajax.runs.budget import Clock, flops_within, too_short
from aajax.runs.progress import Progress
from aajax.train.data_parallel import Batch
from aajax.train.own_recipe import size_of
from aajax.train.pace import Pace, work_of
from aajax.train.plan import TrainPlan
from aajax.train.sizing import MOST_EPOCHS, PASSES
from aajax.train.step import OffsetExamples
from aajax.transforms import Transform

# The settings that a budget may change.
FITTED = frozenset(
    {"image_size", "optimizer.epochs", "optimizer.drop_epochs", "optimizer.warmup_epochs"}
)
_LEAST_SHARE = 0.5  # of the epochs. If fewer fit, the images get smaller
_CLOSE_ENOUGH = 0.85  # of the epochs that fit. A new length would have to compile again
_QUICKEST = 3  # times the speed of a slow device
_SLOWDOWN = 1.05  # a long run is allowed to be this much slower than its timing
_TIMED_SECONDS, _MOST_TIMED_STEPS = 3, 200
_LEAST_SIDE, _LEAST_PRETRAINED_SIDE = 32, 64


class Timing(NamedTuple):
    """In seconds: a step, compiling it, and what is left of the budget."""

    step: float
    compiling: float
    left: float


def within_budget(
    plan: TrainPlan, fixed: Collection[str], clock: Clock, progress: Progress
) -> TrainPlan:
    """Returns the plan with the length and the image size that end in time, and says what changed.

    It keeps the `fixed` settings.
    """
    progress.say("Compiling and timing a few steps, to fit the budget")
    room, wanted = _Room.of(plan, fixed), plan
    if plan.cluster.is_cpu:  # Timing a model that is far too slow would use up the budget.
        flops = plan.train_step.flops(plan.inputs.image_shape, PASSES[plan.config.tune])
        hoped = flops / flops_within(_QUICKEST, plan.cluster)
        plan = room.with_fitting_size(plan, Timing(hoped, 0, plan.config.budget or 0))
    timing = _timed(plan, clock)
    if (smaller := room.with_fitting_size(plan, timing)) is not plan:
        plan, timing = smaller, _timed(smaller, clock)
    plan = room.with_fitting_length(plan, timing)

    if (size := plan.config.image_size) != (old := wanted.config.image_size):
        progress.say(f"To fit the budget, the images are {size}x{size}, not {old}x{old}")
    if (epochs := plan.config.optimizer.epochs) < (full := wanted.config.optimizer.epochs):
        progress.say(f"To fit the budget, the run has {epochs:,} epoch(s), not {full:,}")
    return plan


@dataclass(frozen=True)
class _Room:
    """What a budget may choose from. `sides` fall, and `enough` epochs are worth a smaller side."""

    epochs: range
    enough: int
    sides: range

    @classmethod
    def of(cls, plan: TrainPlan, fixed: Collection[str]) -> "_Room":
        epochs, side = plan.config.optimizer.epochs, plan.config.image_size or 0
        least = _LEAST_PRETRAINED_SIDE if plan.weights else max(_LEAST_SIDE, side // 3)
        step = plan.inputs.card.size_step if plan.inputs.card else 8
        has_pixels = plan.config.pad or plan.config.cutout  # They are meant for this size.
        has_size = isinstance(plan.policy, Transform) and size_of(plan.policy)
        is_fixed = "image_size" in fixed or has_pixels or has_size
        sides = range(0) if is_fixed else range((side - 1) // step * step, least - 1, -step)
        if "optimizer.epochs" in fixed:
            return cls(range(epochs, epochs + 1), epochs, sides)
        # A model that was chosen for a slow machine can use the time that a quick one has left.
        most = max(epochs, min(2 * epochs, MOST_EPOCHS)) if plan.sizing_is_ours else epochs
        return cls(range(1, most + 1), math.ceil(_LEAST_SHARE * epochs), sides)

    def with_fitting_size(self, plan: TrainPlan, timing: Timing) -> TrainPlan:
        """A step's time is taken to follow the number of pixels."""
        old, needed = plan.config.image_size or 0, _seconds(plan, self.enough, timing)
        lower = [side for side in self.sides if side < old]
        if not lower or needed <= timing.left - 2 * timing.compiling:
            return plan
        left = timing.left - 3 * timing.compiling
        return plan.resized(next((s for s in lower if needed * (s / old) ** 2 <= left), lower[-1]))

    def with_fitting_length(self, plan: TrainPlan, timing: Timing) -> TrainPlan:
        def fitting(compilations: int) -> range:
            left = timing.left - compilations * timing.compiling
            return self.epochs[
                : bisect_right(self.epochs, left, key=lambda n: _seconds(plan, n, timing))
            ]

        epochs = plan.config.optimizer.epochs
        if epochs in (as_compiled := fitting(1)) and epochs >= _CLOSE_ENOUGH * as_compiled[-1]:
            return plan
        if not (others := fitting(2)):
            raise self._refusal(plan, timing)
        return plan.shortened(others[-1])

    def _refusal(self, plan: TrainPlan, timing: Timing) -> InputError:
        config, left = plan.config, timing.left - 2 * timing.compiling
        least = _LEAST_PRETRAINED_SIDE if plan.weights else _LEAST_SIDE
        # How many times quicker each option can make the steps.
        savings = {
            "`epochs`": self.epochs[0],
            "`image_size`": (max(plan.inputs.image_shape[:2]) / least) ** 2,
            '`tune` to "head"': PASSES[config.tune] if plan.weights else 1,
            '`arch` to "small"': 1 if plan.weights or config.arch.startswith("small") else 100,
        }
        best = max(savings, key=savings.__getitem__)
        missing = _seconds(plan, self.epochs[0], timing) - left
        return too_short("training", missing, best if left > 0 and savings[best] > 1 else "")


def _seconds(plan: TrainPlan, epochs: int, timing: Timing) -> float:
    return _SLOWDOWN * timing.step * work_of(plan, epochs)


def _timed(plan: TrainPlan, clock: Clock) -> Timing:
    """Takes real steps, and throws their result away. Every host gets the leader's figures."""
    with closing(plan.batches(plan.train_images, 0, 0, plan.config.balance)) as batches:
        state, earlier, pace = plan.first_state(), None, Pace(clock, _TIMED_SECONDS)
        for _ in range(_MOST_TIMED_STEPS):
            state, loss = plan.parallel_step(state, _as_in_training(next(batches), plan))
            jax.block_until_ready(loss if earlier is None else earlier)
            earlier = loss
            pace.note()
            if on_leader(lambda: pace.is_known)():
                break
    budget = plan.config.budget or 0
    return Timing(*on_leader(lambda: (pace.step, pace.compiling, budget - clock()))())


def _as_in_training(batch: Batch, plan: TrainPlan) -> Batch:
    offsets = np.zeros((len(batch.labels), len(plan.inputs.class_names)), np.float32)
    return OffsetExamples(batch.images, batch.labels, offsets) if plan.target else batch
