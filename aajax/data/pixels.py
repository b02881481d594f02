"""One image between its three forms: an encoded file, a Pillow image and a uint8 HWC array."""

from typing import BinaryIO

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

MAX_PIXELS = 89_000_000  # just under the size at which Pillow starts to warn

# Pillow's other readers include one that starts Ghostscript.
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "AVIF", "JPEG2000")
# Four channels travel as CMYK because Pillow would premultiply RGBA when it resizes.
_MODES = {1: "L", 3: "RGB", 4: "CMYK"}


class UnreadableImageError(Exception):
    """Says what is wrong with an image. The caller knows what to call it."""


def decode(file: BinaryIO, detail: int | None = None, *, upright: bool = True) -> Image.Image:
    """An 8-bit RGB image, turned as its EXIF tag says if `upright`.

    With `detail`, a JPEG may be decoded at a half, a quarter or an eighth of its size, which is
    several times faster, as long as both sides keep that many pixels.
    """
    too_large = UnreadableImageError(f"over the limit of {MAX_PIXELS:,} pixels")
    try:
        with Image.open(file, formats=_FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise too_large
            if detail is not None:
                image.draft(None, (detail, detail))
            image.load()
            if upright:
                ImageOps.exif_transpose(image, in_place=True)
            return _to_rgb(image)
    except Image.DecompressionBombError:
        raise too_large from None
    except UnidentifiedImageError:
        raise UnreadableImageError(f"not one of {', '.join(_FORMATS)}") from None
    except Exception as error:  # damage surfaces from Pillow as almost any kind of error
        raise UnreadableImageError(str(error)) from None


def to_pillow(pixels: np.ndarray) -> Image.Image:
    height, width, channels = pixels.shape
    return Image.frombytes(_MODES[channels], (width, height), pixels.tobytes())


def to_array(image: Image.Image) -> np.ndarray:
    return np.asarray(image).reshape(image.height, image.width, -1)


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode[0] in "IF":
        image = _to_eight_bits(image)
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def _to_eight_bits(image: Image.Image) -> Image.Image:
    """Scales deep grey images, which Pillow's own conversion would clip."""
    values, white = np.asarray(image), 1 if image.mode == "F" else 65535
    if not (values.min() >= 0 and values.max() <= white):
        raise UnreadableImageError(
            f"{values.dtype} values from {values.min():g} to {values.max():g}, outside 0..{white}"
        )
    return Image.fromarray(np.rint(values * np.float32(255 / white)).astype(np.uint8))
