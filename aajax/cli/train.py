"""The commands for final models: train and evaluate."""

import statistics
from argparse import ArgumentParser, BooleanOptionalAction
from collections.abc import Mapping, Sequence
from typing import Any

from aajax.cli import flags
from aajax.cli.flags import NUMBER
from aajax.data.batches.crops import CROPS
from aajax.data.names import shortened
from aajax.ops.warps import INTERPOLATIONS
from aajax.train import TrainedModel, train
from aajax.train.evaluation import evaluate
from aajax.train.optimizer import SCHEDULES
from aajax.train.recipes import RECIPES
from aajax.train.scores import METRIC_NAMES, Scores

_MOST_LISTED = 10  # classes; of more, only the weakest are listed
_WEAKEST = 5


def add_train_flags(parser: ArgumentParser) -> None:
    flags.add_data_flags(parser, default="cifar10")
    flags.add_run_flags(parser)
    flags.add_hardware_flags(parser)
    add = parser.add_argument_group("training (defaults come from the recipe)").add_argument
    add("--recipe", choices=RECIPES, metavar="NAME", help="train as on this dataset of the paper")
    add("--arch", metavar="NAME", help="such as wrn-28-10, shake-shake-96 or resnet200")
    add("--policy", help=f"none, {flags.POLICY_HELP} (default: the dataset's published one)")
    add(
        "--policy-interpolation",
        choices=INTERPOLATIONS,
        help="of the policy's warps (default: bilinear for timm's policies, or else nearest)",
    )
    add("--epochs", **NUMBER)
    add("--batch-size", **NUMBER, help="from scratch, the learning rate is scaled to match")
    add("--learning-rate", type=float, metavar="RATE")
    add("--weight-decay", type=float, metavar="DECAY")
    add("--schedule", choices=SCHEDULES, help="of the learning rate")
    add("--preprocessing", choices=CROPS, help="how training images are cut from larger ones")
    add("--erase", type=float, metavar="CHANCE", help="of random erasing, such as 0.25")
    add("--mixup", type=float, metavar="ALPHA", help="blend pairs of images; such as 0.8")
    add("--cutmix", type=float, metavar="ALPHA", help="paste part of another image; such as 1")
    add("--label-smoothing", type=float, metavar="SHARE", help="such as 0.1")
    add(
        "--balance",
        action=BooleanOptionalAction,
        help="draw every class equally often (default: if your own classes are uneven)",
    )
    add("--with-validation", action="store_true", help="train on the validation images too")
    add("--group-size", **NUMBER, help="images that BatchNorm normalizes together")
    add("--micro-batch", **NUMBER, help="images on a device at once, to save memory")
    add("--tensorboard", action="store_true", help="also write metrics for TensorBoard")


def run_train(**arguments: Any) -> object:
    if not isinstance(model := train(**arguments), TrainedModel):
        return model
    lines = [f"The model is in {model.workdir}"]
    for split, scores in model.metrics.items():
        lines += _result(split, scores, model.class_metrics.get(split, {}))
    return "\n".join(lines)


def add_evaluate_flags(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("workdirs", nargs="+", metavar="WORKDIR", help="the folders of training runs")
    add("--with-training-images", action="store_true", help="also score images it trained on")
    flags.add_data_flags(parser, default=None)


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
    for key, label in METRIC_NAMES.items():
        if values := [scores[key] for scores in runs if key in scores]:
            spread = f" +- {statistics.stdev(values):.2%}" if len(values) > 1 else ""
            parts.append(f"{label} {statistics.mean(values):.2%}{spread}")
    return f"{', '.join(parts)}, on {runs[0]['count']:,} images"
