"""Arrays of images in any layout and dtype, read as NHWC values and the scale that they are on."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from aajax.data.decoding.scale import EIGHT_BITS, Extent, PixelScale
from aajax.errors import InputError

BLOCK_BYTES = 2**22  # Images are converted in blocks of this size, to keep memory near the result.

_USUAL_CHANNELS = (1, 3, 4)
_MAX_DISTINCT = 4096  # values, of an array that may still hold only 8-bit levels
_KEPT_LEVELS = 7 / 8  # Rounding to 8 bits must keep this share of the values apart.
_MAX_RATIO = 8  # between the values of two splits


class NamedArray(NamedTuple):
    """An array that can be read in blocks, and its name for messages."""

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    blocks: Callable[[], Iterator[tuple[Any, np.ndarray]]]  # yields each index, and `array[index]`
    whole: np.ndarray | None = None  # if it is in memory already

    def read(self) -> np.ndarray:
        array = np.empty(self.shape, self.dtype)
        for index, block in self.blocks():
            array[index] = block
        return array


class Images(NamedTuple):
    """An array of images, and where its channels are."""

    stored: NamedArray
    shape: tuple[int, ...]  # as NHWC
    is_nchw: bool = False

    def read(self, dtype: Any, factor: float = 1) -> np.ndarray:
        """Returns the values times `factor`. It may be the user's own array."""
        stored = self.stored
        if stored.whole is not None and (stored.dtype, factor, self.is_nchw) == (dtype, 1, False):
            return stored.whole.reshape(self.shape)
        result = np.empty(self.shape, dtype)
        as_stored = result.transpose(0, 3, 1, 2) if self.is_nchw else result
        as_stored = as_stored[..., 0] if len(stored.shape) == 3 else as_stored
        for index, block in stored.blocks():
            if "f" in (block.dtype.kind, result.dtype.kind):
                values = block * np.float32(factor)
                as_stored[index] = values if result.dtype.kind == "f" else np.rint(values)
            else:
                as_stored[index] = block if factor == 1 else block * np.uint8(factor)
        return result


