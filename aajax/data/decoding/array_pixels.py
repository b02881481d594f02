"""Arrays of images in any layout and dtype, read as NHWC values and the scale that they are on."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from aajax.data.decoding.measurement import ANY_8_BIT_IMAGE, Measurement, white_of
from aajax.data.decoding.scale import EIGHT_BITS, PixelScale, scale_between, scale_of_values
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
                with np.errstate(over="ignore", invalid="ignore"):  # Such values are missing.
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
        scale = scale or EIGHT_BITS
        scale.require_fit({split.stored.name: ANY_8_BIT_IMAGE for split in splits})
        return _as_uint8(splits, [white_of(split.stored.dtype) for split in splits]), scale
    measured, distinct = zip(*(_measure(split.stored) for split in splits), strict=True)
    joined, names = Measurement.joined(measured), [split.stored.name for split in splits]
    is_times_257 = not scale and all(map(_is_bytes_times_257, measured, distinct))
    lone = {} if is_times_257 else joined.lone_values((scale and scale.limits) or ())
    arrays = [array.without(lone) for array in measured]
    whites = list(map(_usual_white, arrays))
    if scale == EIGHT_BITS or (not scale and all(array.has_8_bit_levels for array in measured)):
        as_bytes = [array._replace(white=_usual_white(array) or 255) for array in arrays]
        (scale := scale or EIGHT_BITS).require_fit(dict(zip(names, as_bytes, strict=True)))
        if not any(array.has_missing for array in arrays):
            return _as_uint8(splits, [array.white for array in as_bytes]), EIGHT_BITS
        pairs = zip(splits, as_bytes, strict=True)
        return [scale.convert(x.read(np.float32), array.white) for x, array in pairs], EIGHT_BITS
    if not scale and set(whites) == {1, 255}:
        scale = scale_between(0, 1, joined.without(lone))
        scale = replace(scale, mean=arrays[0].mean / (whites[0] or 1), depths=())
        return _in_one_range(splits, whites, 1), scale
    if scale:
        own = scale.usual_white
        fitted = [scale.with_usual_range(array) for array in arrays]
        scale.require_fit(dict(zip(names, fitted, strict=True)))
        whites = [array.white if array.is_fixed else None for array in fitted]
        if own and set(whites) - {None, own}:
            return _in_one_range(splits, whites, own), scale

    _require_one_scale(dict(zip(names, arrays, strict=True)))
    if is_times_257:
        scale = replace(scale_between(0, 65535, joined), dtype="uint8")
    dtype = _stored_dtype(splits, joined)
    return [split.read(dtype) for split in splits], scale or scale_of_values(joined)


def _measure(images: NamedArray) -> tuple[Measurement, np.ndarray | None]:
    """Returns the measurement, and the distinct values unless there are too many to list."""
    if images.dtype.kind not in "biuf":
        raise InputError(f"{images.name} holds {images.dtype} values, which are not pixels.")
    blocks, distinct = [], np.empty(0, np.float32)
    for _, block in images.blocks():
        blocks.append(Measurement.of(np.expand_dims(block, 3) if block.ndim == 3 else block))
        if len(distinct) <= _MAX_DISTINCT and not blocks[-1].has_missing:
            distinct = np.union1d(distinct, np.unique(block.astype(np.float32)))
    found = Measurement.joined(blocks)
    if len(distinct) > _MAX_DISTINCT or found.has_missing:
        return found, None
    return found._replace(has_8_bit_levels=_survives_rounding(found, distinct)), distinct


def _usual_white(array: Measurement) -> int | None:
    """Returns 1 or 255, if the values are in one of the two usual ranges."""
    if array.white == 1 and array.fits(1):
        return 1
    # Fractions that stop far short of 255 are reflectances or standardized values.
    return 255 if array.fits(255) and (array.high > 32 or array.is_whole) else None


def _survives_rounding(array: Measurement, distinct: np.ndarray) -> bool:
    """Returns whether 8 bits keep the values apart, as they do for `images / 256`."""
    if not (white := _usual_white(array)):
        return False
    # On this finer grid, values that differ by a rounding error count as one.
    fine = np.unique(np.rint(distinct * (16 * 255 / max(array.high, 1e-30))))
    return len(np.unique(np.rint(distinct * (255 / white)))) >= _KEPT_LEVELS * len(fine)


def _is_bytes_times_257(array: Measurement, distinct: np.ndarray | None) -> bool:
    fits = array.low >= 0 and 32767 < array.high <= 65535
    return fits and distinct is not None and not (distinct % 257).any()


def _in_one_range(
    splits: Sequence[Images], whites: Sequence[int | None], common: int
) -> list[np.ndarray]:
    """Rescales each split from its own white to the common one. None stands for the common one."""
    pairs = zip(splits, whites, strict=True)
    return [split.read(np.float32, common / (white or common)) for split, white in pairs]


def _as_uint8(splits: Sequence[Images], whites: Sequence[int]) -> list[np.ndarray]:
    """Integers that are all 0 or 1 are read as booleans."""
    images = [split.read(np.uint8, 255 // top) for split, top in zip(splits, whites, strict=True)]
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


def _require_one_scale(arrays: dict[str, Measurement]) -> None:
    """Refuses a split whose extremes and mean are both far smaller than another's."""
    (small_name, small), *_ = ordered = sorted(arrays.items(), key=lambda item: item[1].peak)
    large_name, large = ordered[-1]
    # One hot pixel makes the extremes differ, but it does not move the mean.
    if large.peak > _MAX_RATIO * small.peak > 0 and abs(large.mean) > small.peak:
        raise InputError(
            f"{small_name} has {small.describe()}, but {large_name} has {large.describe()}. Save "
            "all splits on the same scale."
        )


def _stored_dtype(splits: Sequence[Images], found: Measurement) -> Any:
    if all(split.stored.dtype.kind != "f" for split in splits):
        for dtype in (np.uint16, np.int16):
            if np.iinfo(dtype).min <= found.low and found.high <= np.iinfo(dtype).max:
                return dtype
    return np.float32
