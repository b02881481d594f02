"""How a checkpoint wants its images prepared."""

import math
from dataclasses import dataclass
from typing import Annotated, Literal

import msgspec

Interpolation = Literal["bilinear", "bicubic"]
Mean = Annotated[float, msgspec.Meta(ge=0, le=1)]
Deviation = Annotated[float, msgspec.Meta(ge=1e-4, le=1e4)]

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


@dataclass(frozen=True)
class ImageInputs:
    """An image is resized, cropped in its center, scaled to 0..1 and standardized.

    Attributes:
        size: the side of the square that the model gets, in pixels.
        mean: what is subtracted from each channel, on a scale of 0 to 1.
        std: what each channel is then divided by.
        crop_fraction: `size` as a share of the resized image's shorter side.
        interpolation: the filter for resizing.
        squash: the image is resized to a square, without keeping its aspect ratio.
    """

    size: int
    mean: tuple[float, ...]
    std: tuple[float, ...]
    crop_fraction: float = 1.0
    interpolation: Interpolation = "bilinear"
    squash: bool = False

    @property
    def resized_size(self) -> int:
        """The shorter side before the crop."""
        # The margin keeps a fraction such as 224 / 235 from giving 234.
        return math.floor(self.size / self.crop_fraction + 1e-9)
