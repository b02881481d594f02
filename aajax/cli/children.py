"""What the commands that train children share: their flags, their plan and their workdir."""

import argparse
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from aajax.cli import flags as shared
from aajax.cli.console import Console
from aajax.data.dataset import Dataset
from aajax.data.names import some
from aajax.distributed.preemption import deferring_sigterm
from aajax.files import as_path
from aajax.policy.load import POLICY_NAMES, load_policy
from aajax.policy.table import Policy
from aajax.search.bench import Bench
from aajax.search.config import PRESETS, SearchConfig, preset_config
from aajax.search.plan import SearchPlan
from aajax.search.verdict import Verdict, describe_accuracies
from aajax.train.lock import locked
from aajax.train.progress import duration
from aajax.train.workdir import open_workdir, read_config

TO_SAVE_MEMORY = "lower --image-size or --train-size, or use a smaller --child-arch"
POLICY_HELP = f"a policy file, a search's workdir, or one of {', '.join(POLICY_NAMES)}"

_FEW_TEST_IMAGES = 100
_CHILD_SETTINGS = "child_arch", "child", "train_size", "image_size", "flip", "pad", "cutout", "seed"


def add_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("children (defaults come from the preset)").add_argument
    count = shared.whole_number(1)
    add("--preset", choices=PRESETS, help="default: quick; paper for a search with --tpu")
    add("--train-size", type=count, metavar="N", help="a child trains on at most N images")
    add("--child-arch", metavar="NAME", help="small, small-2, wrn-DEPTH-WIDTH, or any other")
    add("--child-epochs", type=count, metavar="N", help="how long a full child trains")


def config_from(flags: argparse.Namespace, config: SearchConfig) -> SearchConfig:
    return shared.overridden(
        config,
        train_size=flags.train_size,
        child_arch=flags.child_arch,
        child=shared.overridden(config.child, epochs=flags.child_epochs),
        **shared.run_flags(flags),
    )


def config_for_policies(flags: argparse.Namespace, dataset: str) -> SearchConfig:
    """If a policy is the workdir of a search on this dataset, its child is the default."""
    config = preset_config(flags.preset or "quick", dataset)
    workdirs = (each for each in map(as_path, flags.policies) if (each / "trials.jsonl").exists())
    for stored in (read_config(workdir, "search") for workdir in workdirs):
        if stored["inputs"]["dataset"] == dataset and not flags.preset:
            searched = SearchConfig.from_settings(stored["settings"])
            config = replace(config, **{name: getattr(searched, name) for name in _CHILD_SETTINGS})
            break
    return config_from(flags, config)


def child_settings(config: SearchConfig) -> dict[str, Any]:
    """Those on which a full child depends, apart from its policy."""
    return {name: value for name, value in asdict(config).items() if name in _CHILD_SETTINGS}


def policy_named(source: str) -> Policy:
    result = as_path(source) / "policy.json"
    return load_policy(result if source.lower() not in POLICY_NAMES and result.exists() else source)


def described(plan: SearchPlan, dataset: Dataset) -> dict[str, str]:
    data, packing = plan.data, plan.full.packing
    count, height, width, channels = data.train.images.shape
    return {
        "data": f"{count:,} training, {len(data.validation.labels):,} validation and "
        f"{len(data.test.labels):,} test images, {height}x{width}x{channels}",
        "classes": f"{data.classes:,}: {some((dataset.for_search or dataset).class_names)}",
        "baseline": plan.learner.preprocessing.describe(),
        "children": plan.config.describe_child(),
        "devices": f"{plan.cluster.describe()}, {packing.children} child(ren) each, "
        f"{packing.steps} step(s) a dispatch, utilisation {plan.utilisation:.0%}",
    }


@contextmanager
def own_workdir(workdir: Path, command: str, plan: SearchPlan, console: Console) -> Iterator[None]:
    """For a command whose children are all on a bench."""
    with locked(workdir), deferring_sigterm():
        settings, data = child_settings(plan.config), plan.data.fingerprint
        _, warnings = open_workdir(workdir, command, settings, data, lengths={}, may_change=())
        announce_workdir(workdir, warnings, console)
        yield


def announce_workdir(workdir: Path, warnings: list[str], console: Console) -> None:
    console.table({"workdir": str(workdir)})
    for warning in warnings:
        console.table({"warning": warning})


def timed_bench(plan: SearchPlan, log: Path, rounds: int, console: Console) -> Bench:
    """Says how long that many rounds take."""
    children = plan.children()
    seconds = rounds * children.pace(plan.typical).of_a_round(plan.full)
    less = ", less the children that are finished" if log.exists() else ""
    console.table({"time": f"about {duration(seconds)}{less}"})
    return Bench(plan.config, children, log)


def say_accuracies(rows: Mapping[str, str], console: Console) -> None:
    width = max(map(len, rows)) + 2
    for label, text in rows.items():
        console.say(f"  {label:<{width}}{text}")


def say_verdict(verdict: Verdict, test_images: int, console: Console) -> None:
    console.say(f"Test accuracy, as a mean of {len(verdict.accuracies['none'])} seed(s):")
    arms = verdict.accuracies.items()
    say_accuracies({verdict.label(arm): describe_accuracies(each) for arm, each in arms}, console)
    console.say(verdict.sentence())
    if test_images < _FEW_TEST_IMAGES:
        console.say(
            f"With only {test_images} test images, each is worth {100 / test_images:.1f} points, "
            "and other images could give another verdict."
        )
