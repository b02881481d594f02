"""The commands for final models: train and evaluate."""

import statistics
from argparse import ArgumentParser
from collections.abc import Mapping, Sequence
from typing import Any, get_args

from aajax.cli.flags import add_dataset, add_options
from aajax.data.names import shortened
from aajax.train import TrainedModel, train
from aajax.train.evaluation import EvaluateOptions, evaluate
from aajax.train.metrics import METRIC_NAMES, ScoreName, Scores
from aajax.train.options import TrainOptions

_MOST_LISTED = 10  # classes; of more, only the weakest are listed
_WEAKEST = 5


def add_train_flags(parser: ArgumentParser) -> None:
    add_dataset(parser, default="cifar10")
    add_options(parser, TrainOptions)


def run_train(**arguments: Any) -> object:
    if not isinstance(model := train(**arguments), TrainedModel):
        return model
    lines = [f"The model is in {model.workdir}"]
    for split, scores in model.metrics.items():
        lines += _result(split, scores, model.class_metrics.get(split, {}))
    return "\n".join(lines)


def add_evaluate_flags(parser: ArgumentParser) -> None:
    parser.add_argument("workdirs", nargs="+", metavar="WORKDIR", help="folders of training runs")
    add_dataset(parser, default=None)
    add_options(parser, EvaluateOptions)


def run_evaluate(**arguments: Any) -> str:
    experiments = evaluate(**arguments)
    lines = []
    for run in (run for each in experiments for run in each):
        lines += _result(f"{run.workdir}, step {run.step:,}", run.scores, run.class_scores)
    if len(experiments) > 1:
        lines.append("Only runs that differ in nothing but the seed are averaged.")
    for each in experiments:
        if len(each) > 1:
            summary = _describe([run.scores for run in each])
            like = f"{len(each)} like {each[0].workdir}"
            lines.append(f"mean and standard deviation of {like}: {summary}")
    return "\n".join(lines)


def _result(title: str, scores: Scores, by_class: Mapping[str, float]) -> list[str]:
    lines = [f"{title}: {_describe([scores])}"]
    heading = "average precision by label" if "map" in scores else "accuracy by class"
    names = sorted(by_class, key=by_class.__getitem__)
    if len(names) > _MOST_LISTED:
        heading, names = f"{heading}, the lowest of {len(names):,}", names[:_WEAKEST]
    listed = ", ".join(f"{shortened(name)} {by_class[name]:.1%}" for name in names)
    return [*lines, f"  {heading}: {listed}"] if names else lines


def _describe(runs: Sequence[Scores]) -> str:
    parts = []
    keys: tuple[ScoreName, ...] = get_args(ScoreName)
    for key in keys:
        if values := [scores[key] for scores in runs if key in scores]:
            spread = f" +- {statistics.stdev(values):.2%}" if len(values) > 1 else ""
            parts.append(f"{METRIC_NAMES[key]} {statistics.mean(values):.2%}{spread}")
    return f"{', '.join(parts)}, on {runs[0]['count']:,} images"
