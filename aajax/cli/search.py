"""`aajax search`: find an augmentation policy for a dataset."""

import argparse
from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from aajax.cli import children, hardware
from aajax.cli import flags as shared
from aajax.cli.console import Console
from aajax.cli.forecast import forecast
from aajax.cli.report import write_report
from aajax.data.dataset import Dataset
from aajax.data.reduced import search_data
from aajax.distributed.devices import Cluster
from aajax.distributed.hosts import on_leader
from aajax.distributed.preemption import deferring_sigterm
from aajax.errors import InputError
from aajax.policy.operations import operation_set
from aajax.policy.scales import SCALES
from aajax.search.budget import Budget
from aajax.search.config import SearchConfig, preset_config
from aajax.search.packing import filling
from aajax.search.plan import SearchPlan
from aajax.search.record import Record
from aajax.search.stages import Stages
from aajax.search.strategies import STRATEGIES
from aajax.search.trials import TrialLog
from aajax.train.lock import locked
from aajax.train.progress import duration
from aajax.train.workdir import default_workdir, open_workdir, stored_config

TO_SAVE_MEMORY = (
    "lower --image-size, --train-size or --children-per-device, or use a smaller --child-arch"
)
# Settings that have no flag. A run keeps its own, even if its preset has since been tuned, and an
# older config.json lacks the newer ones.
_METHOD = ("controller", "fine_tune", "pooled", "composed")


def add_flags(parser: argparse.ArgumentParser) -> None:
    shared.add_data_flags(parser, default="cifar10")
    shared.add_run_flags(parser)
    hardware.add_flags(parser)
    children.add_flags(parser)
    add = parser.add_argument_group("search (defaults come from the preset)").add_argument
    count = shared.whole_number(1)
    add("--strategy", choices=STRATEGIES, help="default: ppo")
    add("--budget", type=shared.seconds, metavar="TIME", help="search for so long, as 10m or 2h")
    add("--samples", type=count, metavar="N", help="policies to try; raise it to extend a run")
    add("--samples-per-update", type=count, metavar="N", help="policies between PPO updates")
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
    if flags.budget and flags.compile_only:
        raise InputError("--budget times the real devices; with --compile-only, give --samples")
    budget = Budget(flags.budget) if flags.budget and not flags.samples else None
    excluded = operation_set(name for names in flags.exclude for name in names.split(",") if name)
    cluster = hardware.cluster_from(flags)
    console.silent = cluster.host > 0
    dataset = shared.dataset_from(flags, console, outline=flags.compile_only)
    config = _config_from(flags, dataset.name, excluded)
    data = search_data(dataset, config.train_size, config.image_size)
    name = f"search-{dataset.name}-{config.preset}-seed{config.seed}"
    unnamed = "samples", "verdict_seeds", "composed"  # an older run is found under its own name
    workdir = flags.workdir or default_workdir(name, asdict(config), unnamed)
    stored = None if flags.compile_only else _run_to_resume(workdir)
    if flags.budget and flags.samples and not stored:
        raise InputError("--budget takes the place of --samples in a new search; give one of them")
    if stored:
        config = _with_method_of(config, SearchConfig.from_settings(stored["settings"]))
    config, reason = _with_samples_per_update(config, flags, cluster, stored)
    if stored and (flags.budget or (flags.samples and stored["settings"]["budget"])):
        config = _as_budgeted(config, flags, stored["settings"])
    plan = SearchPlan(config, data, cluster, flags.children_per_device)

    console.say(f"Searching for a policy for {dataset.name}, with the {config.preset} preset")
    console.table(children.described(plan, dataset) | _described(config, reason))
    if flags.compile_only:
        forecast(plan.programs(), flags.tpu, TO_SAVE_MEMORY, console)
        return
    fixed = [name for name in ("child_arch", "child_epochs") if getattr(flags, name)]
    with locked(workdir), deferring_sigterm():
        children.announce_workdir(workdir, _open(workdir, plan, dataset, flags), console)
        Stages(plan, workdir, budget, fixed).run(console)
        _conclude(workdir, len(data.test.labels), console)


