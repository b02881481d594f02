"""A small set of images as class folders, and tables that list it."""

import csv
import io

from aajax.data.batches.stream import fingerprint, train_batches
from aajax.data.load import load_dataset
from aajax.data.splits.cuts import hold_out
from tests.data.images import encode, noise, write

CLASSES = ("NA", "café", "golden retriever")
ROWS = [(f"{CLASSES[seed % 3]}/é {seed}.png", CLASSES[seed % 3]) for seed in range(18)]


def write_images(root, names):
    for seed, name in enumerate(names):
        write(root, name, content=encode(noise(seed)))
    return root


def as_text(rows, **dialect):
    csv.writer(text := io.StringIO(), **dialect).writerows(rows)
    return text.getvalue()


def write_table(root, rows, name="labels.csv"):
    (root / name).write_text(as_text(rows), "utf-8", newline="")
    return root / name


def outcome(data, **options):
    """Everything about a dataset on which a training run depends."""
    dataset = hold_out(load_dataset(data, **options), ["validation"])
    images, labels = next(train_batches(dataset.train, 8, seed=0, image_size=6, crop="inception"))
    return dataset.class_names, fingerprint(dataset), images.tobytes(), labels.tolist()


def label_names(dataset, split="train"):
    """The names of each image's classes, in data with several labels an image."""
    rows = dataset.splits[split].labels
    return [[name for name, on in zip(dataset.class_names, row, strict=True) if on] for row in rows]
