"""`robustness`: scoring a model under each operation and strength."""

import math
import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import jax
import numpy as np

from aajax.checks import invalid
from aajax.data.batches.balance import strata
from aajax.data.batches.stream import evaluation_batches
from aajax.data.dataset import Split
from aajax.data.load import Data
from aajax.data.names import counted
from aajax.errors import InputError
from aajax.files import PathLike
from aajax.ops.augment import augment
from aajax.ops.pixel_format import full_range
from aajax.options import Kind, count, option, takes
from aajax.policy.display import in_units
from aajax.policy.operations import REGISTRY, definition_of, operation_set, uses_magnitude
from aajax.policy.operations.kinds import Mix, NoOp
from aajax.policy.operations.spatial import ROTATE_90
from aajax.policy.table import Policy
from aajax.runs.progress import Progress, as_progress
from aajax.train.evaluation import ScoringOptions, require_labels
from aajax.train.fragility_models import Subject, function_subject, trained_subject
from aajax.train.fragility_result import Cell, Robustness
from aajax.train.metrics import by_name, split_scores
from aajax.train.trained import TrainedModel, load_model
from aajax.transforms.preprocessing import require_fit, unfit_operations

_SCALE, _BINS = "quick", 5  # On this scale, every operation gets stronger from bin to bin.
_STRENGTHS = (1, 2, 4)  # a quarter, half and all of an operation's range
_TURNS = (0, 2)  # 90 and 180 degrees. With its random sign, 270 is the same as 90.
_BATCH_SIZE = 32
# The default sample has about as many pixels as 64 images of 224x224, within these numbers.
_PIXELS, _FEWEST_IMAGES, _MOST_IMAGES = 64 * 224 * 224, 64, 1000

_augment = jax.jit(augment, static_argnames=("value_range", "interpolation", "bands"))


def _checked_operations(name: str, value: Any) -> tuple[str, ...]:
    if not isinstance(value, Iterable) or not (operations := operation_set(value)):
        raise invalid(name, "a list of one or more operations", value)
    for each in operations:
        if isinstance(definition_of(each), Mix):
            raise InputError(f"{each} mixes two images, so no label is right; leave it out")
    return operations


def _checked_class_names(name: str, value: Any) -> tuple[str, ...]:
    names = tuple(map(str, value)) if isinstance(value, Iterable) else ()
    if isinstance(value, str | set) or len(set(names)) < max(len(names), 2):
        raise invalid(name, "a list of two or more different names", value)
    return names


@dataclass(frozen=True)
class RobustnessOptions(ScoringOptions):
    """What to measure."""

    model: TrainedModel | PathLike | Callable[[np.ndarray], Any]
    data: Data
    _: KW_ONLY
    operations: Iterable[str] | None = option(
        "the operations to try, such as Rotate,Noise; in Python also any Operation of your own. "
        "By default, all that change one image",
        Kind(
            _checked_operations,
            {"action": "extend", "type": lambda text: text.split(","), "metavar": "NAME,NAME"},
        ),
    )
    max_images: int | None = option(
        "score at most this many images, taken evenly from the classes. The default is from "
        f"{_FEWEST_IMAGES} for large images to {_MOST_IMAGES:,} for small ones",
        count(),
    )
    seed: int | None = option(
        "it chooses the images and the operations' random draws; 0 by default",
        count(0, 2**31 - 1),
    )
    class_names: Sequence[str] | None = option(
        "only for a function: the class of each column of its scores. By default, the data's "
        "classes in their order",
        Kind(_checked_class_names, None),
    )
    image_size: int | None = option(
        "only for a function: resize the shorter side to this, and keep the central square",
        count(1, 4096)._replace(flag=None),
    )


@takes(RobustnessOptions)
def robustness(options: RobustnessOptions) -> Robustness:
    """Shows what a model is fragile to, by scoring it under each operation at rising strengths.

    It uses the test split, or else the validation split, or else all of the data. The images that
    a training run trained on are left out.

    Args:
        model: a `TrainedModel`, the folder of a training run, or a function of your own. The
            function gets a NumPy array of up to 32 NHWC images that are not normalized: uint8 for
            8-bit images, even if the data stores them as floats, and otherwise float32 in the
            data's own units. It returns scores of shape (images, classes), such as logits.
        data: labeled images, as for `train`.

    Returns:
        The scores. They print as a table, and `save_plot` draws them.

    Example:
        >>> import numpy as np
        >>> from aajax.train import robustness
        >>> images = np.repeat(np.uint8([20, 230]), 8 * 8 * 3).reshape(2, 8, 8, 3)
        >>> def dark_or_light(images):
        ...     level = images.mean(axis=(1, 2, 3))
        ...     return np.stack([255 - level, level], axis=1)
        >>> data, operations = (images, ["dark", "light"]), ["FlipX", "Invert"]
        >>> robustness(dark_or_light, data, operations=operations, progress=False).harm
        {'Invert': 1.0, 'FlipX': 0.0}
    """
    progress, seed = as_progress(options.progress), options.seed or 0
    subject = _subject(options, progress)
    operations = _operations(options.operations, subject, progress)
    split = _sample(subject, options.max_images, seed, progress)
    subject.check_sizes(split)

    cases = [(name, strength) for name in operations for strength in _strengths(name)]
    # These differ only in their arrays, so they share one compilation.
    policies = [
        Policy.from_sub_policies([[(name, 1, strength)]], _SCALE, bins=_BINS, operations=operations)
        for name, strength in cases
    ]
    values = [in_units(*case, _SCALE, _BINS, subject.size) for case in cases]
    titles = [
        f"images after {name} {value}".strip()
        for (name, _), value in zip(cases, values, strict=True)
    ]
    variants = [("unchanged images", None), *zip(titles, policies, strict=True)]
    baseline, *cells = _scores(subject, split, variants, seed, progress)

    rows: dict[str, tuple[Cell, ...]] = {str(name): () for name in operations}
    for (name, _), value, cell in zip(cases, values, cells, strict=True):
        rows[name] += (cell._replace(value=value),)
    counts = split.class_counts(len(subject.class_names)).tolist()
    class_counts = {name: n for name, n in zip(subject.class_names, counts, strict=True) if n}
    result = Robustness(
        "map" if split.labels.ndim == 2 else "balanced", len(split), class_counts, baseline, rows
    )
    harm = result.harm
    return replace(result, operations=dict(sorted(rows.items(), key=lambda row: -harm[row[0]])))


