"""Matching the classes of a dataset to those of a trained model."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from aajax.data.dataset import Dataset, Split
from aajax.data.names import printable, some
from aajax.errors import InputError


def evaluation_split(
    dataset: Dataset, class_names: Sequence[str], multi_label: bool = False
) -> Split:
    """Returns the split to score a trained model on, with labels that index `class_names`.

    That is the test split, or else validation, or else train. Classes are matched by name. If the
    model's classes are words and the data's are numbers, as in CIFAR-10.1, a number is a position
    in `class_names`. That does not hold for a table, which may count from 1 or in another order.
    `multi_label` says whether the model gives an image any number of labels.
    """
    if dataset.multi_label and not multi_label:
        raise InputError(
            f"The images of {dataset.name} can have several labels, but the model was trained to "
            "give each image one."
        )
    *_, split = dataset.splits.values()
    known = {printable(name): index for index, name in enumerate(class_names)}
    if dataset.spare_columns is None and not any(name.isdecimal() for name in class_names):
        known |= {str(index): index for index in range(len(class_names))}
    if unknown := [name for name in dataset.class_names if name not in known]:
        raise InputError(
            f"{dataset.name} has classes that the model was not trained on: {some(unknown)}. "
            f"The model's classes are {some(class_names)}."
        )
    indices = np.array([known[name] for name in dataset.class_names], np.int32)
    if not multi_label:
        return replace(split, labels=indices[split.labels])
    images, classes = (
        np.nonzero(split.labels) if dataset.multi_label else (np.arange(len(split)), split.labels)
    )
    labels = np.zeros((len(split), len(class_names)), np.int32)
    labels[images, indices[classes]] = 1
    return replace(split, labels=labels)
