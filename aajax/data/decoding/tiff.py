"""TIFF files that Pillow would refuse, garble or read only in part. tifffile reads those."""

import contextlib
import logging
from collections.abc import Callable
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import tifffile
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, PLANARCONFIG, SAMPLEFORMAT

from aajax.data.decoding.formats import file_kind
from aajax.data.decoding.measurement import white_of
from aajax.data.decoding.pixels import (
    MAX_FILE_BYTES,
    MAX_PIXELS,
    SEVERAL_FRAMES,
    TOO_LARGE,
    UnreadableImageError,
    read_with_pillow,
    upright,
)
from aajax.data.names import shortened

_GRAY_OR_RGB = (PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.RGB)
_ALPHA = (EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA)
_BITS, _PHOTOMETRIC, _ORIENTATION, _MAX_SAMPLE_VALUE = 258, 262, 274, 281
GDAL_NODATA = 42113

# Without a handler, Python would print tifffile's remarks on odd tags in every epoch.
logging.getLogger("tifffile").addHandler(logging.NullHandler())


class TiffValues(NamedTuple):
    """The upright HWC values of a TIFF, and what its tags say about them."""

    values: np.ndarray
    white: int | None  # if the tags state a bit depth
    is_rgb: bool
    has_alpha: bool
    no_data: float | None  # the value that marks missing pixels
    misread: np.ndarray | None  # the values that aajax 0.2.0 got, if they were wrong


def needs_tifffile(file: BinaryIO, bands: int | None = None) -> bool:
    """Returns whether this is a TIFF with deep or signed values, or with further bands."""
    if file_kind(file) != "a TIFF image":
        return False
    try:
        return _with_first_page(file, lambda page: _is_beyond_pillow(page, bands))
    except UnreadableImageError:  # Pillow may still read it, or else says what is wrong.
        return False


def read_tiff(file: BinaryIO) -> TiffValues:
    return _with_first_page(file, _read)


def parse_no_data(tag: object) -> float | None:
    """Returns the number in a GDAL_NODATA tag, which is text."""
    with contextlib.suppress(ValueError):
        return float(str(tag).strip("\0").replace(",", "."))
    return None


def is_scaled_by_tags(file: BinaryIO) -> bool:
    """Returns whether this is a deep gray TIFF that is inverted or states a bit depth.

    Stored fingerprints cover this answer, so it must not change.
    """

    def is_scaled(image: Any) -> bool:
        tags = image.tag_v2
        bits, largest = (np.ravel(tags.get(tag, 0))[0] for tag in (_BITS, _MAX_SAMPLE_VALUE))
        is_stated = image.mode != "F" and _stated_white(bits, largest)
        return image.mode[0] in "IF" and bool(is_stated or tags.get(_PHOTOMETRIC) == 0)

    try:
        return file_kind(file) == "a TIFF image" and read_with_pillow(file, is_scaled)[0]
    except UnreadableImageError:
        return False


def _with_first_page(file: BinaryIO, read: Callable[[Any], Any]) -> Any:
    file.seek(0)
    try:
        with tifffile.TiffFile(file, name="image.tif") as tiff:
            return read(tiff.pages.first)
    except UnreadableImageError:
        raise
    except Exception as error:  # tifffile reports damage as many kinds of error
        raise UnreadableImageError(shortened(error) or type(error).__name__) from None


def _is_beyond_pillow(page: Any, bands: int | None) -> bool:
    if not _is_gray_or_rgb(page):
        return bool(np.max(page.bitspersample) > 16)  # so that `_read` says what it is
    channels, is_rgb = page.samplesperpixel, page.photometric == PHOTOMETRIC.RGB
    has_more_bands = channels - _has_alpha(page) > (3 if is_rgb else 1)
    return (
        np.max(page.bitspersample) > 8
        or page.sampleformat != SAMPLEFORMAT.UINT
        or (has_more_bands and not (is_rgb and (channels, bands) == (4, 3)))
        or (channels == 1 and page.planarconfig == PLANARCONFIG.SEPARATE and _is_bytes(page))
        or (page.parent.is_bigtiff and page.parent.byteorder == ">" and _is_bytes(page))
    )


