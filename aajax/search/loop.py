"""A search from start to end. It never asks which method it has."""

import math
from collections.abc import Callable
from typing import Any

from aajax.distributed.forecast import forecast
from aajax.distributed.hardware import find_cluster
from aajax.distributed.hosts import on_leader
from aajax.distributed.tpus import tpu_named
from aajax.errors import DivergedError
from aajax.options import MAX_COUNT, takes
from aajax.policy.file import POLICY_FILE, policy_bytes
from aajax.policy.load import load_policy
from aajax.policy.operations import Operation
from aajax.policy.table import Policy
from aajax.runs.budget import Clock, stopwatch
from aajax.runs.progress import as_progress
from aajax.search.budget import Budget, epochs_that_fit
from aajax.search.children.programs import search_programs
from aajax.search.children.setup import Setup
from aajax.search.children.training import Children
from aajax.search.config import SearchConfig, with_epochs
from aajax.search.findings import findings_text
from aajax.search.methods import METHODS
from aajax.search.methods.method import Context, Method
from aajax.search.options import SearchOptions
from aajax.search.plan import announce_plan, announce_time, time_of_verdict
from aajax.search.result import SearchResult
from aajax.search.run import SearchRun, open_search
from aajax.search.runner import TrialRunner
from aajax.search.scorers import Scorer
from aajax.search.space import PLAIN
from aajax.search.trials import TrialLog, best_first
from aajax.search.verdict.judge import Judge, recommended
from aajax.search.verdict.report import write_report
from aajax.search.verdict.verdict import Verdict
from aajax.search.workdir import FOUND, REPORT, VERDICT, Conclusion, SearchWorkdir, TargetSamples

TO_SAVE_MEMORY = (
    "lower `image_size`, `train_size` or `children_per_device`, or use a smaller `child_arch`"
)
_MOST_FOR_LAST_ROUNDS = 0.3  # of a budget


@takes(SearchOptions)
def search(options: SearchOptions) -> SearchResult | Any:
    """Searches for an augmentation policy, and then measures whether it helps.

    It tries many policies, each on a child: a small model that is trained only to score that
    policy. With `weights`, it scores them by that model's features. The same call resumes a search
    that was stopped; with code of your own, only if you give `workdir`. An argument that is None
    comes from the preset.

    Args:
        data: a folder of class folders, a table of labels such as a CSV file, a Hugging Face
            dataset on disk, an .npz file, a dataset's name, an `(images, labels)` pair, or a dict
            of such pairs by split.

    Returns:
        A `SearchResult`. With `compile_only`, the compiler's estimates of `memory` and `seconds`.

    Example:
        >>> from aajax import load_policy
        >>> from aajax.search import search
        >>> result = search(
        ...     "stripes.npz", samples=4, child_epochs=30, verdict_seeds=0, progress=False,
        ...     operations=["FlipX", "Shift", "Contrast"],
        ... )
        >>> len(result.trials), result.policy == load_policy(result.workdir)
        (4, True)
    """
    result = run_search(options, Children, stopwatch())
    if not options.compile_only:
        workdir = SearchWorkdir(result.workdir)
        if result.is_edited or not workdir.outputs.is_newest(REPORT):
            own = [name for name in options.operations or () if isinstance(name, Operation)]
            on_leader(write_report)(workdir, as_progress(options.progress), own)
    return result


def run_search(
    options: SearchOptions, make_children: Callable[[SearchConfig, Setup], Children], clock: Clock
) -> SearchResult | Any:
    """Does all of a search but its report."""
    cluster = find_cluster(options)
    progress = as_progress(options.progress, cluster.host)
    run = open_search(options, cluster, progress)
    record, workdir, config = run.record, run.workdir, run.record.config
    budget = (
        Budget(config.budget, clock, record.spent) if config.budget and not config.samples else None
    )
    context = Context(options, record.chosen, workdir, budget, clock, progress)
    method = METHODS[config.method](make_children(config, run.setup), record.state, context)
    announce_plan(run, method)
    if options.tpu and options.compile_only:
        tpu = tpu_named(options.tpu)
        return forecast(search_programs(method), tpu, TO_SAVE_MEMORY, progress.table)

    if of_target := TargetSamples.of(run.setup.data, config.bands):
        progress.table({"target": of_target.differences})
    with run.start(progress):
        workdir.write_samples(run.setup.data, of_target)
        log = workdir.trial_log(config)
        earlier = record.conclusion_after(len(log.trials))
        conclusion = earlier or _find(workdir, method, log)
        found = config.policy(conclusion.sub_policies, conclusion.scale, conclusion.bins)
        if earlier:
            progress.table({"resuming": f"the search is finished, with {earlier.trials:,} trials"})
        policy, verdict, is_edited = _hand_over(run, method, found, keeps_edit=bool(earlier))
    return SearchResult(
        policy,
        sorted(log.trials, key=lambda trial: trial.trial),
        verdict,
        workdir.path,
        method.warning(method.config, method.state),
        findings_text(conclusion.findings, config, run.setup.image_shape),
        is_edited,
        of_target.differences if of_target else "",
    )