def _subject(options: RobustnessOptions, progress: Progress) -> Subject:
    model = options.model
    if callable(model):
        return function_subject(
            model, options.data, options, options.class_names, options.image_size, progress
        )
    if not isinstance(model, TrainedModel | str | os.PathLike):
        raise invalid(
            "model", "a TrainedModel, a workdir or a function from images to scores", model
        )
    if options.class_names or options.image_size:
        raise InputError(
            "`class_names` and `image_size` are only for a function; a trained model has its own"
        )
    trained = model if isinstance(model, TrainedModel) else load_model(model)
    return trained_subject(trained, options.data, options, progress)


def _operations(chosen: Iterable[str] | None, subject: Subject, progress: Progress) -> list[str]:
    if chosen:
        require_fit(chosen, subject.dtype, subject.bands)
        return list(chosen)
    names = [name for name, each in REGISTRY.items() if not isinstance(each, Mix | NoOp)]
    names = [name for name in names if name not in ("ZoomIn", "ZoomOut")]  # Zoom does both.
    unfit = unfit_operations(names, subject.dtype, subject.bands)
    for reason in dict.fromkeys(unfit.values()):
        listed = ", ".join(name for name in unfit if unfit[name] == reason)
        progress.say(f"Left out {listed}, which {reason}")
    return [name for name in names if name not in unfit]


def _strengths(name: str) -> tuple[int, ...]:
    if definition_of(name) is ROTATE_90:
        return _TURNS
    return _STRENGTHS if uses_magnitude(name) else (0,)


def _sample(subject: Subject, limit: int | None, seed: int, progress: Progress) -> Split:
    """Takes one image of each class in turn, so that a rare class keeps all of its images."""
    split = subject.split
    limit = limit or min(max(_PIXELS // math.prod(subject.size), _FEWEST_IMAGES), _MOST_IMAGES)
    if len(split) > limit:
        random, classes = np.random.RandomState(seed), strata(split.labels)
        turns = np.empty(len(split))
        for each in np.unique(classes):
            members = np.flatnonzero(classes == each)
            turns[members] = random.permutation(len(members)) + random.random_sample()
        chosen = np.sort(np.argsort(turns, kind="stable")[:limit])
        missing = len(np.setdiff1d(classes, classes[chosen]))
        progress.say(
            f"Using {limit:,} of the {len(split):,} images, taken evenly from the classes"
            + f", which leaves {missing:,} of the classes out" * bool(missing)
            + ". A larger `max_images` gives steadier numbers"
        )
        split = split.take(chosen)
    require_labels(split)
    return split


def _scores(
    subject: Subject,
    split: Split,
    variants: Sequence[tuple[str, Policy | None]],
    seed: int,
    progress: Progress,
) -> list[Cell]:
    """Scores the split under each policy. Its title says in an error which images those were."""
    batch_size = math.ceil(len(split) / math.ceil(len(split) / _BATCH_SIZE))  # with little padding
    batches = evaluation_batches(split, batch_size, image_size=subject.square, crop=subject.crop)
    answers: list[list[np.ndarray]] = [[] for _ in variants]
    progress.say(f"Scoring {counted(len(split), 'image')} in {len(variants)} versions each")
    progress.begin("scoring", len(split) * len(variants), "images")
    with closing(batches):
        for step, (pixels, _) in enumerate(batches):
            labels = split.labels[step * batch_size :][:batch_size]  # without the padding
            images = subject.with_channels(pixels)
            key = jax.random.fold_in(jax.random.key(seed), step)  # the same for every policy
            for (title, policy), found in zip(variants, answers, strict=True):
                changed = (
                    images
                    if policy is None
                    else _augment(
                        images,
                        policy,
                        key,
                        value_range=full_range(images.dtype),
                        interpolation="bilinear",
                        bands=subject.bands,
                    )
                )
                # A copy, because a user's function may change it in place.
                scores = subject.scores(np.array(changed)[: len(labels)])
                if np.isnan(scores).any():
                    raise InputError(f"the model gives NaN for {title}")
                # For one label, `split_scores` takes ranks, of which only 0 is a right answer.
                found.append(scores if labels.ndim == 2 else scores.argmax(axis=1) != labels)
                progress.advance(len(labels), images=1)
    return [_cell(np.concatenate(each), split.labels, subject.class_names) for each in answers]


def _cell(answers: np.ndarray, labels: np.ndarray, names: Sequence[str]) -> Cell:
    overall, by_class = split_scores(answers, labels, len(names))
    score = overall["map"] if labels.ndim == 2 else overall["balanced"]
    return Cell("", score, by_name(names, by_class))