def _is_gray_or_rgb(page: Any) -> bool:
    return page.tags.valueof(_PHOTOMETRIC, PHOTOMETRIC.MINISBLACK) in _GRAY_OR_RGB


def _is_bytes(page: Any) -> bool:
    return bool(page.bitspersample == 8)


def _has_alpha(page: Any) -> bool:
    if page.extrasamples:
        return page.extrasamples[-1] in _ALPHA
    return (page.photometric, page.samplesperpixel) == (PHOTOMETRIC.RGB, 4)


def _stated_white(bits: int, largest: int) -> int | None:
    """Returns white for a depth of 9 to 15 bits."""
    # Some programs write the brightest pixel as `largest`. Only a value such as 4095 is a depth.
    white = int(largest) if bits == 16 else 2 ** int(bits) - 1
    return white if white in (2**depth - 1 for depth in range(9, 16)) else None


def _read(page: Any) -> TiffValues:
    if not _is_gray_or_rgb(page):
        kind = "floats" if page.sampleformat == SAMPLEFORMAT.IEEEFP else "integers"
        raise UnreadableImageError(
            f"a TIFF with {page.samplesperpixel} channels of {page.bitspersample}-bit {kind} that "
            "are neither gray nor RGB; convert it to RGB"
        )
    if page.imagewidth * page.imagelength > MAX_PIXELS:
        raise UnreadableImageError(TOO_LARGE)
    if page.nbytes > MAX_FILE_BYTES:
        raise UnreadableImageError(f"over the limit of {MAX_FILE_BYTES >> 30} GiB decoded")
    others = [other for other in page.parent.pages[1:2] if not other.is_mask]
    if page.imagedepth > 1 or any(other.shaped[2:4] == page.shaped[2:4] for other in others):
        raise UnreadableImageError(SEVERAL_FRAMES)
    planes = page.asarray(maxworkers=1).reshape(page.shaped)[:, 0]
    if planes.dtype.kind not in "iuf" or not planes.size:
        raise UnreadableImageError(f"a TIFF of {planes.size:,} {planes.dtype} values")
    values, white = np.concatenate(list(planes), axis=-1), None
    if values.dtype.kind == "u":
        largest = np.ravel(page.tags.valueof(_MAX_SAMPLE_VALUE, 0))[0]
        white = _stated_white(page.bitspersample, largest)
    no_data = parse_no_data(page.tags.valueof(GDAL_NODATA))
    if page.tags.valueof(_PHOTOMETRIC) == PHOTOMETRIC.MINISWHITE and values.dtype.kind in "uf":
        colors, top = (
            values[..., : values.shape[2] - _has_alpha(page)],
            white or white_of(values.dtype),
        )
        tagged = colors[colors == no_data][:1]  # It is inverted with the others.
        no_data = float((top - tagged)[0]) if tagged.size else None
        colors[:] = top - colors
    values = upright(values, int(page.tags.valueof(_ORIENTATION, 1)))
    is_rgb = page.photometric == PHOTOMETRIC.RGB
    return TiffValues(values, white, is_rgb, _has_alpha(page), no_data, _misread(page, values))


def _misread(page: Any, values: np.ndarray) -> np.ndarray | None:
    """aajax 0.2.0 gave one band of 32 bits to Pillow, which gets these two kinds wrong."""
    if (page.samplesperpixel, page.bitspersample) != (1, 32):
        return None
    if page.parent.byteorder == ">" and page.compression != COMPRESSION.NONE:
        return values.byteswap()
    return values.astype(np.int32) if values.dtype.kind == "u" and values.max() >= 2**31 else None
