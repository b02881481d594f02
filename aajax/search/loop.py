"""A search from start to end, in its open workdir."""

from dataclasses import dataclass, field, replace
from pathlib import Path

from aajax.distributed.hosts import on_leader
from aajax.policy.table import Policy
from aajax.runs.progress import Progress
from aajax.search.bayesian.affinity import measure_affinity
from aajax.search.bayesian.strategy import BayesianSearch
from aajax.search.budget import Budget, estimate_seconds
from aajax.search.core import SearchCore, best_policy, conclusion_of, policy_from, result_of
from aajax.search.evaluator import PolicyEvaluator
from aajax.search.finals import Finals, final_rounds
from aajax.search.plan import SearchPlan
from aajax.search.ppo import PPO
from aajax.search.report import write_report
from aajax.search.results import findings_text, handed_over, tidied
from aajax.search.rewards import AccuracyReward
from aajax.search.scoring import ClassScores
from aajax.search.selection import findings_of
from aajax.search.sizing import (
    announce,
    prepare_reward,
    with_children_in_budget,
    with_verdict_in_budget,
)
from aajax.search.space import PLAIN
from aajax.search.strategies import Strategy
from aajax.search.trials import Trial, TrialLog
from aajax.search.verdict import NOTHING_HELPS, Verdict
from aajax.search.workdir import Conclusion, SearchWorkdir


@dataclass(frozen=True)
class SearchResult:
    """What `search` returns. `print(result)` shows its files, findings and verdict.

    Attributes:
        policy: the policy to use, which `policy.json` holds. It is the one that the search found,
            unless the verdict shows that a policy that needs no search is better.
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
        plan = with_children_in_budget(plan, workdir, budget, progress)
    announce(plan, workdir, log, budget, was_finished, progress)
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
        plan = with_verdict_in_budget(plan, workdir, found, progress)
        evaluator = PolicyEvaluator(plan, workdir.evaluator_log(), progress)
        verdict = evaluator.verdict({"found": found}, verdict, own=True)
        workdir.write_verdict(verdict, progress)
        policy = handed_over(found, verdict, plan.config, plan.image_shape)
        workdir.keep_found(None if policy == found else found, progress)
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
    plan, reward = prepare_reward(plan, workdir, budget, own_reward, progress)
    config, closing = plan.config, 0.0
    if isinstance(strategy, BayesianSearch):
        assert isinstance(reward, AccuracyReward)
        affinity = workdir.read().affinity or measure_affinity(plan, reward.value, progress)
        workdir.update(affinity=affinity, spent=budget.spent() if budget else 0.0)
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

    classes: dict[str, ClassScores] = {}
    if isinstance(strategy, BayesianSearch):
        finals = Finals(strategy, reward, workdir.evaluator_log("finals"), affinity.rewards[1])
        policy = tidied(finals.run(budget, progress), plan.image_shape)
        findings = strategy.findings(policy)
    else:
        own = reward.conclude(log.trials)
        policy = policy_from(own.sub_policies, config) if own else best_policy(log.trials, config)
        policy, classes = tidied(policy, plan.image_shape), own.classes if own else {}
        findings = findings_of(log.trials, policy.sub_policies) if reward.is_fraction else ()
    if isinstance(strategy, PPO):
        workdir.write_controller(strategy.params)
    rows, settings = policy.sub_policies, replace(config, samples=core.asked)
    conclusion = Conclusion(len(log.trials), rows, classes, policy.scale, policy.bins, findings)
    workdir.update(settings=settings, spent=0.0, conclusion=conclusion)
    if budget:
        progress.say(f"The search took {budget.spent() / 60:.1f} minutes")
    return plan
