"""`aajax compare`: give a search's verdict on any policies."""

import argparse

from aajax.cli import children
from aajax.cli import flags as shared
from aajax.cli.console import Console
from aajax.data.reduced import search_data
from aajax.distributed.devices import Cluster, use_every_core
from aajax.errors import InputError
from aajax.search.arms import give_verdict
from aajax.search.plan import SearchPlan
from aajax.search.verdict import GIVEN_ARMS
from aajax.train.workdir import default_workdir, write_json

TO_SAVE_MEMORY = children.TO_SAVE_MEMORY


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("policies", nargs="+", metavar="POLICY", help=children.POLICY_HELP)
    shared.add_seeds_flag(parser)
    shared.add_data_flags(parser, default=None)
    shared.add_run_flags(parser)
    children.add_flags(parser)


def run(flags: argparse.Namespace, console: Console) -> None:
    use_every_core()
    names = [name for name in flags.policies if name.lower() not in GIVEN_ARMS]
    if not names:
        raise InputError(f"every comparison has {', '.join(GIVEN_ARMS)}; name another policy")
    candidates = {name: children.policy_named(name) for name in names}
    dataset = shared.dataset_from(flags, console)
    config = children.config_for_policies(flags, dataset.name)
    config = shared.overridden(config, verdict_seeds=flags.seeds)
    data = search_data(dataset, config.train_size, config.image_size)
    plan = SearchPlan(config, data, Cluster.found())
    name = f"compare-{dataset.name}-seed{config.seed}"
    workdir = flags.workdir or default_workdir(name, children.child_settings(config), ())

    console.say(f"Comparing {', '.join(candidates)} on {dataset.name}")
    console.table(children.described(plan, dataset))
    with children.own_workdir(workdir, "compare", plan, console):
        rounds = len(plan.verdict_rounds(candidates))
        bench = children.timed_bench(plan, workdir / "verdict_trials.jsonl", rounds, console)
        verdict = give_verdict(bench, candidates, console)
        write_json(workdir / "verdict.json", verdict.as_json())
    console.say(f"\nThe verdict is {workdir / 'verdict.json'}")
    children.say_verdict(verdict, len(data.test.labels), console)
    if max(verdict.accuracies, key=verdict.mean) == "none":
        console.say("Too small a child makes every policy look harmful; try --child-arch=small-4.")
