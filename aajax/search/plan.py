"""Telling the user what a search will do, and how long that will take."""

from typing import Any

from aajax.data.batches.reduced import MIXED_IMAGE_SIZE
from aajax.runs.budget import too_short
from aajax.runs.progress import Progress, duration
from aajax.search.children.training import Children
from aajax.search.methods.method import Method
from aajax.search.run import SearchRun
from aajax.search.trials import TrialLog
from aajax.search.verdict.judge import Judge
from aajax.train.sizing import SMALLEST_PRETRAINED


def announce_plan(run: SearchRun, method: Method[Any, Any]) -> None:
    config, progress, rows = method.config, method.context.progress, method.children.describe()
    progress.say(
        f"Searching for a policy for {run.record.inputs.dataset}, with the {config.preset} preset"
    )
    if not method.cost().trial and not method.children.has_verdict:  # no child trains
        del rows["baseline"], rows["children"], rows["devices"]
    count = f"{config.samples:,} samples"
    if config.budget and not config.samples:
        count = f"as many samples as fit in {duration(config.budget)}"
    arms = "no policy, flips and shifts, random ones, TrivialAugment, published and found"
    if config.weights:
        arms = "no policy, RandAugment, TrivialAugment and the found one"
    verdict = f"{arms}, {config.verdict_seeds} seed(s) each" if config.verdict_seeds else "skipped"
    if config.verdict_seeds and not method.children.has_verdict:
        verdict = "unverified, because there are too few labeled target photos for a test"
    why, options = "", method.context.options
    if not options.samples_per_update and (run.stored or options.tpu):
        why = " (as this run began)" if run.stored else f" (to fill the {options.tpu})"
    how = f"{count} by {config.strategy}, {config.samples_per_update} an update{why}"
    if fixed := method.cost().samples:
        how = f"{fixed:,}, each scored once"
    policies = f"{how}, from {len(config.choices)} operations on the {config.scale} scale"
    reward = method.reward(config).describe()
    progress.table(rows | {"policies": policies, "reward": reward, "verdict": verdict})


def announce_time(method: Method[Any, Any], finished: int) -> None:
    """It also refuses a budget that is too short for one update. `finished` counts the trials."""
    children, cost, config = method.children, method.cost(), method.config
    budget, progress = method.context.budget, method.context.progress
    if finished:
        progress.table({"resuming": f"{finished:,} trials are finished"})
    trials = children.rounds_for(
        config.samples - finished if config.samples else config.samples_per_update
    )
    seconds = children.seconds_for(trials, cost.trial.epochs) if cost.trial else 0.0
    seconds += children.seconds_for(cost.first_rounds)
    if budget and not finished and seconds > max(left := budget.left(), 0):
        side = max(children.setup.image_shape[:2])
        has_large_images = side > (SMALLEST_PRETRAINED if config.weights else MIXED_IMAGE_SIZE)
        to_lower = "`image_size`" if has_large_images else "`child_epochs`"
        raise too_short("search", seconds - left, to_lower)
    if budget:
        about = "at most" if cost.samples else "about"
        search = f"{about} {duration(budget.seconds - budget.earlier)}, with loading and compiling"
    elif seconds := seconds + children.seconds_for(cost.last_rounds):
        search = f"about {duration(seconds)}"
    else:
        search = "not known in advance"

    log = TrialLog.named(method.context.workdir.path, "verdict")
    if limit := time_of_verdict(method, log):
        search += (
            f", and about {duration(limit)} more for the verdict, or longer if one epoch needs it"
        )
    elif seconds := _verdict_seconds(children, log):
        search += f", and {duration(seconds)} more for the verdict"
    progress.table({"time": search})


def time_of_verdict(method: Method[Any, Any], log: TrialLog) -> float | None:
    """Returns the budget, if the verdict's children are fine-tunes that may be shortened to it.

    They may not once the verdict has begun, or if the trials had children of that length.
    """
    config = method.config
    is_open = "child.epochs" not in method.context.chosen and not log.trials
    is_free = config.weights and method.children.has_verdict and not method.cost().trial
    return config.budget if is_open and is_free else None


def _verdict_seconds(children: Children, log: TrialLog) -> float:
    rounds = Judge(children, log, Progress()).rounds_left({"found": children.sample_policy})
    return children.seconds_for(len(rounds))
