"""`aajax evaluate`: score trained models on any test set."""

import argparse
import json
import statistics
from collections import defaultdict
from pathlib import Path
from typing import Any

from aajax.cli import flags as shared
from aajax.cli.console import Console
from aajax.data.splits import evaluation_split
from aajax.distributed.devices import use_every_core
from aajax.train.classifier import Scores
from aajax.train.trained import load_model, score_model
from aajax.train.workdir import read_config

TO_SAVE_MEMORY = "score on devices with the memory of those that trained the model"


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("workdirs", nargs="+", type=shared.path, metavar="WORKDIR")
    shared.add_data_flags(parser, default=None)


def run(flags: argparse.Namespace, console: Console) -> None:
    use_every_core()
    configs = [read_config(workdir, "train") for workdir in flags.workdirs]
    dataset = shared.dataset_from(flags, console)
    splits = [evaluation_split(dataset, config["inputs"]["class_names"]) for config in configs]
    which = list(dataset.splits)[-1]
    console.say(
        f"Scoring {len(splits)} model(s) on the {len(splits[0]):,} {which} images of {dataset.name}"
    )

    experiments: dict[tuple[str, int], dict[Path, Scores]] = defaultdict(dict)
    for workdir, config, split in zip(flags.workdirs, configs, splits, strict=True):
        model = load_model(workdir)
        experiments[_experiment(config), model.step][workdir] = scores = score_model(model, split)
        console.say(
            f"{workdir}, step {model.step:,}: top-1 {scores.top1:.2%}, top-5 {scores.top5:.2%}"
        )
    if len(experiments) > 1:
        console.say("Only runs that differ in nothing but the seed are averaged.")
    for runs in experiments.values():
        if len(runs) > 1:
            top1 = _spread([scores.top1 for scores in runs.values()])
            top5 = _spread([scores.top5 for scores in runs.values()])
            console.say(
                f"mean and standard deviation of {len(runs)} like {next(iter(runs))}: "
                f"top-1 {top1}, top-5 {top5}"
            )


def _experiment(config: dict[str, Any]) -> str:
    """What the repeats of an experiment have in common."""
    settings = config["settings"] | {"seed": None, "micro_batch": None}
    return json.dumps([settings, config["data"]], sort_keys=True)


def _spread(values: list[float]) -> str:
    return f"{statistics.mean(values):.2%} +- {statistics.stdev(values):.2%}"
