"""The paper's two analyses: how many sub-policies are needed, and whether a policy transfers."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from aajax.data.options import DataOptions
from aajax.distributed.hardware import find_cluster
from aajax.distributed.preemption import deferring_sigterm
from aajax.errors import InputError
from aajax.files import PathLike, as_path
from aajax.options import Kind, count, option, takes
from aajax.policy.table import Policy
from aajax.runs.config import json_bytes
from aajax.runs.lock import locked
from aajax.runs.options import ProgressOptions
from aajax.runs.outputs import Outputs
from aajax.runs.progress import Progress, as_progress
from aajax.runs.reading import DataReader
from aajax.runs.run import RUNS
from aajax.search.children.rounds import no_policy
from aajax.search.children.training import Children
from aajax.search.config import SearchConfig
from aajax.search.options import ChildOptions
from aajax.search.space import Table
from aajax.search.task import Task
from aajax.search.trials import TRIALS, Trial, TrialLog, best_first, derive_seed
from aajax.search.verdict.comparison import (
    CompareOptions,
    CompareWorkdir,
    load_candidates,
    open_comparison,
)
from aajax.search.verdict.evaluator import Arms, Evaluator
from aajax.search.workdir import VERDICT, SearchWorkdir
from aajax.train.metrics import METRIC_NAMES
from aajax.train.weights import load_weights

FORMAT = 1
ABLATION_POOL = 500  # sub-policies, as for the paper's Figure 3
ABLATION_SIZES = (1, 2, 5, 10, 20, 50)


class Analysis(NamedTuple):
    """`accuracies` are on test images, a list for each arm. Transfer has them for each dataset."""

    accuracies: dict[str, Any]
    plot: Path
    tables: str

    def __str__(self) -> str:
        return f"The plot is {self.plot}\n{self.tables}"


@dataclass(frozen=True)
class AblateOptions(DataOptions, ProgressOptions):
    """The ablation."""

    workdir: PathLike
    data: str | None = None
    _: KW_ONLY
    sizes: Sequence[int] | None = option(
        "the numbers of sub-policies; 1 2 5 10 20 50 by default",
        Kind(lambda _, sizes: sorted(set(sizes)), {"type": int, "nargs": "+", "metavar": "N"}),
    )
    draws: int | None = option("how many sets of each size; 5 by default", count(1, 500))


class TransferWorkdir(CompareWorkdir):
    """That of one dataset."""

    command = "transfer"
    files = (VERDICT, f"transfer_{TRIALS}")


@takes(AblateOptions)
def ablate(options: AblateOptions) -> Analysis:
    """Measures accuracy against the number of sub-policies, drawn from a search's best trials."""
    from aajax.report.plots import ablation_plot  # matplotlib is slow to import

    cluster, progress = find_cluster(), as_progress(options.progress)
    config = (record := (workdir := SearchWorkdir(options.workdir)).read()).config
    if config.target:
        raise InputError("this search had a target, and an ablation cannot test on target photos")
    pool, draws = best_sub_policies(workdir.trial_log(config).trials), options.draws or 5
    sizes = options.sizes or [size for size in ABLATION_SIZES if size <= len(pool)]
    arms = ablation_arms(config, pool, sizes, draws)
    if not (source := options.data or record.inputs.source):
        raise InputError(
            "this search ran on arrays; save them as an .npz file and give it as `data`"
        )
    if not config.cuts_test:
        raise InputError(
            "this search trained on all of its images, so none is left to test on. Run it again "
            "with a verdict, in another folder"
        )
    own = ChildOptions(bands=config.bands, weights=record.inputs.weights or None)
    own = replace(own, **options.given(DataOptions))
    reader = DataReader(source, own, record.table)
    task = Task(own, reader, weights := load_weights(own, reader.dataset, None, progress), cluster)
    if weights and weights.digest != config.weights:
        raise InputError(f"{weights.source} has changed since the search in {workdir.path} began")
    children = Children(config, task.setup(data := task.data(config, record.pixel_scale)))
    workdir.require_same_data(record.data, data.fingerprint)
    progress.say(f"Drawing {draws} sets of each size from the best {len(pool)} sub-policies")
    progress.table(children.describe())
    with locked(workdir.path), deferring_sigterm():
        evaluator = Evaluator(children, TrialLog.named(workdir.path, "ablation"), progress)
        accuracies, table = evaluator.test(arms, "ablation")
        figure = ablation_plot(accuracies, measure := measure_of(config))
        plot = _write(workdir.path, "ablation", accuracies, figure, progress)
    return Analysis(accuracies, plot, f"Test {measure}, by sub-policies:\n{table}")


def transfer(
    policies: Sequence[str], data: Sequence[str], workdir: PathLike | None = None, **keywords: Any
) -> Analysis:
    """Measures what each policy gains on each dataset. `keywords` are those of `compare`."""
    from aajax.report.plots import transfer_plot  # matplotlib is slow to import

    each = {source: CompareOptions(policies, source, **keywords) for source in data}
    first, parent = next(iter(each.values())), as_path(workdir or RUNS / "transfer")
    cluster, progress = find_cluster(), as_progress(first.progress)
    candidates = load_candidates(first, given=["none"])
    # All are opened first, so that a mistake in the last is found before any child trains.
    runs = {
        source: open_comparison(options, candidates, cluster, progress, TransferWorkdir, parent)
        for source, options in each.items()
    }
    accuracies, tables = {}, []
    for source, run in runs.items():
        config = run.setup.config
        named = {"none": no_policy(config), **candidates}
        arms = {name: [policy] * config.verdict_seeds for name, policy in named.items()}
        progress.say(f"Training on {source} with {', '.join(arms)}")
        progress.table(run.setup.describe())
        with run.start(progress):
            evaluator = Evaluator(run.setup, TrialLog.named(run.workdir.path, "transfer"), progress)
            accuracies[source], table = evaluator.test(arms, "transfer")
        tables.append(f"Test {measure_of(config)} on {source}:\n{table}")
    measures = " or ".join(sorted({measure_of(run.setup.config) for run in runs.values()}))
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
