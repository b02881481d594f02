"""A search from start to end, in its open workdir."""

import math
from dataclasses import dataclass, field, replace
from pathlib import Path

from aajax.distributed.hosts import on_leader
from aajax.errors import InputError
from aajax.policy.table import Policy
from aajax.runs.progress import Progress, duration
from aajax.search.bayesian.affinity import measure_affinity
from aajax.search.bayesian.space import MOST_POOLED
from aajax.search.bayesian.strategy import BayesianSearch
from aajax.search.budget import Budget, epochs_that_fit, estimate_seconds
from aajax.search.capacity import with_larger_child
from aajax.search.config import BAYESIAN
from aajax.search.core import SearchCore, best_policy, conclusion_of, policy_from, result_of
from aajax.search.evaluator import PolicyEvaluator
from aajax.search.finals import Finals, final_rounds
from aajax.search.plan import SearchPlan
from aajax.search.ppo import PPO
from aajax.search.report import write_report
from aajax.search.results import findings_text, handed_over, tidied
from aajax.search.rewards import AccuracyReward, Reward, build_reward
from aajax.search.selection import findings_of
from aajax.search.space import PLAIN
from aajax.search.strategies import Strategy
from aajax.search.trials import Trial, TrialLog
from aajax.search.verdict import NOTHING_HELPS, Verdict
from aajax.search.workdir import Conclusion, SearchWorkdir

ENOUGH_SAMPLES = 100  # a child grows only if the budget still has room for this many

_PROBING = 1.15  # the first children and the first update take so much longer with the probes
_SHORT_ROUNDS = 5  # children that must be shortened leave time for so many rounds
_SHORTEST = 16  # they are at most this many times shorter


