"""A small task that a network learns in a few steps: which way do the stripes run?"""

import numpy as np

from aajax.data.dataset import Examples


def stripes(count, seed=0, noise=60):
    """12x12 RGB images in three classes: horizontal, vertical and diagonal stripes."""
    random = np.random.default_rng(seed)
    labels = np.arange(count, dtype=np.int32) % 3
    y, x = np.indices((12, 12))
    waves = np.sin(np.stack([y, x, x + y])[labels] * 1.3 + random.uniform(0, 7, (count, 1, 1)))
    images = 128 + 30 * waves[..., None] + random.normal(0, noise, (count, 12, 12, 3))
    return Examples(images.clip(0, 255).astype(np.uint8), labels)


def save_stripes(path, seed=0):
    sizes = {"train": 96, "validation": 61, "test": 53}
    arrays = {}
    for offset, (split, count) in enumerate(sizes.items()):
        images, labels = stripes(count, 10 * seed + offset)
        arrays[f"{split}_images"] = images
        arrays[f"{split}_labels"] = np.array(["across", "down", "slanted"])[labels]
    np.savez(path, **arrays)
    return path
