"""Data that aajax 0.2.0 read as other pixels, and what it stored for it in misread.json.

That file is the output of this script, run with commit 4ba45e2 first on the import path.
"""

import dataclasses
import hashlib
import json
import tempfile
from pathlib import Path

import numpy as np
import tifffile

from aajax.data.load import load_dataset

UNIT = np.random.default_rng(0).random((10, 12, 12, 3))
FLOATS, COUNTS = (UNIT * 0.4).astype("f4"), (UNIT * 4000 + 1).astype("u2")


def marked(images, marker):
    images = images.copy()
    images[3, :2, :2] = marker
    return images


def files(root, images, save):
    for number, image in enumerate(images):
        (root / str(number % 2)).mkdir(parents=True, exist_ok=True)
        save(root / f"{number % 2}/{number}.tif", image)
    return root


def tiffs(root, images, tag=None, **options):
    tags = [] if tag is None else [(42113, "s", 0, str(tag))]
    options |= {"extratags": tags, "photometric": "rgb" if images.ndim == 4 else None}
    return files(root, images, lambda *pair: tifffile.imwrite(*pair, **options))


def save_ppm(path, image):
    path.write_bytes(b"P6 12 12 65535\n" + image.astype(">u2").tobytes())


def npz(root, images):
    root.mkdir(exist_ok=True)
    np.savez(root / "tiles.npz", images=images, labels=np.arange(10) % 2)
    return root / "tiles.npz"


# How to write each dataset, and words of the refusal to resume on it.
MISREAD = {
    "tagged": (lambda root: tiffs(root, marked(FLOATS, -9999), -9999), "missing pixels"),
    "tagged 0": (lambda root: tiffs(root, marked(COUNTS, 0), 0), "missing pixels"),
    "untagged": (lambda root: tiffs(root, marked(COUNTS, 65535)), "missing pixels"),
    "array": (lambda root: npz(root, marked(FLOATS, -9999)), "missing pixels"),
    "ppm": (lambda root: files(root, COUNTS, save_ppm), "PPM"),
    "big-endian": (
        lambda root: tiffs(
            root, COUNTS[..., 0].astype("i4") % 99, byteorder=">", compression="zlib"
        ),
        "big-endian",
    ),
}
UNCHANGED = {
    "a tag that marks nothing": lambda root: tiffs(root, FLOATS, -9999),
    "masks": lambda root: tiffs(root, (UNIT > 0.5).astype("u2") * 65535),
    "uncompressed": lambda root: tiffs(root, COUNTS[..., 0].astype("i4"), byteorder=">"),
}


def hashes(dataset):
    """Those of the pixels that a model gets, and those that identify the images."""
    split = dataset.train
    both = split.read().images, split.store.pixel_hashes(split.rows)
    return [hashlib.sha256(each.tobytes()).hexdigest()[:16] for each in both]


if __name__ == "__main__":
    found = {}
    for name, make in ({key: pair[0] for key, pair in MISREAD.items()} | UNCHANGED).items():
        with tempfile.TemporaryDirectory() as scratch:
            dataset = load_dataset(make(Path(scratch)))
            found[name] = {"scale": dataclasses.asdict(dataset.scale), "hashes": hashes(dataset)}
    print(json.dumps(found, indent=1))
