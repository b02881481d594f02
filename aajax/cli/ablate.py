"""`aajax ablate`: plot accuracy against the number of sub-policies, as in the paper's Figure 3."""

import argparse

from aajax.cli import children
from aajax.cli import flags as shared
from aajax.cli.console import Console
from aajax.data.reduced import search_data
from aajax.distributed.devices import Cluster, use_every_core
from aajax.distributed.preemption import deferring_sigterm
from aajax.files import write_atomically
from aajax.search.arms import ablation_arms, best_sub_policies
from aajax.search.plan import SearchPlan
from aajax.search.record import Record
from aajax.search.verdict import describe_accuracies
from aajax.train.lock import locked
from aajax.train.workdir import check_same_data, write_json

TO_SAVE_MEMORY = "run it on devices with the memory of those that ran the search"
FORMAT = 1

_SIZES = 1, 2, 5, 10, 20, 50


def add_flags(parser: argparse.ArgumentParser) -> None:
    add, count = parser.add_argument, shared.whole_number(1, 500)
    add("workdir", type=shared.path, metavar="WORKDIR", help="a search's")
    add("--sizes", type=count, nargs="+", metavar="N", help="default: 1 2 5 10 20 50")
    add("--draws", type=count, default=5, metavar="N", help="sets of each size; default: 5")
    shared.add_data_flags(parser, default="")  # the search's own, unless it has moved


def run(flags: argparse.Namespace, console: Console) -> None:
    from aajax.report.plots import ablation_plot  # matplotlib is slow to import

    use_every_core()
    workdir, record = flags.workdir, Record.read(flags.workdir)
    config, pool = record.config, best_sub_policies(record.trials)
    sizes = sorted(set(flags.sizes or [size for size in _SIZES if size <= len(pool)]))
    arms = ablation_arms(config, pool, sizes, flags.draws)
    dataset = shared.dataset_from(flags, console, source=flags.dataset or record.source)
    data = search_data(dataset, config.train_size, config.image_size)
    check_same_data(workdir, record.fingerprint, data.fingerprint)
    plan = SearchPlan(config, data, Cluster.found())

    console.say(f"Drawing {flags.draws} sets of each size from the best {len(pool)} sub-policies")
    console.table(children.described(plan, dataset))
    with locked(workdir), deferring_sigterm():
        log, rounds = workdir / "ablation_trials.jsonl", len(plan.rounds_of(arms))
        bench = children.timed_bench(plan, log, rounds, console)
        accuracies = bench.accuracies(arms, "test", "ablation", console)
        write_json(workdir / "ablation.json", {"format": FORMAT, "accuracies": accuracies})
        write_atomically(workdir / "ablation.svg", ablation_plot(accuracies))
    console.say(f"\nThe plot is {workdir / 'ablation.svg'}\nTest accuracy, by sub-policies:")
    rows = {size: describe_accuracies(each) for size, each in accuracies.items()}
    children.say_accuracies(rows, console)
