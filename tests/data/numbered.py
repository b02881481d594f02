"""Images whose pixels spell a number, so that a test can tell where each one ends up."""

import numpy as np

from aajax.data.dataset import Split


def numbered(labels, start=0, side=1):
    digits = (start + np.arange(len(labels)))[:, None] >> [0, 8, 16] & 255
    return Split.from_arrays(np.tile(digits[:, None, None], (side, side, 1)).astype("u1"), labels)


def numbers(examples):
    images = (examples.read() if isinstance(examples, Split) else examples).images
    return (images[:, 0, 0].astype(int) << [0, 8, 16]).sum(axis=1).tolist()