def rows_per_block(shape: tuple[int, ...], dtype: np.dtype[Any]) -> int:
    return max(BLOCK_BYTES // max(math.prod(shape[1:]) * dtype.itemsize, 1), 1)


def channels_last(images: NamedArray, bands: int | None) -> Images:
    """Finds the axis of the channels. `bands` is their number, which may leave out alpha."""
    shape = images.shape
    if 0 in shape:
        raise InputError(f"{images.name} is empty: its shape is {shape}.")
    if len(shape) not in (3, 4):
        raise InputError(
            f"{images.name} has shape {shape}. Reshape it to (N, height, width), or to "
            "(N, height, width, channels)."
        )
    count, first, middle, last = (*shape, 1)[:4]
    allowed = _USUAL_CHANNELS if bands is None else (3, 4) if bands == 3 else (bands,)
    if last in allowed:
        return Images(images, (count, first, middle, last))
    if first in allowed and len(shape) == 4:
        return Images(images, (count, middle, last, first), is_nchw=True)
    if bands:
        raise InputError(f"{images.name} has shape {shape}, so its number of bands is not {bands}.")
    if first != middle and (middle == last or first < last):
        raise InputError(
            f"{images.name} has shape {shape}, which looks channels-first. Move the channels last, "
            f"or say how many there are: `bands={first}` or `bands={last}`."
        )
    return Images(images, shape)


def read_pixels(
    splits: Sequence[Images], scale: PixelScale | None
) -> tuple[list[np.ndarray], PixelScale]:
    """Returns the values of each split, and their scale. Those with only 8-bit levels are uint8.

    `scale` is that of a trained model. Without it, the scale is measured on all splits.
    """
    if all(split.stored.dtype in (np.uint8, bool) for split in splits):
        if scale and (fault := scale.misfit_of_stated()):
            raise InputError(f"the images have {fault}.")
        factors = [255 if split.stored.dtype == bool else 1 for split in splits]
        return _as_uint8(splits, factors), scale or EIGHT_BITS
    surveys = [_Survey.of(split.stored) for split in splits]
    if scale == EIGHT_BITS:
        for odd in (survey for survey in surveys if not survey.extent.fits(255)):
            raise InputError(
                f"{odd.name} has {odd.extent.describe()}, but the model was trained on 8-bit "
                "images. Give them as 0..255, or as floats in 0..1."
            )
        return _as_uint8(splits, [255 // (survey.white or 255) for survey in surveys]), scale
    if scale and (converted := _in_range_of(scale, splits, surveys)):
        return converted, scale
    whites = [survey.white for survey in surveys if survey.white]
    if not scale and len(whites) == len(splits):
        if all(survey.has_only_8_bit_levels for survey in surveys):
            return _as_uint8(splits, [255 // white for white in whites]), EIGHT_BITS
        if len(set(whites)) > 1:
            pairs = zip(splits, whites, strict=True)
            images = [split.read(np.float32, 1 / white) for split, white in pairs]
            return images, PixelScale("float32", (0.0, 1.0), surveys[0].extent.mean / whites[0])

    _require_one_scale(surveys)
    extent = Extent.joined(survey.extent for survey in surveys)
    if scale and (fault := scale.misfit(extent)):
        raise InputError(f"the images have {fault}.")
    if not scale and all(survey.has_8_bits_in_16 for survey in surveys):
        scale = PixelScale("uint8", (0.0, 65535.0), extent.mean)
    dtype = _stored_dtype(splits, extent)
    return [split.read(dtype) for split in splits], scale or extent.scale()


class _Survey(NamedTuple):
    """The values of an array. `distinct` is None if there are too many to list."""

    name: str
    kind: str
    extent: Extent
    distinct: np.ndarray | None

    @classmethod
    def of(cls, images: NamedArray) -> "_Survey":
        if images.dtype.kind not in "biuf":
            raise InputError(f"{images.name} holds {images.dtype} values, which are not pixels.")
        extents, distinct = [], np.empty(0, np.float32)
        for _, block in images.blocks():
            try:
                extents.append(Extent.of(block))
            except InputError as error:
                raise InputError(f"{images.name} contains {error}. Replace such values.") from None
            if len(distinct) <= _MAX_DISTINCT:
                distinct = np.union1d(distinct, np.unique(block.astype(np.float32)))
        listed = distinct if len(distinct) <= _MAX_DISTINCT else None
        return cls(images.name, images.dtype.kind, Extent.joined(extents), listed)

    @property
    def white(self) -> int | None:
        """1 or 255, if the values are in one of the two usual ranges."""
        if self.kind in "bf" and self.extent.fits(1):
            return 1
        # Fractions that stop far short of 255 are reflectances or standardized.
        is_bytes = self.extent.fits(255) and (self.extent.high > 32 or self.extent.is_whole)
        return 255 if is_bytes else None

    @property
    def has_only_8_bit_levels(self) -> bool:
        if self.distinct is None or not self.white:
            return False
        # On this finer grid, values that differ by a rounding error count as one.
        fine = np.unique(np.rint(self.distinct * (16 * 255 / max(self.extent.high, 1e-30))))
        levels = np.unique(np.rint(self.distinct * (255 / self.white)))
        return len(levels) >= _KEPT_LEVELS * len(fine)

    @property
    def has_8_bits_in_16(self) -> bool:
        fits = self.extent.low >= 0 and 32767 < self.extent.high <= 65535
        return fits and self.distinct is not None and not (self.distinct % 257).any()


def _in_range_of(
    scale: PixelScale, splits: Sequence[Images], surveys: Sequence[_Survey]
) -> list[np.ndarray] | None:
    """Converts the splits that are in another usual range than a model's. None if none is."""
    whites = [
        255 if split.stored.dtype == np.uint8 else scale.other_white(survey.extent)
        for split, survey in zip(splits, surveys, strict=True)
    ]
    if not (own := scale.usual_white) or set(whites) <= {None, own}:
        return None
    for survey, white in zip(surveys, whites, strict=True):
        if not white and (fault := scale.misfit(survey.extent)):
            raise InputError(f"{survey.name} has {fault}.")
    pairs = zip(splits, whites, strict=True)
    return [split.read(np.float32, own / (white or own)) for split, white in pairs]


def _as_uint8(splits: Sequence[Images], factors: Sequence[int]) -> list[np.ndarray]:
    """Integers that are all 0 or 1 are read as booleans."""
    images = [split.read(np.uint8, factor) for split, factor in zip(splits, factors, strict=True)]
    arrays = [split.stored for split in splits]
    tops = [
        int(pixels.max()) if array.dtype.kind in "iu" else 0
        for array, pixels in zip(arrays, images, strict=True)
    ]
    if 1 in tops and max(tops) > 1:
        raise InputError(
            f"{arrays[tops.index(1)].name} holds only 0 and 1, but {arrays[np.argmax(tops)].name} "
            f"goes up to {max(tops)}. Save all splits on the same scale."
        )
    for index, array in enumerate(arrays):
        if tops[index] == 1:
            # An array that is in memory belongs to the user, so it is not changed in place.
            out = images[index] if array.whole is None else None
            images[index] = np.multiply(images[index], 255, out=out)
    return images


def _require_one_scale(surveys: Sequence[_Survey]) -> None:
    """Refuses a split whose extremes and mean are both far smaller than another's."""

    def largest(survey: _Survey) -> float:
        return max(-survey.extent.low, survey.extent.high)

    small, large = min(surveys, key=largest), max(surveys, key=largest)
    # One hot pixel makes the extremes differ, but it does not move the mean.
    is_mean_outside = abs(large.extent.mean) > largest(small)
    if largest(large) > _MAX_RATIO * largest(small) > 0 and is_mean_outside:
        raise InputError(
            f"{small.name} has {small.extent.describe()}, but {large.name} has "
            f"{large.extent.describe()}. Save all splits on the same scale."
        )


def _stored_dtype(splits: Sequence[Images], extent: Extent) -> Any:
    if all(split.stored.dtype.kind != "f" for split in splits):
        for dtype in (np.uint16, np.int16):
            if np.iinfo(dtype).min <= extent.low and extent.high <= np.iinfo(dtype).max:
                return dtype
    return np.float32
