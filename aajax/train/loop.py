"""The training loop: steps, and between them metrics, evaluations and checkpoints."""

import math
import time
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import Any, cast

import jax
import numpy as np

from aajax.data.dataset import Split
from aajax.distributed import preemption
from aajax.distributed.hosts import on_leader
from aajax.errors import DivergedError, InputError, PreemptedError
from aajax.files import in_bucket
from aajax.runs.budget import Clock
from aajax.runs.progress import Progress, duration
from aajax.train.data_parallel import Batch
from aajax.train.held_out import HeldOutScorer
from aajax.train.metrics import METRIC_NAMES, Scores, SplitScores, meaningful
from aajax.train.optimizer import learning_rate_schedule
from aajax.train.pace import Pace, work_of
from aajax.train.plan import TrainPlan
from aajax.train.self_training import SelfTraining
from aajax.train.step import TrainState, Variables
from aajax.train.workdir import CHECKPOINT_SHARE, Best, TrainWorkdir

LOG_STEPS = 100  # and at the end of every epoch
_TIMED_SECONDS = 12  # for the plan. The first two or so are slower than the rest


class Trainer:
    """A run in its open workdir. It continues from the latest sound checkpoint there."""

    def __init__(
        self, plan: TrainPlan, workdir: TrainWorkdir, progress: Progress, clock: Clock
    ) -> None:
        self._plan, self._workdir, self._progress, self._clock = plan, workdir, progress, clock
        self._pace: Pace | None = Pace(clock, _TIMED_SECONDS)  # until the time is announced
        self._score = HeldOutScorer(plan)
        self._scores_at: dict[int, SplitScores] = {}  # on the validation images, by step
        self._next_save = 0.0
        self._board: Any = None
        self._best: Best | None = None
        self._self_training = SelfTraining(plan, workdir, progress) if plan.target else None

    def run(self, tensorboard: bool = False) -> None:
        """Trains to the last step."""
        workdir, progress, total = self._workdir, self._progress, self._plan.train_step.total_steps
        workdir.set_aside_damage(progress)
        if step := workdir.saved_step():
            progress.table({"resuming": f"from step {step:,}"})
        workdir.rewind_metrics(step, progress)
        if step >= total:
            self._finish_scores(step)
            return
        with ExitStack() as stack:
            if tensorboard and (board := _tensorboard_writer(workdir, step)):
                self._board = stack.enter_context(closing(board))
            progress.say("Compiling; a large model can take minutes")
            progress.begin("train", total, "steps", done=step)
            state = self._first_state(step)
            while step < total:
                batches, stop = self._batches(step, state)
                with closing(batches):
                    state, step = self._train(state, batches, step, stop), stop

    def _train(
        self, state: TrainState, batches: Iterator[Batch], step: int, stop: int
    ) -> TrainState:
        train_step = self._plan.train_step
        per_epoch = train_step.steps_per_epoch
        schedule = learning_rate_schedule(train_step.optimizer, per_epoch)
        while step < stop:
            epoch, done = divmod(step, per_epoch)
            count = min(LOG_STEPS - done % LOG_STEPS, per_epoch - done, stop - step)
            state, losses = self._take_steps(state, batches, step, count)
            step += len(losses)
            line = {"step": step, "epoch": epoch + 1, "loss": float(np.mean(losses))}
            line["learning_rate"] = float(schedule(step - 1))
            evaluations = []
            try:
                evaluations = self._evaluate(state, step)
            finally:  # the loss is logged even if a held-out file is unreadable
                self._log([line | scores for scores in evaluations] or [line])
            is_last, is_preempted = step == train_step.total_steps, bool(preemption.poll())
            self._save(state, step, is_urgent=is_last or is_preempted)
            if is_preempted and not is_last:
                raise PreemptedError(f"after saving step {step:,}")
        return state

    def _finish_scores(self, step: int) -> None:
        """Scores the last step, if the run saved it and then stopped at an unreadable file."""
        lines = self._workdir.read_metrics()
        if lines and lines[-1]["step"] == step and "split" not in lines[-1]:
            scores = self._evaluate(self._first_state(step), step)
            self._log([{**lines[-1], **each} for each in scores])

    def _take_steps(
        self, state: TrainState, batches: Iterator[Batch], first: int, count: int
    ) -> tuple[TrainState, list[np.float32]]:
        """`count` steps, or fewer after SIGTERM, and their losses.

        Each loss is read one step late, so that the devices always have work.
        """
        losses: list[np.float32] = []

        def take_step(state: TrainState) -> tuple[TrainState, jax.Array]:
            with self._saving_on_failure(state):
                batch = next(batches)
            return self._plan.parallel_step(state, batch)

        def read(loss: jax.Array) -> None:
            losses.append(np.float32(loss))
            if not math.isfinite(losses[-1]):
                raise self._diverged(f"the loss is {losses[-1]} at step {first + len(losses)}")
            images = self._plan.config.optimizer.batch_size
            self._announce_time(first + len(losses))
            self._progress.advance(1, f"loss {losses[-1]:.3f}", images=images)

        if self._pace:
            self._pace.resume()
        state, loss = take_step(state)
        for _ in range(count - 1):
            is_preempted = preemption.poll()
            state, next_loss = take_step(state)
            read(loss)
            loss = next_loss
            if is_preempted:
                break
        read(loss)
        return state, losses

    def _evaluate(self, state: TrainState, step: int) -> list[dict[str, Any]]:
        """The last step's scores are those of the run's model, which may be an earlier step's."""
        plan, variables, lines = self._plan, state.eval_variables, []
        is_last, chosen = step == plan.train_step.total_steps, {}

        def score(variables: Variables, split: Split) -> SplitScores:
            with self._saving_on_failure(state):
                return self._score(variables, split)

        for name, split in plan.scored_at(step).items():
            scores, by_class = score(variables, split)
            if self._best and name == "validation":
                self._scores_at[step] = SplitScores(scores, by_class)
                best = self._keep_if_best(state, step, np.float32(scores[plan.metric]))
                chosen = {"best_step": int(best.step)} if is_last else {}
                if is_last and best.step != step:
                    lines.append({"split": name, **scores})
                    variables = best.variables
                    known = self._scores_at.get(int(best.step))  # unless the run has resumed since
                    scores, by_class = known or score(variables, split)
            if is_last:
                lines.append({"split": name, **scores, **chosen, "by_class": by_class})
            else:
                lines.append({"split": name, **scores})
                epoch = f"{step // plan.train_step.steps_per_epoch}/{plan.config.optimizer.epochs}"
                result = f"{METRIC_NAMES[plan.metric]} {scores[plan.metric]:.2%}"
                self._progress.say(f"epoch {epoch}: {name} {result}")
        return lines

    def _keep_if_best(self, state: TrainState, step: int, score: np.float32) -> Best:
        """The later weights win a tie, since they have trained for longer."""
        if self._best is None or score >= self._best.score:
            self._best = Best(np.int32(step), score, _copy_to_host(state.eval_variables))
        return self._best

    def _log(self, lines: list[dict[str, Any]]) -> None:
        self._workdir.append_metrics(lines)
        for line in lines if self._board else []:
            shown = meaningful(cast(Scores, line), len(self._plan.inputs.class_names))
            for name in line.keys() & {"loss", "learning_rate"}:
                self._board.add_scalar(f"train/{name}", line[name], line["step"])
            for name in shown.keys() & METRIC_NAMES.keys():
                self._board.add_scalar(f"{line['split']}/{name}", line[name], line["step"])

    def _batches(self, step: int, state: TrainState) -> tuple[Generator[Batch, None, None], int]:
        """Returns the batches from this step on, and the step at which they end."""
        plan = self._plan
        if not self._self_training:
            batches = plan.batches(plan.train_images, 0, step, plan.config.balance)
            return batches, plan.train_step.total_steps
        with self._saving_on_failure(state):
            mixed = self._self_training.batches(step, _copy_to_host(state.eval_variables))
        return mixed, self._self_training.round_at(step).stop

    def _first_state(self, step: int) -> TrainState:
        plan, keeps_best = self._plan, self._plan.config.keep_best
        if step:
            like = plan.train_step.state_shapes(plan.inputs.image_shape)
            state, self._best = self._workdir.restore_state(like, keeps_best)
            return plan.parallel_step.place(state)
        state = plan.first_state()
        if keeps_best:
            self._best = Best(np.int32(0), np.float32(0), _copy_to_host(state.eval_variables))
        return state

    def _announce_time(self, step: int) -> None:
        """Notes that a step has ended. Once the pace is known, it completes the plan."""
        if not (pace := self._pace):
            return
        pace.note()
        if pace.is_known or step == self._plan.train_step.total_steps:
            left = pace.step * (work_of(self._plan, self._plan.config.optimizer.epochs) - step)
            whole = duration(self._clock() + left + pace.compiling)
            self._progress.table({"time": f"about {whole}, with loading and compiling"})
            self._pace = None

    @contextmanager
    def _saving_on_failure(self, state: TrainState) -> Iterator[None]:
        """Saves `state` if a file turns out to be unreadable, so that no training is lost."""
        try:
            yield
        except InputError:
            # Other hosts do not know of the failure, so only a run on one host can save.
            if self._plan.cluster.hosts == 1 and int(state.step) > self._workdir.saved_step():
                self._save(state, int(state.step), is_urgent=True)
            raise

    @on_leader
    def _save(self, state: TrainState, step: int, is_urgent: bool) -> None:
        started = time.monotonic()
        if started < self._next_save and not is_urgent:
            return
        # The last loss came before the last update, so the weights need their own check.
        on_host = jax.device_get(state)
        if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(on_host)):
            raise self._diverged(f"the weights are not finite after step {step}")
        self._workdir.save_state(on_host, self._best)
        self._next_save = started + (time.monotonic() - started) / CHECKPOINT_SHARE

    def _diverged(self, symptom: str) -> DivergedError:
        saved = self._workdir.saved_step()
        kept = f"the checkpoint of step {saved} is kept" if saved else "there is no checkpoint yet"
        return DivergedError(
            f"training diverged: {symptom}, and {kept}; start a new run with a lower "
            "`learning_rate`"
        )


def _copy_to_host(variables: Variables) -> Variables:
    """On a CPU, `device_get` shares the memory that the next step writes its result to."""
    return jax.tree.map(np.array, variables)


def _tensorboard_writer(workdir: TrainWorkdir, step: int) -> Any:
    """None on every host but the leader."""
    try:
        from tensorboardX import SummaryWriter
    except ImportError:
        raise InputError('`tensorboard` needs its extra: pip install ".[tensorboard]"') from None
    if in_bucket(workdir.path):
        raise InputError("`tensorboard` needs a workdir on a file system, not in a bucket")
    if jax.process_index() > 0:
        return None
    folder = (workdir.path / "tensorboard").resolve()
    return SummaryWriter(str(folder), purge_step=step + 1, flush_secs=10)
