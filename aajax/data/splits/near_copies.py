"""Finding near copies by their signatures: images that were resized or encoded again.

Images that *look alike* need only be close. A *copy* must pass every test in `_are_copies`,
because a copy is left out of a split that the user gave.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from aajax.data.splits.signatures import CELL_STEP, LEVEL, NEARLY_BLANK, SIDE
from aajax.distributed.devices import one_thread

# A distance is the difference of two images' `shapes`, as a share of their size. That of unrelated
# images is about 1.4. `benchmarks/copies.py` shows what a change of these limits does.
_ALIKE, _COPY, _COPY_ON_FLAT_GROUND = 0.36, 0.15, 0.04
_SLACK = 2  # times the limits, for a copy that is smaller than a thumbnail

CROWD = 8  # An image with this many others nearly as close is one of a series, and not a copy.
_NEARLY_AS_CLOSE = 3  # times the distance

_MAX_COLOR_CHANGE = np.array([1.5, 3, 3]) * LEVEL
_MAX_USUAL_CHANGE = 3 * LEVEL  # the median one, of a sum of cells
_MAX_PEAK, _MAX_SHAPE_CHANGE = 10, 2  # times the usual change

_KEYS, _KEY_BITS, _MAX_DIFFERENT_BITS = 24, 64, 14
_BLOCK = 2**12  # pairs at a time, to bound the memory


class Pairs(NamedTuple):
    """The pairs of images that look alike. Images are numbered from 0 to `images` - 1."""

    images: int
    ends: np.ndarray  # (2, pairs)
    distances: np.ndarray
    are_copies: np.ndarray

    @classmethod
    def among(cls, signatures: np.ndarray) -> "Pairs":
        """Compares images of which no two have the same pixels."""
        with one_thread():
            ends = _candidates(signatures["shapes"])
        distances = _for_pairs(_distances, np.ascontiguousarray(signatures["shapes"]), ends)
        ends, distances = ends[:, distances <= _ALIKE], distances[distances <= _ALIKE]
        crowds = _distances_to_crowds(len(signatures), ends, distances)[ends].min(axis=0)
        are_copies = crowds > np.maximum(_NEARLY_AS_CLOSE * distances, _COPY)
        are_copies[are_copies] = _for_pairs(_are_copies, signatures, ends[:, are_copies])
        return cls(len(signatures), ends, distances, are_copies)

    def copies(self) -> np.ndarray:
        """Returns a number for each image. Copies have the same number."""
        groups = self._groups(self.are_copies)
        # A long chain is a video or a scan, in which each image is only close to the next.
        is_short = np.bincount(groups)[groups] <= CROWD
        return self._groups(self.are_copies & is_short[self.ends[0]])

    def look_alikes(self, limit: int) -> np.ndarray:
        """Returns a number for each image, which at most `limit` images that look alike share.

        A larger group loses its weakest links, until it falls apart.
        """
        used, radius = np.ones(len(self.distances), bool), _ALIKE
        while True:
            groups = self._groups(used)
            is_large = np.bincount(groups)[groups[self.ends[0]]] > limit
            if not (used & is_large).any():
                return groups
            radius = radius * 0.75 if radius > 0.01 else -1
            used &= ~is_large | (self.distances <= radius)

    def _groups(self, used: np.ndarray) -> np.ndarray:
        links = np.ones(np.count_nonzero(used), bool), tuple(self.ends[:, used])
        graph = sparse.coo_array(links, shape=(self.images, self.images))
        return connected_components(graph, directed=False)[1]


def _candidates(shapes: np.ndarray) -> np.ndarray:
    """Returns nearly all close pairs, and some others, in about linear time.

    A bit of a key says on which side of a random plane an image lies, so close images share most
    bits. With several keys, they become neighbors in the order of at least one.
    """
    rows, random = np.flatnonzero(shapes.any(axis=1)), np.random.RandomState(0)
    values, pairs = shapes[rows].astype(np.float32), np.empty(0, np.int64)  # The sums are exact.
    for _ in range(_KEYS):
        planes = random.choice(np.array([-1, 1], np.float32), (shapes.shape[1], _KEY_BITS))
        keys = np.packbits(values @ planes > 0, axis=1).view(">u8")[:, 0].astype(np.uint64)
        order = np.argsort(keys, kind="stable")
        keys, images, found = keys[order], rows[order], [pairs]
        for step in range(1, CROWD + 1):
            close = np.bitwise_count(keys[step:] ^ keys[:-step]) <= _MAX_DIFFERENT_BITS
            first, second = images[step:][close], images[:-step][close]
            found.append(np.minimum(first, second) * len(shapes) + np.maximum(first, second))
        pairs = np.sort(np.concatenate(found))
        pairs = pairs[np.diff(pairs, prepend=-1) > 0]
    return np.stack(np.divmod(pairs, max(len(shapes), 1)))


def _for_pairs(
    function: Callable[[np.ndarray, np.ndarray], np.ndarray], values: np.ndarray, ends: np.ndarray
) -> np.ndarray:
    blocks = np.array_split(ends, ends.shape[1] // _BLOCK + 1, axis=1)
    return np.concatenate([function(values[first], values[second]) for first, second in blocks])


def _energies(shapes: np.ndarray) -> np.ndarray:
    values = shapes.astype(np.float64)
    return np.einsum("ij,ij->i", values, values) / shapes.shape[1]


def _distances(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    change = _energies(np.subtract(first, second, dtype=np.int32))
    return np.sqrt(2 * change / (_energies(first) + _energies(second)))


def _are_copies(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Returns whether each pair of signatures differs only as those of copies do."""
    distances = _distances(first["shapes"], second["shapes"])
    change = np.sqrt(_energies(np.subtract(first["shapes"], second["shapes"], dtype=np.int32)))
    small, large = np.sort([first["side"], second["side"]], axis=0)
    strict, lenient = np.sort([first["tolerance"], second["tolerance"]], axis=0)
    slack = np.where((small < SIDE) & (3 * small <= 2 * large), _SLACK, 1)
    # The thumbnail of a larger image averages more pixels, so a copy changes it less.
    limit = slack * _COPY * np.clip(2 * SIDE / small, 0.5, 1)
    is_close = (distances <= limit) & (change <= slack * (lenient + 1))
    is_close |= (distances <= _COPY_ON_FLAT_GROUND) & (strict <= 1)
    has_same_color = (np.abs(first["color"] - second["color"]) <= _MAX_COLOR_CHANGE).all(axis=1)

    # Resizing and encoding change all cells a little, and more in a small image, whose cells have
    # few pixels. Another frame of a video changes them more than that.
    cells = np.abs((first["cells"] - second["cells"]).astype(np.int16)) * CELL_STEP
    usual = np.median(cells, axis=1)
    is_slight = usual <= _MAX_USUAL_CHANGE * np.square(np.maximum(1.5 * SIDE / small, 1))
    # Another detail changes a few cells a lot. If the modulo hides that, the shapes show it.
    is_even = cells.max(axis=1) <= _MAX_PEAK * usual + LEVEL
    is_even &= change <= _MAX_SHAPE_CHANGE * usual + CELL_STEP
    return is_close & has_same_color & is_slight & is_even & (strict != NEARLY_BLANK)


def _distances_to_crowds(images: int, ends: np.ndarray, distances: np.ndarray) -> np.ndarray:
    """Returns each image's distance to the last of its `CROWD` closest, or infinity."""
    owners, distances = ends.ravel(), np.tile(distances, 2)
    counts, found = np.bincount(owners, minlength=images), np.full(images, np.inf)
    lasts = (np.cumsum(counts) - counts + CROWD - 1)[counts >= CROWD]
    found[counts >= CROWD] = distances[np.lexsort((distances, owners))[lasts]]
    return found
