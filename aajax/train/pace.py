"""How long a training run takes, from the time of its first steps."""

import math
import statistics

from aajax.runs.budget import Clock
from aajax.train.finishing import scoring_of_views
from aajax.train.plan import TrainPlan
from aajax.train.self_training import images_to_guess
from aajax.train.sizing import PASSES
from aajax.train.workdir import CHECKPOINT_SHARE

_COMPILED = 2  # steps that are not timed. The second may begin before the first is noted
_TIMED_STEPS, _MOST_SECONDS = 6, 30
_SUMMARIZED = 256  # training images, at the end of a run


class Pace:
    """Times `enough` seconds of steps. Call `note` after each, and `resume` after a pause."""

    def __init__(self, clock: Clock, enough: float) -> None:
        self._clock, self._since, self._enough = clock, clock(), enough
        self._seconds: list[float] = []

    def resume(self) -> None:
        self._since = self._clock()

    def note(self) -> None:
        self._seconds.append(self._clock() - self._since)
        self.resume()

    @property
    def is_known(self) -> bool:
        """The last step does not count, or timing would tend to end on one that seems long."""
        timed = self._seconds[_COMPILED:]
        return sum(timed[:-1]) >= (self._enough if len(timed) >= _TIMED_STEPS else _MOST_SECONDS)

    @property
    def step(self) -> float:
        return statistics.fmean(self._seconds[_COMPILED:] or [0])

    @property
    def compiling(self) -> float:
        """The seconds that the step took to compile. All that scores images takes about as long."""
        return max(sum(self._seconds[:_COMPILED]) - _COMPILED * self.step, 0)


def work_of(plan: TrainPlan, epochs: int) -> float:
    """Returns the time of a run of that length, scoring and saving included, in steps."""
    dataset, batch = plan.dataset, plan.config.optimizer.batch_size
    held_out = [len(split) for split in (dataset.validation, dataset.test) if split]
    evaluations = math.ceil(epochs / plan.epochs_between_scores(epochs))
    scored = (evaluations - 1) * sum(held_out[:1]) + sum(held_out)
    scored += min(len(dataset.train), _SUMMARIZED) // 2
    scored += images_to_guess(plan, epochs)
    if of_views := scoring_of_views(plan):
        scored += of_views[0].views * len(of_views[1])
    steps = epochs * plan.train_step.steps_per_epoch + scored / batch / PASSES[plan.config.tune]
    return (1 + CHECKPOINT_SHARE) * steps
