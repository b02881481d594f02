"""`aajax search`: find an augmentation policy for a dataset."""

import argparse
import math
from dataclasses import asdict

from aajax.cli import flags as shared
from aajax.cli.console import Console, duration
from aajax.cluster.devices import describe
from aajax.data.dataset import Dataset
from aajax.data.names import some
from aajax.data.reduced import SearchData, search_data
from aajax.errors import InputError
from aajax.policy.operations import operation_set
from aajax.policy.scales import SCALES
from aajax.search.config import PRESETS, SearchConfig, preset_config
from aajax.search.run import Search, child_learner
from aajax.search.verdict import ARMS, Verdict
from aajax.train.step import Learner
from aajax.train.workdir import default_workdir, open_workdir

_ARM_NAMES = {"none": "no policy", "random": "random policies", "found": "the found policy"}


def add_flags(parser: argparse.ArgumentParser) -> None:
    shared.add_data_flags(parser, default="cifar10")
    shared.add_run_flags(parser)
    add = parser.add_argument_group("search (defaults come from the preset)").add_argument
    count = shared.whole_number(1)
    add("--preset", choices=PRESETS, default="quick", help="default: quick")
    add("--samples", type=count, metavar="N", help="policies to try; raise it to extend a run")
    add("--samples-per-update", type=count, metavar="N", help="policies between PPO updates")
    add("--train-size", type=count, metavar="N", help="a child trains on at most N images")
    add("--child-arch", metavar="NAME", help="small, wrn-DEPTH-WIDTH, or another architecture")
    add("--child-epochs", type=count, metavar="N", help="how long a child trains")
    add("--scale", choices=SCALES, help="what magnitudes mean")
    add(
        "--exclude",
        action="extend",
        nargs="+",
        default=[],
        metavar="OPERATION,...",
        help="operations to leave out",
    )
    add(
        "--verdict-seeds",
        type=shared.whole_number(0, 1000),
        metavar="N",
        help="0 skips the verdict",
    )


def run(flags: argparse.Namespace, console: Console) -> None:
    excluded = operation_set(name for names in flags.exclude for name in names.split(",") if name)
    dataset = shared.dataset_from(flags, console)
    config = _config_from(flags, dataset.name, excluded)
    data = search_data(dataset, config.train_size, config.image_size)
    learner = child_learner(config, data)

    settings, name = asdict(config), f"search-{dataset.name}-{config.preset}-seed{config.seed}"
    workdir = flags.workdir or default_workdir(name, settings, ("samples", "verdict_seeds"))
    warnings = open_workdir(
        workdir,
        "search",
        settings,
        data.fingerprint,
        may_rise=["samples"],
        may_change=["verdict_seeds"],
    )
    search = Search(config, data, learner, workdir)

    console.say(f"Searching for a policy for {dataset.name}, with the {config.preset} preset")
    console.table(_plan(config, dataset, data, learner) | {"workdir": str(workdir)})
    if search.log.trials:
        console.table({"resuming": f"{len(search.log.trials):,} children are finished"})
    for warning in warnings:
        console.table({"warning": warning})
    console.table({"time": _time_needed(search, config)})

    policy = search.find_policy(console)
    verdict = search.give_verdict(policy, console) if config.verdict_seeds else None
    console.say(
        f"\nThe policy, {len(policy.sub_policies)} sub-policies, is in {workdir / 'policy.json'}"
    )
    if verdict:
        console.say(_verdict_text(verdict))


def _config_from(
    flags: argparse.Namespace, dataset: str, excluded: tuple[str, ...]
) -> SearchConfig:
    preset = preset_config(flags.preset, dataset)
    operations = tuple(name for name in preset.operations if name not in excluded)
    if not operations:
        raise InputError("--exclude leaves no operation to search")
    return shared.overridden(
        preset,
        samples=flags.samples,
        samples_per_update=flags.samples_per_update,
        train_size=flags.train_size,
        child_arch=flags.child_arch,
        child=shared.overridden(preset.child, epochs=flags.child_epochs),
        operations=operations,
        scale=flags.scale,
        verdict_seeds=flags.verdict_seeds,
        **shared.run_flags(flags),
    )


def _plan(
    config: SearchConfig, dataset: Dataset, data: SearchData, learner: Learner
) -> dict[str, str]:
    count, height, width, channels = data.train.images.shape
    seeds = config.verdict_seeds
    return {
        "data": f"{count:,} training, {len(data.validation.labels):,} validation and "
        f"{len(data.test.labels):,} test images, {height}x{width}x{channels}",
        "classes": f"{data.classes:,}: {some((dataset.for_search or dataset).class_names)}",
        "baseline": learner.preprocessing.describe(),
        "policies": f"{config.samples:,} samples, {config.samples_per_update} an update, from "
        f"{len(config.operations)} operations on the {config.scale} scale",
        "children": f"{config.child_arch}, {config.child.epochs} epochs each",
        "verdict": f"no policy, random ones and the found one, {seeds} seed(s) each"
        if seeds
        else "skipped",
    }


def _time_needed(search: Search, config: SearchConfig) -> str:
    if not search.rounds_left():
        return "the search itself is finished"
    each, devices = search.seconds_a_round(), search.devices
    text = f"about {duration(each * search.rounds_left())} on {describe(devices)}"
    if rounds := math.ceil(len(ARMS) * config.verdict_seeds / len(devices)):
        text += f", and {duration(each * rounds)} for the verdict"
    return text


def _verdict_text(verdict: Verdict) -> str:
    lines = [f"Test accuracy, as a mean of {len(verdict.accuracies['found'])} seed(s):"]
    for arm in ARMS:
        bounds = verdict.interval(arm)
        spread = f"  (95% interval {bounds[0]:.1%} to {bounds[1]:.1%})" if bounds else ""
        lines.append(f"  {_ARM_NAMES[arm]:<18}{verdict.mean(arm):6.1%}{spread}")
    gain = 100 * (verdict.mean("found") - verdict.mean(verdict.rival))
    rival = _ARM_NAMES[verdict.rival]
    if verdict.recommendation == "found":
        lines.append(f"Use the found policy: it beats {rival} by {gain:.1f} points.")
    elif gain > 0:
        lines.append(
            f"The found policy is {gain:.1f} points above {rival}, which may be luck; "
            "more --verdict-seeds would tell."
        )
    else:
        lines.append(f"The found policy is no better than {rival}.")
    return "\n".join(lines)
