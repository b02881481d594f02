"""`train`: from its options to a trained model."""

from dataclasses import replace
from typing import Any

from aajax.data.splits.manifest import Manifest
from aajax.distributed.forecast import forecast
from aajax.distributed.hardware import find_cluster
from aajax.distributed.hosts import on_leader
from aajax.distributed.tpus import tpu_named
from aajax.options import takes
from aajax.runs.budget import stopwatch
from aajax.runs.config import differences
from aajax.runs.progress import Progress, as_progress
from aajax.train.budget import within_budget
from aajax.train.config import RECIPES
from aajax.train.finishing import finish
from aajax.train.loop import Trainer
from aajax.train.memory import sized_to_memory
from aajax.train.opening import module_in, open_training
from aajax.train.options import TrainOptions
from aajax.train.plan import TrainPlan
from aajax.train.programs import train_programs
from aajax.train.trained import TrainedModel, model_in

TO_SAVE_MEMORY = (
    "lower `micro_batch`; below one BatchNorm group, lower `group_size` or `image_size`"
)
_FROM_SCRATCH = {
    "recipe": 'from scratch, for your own data; `recipe="imagenet"` gives the paper\'s',
    "advice": 'with few photos, `weights="timm/resnet18.a1_in1k"` learns far more, and sooner',
}


@takes(TrainOptions)
def train(options: TrainOptions) -> TrainedModel | Any:
    """Trains or fine-tunes an image classifier. The same call resumes a run that was stopped.

    An argument that is None comes from the recipe, which the data and the model choose. A run with
    a module or an operation of your own resumes only if you give `workdir`.

    Args:
        data: a folder of class folders, a table of labels such as a CSV file, a Hugging Face
            dataset on disk, an .npz file, a dataset's name, an `(images, labels)` pair, or a dict
            of such pairs by split.

    Returns:
        The `TrainedModel`. With `compile_only`, the compiler's estimates of `memory` and `seconds`.

    Example:
        >>> from aajax.train import train
        >>> model = train("stripes.npz", arch="small", epochs=2, batch_size=32, progress=False)
        >>> model.step, model.metrics["validation"]["count"]
        (6, 61)
    """
    clock, cluster = stopwatch(), find_cluster(options)
    progress = as_progress(options.progress, cluster.host)
    run = open_training(options, cluster, progress)
    plan, workdir = run.setup, run.workdir
    if options.tpu and options.compile_only:
        _announce(plan, options, progress)
        tpu = tpu_named(options.tpu)
        return forecast(train_programs(plan), tpu, TO_SAVE_MEMORY, progress.table)

    if not options.micro_batch and workdir.saved_step() < plan.train_step.total_steps:
        plan = sized_to_memory(plan, progress)
    if options.budget and not run.stored:
        # The paper's settings count as chosen, but a budget may change them.
        fixed = set(
            options.settings()
            if options.recipe or plan.dataset.name in RECIPES
            else run.record.chosen
        )
        plan = within_budget(plan, fixed, clock, progress)
        changed = differences(run.record.settings, plan.config)
        chosen = tuple(name for name in run.record.chosen if name not in changed)
        record = replace(run.record, settings=plan.config, chosen=chosen, inputs=plan.inputs)
        run = replace(run, record=record)
    _announce(plan, options, progress)
    # Otherwise an unreadable file would be found only at the end of the run.
    for split in () if run.stored else filter(None, (plan.dataset.validation, plan.dataset.test)):
        split.store.check(split.rows)
    with run.start(progress):
        if not (run.stored and workdir.has_manifest()):
            on_leader(lambda: workdir.write_manifest(_manifest_of(plan)))()
        if not run.stored:
            workdir.write_policy(plan.policy, progress)
        Trainer(plan, workdir, progress, clock).run(options.tensorboard)
        model = model_in(workdir, module_in(options))
        trained_on = [plan.dataset.train, *([plan.target.photos] if plan.target else [])]
        return finish(model, plan, trained_on, progress)


def _manifest_of(plan: TrainPlan) -> Manifest:
    """Labeled target photos count as trained on. The others may be labeled and scored later."""
    seen = plan.weights.seen if plan.weights else None
    if plan.target and (labeled := plan.target.labeled_as_given):
        alone = replace(plan.dataset, train=labeled, validation=None, test=None, as_loaded=None)
        seen = Manifest.of(alone, seen)
    return Manifest.of(plan.dataset, seen)


def _announce(plan: TrainPlan, options: TrainOptions, progress: Progress) -> None:
    verb = "Fine-tuning" if plan.weights else "Training"
    progress.say(f"{verb} {plan.config.arch} on {plan.dataset.name}")
    if not (plan.weights or options.recipe or plan.dataset.name in RECIPES):
        progress.table(_FROM_SCRATCH)
    progress.table(plan.describe())
