"""The demo dataset: 5,000 MNIST digits that ship with aajax, so it needs no download."""

from importlib import resources

import numpy as np

from aajax.data.dataset import Dataset, Split
from aajax.data.options import LoadOptions
from aajax.data.splits.cuts import stratified_order

TRAIN_SIZE = 200
VALIDATION_SIZE = 1_500


def accepts(data: object) -> bool:
    return isinstance(data, str) and data == "demo"


def load(data: str, options: LoadOptions) -> Dataset:
    digits = Split.from_arrays(*read_digits())
    parts = np.split(stratified_order(digits.labels), [TRAIN_SIZE, TRAIN_SIZE + VALIDATION_SIZE])
    train, validation, test = (digits.take(part) for part in parts)
    return Dataset("demo", tuple("0123456789"), 1, (28, 28), train, validation, test)


def read_digits() -> tuple[np.ndarray, np.ndarray]:
    """Returns all the digits, sorted by class: uint8 images of 28x28x1, and their labels."""
    images, labels = [], []
    for name in ("digits_0_to_4.npz", "digits_5_to_9.npz"):
        path = resources.files("aajax.data.sources") / "mnist" / name
        with path.open("rb") as file, np.load(file) as arrays:
            images.append(arrays["images"])
            labels.append(arrays["labels"])
    return np.concatenate(images), np.concatenate(labels)