@dataclass(frozen=True)
class SearchResult:
    """What `search` returns. `print(result)` shows its files, findings and verdict.

    Attributes:
        policy: the policy to use, which `policy.json` holds. It is the one that the search found,
            unless the verdict shows that a policy that needs no search is surely better.
        trials: all that it tried, in order. Each has `sub_policies`, `reward` and `status`.
        verdict: whether the policy beats those that need no search; None if that was skipped.
        workdir: the run's folder.
        warning: a sentence if the child was too small for the data, or else None.
        findings: a table of what helps and what harms the data; empty if the trials cannot tell.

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
    findings: str = field(default="", repr=False)

    def __str__(self) -> str:
        files = SearchWorkdir(self.workdir)
        paths = f"The report is {files.report_path}\nThe policy is {files.policy_path}"
        is_plain = self.policy.sub_policies == PLAIN and not self.verdict
        parts = paths, self.findings, self.verdict, NOTHING_HELPS * is_plain, self.warning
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
    is_complete = 0 < plan.config.samples <= len(log.trials)
    # A workdir of format 1 has a policy and no conclusion.
    run = workdir.read()
    has_old_policy = (
        not (run.conclusion or run.affinity or run.feature_rows) and workdir.has_any_policy()
    )
    was_finished = is_complete and bool(conclusion_of(run, log.trials) or has_old_policy)
    if budget and isinstance(strategy, BayesianSearch):
        plan = _with_children_in_budget(plan, workdir, budget, progress)
    _announce(plan, workdir, log, budget, was_finished, progress)
    if not was_finished:
        if not is_complete:
            workdir.remove_conclusions(progress)
        plan = _find(plan, workdir, log, budget, strategy, own_reward, progress)

    found = result_of(workdir.read(), log.trials, plan.config)
    verdict = workdir.sound_verdict() if plan.config.verdict_seeds else workdir.read_verdict()
    policy = handed_over(found, verdict, plan.config, plan.image_shape)
    if is_edited := was_finished and workdir.has_edited_policy(policy, found):
        progress.say(f"{workdir.policy_path} was edited, and stays as it is")
    else:
        workdir.write_policy(policy, progress)
    if plan.config.verdict_seeds:
        plan = _with_verdict_in_budget(plan, workdir, found, progress)
        evaluator = PolicyEvaluator(plan, workdir.evaluator_log(), progress)
        verdict = evaluator.verdict({"found": found}, verdict, own=True)
        workdir.write_verdict(verdict, progress)
        if (policy := handed_over(found, verdict, plan.config, plan.image_shape)) != found:
            workdir.keep_found(found, progress)
        if not is_edited:
            workdir.write_policy(policy, progress)
    if not (was_finished and workdir.has_current_report()):
        on_leader(write_report)(workdir, progress, plan.config.operations)

    run, trials = workdir.read(), sorted(log.trials, key=lambda trial: trial.trial)
    warning = run.capacity.warning(plan.config) if run.capacity else None
    findings = findings_text(run, trials, plan.image_shape)
    return SearchResult(policy, trials, verdict, workdir.path, warning, findings)


def _find(
    plan: SearchPlan,
    workdir: SearchWorkdir,
    log: TrialLog,
    budget: Budget | None,
    strategy: Strategy,
    own_reward: object,
    progress: Progress,
) -> SearchPlan:
    """Runs the trials and stores their conclusion. Returns the plan, whose child may have grown."""
    plan, reward = _prepare_reward(plan, workdir, budget, own_reward, progress)
    config, closing = plan.config, 0.0
    if isinstance(strategy, BayesianSearch):
        assert isinstance(reward, AccuracyReward)
        affinity = workdir.read().affinity or measure_affinity(plan, reward.value, progress)
        workdir.update(affinity=affinity)
        strategy.begin(affinity)
        closing = final_rounds(plan.slots) / plan.rounds_for(config.samples_per_update)

    core = SearchCore(config, strategy, log)
    if budget:
        estimate = estimate_seconds(plan, reward, config.samples_per_update, False)

        def on_update() -> None:
            workdir.update(spent=budget.spent())

        budget.run_trials(core, reward, estimate, closing, on_update, progress)
        progress.say(f"The budget had room for {core.asked:,} samples")
    else:
        progress.begin("search", config.samples, "policies", done=len(log.trials))
        core.run(reward, config.samples, progress)

    if isinstance(strategy, BayesianSearch):
        finals = Finals(strategy, reward, workdir.evaluator_log("finals"), affinity.rewards[1])
        policy = tidied(finals.run(budget, progress), plan.image_shape)
        is_in_space = policy.scale == config.scale and len(policy.codes) <= MOST_POOLED
        findings = strategy.findings(
            policy.sub_policies if is_in_space else strategy.finalists()[0]
        )
        conclusion = Conclusion(len(log.trials), [], {}, findings=findings)
    else:
        conclusion = reward.conclude(log.trials) or Conclusion(len(log.trials), [], {})
        own = conclusion.sub_policies
        policy = policy_from(own, config) if own else best_policy(log.trials, config)
        policy = tidied(policy, plan.image_shape)
        if reward.is_fraction:
            conclusion = replace(conclusion, findings=findings_of(log.trials, policy.sub_policies))
    if isinstance(strategy, PPO):
        workdir.write_controller(strategy.params)
    found = {"sub_policies": policy.sub_policies, "scale": policy.scale, "bins": policy.bins}
    settings = replace(config, samples=core.asked)
    workdir.update(settings=settings, spent=0.0, conclusion=replace(conclusion, **found))
    if budget:
        progress.say(f"The search took {budget.spent() / 60:.1f} minutes")
    return plan


def _with_children_in_budget(
    plan: SearchPlan, workdir: SearchWorkdir, budget: Budget, progress: Progress
) -> SearchPlan:
    """Shortens the children if there is no time even for the first two and one update."""
    if workdir.has_results() or "child.epochs" in workdir.read().chosen:
        return plan
    least, before = (
        plan.rounds_for(2) + plan.rounds_for(plan.config.samples_per_update),
        budget.left(),
    )
    if plan.seconds_for(least) * _PROBING <= (left := budget.left()):
        return plan
    compiling = before - left
    epochs = epochs_that_fit(plan, [plan.sample_policy] * _SHORT_ROUNDS, left - 2 * compiling)
    if epochs * _SHORTEST < plan.config.child.epochs:
        return plan  # such children would tell nothing, so the budget is refused
    progress.say(f"To fit the budget, children train for {epochs} epoch(s)")
    return _with_epochs(plan, workdir, epochs)


def _announce(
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
    return _with_epochs(plan, workdir, epochs)


def _with_epochs(plan: SearchPlan, workdir: SearchWorkdir, epochs: int) -> SearchPlan:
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
