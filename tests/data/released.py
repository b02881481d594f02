"""Datasets whose fingerprints are stored in released.json.

That file is the output of this script, run with aajax 0.1.0 first on the import path and
AAJAX_TEST_DATA set. Files here are uncompressed, so their bytes are the same on every machine.
"""

import hashlib
import json
import os
import tempfile
from pathlib import Path

import numpy as np

from aajax.data.batches.reduced import search_data
from aajax.data.batches.stream import fingerprint, train_batches
from aajax.data.load import load_dataset
from aajax.data.splits.cuts import hold_out
from tests.data.images import encode, noise, twelve_bit_tiff, write, write_noise

IMAGES, LABELS = np.stack([noise(seed) for seed in range(40)]), np.arange(40) % 3
REAL = [
    *("cifar10_reduced.npz", "eurosat.npz", "fashion_mnist.npz", "malaria.npz", "svhn_reduced.npz"),
    *("flowers17", "imagenette"),
]


def npz(root, **arrays):
    np.savez(root / "data.npz", **arrays)
    return root / "data.npz"


def folder(root, seeds=range(40), **files):
    write_noise(root, seeds, "{label}/{seed}.ppm", "PPM")
    for name, content in files.items():
        write(root, f"0/{name}.tif", content=content)
    return root


def split_folders(root, test):
    folder(root / "training_set"), folder(root / "test_set", test)
    return root


def large_folder(root, content):
    """Too large to be decoded at the start. The file with `content` is not in the sample."""
    folder(root, range(400), **{"0a": content})
    os.truncate(root / "1/1.ppm", 2**28)
    return root


TWELVE_BITS = twelve_bit_tiff(np.arange(64).reshape(8, 8) * 65)
ORDINARY = {
    "demo": lambda root: "demo",
    "npz": lambda root: npz(root, images=IMAGES, labels=np.array(["b", "a", "é"])[LABELS]),
    "npz of floats": lambda root: npz(
        root,
        x_train=IMAGES[:30].transpose(0, 3, 1, 2) / 256,
        y_train=np.eye(3)[LABELS[:30]],
        x_test=np.asfortranarray(IMAGES[30:] * 0.9, np.float16),
        y_test=LABELS[30:],
    ),
    "folder": folder,
    "split folders": lambda root: split_folders(root, range(40, 50)),
    "mixed sizes": lambda root: folder(root, big=encode(noise(99, 20, 30), "PPM")),
    "large folder": lambda root: large_folder(root, encode(noise(999), "PPM")),
}
CHANGED = {
    "copies": lambda root: npz(root, images=IMAGES[[*range(40)] * 2], labels=[*LABELS] * 2),
    "copies in test": lambda root: split_folders(root, range(38, 50)),
    "zeros and ones": lambda root: npz(root, images=IMAGES // 128, labels=LABELS),
    "dropped test arrays": lambda root: npz(
        root, x=IMAGES[:30], y=LABELS[:30], test_data=IMAGES[30:], test_targets=LABELS[30:]
    ),
    "12 bits": lambda root: folder(root, deep=TWELVE_BITS),
    "12 bits in a large folder": lambda root: large_folder(root, TWELVE_BITS),
    "odd size in a large folder": lambda root: large_folder(root, encode(noise(999, 9), "PPM")),
}


def summary(data, image_size=None):
    """The fingerprints of a training run and of a search, and a hash of one batch."""
    dataset = load_dataset(str(data))
    final = hold_out(dataset, [] if dataset.test else ["validation"], near_copies=False)
    batch = next(train_batches(final.train, 8, seed=1, image_size=6, crop="inception"))
    return {
        "train": fingerprint(final),
        "search": search_data(dataset, 400, image_size, near_copies=False).fingerprint,
        "batch": hashlib.sha256(batch.images.tobytes() + batch.labels.tobytes()).hexdigest()[:16],
    }


if __name__ == "__main__":
    found = {name: summary(Path(os.environ["AAJAX_TEST_DATA"], name), 16) for name in REAL}
    for name, make in (ORDINARY | CHANGED).items():
        with tempfile.TemporaryDirectory() as scratch:
            found[name] = summary(make(Path(scratch)))
    print(json.dumps(found, indent=1))
