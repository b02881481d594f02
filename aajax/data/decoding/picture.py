"""A decoded image as crops see it: one of Pillow's, or an array that behaves like one."""

from dataclasses import dataclass, replace
from typing import Self, TypeAlias

import numpy as np
from PIL import Image

from aajax.data.decoding.scale import rounded

# Four channels are held as CMYK, because Pillow would premultiply RGBA when it resizes.
_MODES = {1: "L", 3: "RGB", 4: "CMYK"}
_LUMA = np.array([19595, 38470, 7471]) / 2**16  # as in Pillow's conversion to gray


@dataclass(frozen=True, eq=False)
class ArrayImage:
    """Pixels that Pillow has no mode for, with the part of its interface that crops use.

    Attributes:
        pixels: HWC, as uint8, uint16 or float32.
        repeats: 3 for gray that stands for RGB, so that it is resized only once.
    """

    pixels: np.ndarray
    repeats: int = 1

    @property
    def height(self) -> int:
        return self.pixels.shape[0]

    @property
    def width(self) -> int:
        return self.pixels.shape[1]

    @property
    def size(self) -> tuple[int, int]:
        return self.width, self.height

    def crop(self, box: tuple[int, int, int, int]) -> Self:
        left, top, right, bottom = box
        return replace(self, pixels=self.pixels[top:bottom, left:right])

    def resize(
        self,
        size: tuple[int, int],
        resample: Image.Resampling,
        box: tuple[float, float, float, float] | None = None,
    ) -> Self:
        """Pillow resizes each channel as floats."""
        if size == self.size and box is None:
            return self
        planes = map(Image.fromarray, self.pixels.transpose(2, 0, 1).astype(np.float32, order="C"))
        resized = np.dstack([np.asarray(plane.resize(size, resample, box)) for plane in planes])
        return replace(self, pixels=rounded(resized, self.pixels.dtype))


Picture: TypeAlias = Image.Image | ArrayImage


def to_picture(pixels: np.ndarray) -> Picture:
    height, width, channels = pixels.shape
    if pixels.dtype != np.uint8 or channels not in _MODES:
        return ArrayImage(pixels)
    return Image.frombytes(_MODES[channels], (width, height), pixels.tobytes())


def with_channels(pixels: np.ndarray, channels: int) -> np.ndarray:
    """Turns RGB into gray or gray into RGB, if that gives `channels`."""
    change = pixels.shape[-1], channels
    if change == (3, 1):
        return rounded((pixels @ _LUMA)[..., None], pixels.dtype)
    return pixels.repeat(3, axis=-1) if change == (1, 3) else pixels


def to_array(image: Picture) -> np.ndarray:
    if isinstance(image, ArrayImage):
        return image.pixels if image.repeats == 1 else image.pixels.repeat(image.repeats, axis=2)
    return np.asarray(image).reshape(image.height, image.width, -1)