def _find(workdir: SearchWorkdir, method: Method[Any, Any], log: TrialLog) -> Conclusion:
    """Runs the trials, and stores what the method concludes from them."""
    budget, progress = method.context.budget, method.context.progress
    if budget:
        method.fit_budget(budget)
    announce_time(method, len(log.trials))
    if not 0 < method.config.samples <= len(log.trials):  # More trials make these out of date.
        workdir.outputs.remove(VERDICT, progress)
        workdir.outputs.remove(FOUND, progress)

    scorer = method.prepare()
    runner = TrialRunner(method.config, method, log)
    if samples := method.cost().samples or method.config.samples:
        progress.begin("search", samples, "policies", done=len(log.trials))
        runner.run(scorer, samples, progress)
    elif budget:
        _run_within(budget, runner, scorer, method)
    if not best_first(log.trials):
        raise DivergedError(
            "every child diverged or had no finite reward, so there is no policy; try another "
            "`child_arch` or `reward`"
        )

    outcome = method.conclude(log.trials)
    policy, learned = outcome.policy, (outcome.findings, outcome.classes)
    conclusion = Conclusion(
        len(log.trials), policy.sub_policies, policy.scale, policy.bins, *learned
    )
    workdir.outputs.remove(REPORT, progress)
    length = {"budget_samples": runner.asked, "spent": 0.0} if budget else {}
    workdir.store(conclusion=conclusion, **length)
    if budget:
        progress.say(f"The search took {budget.spent() / 60:.1f} minutes")
    return conclusion


def _run_within(
    budget: Budget, runner: TrialRunner, scorer: Scorer, method: Method[Any, Any]
) -> None:
    """Runs updates for as long as half of one fits, at the pace of the latest."""
    children, cost, context = method.children, method.cost(), method.context
    update, finished = method.config.samples_per_update, len(runner.log.trials)
    rounds = children.rounds_for(update)
    pace = children.seconds_for(rounds, cost.trial.epochs) if cost.trial else 0.0

    def time_left() -> float:
        last = min(cost.last_rounds / rounds * pace, _MOST_FOR_LAST_ROUNDS * budget.seconds)
        return budget.left() - last - cost.last_share * budget.seconds

    guess = finished + update * max(round(time_left() / pace), 1) if pace else cost.most_samples
    total = guess if guess < MAX_COUNT else finished + 2 * update
    context.workdir.store(spent=budget.spent())
    context.progress.begin("search", total, "policies (a guess)", finished, limit=time_left())
    runner.run(scorer, math.ceil(finished / update) * update, context.progress)
    while not runner.asked or (runner.asked < cost.most_samples and time_left() > pace / 2):
        before = budget.left()
        runner.run(scorer, update, context.progress)
        pace = before - budget.left()
        context.workdir.store(spent=budget.spent())
    context.progress.say(f"The budget had room for {runner.asked:,} samples")


def _hand_over(
    run: SearchRun, method: Method[Any, Any], found: Policy, keeps_edit: bool
) -> tuple[Policy, Verdict | None, bool]:
    """Writes policy.json, before the verdict and again after it.

    Returns:
        The policy that the file holds, the verdict, and whether the user has edited the file.
    """
    outputs, config, progress = run.workdir.outputs, method.config, method.context.progress

    def to_use(verdict: Verdict | None) -> Policy:
        if not (verdict and verdict.choices):
            return found
        return recommended(verdict, {"found": found}, config, run.setup.image_shape)

    verdict = run.workdir.sound_verdict() if config.verdict_seeds else run.workdir.read_verdict()
    content = policy_bytes(to_use(verdict))
    is_edited = keeps_edit and outputs.is_edited(POLICY_FILE, content)
    if not is_edited:
        outputs.write(POLICY_FILE, content, progress)
    if method.children.has_verdict:
        verdict = _verdict(run, method, found, verdict)
        if to_use(verdict) == found:
            outputs.remove(FOUND, progress)
        else:
            outputs.write(FOUND, policy_bytes(found), progress)
        if not is_edited:
            outputs.write(POLICY_FILE, policy_bytes(to_use(verdict)), progress)
    elif config.target and not verdict:
        verdict = Verdict.unverified(run.setup.data.target_labels, found.sub_policies == PLAIN)
        run.workdir.write_verdict(verdict, progress)
    policy = _read_policy(run.workdir, config) if is_edited else to_use(verdict)
    return policy, verdict, is_edited


def _read_policy(workdir: SearchWorkdir, config: SearchConfig) -> Policy:
    """Only the leader has the file, so it sends the policy's fields to the other hosts."""
    own = [name for name in config.operations if isinstance(name, Operation)]

    @on_leader
    def read() -> dict[str, Any]:
        policy = load_policy(workdir.path / POLICY_FILE, custom=own)
        fields = {
            name: getattr(policy, name) for name in ("sub_policies", "scale", "bins", "draws")
        }
        return fields | {"sampling": policy.sampling.changed()}

    return Policy.from_sub_policies(**read(), custom=own)


def _verdict(
    run: SearchRun, method: Method[Any, Any], found: Policy, stored: Verdict | None
) -> Verdict:
    context, children, candidates = method.context, method.children, {"found": found}
    log = TrialLog.named(run.workdir.path, "verdict")
    if limit := time_of_verdict(method, log):
        rounds = Judge(children, log, context.progress).rounds_left(candidates)
        epochs = epochs_that_fit(children, rounds, limit, context.clock)
        if epochs < (full := method.config.child.epochs):
            context.progress.say(
                f"To fit the budget, the verdict's children train for {epochs} epoch(s), not {full}"
            )
            method.resize(with_epochs(method.config, epochs))
    verdict = Judge(method.children, log, context.progress).verdict(candidates, stored, True)
    run.workdir.write_verdict(verdict, context.progress)
    return verdict
