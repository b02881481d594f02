"""`aajax train`: train one of the paper's models, on its datasets or on your own."""

import argparse
from dataclasses import replace

import numpy as np

from aajax.cli import flags as shared
from aajax.cli import hardware
from aajax.cli.console import Console
from aajax.cli.forecast import forecast
from aajax.data.crops import CROPS
from aajax.data.dataset import Dataset
from aajax.data.names import some
from aajax.distributed.devices import Cluster
from aajax.train.prepare import open_training, workdir_for
from aajax.train.recipes import (
    RECIPES,
    Recipe,
    choose_recipe,
    with_batch_size,
    with_preprocessing,
)
from aajax.train.training import Training, splits_for_training

TO_SAVE_MEMORY = (
    "lower --micro-batch; below one BatchNorm group, lower --group-size or --image-size"
)


def add_flags(parser: argparse.ArgumentParser) -> None:
    shared.add_data_flags(parser, default="cifar10")
    shared.add_run_flags(parser)
    hardware.add_flags(parser)
    add = parser.add_argument_group("training (defaults come from the recipe)").add_argument
    count = shared.whole_number(1)
    add("--recipe", choices=RECIPES, metavar="NAME", help="train as on this dataset of the paper")
    add("--arch", metavar="NAME", help="such as wrn-28-10, shake-shake-96 or resnet200")
    add("--policy", help="a name, a file or none (default: the dataset's published one)")
    add("--epochs", type=count, metavar="N")
    add("--batch-size", type=count, metavar="N", help="the recipe's rate is scaled to match")
    add("--learning-rate", type=shared.rate, metavar="RATE")
    add("--weight-decay", type=shared.rate, metavar="DECAY")
    add("--schedule", choices=("cosine", "steps", "exponential"), help="of the learning rate")
    add("--preprocessing", choices=CROPS, help="how training images are cut from larger ones")
    add("--with-validation", action="store_true", help="train on the validation images too")
    add("--group-size", type=count, metavar="N", help="images that BatchNorm normalises together")
    add("--micro-batch", type=count, metavar="N", help="images on a device at once, to save memory")
    add("--tensorboard", action="store_true", help="also write metrics for TensorBoard")


def run(flags: argparse.Namespace, console: Console) -> None:
    cluster = hardware.cluster_from(flags)
    console.silent = cluster.host > 0
    dataset = shared.dataset_from(flags, console, outline=flags.compile_only)
    dataset = splits_for_training(dataset, flags.with_validation)
    training = Training.of(recipe_from(flags, dataset), dataset, cluster)

    console.say(f"Training {training.recipe.arch} on {dataset.name}")
    if not flags.recipe and dataset.name not in RECIPES:
        console.table({"recipe": "for your own data; --recipe=imagenet and so on give the paper's"})
    console.table(_described(training, cluster))
    if flags.compile_only:
        forecast(training.programs(), flags.tpu, TO_SAVE_MEMORY, console)
        return

    workdir = flags.workdir or workdir_for(training)
    with open_training(training, workdir) as (trainer, warnings):
        console.table({"workdir": str(workdir)})
        if trainer.start_step:
            console.table({"resuming": f"from step {trainer.start_step:,}"})
        for warning in warnings:
            console.table({"warning": warning})
        results = trainer.run(console, flags.tensorboard)
    console.say(f"\nThe model is in {workdir}")
    for line in results:
        console.say(
            "{split}: top-1 {top1:.2%}, top-5 {top5:.2%}, on {count:,} images".format(**line)
        )


def recipe_from(flags: argparse.Namespace, dataset: Dataset) -> Recipe:
    recipe = choose_recipe(flags.recipe or dataset.name, dataset.image_shape, flags.arch)
    recipe = shared.overridden(recipe, group_size=flags.group_size)
    batch_size = flags.batch_size or min(recipe.optimisation.batch_size, len(dataset.train))
    recipe = with_batch_size(recipe, batch_size)
    if flags.preprocessing:
        recipe = with_preprocessing(recipe, flags.preprocessing)
    names = ("epochs", "learning_rate", "weight_decay", "schedule")
    optimisation = shared.overridden(recipe.optimisation, **{n: getattr(flags, n) for n in names})
    return shared.overridden(
        replace(recipe, optimisation=optimisation, with_validation=flags.with_validation),
        policy=flags.policy,
        micro_batch=flags.micro_batch,
        **shared.run_flags(flags),
    )


def _described(training: Training, cluster: Cluster) -> dict[str, str]:
    recipe, dataset = training.recipe, training.dataset
    sizes = ", ".join(f"{len(split):,} {name}" for name, split in dataset.splits.items())
    height, width, _ = training.classifier.image_shape
    crop = "" if recipe.crop == "none" else f"{recipe.crop} crop, "
    learner, layout, optimisation = training.learner, training.layout, recipe.optimisation
    devices = f"{training.cluster.describe()}, {np.dtype(cluster.compute_dtype)}"
    devices += f", {layout.groups * layout.group_size} images each at a time"
    if idle := len(cluster.devices) - layout.devices:
        devices += f"; {idle} idle, for want of groups (see --batch-size and --group-size)"
    return {
        "data": f"{sizes} images, at {height}x{width}",
        "classes": f"{len(dataset.class_names):,}: {some(dataset.class_names)}",
        "baseline": crop + learner.preprocessing.describe(),
        "policy": recipe.policy,
        "length": f"{optimisation.epochs:,} epoch(s), {learner.total_steps:,} steps of "
        f"{optimisation.batch_size:,} images, in BatchNorm groups of {recipe.group_size}",
        "optimiser": optimisation.describe(),
        "devices": devices,
        "accumulation": f"gradients of {layout.turns} turns" if layout.turns > 1 else "none",
    }
