"""`aajax evaluate`: score trained models on any test set."""

import argparse
import statistics

from aajax.cli import flags as shared
from aajax.cli.console import Console
from aajax.data.classes import evaluation_split
from aajax.train.trained import load_model, score_model
from aajax.train.workdir import read_config


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("workdirs", nargs="+", type=shared.path, metavar="WORKDIR")
    shared.add_data_flags(parser, default=None)


def run(flags: argparse.Namespace, console: Console) -> None:
    configs = [read_config(workdir, "train") for workdir in flags.workdirs]
    dataset = shared.dataset_from(flags, console)
    splits = [evaluation_split(dataset, config["inputs"]["class_names"]) for config in configs]
    which = list(dataset.splits)[-1]
    console.say(
        f"Scoring {len(splits)} model(s) on the {len(splits[0]):,} {which} images of {dataset.name}"
    )

    results = []
    for workdir, split in zip(flags.workdirs, splits, strict=True):
        model = load_model(workdir)
        results.append(scores := score_model(model, split))
        console.say(
            f"{workdir}, step {model.step:,}: top-1 {scores.top1:.2%}, top-5 {scores.top5:.2%}"
        )
    if len(results) > 1:
        top1, top5 = _spread([r.top1 for r in results]), _spread([r.top5 for r in results])
        console.say(f"mean and standard deviation of {len(results)}: top-1 {top1}, top-5 {top5}")


def _spread(values: list[float]) -> str:
    return f"{statistics.mean(values):.2%} +- {statistics.stdev(values):.2%}"
