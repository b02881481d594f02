"""Opening an image file with Pillow, whatever its metadata and its faults are."""

import contextlib
import io
import os
import re
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any, BinaryIO, TypeVar

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from aajax.data.decoding.formats import color_white, file_kind, metadata_size, without_metadata
from aajax.data.names import shortened

T = TypeVar("T")

MAX_PIXELS = 89_000_000  # just under the size at which Pillow starts to warn
MAX_FILE_BYTES = 2**30
MAX_METADATA_BYTES = 64 * 2**20  # in a PNG or a JPEG, as stored

# Pillow's other readers include one that starts Ghostscript.
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "AVIF", "JPEG2000")
TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
# The entries of `Image.info` in which Pillow looks for an orientation.
_EXIF_KEYS, _XMP_KEYS = ("exif", "Raw profile type exif"), ("xmp", "XML:com.adobe.xmp")
_IGNORE_PILLOW = ("ignore", None, Warning, re.compile(r"PIL\."), 0)
TOO_LARGE = f"over the limit of {MAX_PIXELS:,} pixels"
SEVERAL_FRAMES = "it has several frames or pages; save the one that you mean"


class UnreadableImageError(Exception):
    """Says what is wrong with an image. The caller adds the image's name."""


def read_with_pillow(
    file: BinaryIO, load: Callable[[Image.Image], T], *, first_frame: bool = False
) -> tuple[T, int]:
    """Opens an image, and returns `load(image)` and the image's EXIF orientation.

    With `first_frame`, an animation or a stack of pages is accepted.

    Raises:
        UnreadableImageError: if the file is damaged, too large or of an unsupported kind.
    """
    with _without_pillow_warnings():
        try:
            return _load(file, load, first_frame)
        except UnreadableImageError:
            raise
        except Exception as error:  # Pillow reports damage as almost any kind of error.
            # The fault may be in metadata that we do not need. If not, the first error is the one
            # to report, because it describes the user's own file.
            if file_kind(file) in ("a PNG image", "a JPEG image"):
                try:
                    content, metadata = without_metadata(file)
                    return _load(io.BytesIO(content), load, first_frame)[0], _orientation(metadata)
                except UnreadableImageError:
                    raise
                except Exception:
                    pass
            raise UnreadableImageError(_reason(file, error)) from None


def read_shape(file: BinaryIO) -> tuple[int, int] | None:
    """Returns the upright height and width from a file's header, or None if Pillow finds none."""
    return read_header(file)[0]


def read_header(file: BinaryIO) -> tuple[tuple[int, int] | None, bool]:
    """Returns `read_shape`, and whether the image has more than 8 bits."""
    try:
        check_file_size(file)
        with _without_pillow_warnings(), Image.open(file, formats=_FORMATS) as image:
            shape = image.size if orientation_of(image) >= 5 else image.size[::-1]
            return shape, image.mode[0] in "IF" or color_white(file, image) > 255
    except Exception:
        return None, False


def orientation_of(image: Image.Image) -> int:
    """Returns the EXIF orientation, 1 to 8. Pillow turns a TIFF upright itself."""
    return 1 if image.format == "TIFF" else _orientation(image.info)


def upright(values: np.ndarray, orientation: int) -> np.ndarray:
    """Turns an HWC array as `TURNS` turns an image."""
    values = values.swapaxes(0, 1) if orientation in (5, 6, 7, 8) else values
    values = values[::-1] if orientation in (3, 4, 7, 8) else values
    return values[:, ::-1] if orientation in (2, 3, 6, 7) else values


def check_file_size(file: BinaryIO) -> None:
    size = file.seek(0, os.SEEK_END)
    if size > MAX_FILE_BYTES:
        raise UnreadableImageError(f"over the limit of {MAX_FILE_BYTES >> 30} GiB for a file")
    if size > MAX_METADATA_BYTES and metadata_size(file, MAX_METADATA_BYTES) > MAX_METADATA_BYTES:
        raise UnreadableImageError(f"over the limit of {MAX_METADATA_BYTES >> 20} MiB of metadata")


@contextlib.contextmanager
def _without_pillow_warnings() -> Iterator[None]:
    """Hides Pillow's warnings about metadata. `warnings.catch_warnings` is not safe on threads."""
    filters: Any = warnings.filters
    filters.insert(0, _IGNORE_PILLOW)
    try:
        yield
    finally:
        with contextlib.suppress(ValueError):
            filters.remove(_IGNORE_PILLOW)


def _load(file: BinaryIO, load: Callable[[Image.Image], T], first_frame: bool) -> tuple[T, int]:
    try:
        opened = Image.open(file, formats=_FORMATS)
    except Image.DecompressionBombError:
        raise UnreadableImageError(TOO_LARGE) from None
    with opened as image:
        if image.width * image.height > MAX_PIXELS:
            raise UnreadableImageError(TOO_LARGE)
        if not first_frame and _has_several_frames(image):
            raise UnreadableImageError(SEVERAL_FRAMES)
        return load(image), orientation_of(image)


def _reason(file: BinaryIO, error: Exception) -> str:
    if not isinstance(error, UnidentifiedImageError):
        return shortened(error) or type(error).__name__
    kind = file_kind(file)
    if kind in ("a PNG image", "a JPEG image", "a TIFF image"):
        return f"{kind} whose header is damaged or unsupported"
    if kind and kind.endswith(("photo", "image")):
        return f"{kind}, which Pillow cannot read; convert it to JPEG or PNG"
    return f"it is {kind}" if kind else f"damaged, or not one of {', '.join(_FORMATS)}"


def _has_several_frames(image: Image.Image) -> bool:
    """Thumbnails do not count, nor do the depth and gain maps that phones add to a JPEG."""
    if image.format in ("JPEG", "MPO") or not getattr(image, "is_animated", False):
        return False
    if image.format != "TIFF":
        return True
    size = image.size
    try:
        image.seek(1)
        return image.width >= size[0] or image.height >= size[1]
    except Exception:  # The pointer to the next page is faulty, so there is only one page.
        return False
    finally:
        image.seek(0)


def _orientation(metadata: Mapping[Any, Any]) -> int:
    """Returns the EXIF orientation, 1 to 8. If the EXIF block is faulty, XMP is used alone."""
    for keys in (_EXIF_KEYS + _XMP_KEYS, _XMP_KEYS):
        if blocks := {key: metadata[key] for key in keys if key in metadata}:
            holder = Image.Image()
            holder.info.update(blocks.items())
            with contextlib.suppress(Exception):
                orientation = holder.getexif().get(ExifTags.Base.Orientation, 1)
                return int(orientation) if orientation in TURNS else 1
    return 1
