"""Matching one dataset's classes with those of a model that was trained on another."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from aajax.data.dataset import Dataset, Split
from aajax.data.names import some
from aajax.errors import InputError


def evaluation_split(dataset: Dataset, class_names: Sequence[str]) -> Split:
    """The test split, or else validation, or else train, labelled by index in `class_names`.

    Classes match by name. Numbered classes, as CIFAR-10.1 has, are positions in a list of words.
    """
    *_, split = dataset.splits.values()
    known = {name: index for index, name in enumerate(class_names)}
    if not any(name.isdecimal() for name in class_names):
        known |= {str(index): index for index in range(len(class_names))}
    if unknown := [name for name in dataset.class_names if name not in known]:
        raise InputError(
            f"{dataset.name} has classes that the model was not trained on: {some(unknown)}. "
            f"The model's are {some(class_names)}."
        )
    indices = np.array([known[name] for name in dataset.class_names], np.int32)
    return replace(split, labels=indices[split.labels])
