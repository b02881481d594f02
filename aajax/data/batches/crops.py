"""Ways to cut a square of a given size from an image of any size."""

import math
from collections.abc import Callable
from functools import partial
from random import Random
from typing import NamedTuple

from PIL import Image

from aajax.data.decoding.picture import Picture

MAX_ASPECT = 4 / 3
WHOLE_FROM = 1.6  # an aspect ratio between a camera's 3:2 and a video's 16:9
MILD_AREA = 0.5  # the least that a fine-tune's crop keeps

_MIN_AREA = 0.08
_MAX_RESIZED_ASPECT = 100


class CenterCrop(NamedTuple):
    """Resizes the shorter side to `size / fraction`, then keeps the central `size` pixels.

    It rounds as timm's evaluation transform does. With `squash`, both sides are resized to that.
    An image whose aspect ratio is at least `whole_from` is not cropped, but stretched.
    """

    fraction: float = 1.0
    interpolation: str = "bicubic"
    squash: bool = False
    whole_from: float | None = None

    def __call__(self, image: Picture, size: int) -> Picture:
        resample = Image.Resampling[self.interpolation.upper()]
        if is_whole(image, self.whole_from):
            return image.resize((size, size), resample)
        # The margin keeps a fraction such as 224 / 235 from giving 234.
        short, shorter = math.floor(size / self.fraction + 1e-9), min(image.size)
        width, height = (short if self.squash else int(short * n / shorter) for n in image.size)
        left, top = round((width - size) / 2), round((height - size) / 2)
        box = (left, top, left + size, top + size)
        if max(width, height) > _MAX_RESIZED_ASPECT * short:
            # Enlarging the whole of a thin strip could take gigabytes.
            x, y = image.width / width, image.height / height
            source = (left * x, top * y, (left + size) * x, (top + size) * y)
            return image.resize((size, size), resample, source)
        return image.resize((width, height), resample).crop(box)


def is_whole(image: Picture, whole_from: float | None) -> bool:
    return whole_from is not None and max(image.size) >= whole_from * min(image.size)


def center_crop(image: Picture, size: int, fraction: float = 1.0) -> Picture:
    return CenterCrop(fraction)(image, size)


def inception_crop(
    image: Picture, size: int, random: Random, least_area: float = _MIN_AREA
) -> Picture:
    """Keeps from `least_area` to all, at an aspect ratio of 3/4 to 4/3 (Szegedy et al. 2015)."""
    for _ in range(10):
        area = image.width * image.height * random.uniform(least_area, 1)
        aspect = MAX_ASPECT ** random.uniform(-1, 1)
        width, height = math.sqrt(area * aspect), math.sqrt(area / aspect)
        if width <= image.width and height <= image.height:
            break
    else:
        width = min(image.width, image.height * MAX_ASPECT)
        height = min(image.height, image.width * MAX_ASPECT)
    return _crop_anywhere(image, width, height, size, random)


def resnet_crop(image: Picture, size: int, random: Random) -> Picture:
    """Keeps 224 pixels of the image resized to a shorter side of 256 to 480 (He et al. 2016)."""
    side = min(image.size) * 224 / random.uniform(256, 480)
    return _crop_anywhere(image, side, side, size, random)


def _crop_anywhere(
    image: Picture, width: float, height: float, size: int, random: Random
) -> Picture:
    width, height = max(round(width), 1), max(round(height), 1)
    left, top = random.randint(0, image.width - width), random.randint(0, image.height - height)
    box = (left, top, left + width, top + height)
    return image.resize((size, size), Image.Resampling.BILINEAR, box)


class Crop(NamedTuple):
    cut: Callable[[Picture, int, Random], Picture]
    detail: float  # `cut` gains nothing from a shorter side longer than `detail` times the size

    def cut_square(
        self, image: Picture, size: int, random: Random, whole_from: float | None
    ) -> Picture:
        """Cuts from the image as scoring sees it, which may be stretched to a square."""
        if is_whole(image, whole_from):
            image = self.shrunk(image, size, whole_from)
        return self.cut(image, size, random)

    def shrunk(self, image: Picture, size: int, whole_from: float | None) -> Picture:
        """Returns the image as `cut_square` sees it, with no more detail than that can use."""
        most, shorter = math.ceil(self.detail * size), min(image.size)
        if is_whole(image, whole_from):
            width = height = min(max(image.size), most)
        else:
            width, height = (side * min(most, shorter) // shorter for side in image.size)
        return image.resize((width, height), Image.Resampling.BILINEAR)


CROPS = {
    "none": Crop(lambda image, size, _: center_crop(image, size), 2),
    "inception": Crop(inception_crop, math.sqrt(MAX_ASPECT / _MIN_AREA)),
    "resnet": Crop(resnet_crop, 480 / 224),
    "mild": Crop(partial(inception_crop, least_area=MILD_AREA), math.sqrt(MAX_ASPECT / MILD_AREA)),
}
