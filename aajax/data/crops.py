"""Ways to cut a square of a given size from an image of any size."""

import math
from collections.abc import Callable
from random import Random
from typing import NamedTuple

from PIL import Image

_MIN_AREA = 0.08
_MAX_ASPECT = 4 / 3
_MAX_RESIZED_ASPECT = 100


def center_crop(image: Image.Image, size: int, fraction: float = 1.0) -> Image.Image:
    """Resizes the shorter side to `size / fraction`, then keeps the central `size` pixels.

    It uses the same filter and the same rounding as timm's evaluation transform.
    """
    short, shorter = math.floor(size / fraction), min(image.size)
    width, height = (int(short * side / shorter) for side in image.size)
    left, top = round((width - size) / 2), round((height - size) / 2)
    box = (left, top, left + size, top + size)
    if max(width, height) > _MAX_RESIZED_ASPECT * short:
        # Enlarging the whole of a thin strip could take gigabytes.
        x, y = image.width / width, image.height / height
        source = (left * x, top * y, (left + size) * x, (top + size) * y)
        return image.resize((size, size), Image.Resampling.BICUBIC, source)
    return image.resize((width, height), Image.Resampling.BICUBIC).crop(box)


def inception_crop(image: Image.Image, size: int, random: Random) -> Image.Image:
    """Keeps 8% to 100% of the area, at an aspect ratio of 3/4 to 4/3 (Szegedy et al. 2015)."""
    for _ in range(10):
        area = image.width * image.height * random.uniform(_MIN_AREA, 1)
        aspect = _MAX_ASPECT ** random.uniform(-1, 1)
        width, height = math.sqrt(area * aspect), math.sqrt(area / aspect)
        if width <= image.width and height <= image.height:
            break
    else:
        width = min(image.width, image.height * _MAX_ASPECT)
        height = min(image.height, image.width * _MAX_ASPECT)
    return _crop_anywhere(image, width, height, size, random)


def resnet_crop(image: Image.Image, size: int, random: Random) -> Image.Image:
    """Keeps 224 pixels of the image resized to a shorter side of 256 to 480 (He et al. 2016)."""
    side = min(image.size) * 224 / random.uniform(256, 480)
    return _crop_anywhere(image, side, side, size, random)


def _crop_anywhere(
    image: Image.Image, width: float, height: float, size: int, random: Random
) -> Image.Image:
    width, height = max(round(width), 1), max(round(height), 1)
    left, top = random.randint(0, image.width - width), random.randint(0, image.height - height)
    box = (left, top, left + width, top + height)
    return image.resize((size, size), Image.Resampling.BILINEAR, box)


class Crop(NamedTuple):
    cut: Callable[[Image.Image, int, Random], Image.Image]
    detail: float  # `cut` gains nothing from a shorter side longer than `detail` times the size


CROPS = {
    "none": Crop(lambda image, size, _: center_crop(image, size), 2),
    "inception": Crop(inception_crop, math.sqrt(_MAX_ASPECT / _MIN_AREA)),
    "resnet": Crop(resnet_crop, 480 / 224),
}
