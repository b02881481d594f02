"""The training loop: steps, and between them metrics, evaluations and checkpoints."""

import math
import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from typing import Any

import jax
import numpy as np

from aajax.data.dataset import Examples
from aajax.data.stream import Batches, train_batches
from aajax.distributed import preemption
from aajax.distributed.hosts import arrays_from_leader, on_leader
from aajax.errors import DivergedError, PreemptedError
from aajax.train.checkpoints import open_checkpoints
from aajax.train.metrics import Metrics
from aajax.train.optimiser import learning_rate_schedule
from aajax.train.progress import Progress
from aajax.train.step import TrainState
from aajax.train.training import Training

LOG_STEPS = 100  # and at the end of every epoch
CHECKPOINT_SHARE = 0.03  # of the run's time; a quick save is a frequent one


@on_leader
def saved_step(workdir: Path) -> int:
    return open_checkpoints(workdir).latest_step or 0


class Trainer:
    """A run in its workdir, which continues from the latest checkpoint there."""

    def __init__(self, training: Training, workdir: Path) -> None:
        self._training, self._learner = training, training.learner
        self._workdir, self._checkpoints = workdir, open_checkpoints(workdir)
        self._next_save = 0.0
        self.start_step = saved_step(workdir)

    def run(self, progress: Progress, tensorboard: bool = False) -> list[dict[str, Any]]:
        """Trains to the last step, and returns that step's lines of metrics.jsonl."""
        total = self._learner.total_steps
        with closing(Metrics(self._workdir, self.start_step, tensorboard)) as metrics:
            if self.start_step < total:
                progress.say("Compiling; a large model can take minutes")
                progress.begin("train", total, "steps", done=self.start_step)
                with preemption.deferring_sigterm(), closing(self._batches()) as batches:
                    self._train(batches, metrics, progress)
            return [record for record in metrics.records if record["step"] == total]

    def _train(self, batches: Iterator[Examples], metrics: Metrics, progress: Progress) -> None:
        learner, state, step = self._learner, self._first_state(), self.start_step
        schedule = learning_rate_schedule(learner.optimisation, learner.steps_per_epoch)
        while step < learner.total_steps:
            epoch, done = divmod(step, learner.steps_per_epoch)
            count = min(LOG_STEPS - done % LOG_STEPS, learner.steps_per_epoch - done)
            state, losses = self._take_steps(state, batches, step, count, progress)
            step += len(losses)
            record = {"step": step, "epoch": epoch + 1, "loss": float(np.mean(losses))}
            record["learning_rate"] = float(schedule(step - 1))
            for line in self._evaluations(state, step, progress) or [{}]:
                metrics.append(record | line)
            is_last, is_preempted = step == learner.total_steps, bool(preemption.poll())
            self._save(state, step, is_urgent=is_last or is_preempted)
            if is_preempted and not is_last:
                raise PreemptedError(f"after saving step {step:,}")

    def _take_steps(
        self,
        state: TrainState,
        batches: Iterator[Examples],
        first: int,
        count: int,
        progress: Progress,
    ) -> tuple[TrainState, list[np.float32]]:
        """`count` steps, or fewer after SIGTERM, and their losses.

        Answers are read a step late, so that the devices always have work.
        """
        losses: list[np.float32] = []

        def read(loss: jax.Array) -> None:
            losses.append(np.float32(loss))
            if not math.isfinite(losses[-1]):
                raise self._diverged(f"the loss is {losses[-1]} at step {first + len(losses)}")
            images = self._learner.optimisation.batch_size
            progress.advance(1, f"loss {losses[-1]:.3f}", images=images)

        state, loss = self._training.step(state, next(batches))
        for _ in range(count - 1):
            is_preempted = preemption.poll()
            state, next_loss = self._training.step(state, next(batches))
            read(loss)
            loss = next_loss
            if is_preempted:
                break
        read(loss)
        return state, losses

    def _evaluations(
        self, state: TrainState, step: int, progress: Progress
    ) -> list[dict[str, Any]]:
        training, lines = self._training, []
        for name, split in training.scored_at(step).items():
            scores = training.classifier.score(state.evaluated, split, training.cluster)
            lines.append({"split": name, **asdict(scores)})
            if step < self._learner.total_steps:
                epoch = step // self._learner.steps_per_epoch
                epochs = training.recipe.optimisation.epochs
                progress.say(f"epoch {epoch}/{epochs}: {name} top-1 {scores.top1:.2%}")
        return lines

    def _batches(self) -> Batches:
        recipe, cluster = self._training.recipe, self._training.cluster
        return train_batches(
            self._training.dataset.train,
            recipe.optimisation.batch_size,
            seed=recipe.seed,
            start_step=self.start_step,
            image_size=recipe.image_size,
            crop=recipe.crop,
            shard=(cluster.host, cluster.hosts),
        )

    def _first_state(self) -> TrainState:
        step = self._training.step
        if not self.start_step:
            return step.start()
        like = self._learner.state_shapes(self._training.classifier.image_shape)
        return step.place(arrays_from_leader(lambda: self._checkpoints.restore(like), like))

    @on_leader
    def _save(self, state: TrainState, step: int, is_urgent: bool) -> None:
        started = time.monotonic()
        if started < self._next_save and not is_urgent:
            return
        # The last loss came before the last update, so it does not vouch for the weights.
        on_host = jax.device_get(state)
        if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(on_host)):
            raise self._diverged(f"the weights are not finite after step {step}")
        self._checkpoints.save(on_host)
        self._next_save = started + (time.monotonic() - started) / CHECKPOINT_SHARE

    def _diverged(self, symptom: str) -> DivergedError:
        saved = saved_step(self._workdir)
        kept = f"the checkpoint of step {saved} is kept" if saved else "there is no checkpoint yet"
        return DivergedError(
            f"training diverged: {symptom}, and {kept}; start a new run with a lower "
            "--learning-rate"
        )
