"""Scoring trained models on any dataset, without the images that they trained on."""

import os
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

from aajax.data.batches.balance import is_uneven
from aajax.data.batches.stream import fingerprint
from aajax.data.classes import evaluation_split
from aajax.data.dataset import NONE, Dataset, Split
from aajax.data.load import Data
from aajax.data.names import counted, some
from aajax.data.options import DataOptions
from aajax.data.splits.manifest import Manifest
from aajax.distributed.devices import use_every_core
from aajax.errors import InputError, verbatim
from aajax.files import PathLike
from aajax.options import SWITCH, Options, count, option, takes
from aajax.runs.options import ProgressOptions
from aajax.runs.progress import Progress, as_progress
from aajax.runs.reading import DataReader
from aajax.train.classifier import scale_of_model
from aajax.train.config import ModelInputs
from aajax.train.metrics import Scores, by_name
from aajax.train.plan import splits_for_training
from aajax.train.trained import TrainedModel, compare, load_model, score_model, to_compare
from aajax.train.unlike import NOTICE
from aajax.train.views import MOST_VIEWS, VIEWS_HELP
from aajax.train.workdir import TrainWorkdir


@dataclass(frozen=True)
class Evaluation:
    """`class_scores` has each class's accuracy, or each label's average precision.

    `is_unlike` is what `TrainedModel.is_unlike` says of the images that were scored.
    """

    workdir: Path
    step: int
    scores: Scores
    class_scores: dict[str, float]
    is_unlike: bool | None = None


@dataclass(frozen=True, kw_only=True)
class ScoringOptions(DataOptions, ProgressOptions):
    """Scoring."""

    with_training_images: bool = option(
        "also score the images that a model trained on", SWITCH, default=False
    )


@dataclass(frozen=True, kw_only=True)
class ViewOptions(Options):
    """Views."""

    views: int | None = option(VIEWS_HELP, count(high=MOST_VIEWS))


@dataclass(frozen=True)
class EvaluateOptions(ScoringOptions, ViewOptions):
    """The arguments of `evaluate`."""

    workdirs: PathLike | Sequence[PathLike]
    data: Data


@takes(EvaluateOptions)
def evaluate(options: EvaluateOptions) -> list[list[Evaluation]]:
    """Scores each run on the test split, or else the validation split, or else all of the data.

    A table is read as each run read its own, unless the options say otherwise. Runs that differ
    only in their seed are in one list.
    """
    use_every_core()
    paths = options.workdirs
    folders = list(map(TrainWorkdir, [paths] if isinstance(paths, str | os.PathLike) else paths))
    progress = as_progress(options.progress)
    splits = splits_to_score(folders, options.data, options, progress)
    experiments = defaultdict(list)
    for folder, split in zip(folders, splits, strict=True):
        model, run = load_model(folder.path), folder.read()
        experiment = (
            replace(run.settings, seed=0, micro_batch=1),
            str(run.data),
            folder.saved_step(),
        )
        scores, by_class = score_model(model, split, options.views or 1)
        if is_unlike := _is_unlike(model, split):
            progress.say(NOTICE.format(workdir=verbatim(str(folder.path))))
        named = by_name(model.class_names, by_class)
        experiments[experiment].append(
            Evaluation(folder.path, model.step, scores, named, is_unlike)
        )
    return list(experiments.values())


def _is_unlike(model: TrainedModel, split: Split) -> bool | None:
    images = model._classifier.reader.read_split(split.take(to_compare(len(split))))
    return compare(model, lambda: model._classifier.summarize(model.variables, images))


