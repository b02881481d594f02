"""Several examples of a split, decoded and cropped into one array."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from aajax.data.crops import centre_crop
from aajax.data.dataset import Examples, Split
from aajax.data.pixels import to_array


def read_resized(split: Split, size: int) -> Examples:
    """Every example, with its shorter side resized to `size` and its centre kept."""

    def read(index: int) -> np.ndarray:
        return to_array(centre_crop(split.open(index), size))

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return Examples(np.stack(list(pool.map(read, range(len(split))))), split.labels)
