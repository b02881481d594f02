"""The two kinds of model that `robustness` takes, as one `Subject`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from aajax.data.batches.crops import CenterCrop
from aajax.data.classes import evaluation_split
from aajax.data.dataset import Split
from aajax.data.decoding.measurement import white_of
from aajax.data.decoding.scale import PixelScale
from aajax.data.load import Data
from aajax.data.names import counted, printable, some
from aajax.data.options import TableOptions
from aajax.errors import InputError, short_repr
from aajax.runs.progress import Progress
from aajax.runs.reading import DataReader
from aajax.train.evaluation import ScoringOptions, splits_to_score
from aajax.train.trained import TrainedModel
from aajax.train.workdir import TrainWorkdir


@dataclass(frozen=True)
class Subject:
    """A model, with the images to score it on.

    Attributes:
        scores: from a batch of images to an array of shape (images, classes).
        split: the images, with labels that index `class_names`.
        size: the height and the width that the model gets.
        square: the side to which `crop` cuts the images, or None if they stay as they are.
        dtype: that of the pixels.
        bands: the number of channels, unless the images are gray, RGB or RGBA.
        with_channels: gives a batch the model's number of channels.
    """

    scores: Callable[[np.ndarray], np.ndarray]
    split: Split
    class_names: Sequence[str]
    size: tuple[int, int]
    square: int | None
    dtype: str
    bands: int | None
    crop: CenterCrop = CenterCrop()
    with_channels: Callable[[np.ndarray], np.ndarray] = np.asarray

    def check_sizes(self, sample: Split) -> None:
        if self.square or sample.store.shape:
            return
        for index in range(len(sample)):
            if (size := sample.image(index).shape[:2]) != self.size:
                raise InputError(
                    f"the images have several sizes, such as {self.size} and {size}. Resize them "
                    "or, for a function of your own, pass `image_size`"
                )


def trained_subject(
    model: TrainedModel, data: Data, options: ScoringOptions, progress: Progress
) -> Subject:
    """Reads and prepares the images as `evaluate` does."""
    (split,) = splits_to_score([TrainWorkdir(model.workdir)], data, options, progress)
    classifier = model._classifier
    reader, first = classifier.reader, split.image(0)
    with_channels = partial(reader.with_channels, is_file=split.store.shape is None)
    reader.check_shape(with_channels(first).shape)
    return Subject(
        partial(classifier.classify, model.variables),
        split,
        model.class_names,
        classifier.image_shape[:2],
        reader.square_size,
        first.dtype.name,
        classifier.preprocessing.bands,
        classifier.crop,
        with_channels,
    )


def function_subject(
    function: Callable[[np.ndarray], Any],
    data: Data,
    options: ScoringOptions,
    class_names: Sequence[str] | None,
    image_size: int | None,
    progress: Progress,
) -> Subject:
    dataset = DataReader(data, options, TableOptions()).dataset
    names = tuple(map(printable, class_names or dataset.class_names))
    split = evaluation_split(dataset, names, dataset.multi_label)
    first = split.image(0)
    size = (image_size, image_size) if image_size else first.shape[:2]
    low, high = _own_range(dataset.scale) or (0, 255)
    which = f"{list(dataset.splits)[-1]} " if dataset.splits.keys() - {"train"} else ""
    progress.say(f"Scoring a function on {dataset.name}, which has {len(split):,} {which}images")
    for note in dataset.notes:
        progress.say(note)
    progress.say(
        f"It gets {'float32' if _own_range(dataset.scale) else 'uint8'} images of shape "
        f"{(*size, first.shape[2])} from {low:g} to {high:g}. Its columns are read as {some(names)}"
    )
    scores = partial(_call, function, dataset.scale, names)
    return Subject(scores, split, names, size, image_size, first.dtype.name, dataset.bands)


def _own_range(scale: PixelScale) -> tuple[float, float] | None:
    """The stored values of black and white, unless the pixels have 8 bits."""
    return None if scale.dtype == "uint8" else scale.limits


def _call(
    function: Callable[[np.ndarray], Any],
    scale: PixelScale,
    class_names: Sequence[str],
    images: np.ndarray,
) -> np.ndarray:
    """Calls a user's function on images in the data's own units, and checks its result."""
    if limits := _own_range(scale):
        low, high = limits
        images = (low + images * np.float64((high - low) / white_of(images.dtype))).astype(
            np.float32
        )
    result, shape = function(images), (len(images), len(class_names))
    try:
        scores = np.asarray(result).astype(np.float64)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(
            f"the function must return an array of numbers of shape {shape}, got "
            f"{short_repr(result)}"
        ) from error
    if scores.shape != shape:
        got = "None" if result is None else f"shape {scores.shape}"
        raise InputError(
            f"the function returned {got} for {counted(len(images), 'image')}. It must return "
            f"shape {shape}, with a score for each of the classes {some(class_names)}. If its "
            "columns are other classes, list them as `class_names`"
        )
    return scores