def splits_to_score(
    folders: Sequence[TrainWorkdir], data: Data, options: ScoringOptions, progress: Progress
) -> list[Split]:
    """Returns the images to score for each run, with labels that index its classes."""
    runs = [folder.read() for folder in folders]
    reader_for = cache(partial(DataReader, data, options))
    inputs, readers = [run.inputs for run in runs], [reader_for(run.table) for run in runs]
    datasets = [_as_trained_on(*each) for each in zip(inputs, readers, strict=True)]
    dataset = datasets[0]
    manifests = [folder.read_manifest() if folder.has_manifest() else None for folder in folders]
    splits = [
        evaluation_split(own, each.class_names, each.multi_label, manifest)
        for own, each, manifest in zip(datasets, inputs, manifests, strict=True)
    ]
    which = f"{list(dataset.splits)[-1]} " if dataset.splits.keys() - {"train"} else ""
    progress.say(
        f"Scoring {len(runs)} model(s) on {dataset.name}, which has {len(splits[0]):,} "
        f"{which}images{' in imbalanced classes' if is_uneven(splits[0].labels) else ''}"
    )
    for note in dataset.notes:
        progress.say(note)
    if not options.with_training_images:
        cases = list(zip(folders, manifests, splits, datasets, strict=True))
        for folder, manifest, split, own in cases:
            had_groups = manifest and manifest.has_groups
            if had_groups and split.groups is None and options.group_column != NONE:
                _ask_for_groups(folder, own, progress)
        splits = [_unseen(*each, progress) for each in cases]
    for split in splits:
        require_labels(split)
    return splits


def require_labels(split: Split) -> None:
    if split.labels.ndim == 2 and not split.labels.any():
        raise InputError("none of the images to score has a label, so there is no precision")


def _as_trained_on(inputs: ModelInputs, reader: DataReader) -> Dataset:
    """Returns the data with a model's bands, and on its scale."""
    channels = inputs.image_shape[2]
    return reader.load(scale_of_model(inputs), None if channels == 1 else channels)


def _ask_for_groups(workdir: TrainWorkdir, dataset: Dataset, progress: Progress) -> None:
    """If a model trained on groups, a column of this table may hold them under another header."""
    fault = f"{workdir.path} was trained with a group column, and this data has none"
    if dataset.spare_columns:
        raise InputError(
            f"{fault}. If one of {some(dataset.spare_columns)} holds them, name it as "
            '`group_column`. If not, pass `group_column="none"`'
        )
    progress.say(fault)


def _unseen(
    workdir: TrainWorkdir,
    stored: Manifest | None,
    split: Split,
    dataset: Dataset,
    progress: Progress,
) -> Split:
    if (manifest := stored or _rebuilt_manifest(workdir, dataset)) is None:
        fault = workdir.no_manifest()
        if dataset.splits.keys() == {"train"}:
            raise InputError(f"{fault}. To score all images, pass `with_training_images=True`")
        progress.say(fault)
        return split
    unseen = manifest.without_training_images(split)
    if not unseen:
        raise InputError(
            f"{workdir.path} trained on all of these {len(split):,} images, so there is nothing "
            "to score. To score them anyway, pass `with_training_images=True`"
        )
    if seen := len(split) - len(unseen):
        progress.say(f"{workdir.path} trained on {seen:,} of them, which are left out")
    unrelated = manifest.without_training_groups(split, unseen)
    if not unrelated:
        raise InputError(
            f"{workdir.path} trained on every group of these images, so their score would be too "
            'high. To score them anyway, or if these are other groups, pass `group_column="none"`'
        )
    if related := len(unseen) - len(unrelated):
        progress.say(
            f"{workdir.path} trained on the groups of {counted(related, 'other image')}, which "
            'are left out; `group_column="none"` scores them too'
        )
    return unrelated


def _rebuilt_manifest(workdir: TrainWorkdir, dataset: Dataset) -> Manifest | None:
    """A run of format 1 has none, but its own data gives the same splits again."""
    config = (run := workdir.read()).settings
    with suppress(InputError):  # this data cannot be split as the run's was
        splits = splits_for_training(
            dataset, config.with_validation, bool(config.weights), config.near_copies
        )
        if fingerprint(splits)["train"] == run.data.get("train"):
            return Manifest.of(splits)
    return None
