"""Matching the classes of a dataset to those of a trained model."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from aajax.data.dataset import Dataset, Split
from aajax.data.names import printable, some
from aajax.data.splits.manifest import Manifest
from aajax.errors import InputError

_CIFAR_10 = "airplane automobile bird cat deer dog frog horse ship truck"


def evaluation_split(
    dataset: Dataset,
    class_names: Sequence[str],
    multi_label: bool = False,
    trained_on: Manifest | None = None,
) -> Split:
    """Returns the split to score a trained model on, with labels that index `class_names`.

    That is the test split, or else validation, or else train. Classes are matched by name. A
    number, as in CIFAR-10.1, is a position in `class_names` only if their order is their source's
    own. That does not hold for the numbers in a table, which may count from 1 or in another order.

    Args:
        dataset: the data to score.
        class_names: the model's classes.
        multi_label: whether the model gives an image any number of labels.
        trained_on: the record of the model's training images, if its workdir has one.
    """
    if dataset.multi_label and not multi_label:
        raise InputError(
            f"The images of {dataset.name} can have several labels, but the model was trained to "
            "give each image one."
        )
    *_, split = dataset.splits.values()
    known = {printable(name): index for index, name in enumerate(class_names)}
    has_words = not any(name.isdecimal() for name in class_names)
    if has_words and dataset.spare_columns is None and _has_own_order(class_names, trained_on):
        known |= {str(index): index for index in range(len(class_names))}
    if unknown := [name for name in dataset.class_names if name not in known]:
        if has_words and all(name.isdecimal() for name in dataset.class_names):
            raise InputError(
                f"The classes of {dataset.name} are numbers, and the model's are names: "
                f"{some(class_names)}. Nothing says which number is which name, so give the "
                "labels as names."
            )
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


def _has_own_order(class_names: Sequence[str], trained_on: Manifest | None) -> bool:
    """aajax keeps the order of TFDS. It sorts the classes of all other data.

    The names of a table may be unsorted all the same, if its card gave them after the sorting.
    """
    if " ".join(class_names) == _CIFAR_10 or (trained_on and trained_on.is_official):
        return True
    return list(class_names) != sorted(class_names) and not (trained_on and trained_on.is_table)
