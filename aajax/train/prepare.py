"""Giving a training its workdir: a new one, or the one in which it began."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from aajax.data.stream import fingerprint
from aajax.distributed.hosts import on_leader
from aajax.policy.load import POLICY_NAMES
from aajax.train.lock import locked
from aajax.train.loop import Trainer, saved_step
from aajax.train.training import Training
from aajax.train.workdir import default_workdir, open_workdir, stored_config

_MAY_CHANGE = ("micro_batch",)
_EPOCHS = "optimisation.epochs"


def workdir_for(training: Training) -> Path:
    recipe, policy = training.recipe, training.recipe.policy.lower()
    kind = policy if policy in ("none", *POLICY_NAMES) else "own"
    name = f"train-{training.dataset.name}-{recipe.arch}-{kind}-seed{recipe.seed}"
    ignored = (*_MAY_CHANGE, _EPOCHS) if recipe.extendable else _MAY_CHANGE
    return default_workdir(name, training.settings, ignored)


@contextmanager
def open_training(training: Training, workdir: Path) -> Iterator[tuple[Trainer, list[str]]]:
    """A trainer that has `workdir` to itself, and any warnings."""
    dataset = training.dataset

    def has_results() -> bool:
        return bool(stored_config(workdir, "train") and saved_step(workdir))

    if not has_results():
        # Mending a held-out file changes the data, so one found late would cost the whole run.
        for split in filter(None, (dataset.validation, dataset.test)):
            split.store.check(split.rows)

    def fewest_epochs() -> int:
        return saved_step(workdir) // training.learner.steps_per_epoch + 1

    with locked(workdir):
        config, warnings = open_workdir(
            workdir,
            "train",
            training.settings,
            fingerprint(dataset),
            inputs=training.inputs,
            lengths={_EPOCHS: fewest_epochs} if training.recipe.extendable else {},
            may_change=_MAY_CHANGE,
            resume=has_results(),
        )
        if training.policy is not None:
            on_leader(training.policy.save)(workdir / "policy.json")
        else:  # that of a run that stopped before its first checkpoint
            on_leader((workdir / "policy.json").unlink)(missing_ok=True)
        # A resumed run keeps the statistics it began with, which another JPEG decoder could shift.
        yield Trainer(replace(training, inputs=config["inputs"]), workdir), warnings
