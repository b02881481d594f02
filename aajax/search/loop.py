"""A search from start to end, in its open workdir."""

import math
from dataclasses import dataclass, field, replace
from pathlib import Path

from aajax.distributed.hosts import on_leader
from aajax.errors import InputError
from aajax.policy.table import Policy
from aajax.runs.progress import Progress, duration
from aajax.search.budget import Budget, estimate_seconds
from aajax.search.capacity import with_larger_child
from aajax.search.core import SearchCore, best_policy
from aajax.search.evaluator import PolicyEvaluator
from aajax.search.plan import SearchPlan
from aajax.search.ppo import PPO
from aajax.search.report import write_report
from aajax.search.rewards import Reward, build_reward
from aajax.search.strategies import Strategy
from aajax.search.trials import Trial, TrialLog
from aajax.search.verdict import Verdict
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
        return "\n".join(map(str, filter(None, [paths, self.verdict, self.warning])))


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
        if budget:
            progress.say(f"The search took {(budget.seconds - budget.left()) / 60:.1f} minutes")

    policy = best_policy(log.trials, plan.config)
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
        verdict = _verdict_time(plan, workdir, best_policy(log.trials, config))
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
    progress.table({"time": search + _verdict_time(plan, workdir, plan.sample_policy)})


def _verdict_time(plan: SearchPlan, workdir: SearchWorkdir, found: Policy) -> str:
    evaluator = PolicyEvaluator(plan, workdir.evaluator_log(), Progress())
    seconds = plan.seconds_for(len(evaluator.verdict_rounds_left({"found": found})))
    return f", and {duration(seconds)} more for the verdict" if seconds else ""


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
