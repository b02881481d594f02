"""Fitting children to the data and to the budget, and saying how long the run will take."""

import math
from dataclasses import replace

from aajax.errors import InputError
from aajax.policy.table import Policy
from aajax.runs.progress import Progress, duration
from aajax.search.budget import Budget, epochs_that_fit, estimate_seconds
from aajax.search.capacity import with_larger_child
from aajax.search.config import BAYESIAN
from aajax.search.core import result_of
from aajax.search.evaluator import PolicyEvaluator
from aajax.search.finals import final_rounds
from aajax.search.plan import SearchPlan
from aajax.search.rewards import Reward, build_reward
from aajax.search.trials import TrialLog
from aajax.search.workdir import SearchWorkdir

ENOUGH_SAMPLES = 100  # a child grows only if the budget still has room for this many

_PROBING = 1.15  # the first children and the first update take so much longer with the probes
_SPARE_ROUNDS = 3  # children that must be shortened leave time for so many more
_SHORTEST = 16  # they are at most this many times shorter


def with_children_in_budget(
    plan: SearchPlan, workdir: SearchWorkdir, budget: Budget, progress: Progress
) -> SearchPlan:
    """Shortens the children if there is no time even for the first two and one update."""
    if workdir.has_results() or "child.epochs" in workdir.read().chosen:
        return plan
    least = plan.rounds_for(2) + plan.rounds_for(plan.config.samples_per_update)
    before = budget.left()
    if plan.seconds_for(least) * _PROBING <= (left := budget.left()):
        return plan
    compiling = before - left
    rounds = [plan.sample_policy] * (least + _SPARE_ROUNDS)
    epochs = epochs_that_fit(plan, rounds, left - 2 * compiling)
    if epochs * _SHORTEST < plan.config.child.epochs:
        return plan  # such children would tell nothing, so the budget is refused
    progress.say(f"To fit the budget, children train for {epochs} epoch(s)")
    return _with_epochs(plan, workdir, epochs)


def announce(
    plan: SearchPlan,
    workdir: SearchWorkdir,
    log: TrialLog,
    budget: Budget | None,
    is_finished: bool,
    progress: Progress,
) -> None:
    """Says how long the run takes, and refuses a budget that is too short for one update."""
    config, finished = plan.config, len(log.trials)
    if finished:
        progress.table({"resuming": f"{finished:,} trials are finished"})
    if is_finished:
        verdict = _verdict_time(plan, workdir, result_of(workdir.read(), log.trials, config))
        progress.table({"time": f"the search itself is finished{verdict}"})
        return
    reward, is_bayesian = build_reward(config), config.strategy == BAYESIAN
    samples = config.samples - finished if config.samples else config.samples_per_update
    prepares = (reward.warm_start or is_bayesian) and not workdir.has_first_children()
    seconds = estimate_seconds(plan, reward, samples, prepares)
    if budget and not finished and seconds > max(left := budget.left(), 0):
        raise InputError(
            f"the shortest search needs {duration(seconds - left)} more than `budget` gives it "
            "here; raise that, or lower `child_epochs` or `train_size`"
        )
    seconds += plan.seconds_for(1) * final_rounds(plan.slots) if is_bayesian else 0
    seconds = budget.seconds - workdir.read().spent if budget else seconds
    search = f"about {duration(seconds)}" if seconds else "that of your reward"
    if config.reward == "features":
        search = "that of computing the features"
        if budget:
            search = f"at most {duration(seconds)}, with downloading and compiling"
    progress.table({"time": search + _verdict_time(plan, workdir, plan.sample_policy)})


def _verdict_time(plan: SearchPlan, workdir: SearchWorkdir, found: Policy) -> str:
    if limit := _verdict_limit(plan, workdir):
        return f", and at most {duration(limit)} more for the verdict"
    evaluator = PolicyEvaluator(plan, workdir.evaluator_log(), Progress())
    rounds = evaluator.verdict_rounds_left({"found": found}, workdir.sound_verdict())
    seconds = plan.seconds_for(len(rounds))
    return f", and {duration(seconds)} more for the verdict" if seconds else ""


