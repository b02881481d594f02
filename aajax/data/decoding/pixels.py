"""One image in its three forms: an encoded file, a picture to crop and an HWC array."""

import contextlib
import io
import os
import re
import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, BinaryIO, Self, TypeAlias

import numpy as np
from PIL import ExifTags, Image, TiffImagePlugin, UnidentifiedImageError

from aajax.data.decoding.formats import (
    TIFF_SIGNATURES,
    file_kind,
    has_more_metadata_than,
    tiff_samples,
    without_metadata,
)
from aajax.data.decoding.scale import ROUNDING, rounded
from aajax.data.names import shortened

MAX_PIXELS = 89_000_000  # just under the size at which Pillow starts to warn
MAX_FILE_BYTES = 2**30
MAX_METADATA_BYTES = 64 * 2**20  # in a PNG or a JPEG, as stored

# Pillow's other readers include one that starts Ghostscript.
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "AVIF", "JPEG2000")
# Four channels are held as CMYK, because Pillow would premultiply RGBA when it resizes.
_MODES = {1: "L", 3: "RGB", 4: "CMYK"}
_TURNS = {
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
_Load: TypeAlias = Callable[[Image.Image], Image.Image]


def decode(
    file: BinaryIO,
    detail: int | None = None,
    *,
    upright: bool = True,
    first_frame: bool = False,
    load: _Load | None = None,
) -> Image.Image:
    """Decodes an image file to 8-bit RGB.

    Args:
        file: the encoded image. It must support `seek`.
        detail: if given, a JPEG may be decoded at a half, a quarter or an eighth of its size, as
            long as both sides keep this many pixels. That is several times faster.
        upright: whether to turn the image as its orientation tag says.
        first_frame: whether to accept an animation or a stack of pages, and take the first one.
        load: takes the opened image and returns its pixels, in place of `load_rgb`.

    Raises:
        UnreadableImageError: if the file is damaged, too large or of an unsupported kind.
    """
    _check_file_size(file)
    load = load or load_rgb
    with without_pillow_warnings():
        try:
            image, metadata = _load(file, detail, first_frame, load)
        except UnreadableImageError:
            raise
        except Exception as error:  # Pillow reports damage as almost any kind of error.
            image, metadata = _load_without_metadata(file, detail, first_frame, load, error)
        turn = _TURNS.get(_orientation(metadata)) if upright else None
    return image if turn is None else image.transpose(turn)


def read_shape(file: BinaryIO) -> tuple[int, int] | None:
    """Returns the upright height and width from a file's header, or None if Pillow finds none."""
    return read_header(file)[0]


def read_header(file: BinaryIO) -> tuple[tuple[int, int] | None, bool]:
    """Returns `read_shape`, and whether the image is gray with more than 8 bits."""
    try:
        _check_file_size(file)
        with without_pillow_warnings(), Image.open(file, formats=_FORMATS) as image:
            sideways = _orientation(_metadata(image)) >= 5
            return image.size if sideways else image.size[::-1], is_deep(image)
    except Exception:
        return None, False


def is_scaled_by_tags(file: BinaryIO) -> bool:
    """Returns whether this is a TIFF whose tags give unusual values for black and white."""
    file.seek(0)
    if file.read(4) not in TIFF_SIGNATURES:
        return False
    try:
        with without_pillow_warnings(), Image.open(file, formats=["TIFF"]) as image:
            return is_deep(image) and _black_and_white(image) != (0, _usual_white(image))
    except Exception:
        return False


def to_picture(pixels: np.ndarray) -> Picture:
    height, width, channels = pixels.shape
    if pixels.dtype != np.uint8 or channels not in _MODES:
        return ArrayImage(pixels)
    return Image.frombytes(_MODES[channels], (width, height), pixels.tobytes())


def to_array(image: Picture) -> np.ndarray:
    if isinstance(image, ArrayImage):
        return image.pixels if image.repeats == 1 else image.pixels.repeat(image.repeats, axis=2)
    return np.asarray(image).reshape(image.height, image.width, -1)


def _check_file_size(file: BinaryIO) -> None:
    size = file.seek(0, os.SEEK_END)
    if size > MAX_FILE_BYTES:
        raise UnreadableImageError(f"over the limit of {MAX_FILE_BYTES >> 30} GiB for a file")
    if size > MAX_METADATA_BYTES and has_more_metadata_than(file, MAX_METADATA_BYTES):
        raise UnreadableImageError(f"over the limit of {MAX_METADATA_BYTES >> 20} MiB of metadata")


@contextlib.contextmanager
def without_pillow_warnings() -> Iterator[None]:
    """Hides Pillow's warnings about metadata. `warnings.catch_warnings` is not safe on threads."""
    filters: Any = warnings.filters
    filters.insert(0, _IGNORE_PILLOW)
    try:
        yield
    finally:
        with contextlib.suppress(ValueError):
            filters.remove(_IGNORE_PILLOW)


def _load(
    file: BinaryIO, detail: int | None, first_frame: bool, load: _Load
) -> tuple[Image.Image, Mapping[Any, Any]]:
    """Returns the loaded image, and the metadata that may hold an orientation."""
    try:
        opened = Image.open(file, formats=_FORMATS)
    except Image.DecompressionBombError:
        raise UnreadableImageError(TOO_LARGE) from None
    with opened as image:
        if image.width * image.height > MAX_PIXELS:
            raise UnreadableImageError(TOO_LARGE)
        if not first_frame and _has_several_frames(image):
            raise UnreadableImageError(SEVERAL_FRAMES)
        if detail is not None:
            image.draft(None, (detail, detail))
        return load(image), _metadata(image)


def _load_without_metadata(
    file: BinaryIO, detail: int | None, first_frame: bool, load: _Load, error: Exception
) -> tuple[Image.Image, Mapping[Any, Any]]:
    """Tries again after `error`, because the fault may be in metadata that we do not need."""
    try:
        if stripped := without_metadata(file):
            content, metadata = stripped
            return _load(io.BytesIO(content), detail, first_frame, load)[0], metadata
    except UnreadableImageError:
        raise
    except Exception:
        pass  # The first error describes the user's own file, so that is the one to report.
    if isinstance(error, UnidentifiedImageError):
        raise UnreadableImageError(_why_unidentified(file)) from None
    raise UnreadableImageError(shortened(error) or type(error).__name__) from None


def _why_unidentified(file: BinaryIO) -> str:
    kind = file_kind(file)
    if kind == "a TIFF image" and (samples := tiff_samples(file)):
        return f"a TIFF with {samples}, which Pillow cannot read; convert it to 8-bit PNG"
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


def _metadata(image: Image.Image) -> Mapping[Any, Any]:
    return {} if image.format == "TIFF" else image.info  # Pillow turns a TIFF upright itself.


def _orientation(metadata: Mapping[Any, Any]) -> int:
    """Returns the EXIF orientation, 1 to 8. If the EXIF block is faulty, XMP is used alone."""
    for keys in (_EXIF_KEYS + _XMP_KEYS, _XMP_KEYS):
        if blocks := {key: metadata[key] for key in keys if key in metadata}:
            holder = Image.Image()
            holder.info.update(blocks.items())
            with contextlib.suppress(Exception):
                orientation = holder.getexif().get(ExifTags.Base.Orientation, 1)
                return int(orientation) if orientation in _TURNS else 1
    return 1


def load_rgb(image: Image.Image) -> Image.Image:
    image.load()
    if is_deep(image):
        image = _to_eight_bits(image)
    elif _tagged_bits(image):
        raise UnreadableImageError(
            f"a color TIFF that uses {_tagged_bits(image)} of its 16 bits, which Pillow would "
            "read as nearly black; convert it to 8-bit PNG"
        )
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def is_deep(image: Image.Image) -> bool:
    return image.mode[0] in "IF"


def _usual_white(image: Image.Image) -> int:
    return 1 if image.mode == "F" else 65535


def _tagged_bits(image: Image.Image) -> int | None:
    is_tiff = isinstance(image, TiffImagePlugin.TiffImageFile) and image.mode != "F"
    return tagged_bits(getattr(image, "tag_v2", {})) if is_tiff else None


def tagged_bits(tags: Mapping[int, Any]) -> int | None:
    """Returns the bit depth of a TIFF whose tags say that it is between 9 and 15."""
    stored = np.ravel(tags.get(TiffImagePlugin.BITSPERSAMPLE, 1))[0]
    # Some programs write the brightest pixel here. Only a value such as 4095 states a bit depth.
    largest = np.ravel(tags.get(ExifTags.Base.MaxSampleValue, 0))[0]
    for bits in range(9, 16):
        if stored == bits or (stored == 16 and largest == 2**bits - 1):
            return bits
    return None


def _black_and_white(image: Image.Image) -> tuple[int, int]:
    bits = _tagged_bits(image)
    top = 2**bits - 1 if bits else _usual_white(image)
    tags = getattr(image, "tag_v2", {})
    white_is_zero = tags.get(TiffImagePlugin.PHOTOMETRIC_INTERPRETATION) == 0
    return (top, 0) if white_is_zero else (0, top)


def _to_eight_bits(image: Image.Image) -> Image.Image:
    """Scales a deep gray image. Pillow's own conversion would clip it."""
    values, (black, white) = np.asarray(image), _black_and_white(image)
    top = max(black, white)
    margin = ROUNDING if image.mode == "F" else 0
    if not (values.min() >= -margin and values.max() <= top + margin):
        raise UnreadableImageError(
            f"{values.dtype} values from {values.min():g} to {values.max():g}, outside 0..{top}"
        )
    levels = np.rint(values * np.float32(255 / top)).astype(np.uint8)
    return Image.fromarray(255 - levels if black else levels)