def _run_to_resume(workdir: Path) -> dict[str, Any] | None:
    """One that was refused or stopped before any child finished binds no setting."""
    stored = stored_config(workdir, "search")
    has_results = stored and ("probe" in stored or on_leader((workdir / "trials.jsonl").exists)())
    return stored if has_results else None


def _open(
    workdir: Path, plan: SearchPlan, dataset: Dataset, flags: argparse.Namespace
) -> list[str]:
    def trials_begun() -> int:
        return max((t.trial + 1 for t in TrialLog(workdir / "trials.jsonl").trials), default=0)

    class_names = (dataset.for_search or dataset).class_names
    follows_a_spent_budget = plan.config.samples and not flags.samples
    return open_workdir(
        workdir,
        "search",
        asdict(plan.config),
        plan.data.fingerprint,
        inputs={"dataset": dataset.name, "source": flags.dataset, "class_names": class_names},
        lengths={"samples": trials_begun},
        may_change=["verdict_seeds", *_METHOD, *([] if follows_a_spent_budget else ["budget"])],
        resume=_run_to_resume(workdir) is not None,
    )[1]


@on_leader
def _conclude(workdir: Path, test_images: int, console: Console) -> None:
    record = Record.read(workdir)
    console.say(f"\nThe report is {write_report(record, workdir)}")
    console.say(f"The policy is {workdir / 'policy.json'}")
    if record.verdict:
        children.say_verdict(record.verdict, test_images, console)
    if record.warning:
        console.say(record.warning)


def _config_from(
    flags: argparse.Namespace, dataset: str, excluded: tuple[str, ...]
) -> SearchConfig:
    config = children.config_from(
        flags, preset_config(flags.preset or ("paper" if flags.tpu else "quick"), dataset)
    )
    operations = tuple(name for name in config.operations if name not in excluded)
    if not operations:
        raise InputError("--exclude leaves no operation to search")
    return shared.overridden(
        config,
        strategy=flags.strategy,
        budget=flags.budget,
        samples=flags.samples or (0 if flags.budget else None),
        samples_per_update=flags.samples_per_update,
        operations=operations,
        scale=flags.scale,
        verdict_seeds=flags.verdict_seeds,
    )


def _with_method_of(config: SearchConfig, begun: SearchConfig) -> SearchConfig:
    if begun.preset != config.preset:
        return config
    return replace(config, **{name: getattr(begun, name) for name in _METHOD})


def _with_samples_per_update(
    config: SearchConfig,
    flags: argparse.Namespace,
    cluster: Cluster,
    stored: Mapping[str, Any] | None,
) -> tuple[SearchConfig, str]:
    """Unless the flag is given: that of a resumed run, or what fills the TPU. Also says why."""
    count, reason = config.samples_per_update, ""
    if flags.samples_per_update:
        return config, reason
    if stored:
        count, reason = stored["settings"]["samples_per_update"], " (as this run began)"
    elif flags.tpu:
        count = filling(count, cluster, flags.children_per_device or 1)
        reason = f" (rounded up from {config.samples_per_update} to fill the {flags.tpu.name})"
    changed = count != config.samples_per_update
    return replace(config, samples_per_update=count), reason if changed else ""


def _as_budgeted(
    config: SearchConfig, flags: argparse.Namespace, stored: Mapping[str, Any]
) -> SearchConfig:
    """A run that resumes keeps what its budget bought, unless a flag says otherwise."""
    return replace(
        config,
        budget=flags.budget or stored["budget"],
        samples=flags.samples or stored["samples"],
        child_arch=flags.child_arch or stored["child_arch"],
        child=replace(config.child, epochs=flags.child_epochs or stored["child"]["epochs"]),
    )


def _described(config: SearchConfig, reason: str) -> dict[str, str]:
    count = f"{config.samples:,} samples"
    if config.budget and not config.samples:
        count = f"as many samples as fit in {duration(config.budget)}"
    seeds = config.verdict_seeds
    return {
        "policies": f"{count} by {config.strategy}, {config.samples_per_update} an update{reason}, "
        f"from {len(config.operations)} operations on the {config.scale} scale",
        "reward": config.describe_reward(),
        "verdict": "no policy, random ones, TrivialAugment, the best published one and the found "
        f"one, {seeds} seed(s) each"
        if seeds
        else "skipped",
    }
