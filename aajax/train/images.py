"""Puts new files, arrays and Pillow images on a trained model's scale, and in its shape."""

import os
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import jax
import numpy as np
from PIL import Image

from aajax.data.batches.crops import CenterCrop
from aajax.data.dataset import Split
from aajax.data.decoding.files import read_file
from aajax.data.decoding.measurement import ANY_8_BIT_IMAGE, Measurement
from aajax.data.decoding.parallel import thread_map
from aajax.data.decoding.picture import to_array, to_picture, with_channels
from aajax.data.decoding.pixels import UnreadableImageError
from aajax.data.decoding.samples import Samples, read_samples, samples_of_image
from aajax.data.decoding.scale import PixelScale
from aajax.errors import InputError

EncodedImage = Image.Image | str | os.PathLike[str]
ImageSource = np.ndarray | jax.Array | EncodedImage


class ImageReader(NamedTuple):
    """Prepares images as a model's evaluation does. The fields are those of `Classifier`."""

    image_shape: tuple[int, int, int]
    crop: CenterCrop
    scale: PixelScale

    @property
    def square_size(self) -> int | None:
        height, width, _ = self.image_shape
        return height if height == width else None

    def read_all(self, sources: Sequence[ImageSource]) -> Iterator[np.ndarray]:
        """Yields each image. Then it refuses them all if they are on another scale."""
        arrays = {
            index: self._checked(source)
            for index, source in enumerate(sources)
            if not isinstance(source, Image.Image | str | os.PathLike)
        }
        found, white = self._measure_arrays(arrays)
        for index, source in enumerate(sources):
            if isinstance(source, Image.Image | str | os.PathLike):
                name = f"image {index}" if isinstance(source, Image.Image) else os.fspath(source)
                pixels, found[name] = self.read(source)
                yield pixels
            else:
                yield self._shaped(self.scale.convert(arrays[index], white), is_file=False)
        self.scale.require_fit(found)

    def read_split(self, split: Split) -> Iterator[np.ndarray]:
        """Yields each image of a split, which is on the model's scale already."""
        is_file = split.store.shape is None
        yield from thread_map(lambda i: self._shaped(split.image(i), is_file), range(len(split)))

    def open(self, source: EncodedImage, detail: int | None = None) -> tuple[Samples, Measurement]:
        """Decodes and measures an image, or raises an `UnreadableImageError`."""
        bands = self.image_shape[2]
        if isinstance(source, Image.Image):
            samples = samples_of_image(source, bands)
        else:
            samples = read_file(source, partial(read_samples, bands=bands, detail=detail))
        return samples, samples.measure()

    def read(self, source: EncodedImage) -> tuple[np.ndarray, Measurement]:
        """Returns an image for the model, and its measurement for `PixelScale.require_fit`."""
        try:
            samples, measurement = self.open(source)
            return self._shaped(to_array(samples.picture(self.scale)), is_file=True), measurement
        except (UnreadableImageError, InputError) as error:
            raise InputError(f"cannot classify {source}: {error}") from None

    def with_channels(self, pixels: np.ndarray, is_file: bool) -> np.ndarray:
        """Files are read as RGB, so a gray model needs them as gray. An RGB model takes gray."""
        channels = self.image_shape[2]
        return with_channels(pixels, channels) if is_file or channels == 3 else pixels

    def check_shape(self, shape: tuple[int, ...]) -> None:
        if shape[2] != self.image_shape[2] or not (self.square_size or shape == self.image_shape):
            raise InputError(
                f"the model takes images of shape {self.image_shape}, and these are {shape}"
            )

    def _shaped(self, pixels: np.ndarray, is_file: bool) -> np.ndarray:
        pixels = self.with_channels(pixels, is_file)
        self.check_shape(pixels.shape)
        size = self.square_size
        return to_array(self.crop(to_picture(pixels), size)) if size else pixels

    def _checked(self, source: ImageSource) -> np.ndarray:
        values = np.asarray(source)
        values = values[..., None] if values.ndim == 2 else values
        is_taken = values.dtype.kind in "iuf" if self.scale.limits else values.dtype == np.uint8
        if not is_taken or values.ndim != 3 or not values.size:
            array = "an HWC array of numbers" if self.scale.limits else "a uint8 HWC array"
            raise InputError(f"an image is a path or {array}, got {values.dtype} {values.shape}")
        return values

    def _measure_arrays(
        self, arrays: dict[int, np.ndarray]
    ) -> tuple[dict[str, Measurement], int | None]:
        """Returns measurements by name, and the arrays' white if it is not that of the scale."""
        deep = [values for values in arrays.values() if values.dtype != np.uint8]
        found = {"an array": ANY_8_BIT_IMAGE} if len(deep) < len(arrays) else {}
        if not deep:
            return found, None
        joined = self.scale.without_lone_values(Measurement.joined(map(Measurement.of, deep)))
        joined = self.scale.with_usual_range(joined)
        return found | {"the input": joined}, joined.white if joined.is_fixed else None
