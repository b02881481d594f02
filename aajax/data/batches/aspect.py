"""Deciding which images of a dataset are too far from square to be cropped."""

import numpy as np

from aajax.data.batches.crops import WHOLE_FROM, is_whole
from aajax.data.dataset import Dataset
from aajax.data.decoding.parallel import thread_map
from aajax.data.splits.cuts import subset

_SAMPLE = 50  # training images
_MANY = 0.1  # of them


def whole_from(dataset: Dataset) -> float:
    """Returns the aspect ratio from which an image is stretched to a square, and not cropped.

    If many images are far from square it is 1, so all are stretched. An exported model then gets
    the same images in timm and transformers, which have one rule for all.
    """
    sample = subset(dataset.train, _SAMPLE)

    def is_far(index: int) -> bool:
        return is_whole(sample.open(index, detail=64), WHOLE_FROM)

    return 1.0 if np.mean(list(thread_map(is_far, range(len(sample))))) >= _MANY else WHOLE_FROM
