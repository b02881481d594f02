"""`aajax search`: find an augmentation policy for a dataset."""

import argparse
from dataclasses import asdict, replace
from pathlib import Path

from aajax.cli import flags as shared
from aajax.cli import hardware
from aajax.cli.console import Console, duration
from aajax.cli.forecast import forecast
from aajax.cluster.devices import Cluster
from aajax.cluster.preemption import deferring_sigterm
from aajax.data.dataset import Dataset
from aajax.data.names import some
from aajax.data.reduced import search_data
from aajax.errors import InputError
from aajax.policy.operations import operation_set
from aajax.policy.scales import SCALES
from aajax.search.children import Children
from aajax.search.config import PRESETS, SearchConfig, preset_config
from aajax.search.packing import filling
from aajax.search.plan import SearchPlan
from aajax.search.run import Search
from aajax.search.trials import TrialLog
from aajax.search.verdict import ARMS, Verdict
from aajax.train.lock import locked
from aajax.train.workdir import default_workdir, open_workdir, stored_config

TO_SAVE_MEMORY = (
    "lower --image-size, --train-size or --children-per-device, or use a smaller --child-arch"
)

_ARM_NAMES = {"none": "no policy", "random": "random policies", "found": "the found policy"}


def add_flags(parser: argparse.ArgumentParser) -> None:
    shared.add_data_flags(parser, default="cifar10")
    shared.add_run_flags(parser)
    hardware.add_flags(parser)
    add = parser.add_argument_group("search (defaults come from the preset)").add_argument
    count = shared.whole_number(1)
    add("--preset", choices=PRESETS, help="default: paper with --tpu, else quick")
    add("--samples", type=count, metavar="N", help="policies to try; raise it to extend a run")
    add("--samples-per-update", type=count, metavar="N", help="policies between PPO updates")
    add("--train-size", type=count, metavar="N", help="a child trains on at most N images")
    add("--child-arch", metavar="NAME", help="small, wrn-DEPTH-WIDTH, or another architecture")
    add("--child-epochs", type=count, metavar="N", help="how long a child trains")
    add(
        "--children-per-device",
        type=shared.whole_number(1, 256),
        metavar="N",
        help="default: 1 on a CPU, and as many as fill an accelerator",
    )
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
    cluster = hardware.cluster_from(flags)
    console.silent = cluster.host > 0
    dataset = shared.dataset_from(flags, console, outline=flags.compile_only)
    config = _config_from(flags, dataset.name, excluded)
    data = search_data(dataset, config.train_size, config.image_size)
    name = f"search-{dataset.name}-{config.preset}-seed{config.seed}"
    workdir = flags.workdir or default_workdir(name, asdict(config), ("samples", "verdict_seeds"))
    config, reason = _with_samples_per_update(config, flags, cluster, workdir)
    plan = SearchPlan(config, data, cluster, flags.children_per_device)

    console.say(f"Searching for a policy for {dataset.name}, with the {config.preset} preset")
    console.table(_described(plan, dataset, reason))
    if flags.compile_only:
        forecast(plan.programs(), flags.tpu, TO_SAVE_MEMORY, console)
        return
    with locked(workdir), deferring_sigterm():
        _search(plan, workdir, console)


def _search(plan: SearchPlan, workdir: Path, console: Console) -> None:
    def trials_begun() -> int:
        return max((t.trial + 1 for t in TrialLog(workdir / "trials.jsonl").trials), default=0)

    config = plan.config
    _, warnings = open_workdir(
        workdir,
        "search",
        asdict(config),
        plan.data.fingerprint,
        lengths={"samples": trials_begun},
        may_change=["verdict_seeds"],
    )
    search = Search(config, Children(plan.child_programs, plan.data, plan.cluster), workdir)
    console.table({"workdir": str(workdir)})
    if search.log.trials:
        console.table({"resuming": f"{len(search.log.trials):,} children are finished"})
    for warning in warnings:
        console.table({"warning": warning})
    console.table({"time": _time_needed(search, plan)})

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
    preset = preset_config(flags.preset or ("paper" if flags.tpu else "quick"), dataset)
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


def _with_samples_per_update(
    config: SearchConfig, flags: argparse.Namespace, cluster: Cluster, workdir: Path
) -> tuple[SearchConfig, str]:
    """Unless the flag is given: that of a resumed run, or what fills the TPU. Also says why."""
    count, reason = config.samples_per_update, ""
    if flags.samples_per_update:
        return config, reason
    if not flags.compile_only and (stored := stored_config(workdir, "search")):
        count, reason = stored["settings"]["samples_per_update"], " (as this run began)"
    elif flags.tpu:
        count = filling(count, cluster, flags.children_per_device or 1)
        reason = f" (rounded up from {config.samples_per_update} to fill the {flags.tpu.name})"
    changed = count != config.samples_per_update
    return replace(config, samples_per_update=count), reason if changed else ""


def _described(plan: SearchPlan, dataset: Dataset, reason: str) -> dict[str, str]:
    config, data, packing = plan.config, plan.data, plan.packing
    count, height, width, channels = data.train.images.shape
    seeds = config.verdict_seeds
    return {
        "data": f"{count:,} training, {len(data.validation.labels):,} validation and "
        f"{len(data.test.labels):,} test images, {height}x{width}x{channels}",
        "classes": f"{data.classes:,}: {some((dataset.for_search or dataset).class_names)}",
        "baseline": plan.learner.preprocessing.describe(),
        "policies": f"{config.samples:,} samples, {config.samples_per_update} an update{reason}, "
        f"from {len(config.operations)} operations on the {config.scale} scale",
        "children": f"{config.child_arch}, {config.child.epochs} epochs each",
        "devices": f"{plan.cluster.describe()}, {packing.children} child(ren) each, "
        f"{packing.steps} step(s) a dispatch, utilisation {plan.utilisation:.0%}",
        "verdict": f"no policy, random ones and the found one, {seeds} seed(s) each"
        if seeds
        else "skipped",
    }


def _time_needed(search: Search, plan: SearchPlan) -> str:
    if not search.rounds_left():
        return "the search itself is finished"
    each = search.seconds_a_round()
    text = f"about {duration(each * search.rounds_left())}"
    if plan.verdict_rounds:
        text += f", and {duration(each * plan.verdict_rounds)} for the verdict"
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
