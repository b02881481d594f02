"""The paper's two analyses: how many sub-policies are needed, and whether a policy transfers."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from aajax.distributed.hardware import find_cluster
from aajax.distributed.preemption import deferring_sigterm
from aajax.errors import InputError
from aajax.files import PathLike, as_path
from aajax.policy.table import Policy
from aajax.runs.arguments import check_arguments, dataset_for
from aajax.runs.config import json_bytes
from aajax.runs.lock import locked
from aajax.runs.outputs import Outputs
from aajax.runs.progress import Progress, as_progress
from aajax.runs.workdir import RUNS
from aajax.search import comparison
from aajax.search.config import PRESETS, SearchConfig
from aajax.search.evaluator import Arms, PolicyEvaluator
from aajax.search.plan import SearchPlan
from aajax.search.rounds import no_policy
from aajax.search.scoring import METRIC_NAMES
from aajax.search.space import Table
from aajax.search.task import Task
from aajax.search.trials import Trial, best_first, derive_seed
from aajax.search.workdir import SearchWorkdir, TransferWorkdir
from aajax.train.config import TUNES

FORMAT = 1
ABLATION_POOL = 500  # sub-policies, as for the paper's Figure 3
ABLATION_SIZES = (1, 2, 5, 10, 20, 50)

_TRANSFER = RUNS / "transfer"


class Analysis(NamedTuple):
    """`accuracies` are on test images, a list for each arm. Transfer has them for each dataset."""

    accuracies: dict[str, Any]
    plot: Path
    tables: str

    def __str__(self) -> str:
        return f"The plot is {self.plot}\n{self.tables}"


def ablate(
    workdir: PathLike,
    data: str | None = None,
    *,
    sizes: Sequence[int] | None = None,
    draws: int = 5,
    progress: Progress | bool = True,
    **options: Any,
) -> Analysis:
    """Accuracy against the number of sub-policies, which are drawn from a search's best trials.

    `options` are the arguments with which `search` reads `data`.
    """
    from aajax.report.plots import ablation_plot  # matplotlib is slow to import

    arguments = check_arguments(options | {"draws": draws})
    cluster, progress, folder = find_cluster({}), as_progress(progress), SearchWorkdir(workdir)
    config = (run := folder.read()).settings
    pool = best_sub_policies(folder.trial_log(config).trials)
    sizes = sorted(set(sizes or [size for size in ABLATION_SIZES if size <= len(pool)]))
    arms = ablation_arms(config, pool, sizes, draws)
    if not (source := data or run.inputs.source):
        raise InputError(
            "this search ran on arrays; save them as an .npz file and give it as `data`"
        )
    weights = {"weights": run.inputs.weights} if run.inputs.weights else {}
    arguments = {"bands": config.bands} | arguments | {"data": source}
    task = Task.of(dataset_for(arguments), weights, progress)
    task = task.as_stored(arguments, run.scale, config.bands)
    if task.digest != config.weights:
        raise InputError(f"{task.source} has changed since the search in {folder.path} began")
    plan = SearchPlan(config, task.data(config), cluster, weights=task.weights)
    folder.check_same_data(run.data, plan.data.fingerprint)

    progress.say(f"Drawing {draws} sets of each size from the best {len(pool)} sub-policies")
    progress.table(plan.describe())
    with locked(folder.path), deferring_sigterm():
        evaluator = PolicyEvaluator(plan, folder.evaluator_log("ablation"), progress)
        comparison.announce_time(plan, evaluator.rounds_left(arms, "test"), progress)
        accuracies, table = evaluator.test(arms, "ablation")
        figure = ablation_plot(accuracies, measure := measure_of(config))
        plot = _write(folder.path, "ablation", accuracies, figure, progress)
    return Analysis(accuracies, plot, f"Test {measure}, by sub-policies:\n{table}")


def transfer(
    policies: Sequence[str],
    data: Sequence[str],
    *,
    workdir: PathLike | None = None,
    progress: Progress | bool = True,
    **options: Any,
) -> Analysis:
    """What each policy gains on each of several datasets. `options` are those of `compare`."""
    from aajax.report.plots import transfer_plot  # matplotlib is slow to import

    arguments = check_arguments(options, preset=PRESETS, tune=TUNES)
    cluster, progress, parent = (
        find_cluster({}),
        as_progress(progress),
        as_path(workdir or _TRANSFER),
    )
    sources = comparison.named_sources(policies)
    candidates = comparison.load_candidates(sources, (), given=["none"])
    # All are planned first, so that a mistake in the last is found before any child trains.
    planned = {
        source: comparison.plan_comparison(
            TransferWorkdir,
            arguments | {"data": source},
            sources,
            dataset_for(arguments | {"data": source}),
            cluster,
            parent,
            progress,
        )
        for source in data
    }
    operations = {name for policy in candidates.values() for name in policy.operations}
    for plan, *_ in planned.values():
        plan.require_fit(sorted(operations))
    accuracies, tables = {}, []
    for source, (plan, folder, request) in planned.items():
        each = {"none": no_policy(plan.config), **candidates}
        arms = {name: [policy] * plan.config.verdict_seeds for name, policy in each.items()}
        progress.say(f"Training on {source} with {', '.join(arms)}")
        with comparison.open_comparison(plan, folder, request, progress):
            evaluator = PolicyEvaluator(plan, folder.evaluator_log("transfer"), progress)
            comparison.announce_time(plan, evaluator.rounds_left(arms, "test"), progress)
            accuracies[source], table = evaluator.test(arms, "transfer")
        tables.append(f"Test {measure_of(plan.config)} on {source}:\n{table}")
    measures = " or ".join(sorted({measure_of(plan.config) for plan, *_ in planned.values()}))
    plot = _write(parent, "transfer", accuracies, transfer_plot(accuracies, measures), progress)
    return Analysis(accuracies, plot, "\n".join(tables))


def measure_of(config: SearchConfig) -> str:
    return METRIC_NAMES["map" if config.multi_label else "accuracy"]


def best_sub_policies(trials: Sequence[Trial]) -> Table:
    return [row for trial in best_first(trials) for row in trial.sub_policies][:ABLATION_POOL]


def ablation_arms(config: SearchConfig, pool: Table, sizes: Sequence[int], draws: int) -> Arms:
    """Each repeat of an arm has its own set of that many sub-policies."""
    if bad := [size for size in sizes or [1] if not 1 <= size <= len(pool)]:
        raise InputError(f"cannot draw {bad[-1]} of the {len(pool)} sub-policies of this search")

    def drawn(size: int, number: int) -> Policy:
        random = np.random.RandomState(derive_seed(config.seed, f"ablation {size}", number))
        rows = [pool[index] for index in random.permutation(len(pool))[:size]]
        return Policy.from_sub_policies(rows, config.scale)

    arms = {str(size): [drawn(size, number) for number in range(draws)] for size in sizes}
    return {"none": [no_policy(config)] * draws} | arms


def _write(
    folder: Path, name: str, accuracies: dict[str, Any], plot: bytes, progress: Progress
) -> Path:
    outputs = Outputs(folder)
    outputs.write(
        f"{name}.json", json_bytes({"format": FORMAT, "accuracies": accuracies}), progress
    )
    outputs.write(f"{name}.svg", plot, progress)
    return folder / f"{name}.svg"
