"""`aajax transfer`: plot what each policy gains on each of several datasets."""

import argparse
from pathlib import Path

from aajax.cli import children
from aajax.cli import flags as shared
from aajax.cli.console import Console
from aajax.data.dataset import Dataset
from aajax.data.reduced import search_data
from aajax.distributed.devices import Cluster, use_every_core
from aajax.errors import InputError
from aajax.files import write_atomically
from aajax.search.arms import transfer_arms
from aajax.search.plan import SearchPlan
from aajax.search.verdict import describe_accuracies
from aajax.train.workdir import default_workdir, write_json

TO_SAVE_MEMORY = children.TO_SAVE_MEMORY
FORMAT = 1


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("policies", nargs="+", metavar="POLICY", help=children.POLICY_HELP)
    shared.add_seeds_flag(parser)
    shared.add_data_flags(parser, default=None, repeated=True)
    shared.add_run_flags(parser)
    children.add_flags(parser)


def run(flags: argparse.Namespace, console: Console) -> None:
    from aajax.report.plots import transfer_plot  # matplotlib is slow to import

    use_every_core()
    policies = {name: children.policy_named(name) for name in flags.policies if name != "none"}
    if not policies:
        raise InputError("gains are measured from none; name another policy")
    # All are opened first, so that a mistake in the last does not wait for the others' children.
    datasets = {each: shared.dataset_from(flags, console, source=each) for each in flags.dataset}
    plans = {source: _plan_for(dataset, flags) for source, dataset in datasets.items()}
    workdir = flags.workdir or Path("runs/transfer")
    accuracies = {}
    for source, plan in plans.items():
        dataset, config, data = datasets[source], plan.config, plan.data
        arms = transfer_arms(config, policies, flags.seeds or config.verdict_seeds)
        identity = children.child_settings(config) | {"data": data.fingerprint}
        own = workdir / default_workdir(dataset.name, identity, ()).name

        console.say(f"Training on {source} with {', '.join(arms)}")
        console.table(children.described(plan, dataset))
        with children.own_workdir(own, "transfer", plan, console):
            log, rounds = own / "transfer_trials.jsonl", len(plan.rounds_of(arms))
            bench = children.timed_bench(plan, log, rounds, console)
            accuracies[source] = bench.accuracies(arms, "test", "transfer", console)

    write_json(workdir / "transfer.json", {"format": FORMAT, "accuracies": accuracies})
    write_atomically(workdir / "transfer.svg", transfer_plot(accuracies))
    console.say(f"\nThe plot is {workdir / 'transfer.svg'}")
    for source, by_policy in accuracies.items():
        console.say(f"Test accuracy on {source}:")
        rows = {name: describe_accuracies(each) for name, each in by_policy.items()}
        children.say_accuracies(rows, console)


def _plan_for(dataset: Dataset, flags: argparse.Namespace) -> SearchPlan:
    config = children.config_for_policies(flags, dataset.name)
    data = search_data(dataset, config.train_size, config.image_size)
    return SearchPlan(config, data, Cluster.found())
