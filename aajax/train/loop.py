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

from aajax.data.dataset import Dataset, Examples
from aajax.data.stream import Batches, train_batches
from aajax.errors import DivergedError
from aajax.policy.table import Policy
from aajax.train.checkpoints import Checkpoints
from aajax.train.classifier import Classifier
from aajax.train.data_parallel import DataParallelStep, plan_layout
from aajax.train.metrics import Metrics
from aajax.train.optimiser import learning_rate_schedule
from aajax.train.progress import Progress
from aajax.train.recipes import Recipe
from aajax.train.step import Learner, TrainState

LOG_STEPS = 100  # and at the end of every epoch
MAX_EVALUATIONS = 20
CHECKPOINT_SHARE = 0.03  # of the run's time; a quick save is a frequent one


class Trainer:
    """A run in its workdir, which continues from the latest checkpoint there."""

    def __init__(
        self,
        recipe: Recipe,
        dataset: Dataset,
        classifier: Classifier,
        policy: Policy | None,
        workdir: Path,
    ) -> None:
        self._recipe, self._dataset, self.classifier = recipe, dataset, classifier
        self._workdir, self._checkpoints = workdir, Checkpoints(workdir)
        self.learner = learner_for(recipe, dataset, classifier)
        self.start_step = self._checkpoints.latest_step or 0
        self.layout = plan_layout(
            recipe.optimisation.batch_size,
            recipe.group_size,
            jax.local_device_count(),
            recipe.micro_batch,
        )
        self.devices = tuple(jax.local_devices()[: self.layout.devices])
        self._init_key, key = jax.random.split(jax.random.key(recipe.seed))
        self._step = DataParallelStep(self.learner, policy, key, self.layout, self.devices)

    def run(self, progress: Progress, tensorboard: bool = False) -> list[dict[str, Any]]:
        """Trains to the last step, and returns that step's lines of metrics.jsonl."""
        total = self.learner.total_steps
        with closing(Metrics(self._workdir, self.start_step, tensorboard)) as metrics:
            if self.start_step < total:
                progress.say("Compiling; a large model can take minutes")
                progress.begin("train", total, "steps", done=self.start_step)
                with closing(self._batches()) as batches:
                    self._train(batches, metrics, progress)
            return [record for record in metrics.records if record["step"] == total]

    def _train(self, batches: Iterator[Examples], metrics: Metrics, progress: Progress) -> None:
        learner, state, step = self.learner, self._first_state(), self.start_step
        schedule = learning_rate_schedule(learner.optimisation, learner.steps_per_epoch)
        next_save = 0.0
        while step < learner.total_steps:
            epoch, done = divmod(step, learner.steps_per_epoch)
            count = min(LOG_STEPS, learner.steps_per_epoch - done)
            state, loss = self._take_steps(state, batches, step, count, progress)
            step += count
            record = {"step": step, "epoch": epoch + 1, "loss": loss}
            record["learning_rate"] = float(schedule(step - 1))
            for line in self._evaluations(state, step, progress) or [{}]:
                metrics.append(record | line)
            if step == learner.total_steps or time.monotonic() >= next_save:
                started = time.monotonic()
                self._save(state, step)
                next_save = started + (time.monotonic() - started) / CHECKPOINT_SHARE

    def _take_steps(
        self,
        state: TrainState,
        batches: Iterator[Examples],
        first: int,
        count: int,
        progress: Progress,
    ) -> tuple[TrainState, float]:
        """`count` steps and their mean loss. Losses are read a step late, to keep devices busy."""
        losses: list[jax.Array] = []
        for index in range(count + 1):
            if index < count:
                state, loss = self._step(state, next(batches))
                losses.append(loss)
            if index > 0:
                value = float(losses[index - 1])
                if not math.isfinite(value):
                    raise self._diverged(f"the loss is {value} at step {first + index}")
                progress.advance(
                    1, f"loss {value:.3f}", images=self._recipe.optimisation.batch_size
                )
        return state, float(np.mean(jax.device_get(losses)))

    def _evaluations(
        self, state: TrainState, step: int, progress: Progress
    ) -> list[dict[str, Any]]:
        """The first held-out split now and then, and all of them at the end."""
        epochs = self._recipe.optimisation.epochs
        interval = math.ceil(epochs / MAX_EVALUATIONS) * self.learner.steps_per_epoch
        splits = [item for item in self._dataset.splits.items() if item[0] != "train"]
        if step < self.learner.total_steps:
            splits = splits[:1] if step % interval == 0 else []
        lines = []
        for name, split in splits:
            scores = self.classifier.score(state.evaluated, split, self.devices)
            lines.append({"split": name, **asdict(scores)})
            if step < self.learner.total_steps:
                epoch = step // self.learner.steps_per_epoch
                progress.say(f"epoch {epoch}/{epochs}: {name} top-1 {scores.top1:.2%}")
        return lines

    def _batches(self) -> Batches:
        recipe = self._recipe
        return train_batches(
            self._dataset.train,
            recipe.optimisation.batch_size,
            seed=recipe.seed,
            start_step=self.start_step,
            image_size=recipe.image_size,
            crop=recipe.crop,
        )

    def _first_state(self) -> TrainState:
        init = jax.jit(self.learner.init, static_argnums=1)
        arguments = self._init_key, self.classifier.image_shape
        if self.start_step:
            return self._step.place(self._checkpoints.restore(like=init.eval_shape(*arguments)))
        return self._step.place(jax.device_get(init(*arguments)))

    def _save(self, state: TrainState, step: int) -> None:
        # The last loss came before the last update, so it does not vouch for the weights.
        on_host = jax.device_get(state)
        if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(on_host)):
            raise self._diverged(f"the weights are not finite after step {step}")
        self._checkpoints.save(on_host)

    def _diverged(self, symptom: str) -> DivergedError:
        saved = self._checkpoints.latest_step
        kept = f"the checkpoint of step {saved} is kept" if saved else "there is no checkpoint yet"
        return DivergedError(
            f"training diverged: {symptom}, and {kept}; start a new run with a lower "
            "--learning-rate"
        )


def learner_for(recipe: Recipe, dataset: Dataset, classifier: Classifier) -> Learner:
    steps_per_epoch = len(dataset.train) // recipe.optimisation.batch_size
    return Learner(classifier.model, classifier.preprocessing, recipe.optimisation, steps_per_epoch)
