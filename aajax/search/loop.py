"""A search from start to end, in its open workdir."""

import math
from dataclasses import dataclass, field, replace
from pathlib import Path

from aajax.distributed.hosts import on_leader
from aajax.errors import InputError
from aajax.policy.table import Policy
from aajax.runs.progress import Progress, duration
from aajax.search.budget import Budget, epochs_that_fit, estimate_seconds
from aajax.search.capacity import with_larger_child
from aajax.search.core import SearchCore, has_result, result_of
from aajax.search.evaluator import PolicyEvaluator
from aajax.search.plan import SearchPlan
from aajax.search.ppo import PPO
from aajax.search.report import write_report
from aajax.search.rewards import Reward, build_reward
from aajax.search.space import PLAIN
from aajax.search.strategies import Strategy
from aajax.search.trials import Trial, TrialLog
from aajax.search.verdict import NOTHING_HELPS, Verdict
from aajax.search.workdir import SearchWorkdir

ENOUGH_SAMPLES = 100  # a child grows only if the budget still has room for this many


@dataclass(frozen=True)
class SearchResult:
    """What `search` returns. `print(result)` shows where its files are, and the verdict.

    Attributes:
        policy: the policy that the search found.
        trials: all that it tried, in order. Each has `sub_policies`, `reward` and `status`.
        verdict: whether the policy beats those that need no search; None if that was skipped.
        workdir: the run's folder.
        warning: a sentence if the child was too small for the data, or else None.

    Example:
        >>> from aajax.search import search
        >>> result = search(
        ...     "stripes.npz", reward=lambda policy: policy.probabilities.mean(), samples=8,
        ...     strategy="random", operations=["Invert"], verdict_seeds=0, progress=False,
        ... )
        >>> len(result.trials), result.verdict, (result.workdir / "policy.json").exists()
        (8, None, True)
    """

    policy: Policy
    trials: list[Trial] = field(repr=False)
    verdict: Verdict | None
    workdir: Path
    warning: str | None

    def __str__(self) -> str:
        files = SearchWorkdir(self.workdir)
        paths = f"The report is {files.report_path}\nThe policy is {files.policy_path}"
        is_plain = self.policy.sub_policies == PLAIN and not self.verdict
        parts = paths, self.verdict, NOTHING_HELPS * is_plain, self.warning
        return "\n".join(map(str, filter(None, parts)))


def run_search(
    plan: SearchPlan,
    workdir: SearchWorkdir,
    budget: Budget | None,
    strategy: Strategy,
    own_reward: object,
    progress: Progress,
) -> SearchResult:
    """Every decision is written to config.json, and a run that resumes follows what is there.

    `budget` is given only while it has not yet been turned into a number of samples.
    """
    workdir.write_samples(plan.data)
    log = workdir.trial_log(plan.config)
    was_finished = 0 < plan.config.samples <= len(log.trials)
    _announce(plan, workdir, log, budget, progress)

    core = SearchCore(plan.config, strategy, log)
    if not was_finished:
        workdir.remove_conclusions(progress)
        plan, reward = _prepare_reward(plan, workdir, budget, own_reward, progress)
        if budget:
            estimate = estimate_seconds(plan, reward, plan.config.samples_per_update, False)
            samples = budget.samples_that_fit(core, reward, estimate, progress)
            workdir.update(settings=replace(plan.config, samples=samples))
            progress.say(f"The budget has room for {samples:,} samples")
        samples = workdir.read().settings.samples
        progress.begin("search", samples, "policies", done=len(log.trials))
        core.run(reward, samples - core.asked, progress)
        workdir.update(conclusion=reward.conclude(log.trials))
        if budget:
            progress.say(f"The search took {(budget.seconds - budget.left()) / 60:.1f} minutes")
    elif not has_result(workdir.read(), log.trials):  # it was stopped just after its last trial
        plan, reward = _prepare_reward(plan, workdir, None, own_reward, progress)
        workdir.update(conclusion=reward.conclude(log.trials))

    policy = result_of(workdir.read(), log.trials, plan.config)
    if was_finished and workdir.has_edited_policy(policy):
        progress.say(f"{workdir.policy_path} was edited, and stays as it is")
    elif not (was_finished and workdir.has_policy(policy)):
        # After a kill between the last trial and here, this replays the log.
        core.run(build_reward(plan.config), len(log.trials) - core.asked, progress)
        if isinstance(strategy, PPO):
            workdir.write_controller(strategy.params)
        workdir.write_policy(policy, progress)

    verdict: Verdict | None
    if plan.config.verdict_seeds:
        plan = _with_verdict_in_budget(plan, workdir, policy, progress)
        evaluator = PolicyEvaluator(plan, workdir.evaluator_log(), progress)
        workdir.write_verdict(verdict := evaluator.verdict({"found": policy}), progress)
    else:
        verdict = workdir.read_verdict()
    if not (was_finished and workdir.has_current_report()):
        on_leader(write_report)(workdir, progress, plan.config.operations)

    capacity, trials = workdir.read().capacity, sorted(log.trials, key=lambda trial: trial.trial)
    warning = capacity.warning(plan.config) if capacity else None
    return SearchResult(policy, trials, verdict, workdir.path, warning)


def _announce(
    plan: SearchPlan,
    workdir: SearchWorkdir,
    log: TrialLog,
    budget: Budget | None,
    progress: Progress,
) -> None:
    """Says how long the run takes, and refuses a budget that is too short for one update."""
    config, finished = plan.config, len(log.trials)
    if finished:
        progress.table({"resuming": f"{finished:,} trials are finished"})
    if 0 < config.samples <= finished:
        verdict = _verdict_time(plan, workdir, result_of(workdir.read(), log.trials, config))
        progress.table({"time": f"the search itself is finished{verdict}"})
        return
    reward = build_reward(config)
    samples = config.samples - finished if config.samples else config.samples_per_update
    seconds = estimate_seconds(plan, reward, samples, prepares=not workdir.has_shared_weights())
    if budget and seconds > max(left := budget.left(), 0):
        raise InputError(
            f"the shortest search needs {duration(seconds - left)} more than `budget` gives it "
            "here; raise that, or lower `child_epochs` or `train_size`"
        )
    seconds = budget.seconds if budget else seconds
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
    seconds = plan.seconds_for(len(evaluator.verdict_rounds_left({"found": found})))
    return f", and {duration(seconds)} more for the verdict" if seconds else ""


def _verdict_limit(plan: SearchPlan, workdir: SearchWorkdir) -> float | None:
    """The budget, while a verdict of fine-tunes may still be shortened to fit it."""
    is_open = "child.epochs" not in workdir.read().chosen and not workdir.evaluator_log().trials
    # Where children are the reward, their length is part of the trials.
    is_free = plan.weights and plan.config.verdict_seeds and not build_reward(plan.config).child
    return plan.config.budget if is_open and is_free else None


def _with_verdict_in_budget(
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
    child = replace(plan.config.child, epochs=epochs)
    workdir.update(settings=replace(workdir.read().settings, child=child))
    return replace(plan, config=replace(plan.config, child=child))


def _prepare_reward(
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
