"""A signature: 192 bytes that change little when an image is resized or encoded again.

Workdirs store signatures, so they must never change. All sums are exact, so every machine gets the
same ones. Each number mixes distant parts of the image, so a signature is no picture.
"""

import math
from collections.abc import Sequence
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from PIL import Image
from scipy.ndimage import convolve1d

from aajax.data.decoding.formats import file_kind
from aajax.data.decoding.measurement import white_of
from aajax.data.decoding.picture import Picture, to_array
from aajax.data.decoding.pixels import check_file_size, read_with_pillow, upright

SIDE = 32  # of the thumbnail from which a signature is made
DETAIL = 4 * SIDE  # A larger image gives no better thumbnail.
LEVEL = 16  # what one of the 256 levels from black to white counts for in a signature
CELL_STEP = LEVEL // 4  # what one step counts for in `cells`

# A cell is 2x2 pixels of the thumbnail, in gray.
SIGNATURE = np.dtype(
    [
        ("shapes", "<i2", 59),  # sums of random cells, without their finest and coarsest content
        ("cells", "i1", 64),  # sums of random cells as they are, modulo 256 steps
        ("color", "<i2", 3),  # the mean gray, and how far the first and last channels are from it
        ("tolerance", "<i2"),  # how far the `shapes` of a copy may differ
        ("side", "<i2"),  # the shorter side of the image as it was decoded, up to `DETAIL`
    ]
)

NEARLY_BLANK = -1  # as a tolerance: too little is in the image to be sure of a copy
MIN_SIDE = 8  # Smaller images look alike by chance.
_JPEG_DETAIL = 40  # At this, a photo of 500x333 is still decoded at an eighth of its size.
_GRAY = (77.0, 150.0, 29.0)  # the weights of red, green and blue, as in JPEG
_HUE_WEIGHT = 0.25  # JPEG keeps hues less well than it keeps gray.
_QUIET, _BUSY = 0.4, 0.8  # the quantiles of local contrast that stand for such parts of an image
_SMOOTH = 1.25  # the contrast of cells over that of pixels. For noise it is 0.5 to 1.
_TOLERANCE, _SMOOTH_TOLERANCE = 0.12, 0.35  # as shares of the quiet contrast


def _blur(size: int, taps: int) -> np.ndarray:
    """Returns a binomial filter as a matrix. Its weights are exact in floating point."""
    weights = [math.comb(taps - 1, tap) / 2 ** (taps - 1) for tap in range(taps)]
    return convolve1d(np.eye(size), weights, axis=0, mode="reflect")


def _random_sums(count: int, seed: int) -> np.ndarray:
    """Returns a matrix that adds each cell to one of `count` sums, with a random sign."""
    cells, random = (SIDE // 2) ** 2, np.random.RandomState(seed)
    return np.eye(count)[random.permutation(cells) % count] * random.choice([-1, 1], (cells, 1))


_NARROW, _WIDE = _blur(SIDE, 12)[::2], _blur(SIDE // 2, 13)
_SHAPE_SUMS = _random_sums(SIGNATURE["shapes"].shape[0], 0)
_CELL_SUMS = np.stack([_random_sums(SIGNATURE["cells"].shape[0], seed) for seed in (1, 2, 3)])


class Thumbnail(NamedTuple):
    pixels: np.ndarray  # `SIDE` pixels square, in the dtype of the image
    side: int  # the shorter one of the image

    @classmethod
    def of(cls, image: Picture, box: tuple[int, int, float, float] | None = None) -> "Thumbnail":
        quick: dict[str, Any] = {"reducing_gap": 2} if isinstance(image, Image.Image) else {}
        small = image.resize((SIDE, SIDE), Image.Resampling.BICUBIC, box, **quick)
        return cls(to_array(small), min(image.size))

    @classmethod
    def of_jpeg(cls, file: BinaryIO) -> "Thumbnail | None":
        """Takes half the time of `Store.thumbnail`. Returns None for a file of another format."""
        if file_kind(file) != "a JPEG image":
            return None

        def load(image: Image.Image) -> Thumbnail:
            drafted = image.draft(None, (_JPEG_DETAIL, _JPEG_DETAIL))
            return cls.of(image.convert("RGB"), drafted[1] if drafted else None)

        check_file_size(file)
        found, orientation = read_with_pillow(file, load)
        return found._replace(pixels=upright(found.pixels, orientation))


def signatures_of(thumbnails: Sequence[Thumbnail]) -> np.ndarray:
    """Returns a `SIGNATURE` for each image. They must have the same dtype and channels."""
    pixels, sides = map(np.array, zip(*thumbnails, strict=True))
    pixels = np.rint(pixels * np.float64(LEVEL * 255 / white_of(pixels.dtype)))
    weights = np.resize(_GRAY, pixels.shape[3])
    # Each image has its own products. For larger ones BLAS starts threads, which double the cost.
    gray = np.rint(pixels.reshape(len(pixels), -1, len(weights)) @ weights / weights.sum())
    gray = gray.reshape(-1, SIDE, SIDE)
    cells = _cells(gray)
    planes = np.stack([cells, _cells(pixels[..., 0]) - cells, _cells(pixels[..., -1]) - cells])
    blurred = np.rint(_NARROW @ gray @ _NARROW.T)
    shapes = np.rint(blurred - _WIDE @ blurred @ _WIDE.T)
    sums = (planes.reshape(3, len(gray), 1, -1) @ _CELL_SUMS[:, None])[:, :, 0]

    # Two images of one object with different noise are as close as copies are, except in their
    # quiet parts. Noise is strongest from pixel to pixel. Where it is not, more is tolerated.
    quiet, busy = _contrasts(cells, _QUIET, _BUSY)
    is_smooth = (quiet > _SMOOTH * _contrasts(gray, _QUIET)[0]) & (sides >= SIDE)

    found = np.zeros(len(gray), SIGNATURE)
    found["shapes"] = (shapes.reshape(len(gray), 1, -1) @ _SHAPE_SUMS)[:, 0]
    found["cells"] = ((sums[0] + _HUE_WEIGHT * (sums[1] + sums[2])) // CELL_STEP).astype(np.int64)
    found["color"] = planes.mean(axis=(2, 3)).T
    found["tolerance"] = quiet * np.where(is_smooth, _SMOOTH_TOLERANCE, _TOLERANCE)
    found["side"] = np.minimum(sides, DETAIL)
    found["tolerance"][busy < LEVEL / 8] = NEARLY_BLANK
    found[(sides < MIN_SIDE) | (np.abs(found["shapes"]).max(axis=1) <= LEVEL / 2)] = 0
    return found


def _cells(images: np.ndarray) -> np.ndarray:
    rows = images[:, ::2] + images[:, 1::2]
    return (rows[..., ::2] + rows[..., 1::2]) / 4


def _contrasts(images: np.ndarray, *quantiles: float) -> np.ndarray:
    """Returns quantiles of how much a pixel differs from its four neighbors."""
    around = images[:, :-2, 1:-1] + images[:, 2:, 1:-1] + images[:, 1:-1, :-2] + images[:, 1:-1, 2:]
    contrasts = np.abs(around - 4 * images[:, 1:-1, 1:-1]).reshape(len(images), -1)
    return np.sort(contrasts)[:, [int(each * contrasts.shape[1]) for each in quantiles]].T