def _verdict_limit(plan: SearchPlan, workdir: SearchWorkdir) -> float | None:
    """The budget, while a verdict of fine-tunes may still be shortened to fit it."""
    is_open = "child.epochs" not in workdir.read().chosen and not workdir.evaluator_log().trials
    # Where children are the reward, their length is part of the trials.
    is_free = plan.weights and plan.config.verdict_seeds and not build_reward(plan.config).child
    return plan.config.budget if is_open and is_free else None


def with_verdict_in_budget(
    plan: SearchPlan, workdir: SearchWorkdir, found: Policy, progress: Progress
) -> SearchPlan:
    if not (limit := _verdict_limit(plan, workdir)):
        return plan
    rounds = PolicyEvaluator(plan, TrialLog(), progress).verdict_rounds_left({"found": found})
    if (epochs := epochs_that_fit(plan, rounds, limit)) == plan.config.child.epochs:
        return plan
    progress.say(
        f"To fit the budget, the verdict's children train for {epochs} epoch(s), not "
        f"{plan.config.child.epochs}"
    )
    return _with_epochs(plan, workdir, epochs)


def _with_epochs(plan: SearchPlan, workdir: SearchWorkdir, epochs: int) -> SearchPlan:
    child = replace(plan.config.child, epochs=epochs)
    workdir.update(settings=replace(workdir.read().settings, child=child))
    return replace(plan, config=replace(plan.config, child=child))


def prepare_reward(
    plan: SearchPlan,
    workdir: SearchWorkdir,
    budget: Budget | None,
    own_reward: object,
    progress: Progress,
) -> tuple[SearchPlan, Reward]:
    """If the reward finds the child too small and the budget allows, the child grows."""
    while True:
        reward, run = build_reward(plan.config, own_reward), workdir.read()
        check = reward.prepare(plan, workdir, progress)
        if check is None or run.capacity:
            return plan, reward
        progress.say(check.warning(plan.config) or f"The child scores {check.describe()}")
        if check.is_too_small:
            allowed = with_larger_child(plan.config, fixed=run.chosen)
            larger = replace(plan, config=allowed or with_larger_child(plan.config) or plan.config)
            seconds = _seconds_with(larger, plan)
            if allowed and budget and seconds < budget.left() and not workdir.has_trials():
                plan = larger
                workdir.update(settings=plan.config)
                verdict = _verdict_time(plan, workdir, plan.sample_policy)
                progress.say(f"Growing it to {allowed.describe_child()} within the budget{verdict}")
                continue
            check = replace(check, advice=_advice(larger, plan, seconds))
            progress.say(f"The search goes on with this child. {check.advice}")
        workdir.update(capacity=check)
        return plan, reward


def _seconds_with(larger: SearchPlan, plan: SearchPlan) -> float:
    """The time of a useful search with the larger child, scaled by the FLOPs of its step."""
    reward, slower = build_reward(larger.config), larger.step_flops / plan.step_flops
    epochs = reward.child.epochs if reward.child else None
    trials = plan.seconds_for(larger.rounds_for(ENOUGH_SAMPLES), epochs)
    return slower * (trials + plan.seconds_for(larger.rounds_for(2), larger.config.child.epochs))


def _advice(larger: SearchPlan, plan: SearchPlan, seconds: float) -> str:
    config, arguments = larger.config, []
    if not larger.module:
        arguments.append(f'`child_arch="{config.child_arch}"`')
    if config.child != plan.config.child:
        arguments.append(f"`child_epochs={config.child.epochs}`")
    arguments.append(f'`budget="{math.ceil(seconds / 60) + 1}m"`')
    return f"A larger child needs a new search with {' '.join(arguments)}."
