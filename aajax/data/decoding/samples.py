"""Reading an image file: every bit and band that it stores, and from those its pixels."""

import contextlib
from functools import partial
from typing import Any, BinaryIO, NamedTuple

import imagecodecs
import numpy as np
from PIL import Image

from aajax.data.decoding.formats import color_white, without_metadata
from aajax.data.decoding.markers import is_missing
from aajax.data.decoding.measurement import (
    ANY_8_BIT_IMAGE,
    DEEP_COLORS,
    WIDE_TIFFS,
    Measurement,
    white_of,
)
from aajax.data.decoding.picture import ArrayImage, Picture, to_array, to_picture
from aajax.data.decoding.pixels import (
    TURNS,
    UnreadableImageError,
    check_file_size,
    orientation_of,
    read_with_pillow,
    upright,
)
from aajax.data.decoding.scale import EIGHT_BITS, PixelScale, rounded
from aajax.data.decoding.tiff import GDAL_NODATA, needs_tifffile, parse_no_data, read_tiff
from aajax.data.names import counted, shortened
from aajax.errors import InputError

_ALPHA_TOLERANCE = 0.1  # A pixel this close to opaque counts as opaque.


class Samples(NamedTuple):
    """What a file stores.

    Attributes:
        rgb: the image as Pillow reads it in 8 bits, on white. An ordinary image needs no more.
        values: HWC without alpha, if the image has more bits or other bands than `rgb` can hold.
        white: the top of their range, if the file states one.
        alpha: HW1, if the file has such a channel.
        no_data: the value that marks missing pixels, if a tag names one.
        traits: as in `Measurement`, those that the file's format has.
        misread: as in `TiffValues`.
    """

    rgb: Image.Image | None = None
    values: np.ndarray | None = None
    white: int | None = None
    alpha: np.ndarray | None = None
    no_data: float | None = None
    traits: tuple[str, ...] = ()
    misread: np.ndarray | None = None

    @property
    def channels(self) -> int:
        """Those of its picture, in which gray is RGB."""
        return 3 if self.values is None or self.values.shape[2] == 1 else self.values.shape[2]

    def measure(self) -> Measurement:
        """Raises an `UnreadableImageError` for values outside the range that the file states."""
        if self.values is None or self.values.dtype == np.uint8:
            return ANY_8_BIT_IMAGE
        found = Measurement.of(self.values, self.no_data)
        found = found._replace(traits=found.traits + self.traits)
        if self.white and not found.fits(self.white):
            raise UnreadableImageError(f"{found.describe()}, outside 0..{self.white}")
        found = found._replace(white=self.white or found.white, is_fixed=bool(self.white))
        return found._replace(has_8_bit_levels=_has_8_bit_levels(self.values, found))

    def unclear_alpha(self) -> float:
        """Returns the share of an RGBA image's pixels that are neither transparent nor opaque."""
        is_rgb = self.values is None or self.values.shape[2] == 3
        if self.alpha is None or not is_rgb:
            return 0
        opacity = _opacity(self.alpha)
        return float(np.mean((opacity != 0) & (np.abs(opacity - 1) > _ALPHA_TOLERANCE)))

    def picture(self, scale: PixelScale) -> Picture:
        if self.rgb and (scale == EIGHT_BITS or (self.values is None and scale.dtype == "uint8")):
            return self.rgb
        if self.values is None:
            return ArrayImage(scale.convert(np.asarray(self.rgb)))
        is_16_bit_rgb = self.values.shape[2] == 3 and white_of(self.values.dtype) == 65535
        if scale == EIGHT_BITS and is_16_bit_rgb and not (self.white or (self.values >> 16).any()):
            pixels = (self.values >> 8).astype(np.uint8)  # as Pillow reads it
        elif self.misread is not None and scale.is_of_misread_tiffs:
            pixels = scale.convert(self.misread)
        else:
            pixels = scale.convert(self.values, self.white, self.no_data)
        if self.alpha is not None and (opacity := _opacity(self.alpha).clip(0, 1)).min() < 1:
            pixels = rounded(pixels * opacity + white_of(scale.dtype) * (1 - opacity), scale.dtype)
        if pixels.shape[2] > 1:
            return to_picture(pixels)
        if pixels.dtype == np.uint8:
            return Image.fromarray(pixels[..., 0]).convert("RGB")
        return ArrayImage(pixels, repeats=3)


def read_samples(
    file: BinaryIO, bands: int | None = None, detail: int | None = None, *, as_stored: bool = False
) -> Samples:
    """Decodes an image file, and turns it upright.

    Args:
        file: the encoded image. It must support `seek`.
        bands: how many channels the image has that are not alpha. By default its tags tell. With
            1 or 3, it may be gray or RGB, and channels after the RGB ones are left out.
        detail: if given, a JPEG may be decoded at a half, a quarter or an eighth of its size, as
            long as both sides keep this many pixels. That is several times faster.
        as_stored: read as TensorFlow does: take an animation's first frame, and do not turn it.

    Raises:
        UnreadableImageError: if the file is damaged, too large or of an unsupported kind, or has
            another number of bands.
    """
    bands = 3 if bands == 1 else bands
    check_file_size(file)
    if needs_tifffile(file, bands):
        values, white, is_rgb, has_alpha, no_data, misread = read_tiff(file)
        traits = () if misread is None else (WIDE_TIFFS,)
        samples = _split(values, has_alpha, bands)
        samples = samples._replace(white=white, no_data=no_data, traits=traits, misread=misread)
        if is_rgb and bands == 3 and samples.values is not None:
            samples = samples._replace(values=samples.values[..., :3])
        return _with_bands(samples, bands)
    load = partial(_load, file, bands, detail)
    samples, orientation = read_with_pillow(file, load, first_frame=as_stored)
    return _with_bands(samples if as_stored else _upright(samples, orientation), bands)


def samples_of_image(image: Image.Image, bands: int) -> Samples:
    """Returns what `read_samples` does for the file that Pillow opened as `image`."""
    # Until the image is loaded, its file is open and has the values that Pillow would lose.
    file = getattr(image, "fp", None) if getattr(image, "tile", None) else None
    is_lossy = file and (image.format == "TIFF" or color_white(file, image) > 255)
    if file and is_lossy and not image.tell():
        with contextlib.suppress(UnreadableImageError):  # It may be the first of several pages.
            return read_samples(file, bands)
    bands = 3 if bands == 1 else bands
    try:
        samples = _from_pillow(image, bands)
    except (OSError, ValueError, AssertionError) as error:  # The last is for a closed file.
        raise UnreadableImageError(shortened(error) or "its file is closed") from None
    return _with_bands(_upright(samples, orientation_of(image)), bands)


def decode(file: BinaryIO, detail: int | None = None, *, as_stored: bool = False) -> Image.Image:
    """Decodes an image file to 8-bit RGB. The arguments are those of `read_samples`."""
    image = read_samples(file, 3, detail, as_stored=as_stored).picture(EIGHT_BITS)
    assert isinstance(image, Image.Image)
    return image


def require_clear_alpha(unclear_share: float) -> None:
    """Asks for `bands` if the mean of `Samples.unclear_alpha` over a set of files is high.

    Many programs tag any fourth channel as alpha, and reading a band so would fade the images.
    """
    if unclear_share > 0.5:
        raise InputError(
            "The files call their fourth channel alpha, but most of their pixels are neither "
            "transparent nor opaque. Pass `bands=4` if it is a band, such as near infrared, or "
            "`bands=3` if it is alpha."
        )


def _load(file: BinaryIO, bands: int | None, detail: int | None, image: Any) -> Samples:
    """Pillow has no mode for colors of more than 8 bits, so those are decoded a second time."""
    if detail is not None:
        image.draft(None, (detail, detail))
    white, tiles = color_white(file, image), image.tile  # Loading clears the tiles.
    samples = _from_pillow(image, bands)
    if white <= 255:
        return samples
    if image.format == "PNG":  # libpng would print warnings about faulty metadata.
        values = imagecodecs.png_decode(without_metadata(file)[0])
        values = values[..., :3] if image.mode == "RGB" else values
        return _split(values, values.shape[2] != 3, bands)
    file.seek(tiles[0].offset)
    if image.format != "PPM":
        read = imagecodecs.avif_decode if image.format == "AVIF" else imagecodecs.jpeg2k_decode
        values = read(file.read())
    elif tiles[0].codec_name == "ppm_plain":
        values = np.array(file.read().split(), np.uint16)
    else:
        values = np.frombuffer(file.read(6 * image.width * image.height), ">u2")
    values = values.reshape(image.height, image.width, -1)
    is_stated = white < 65535 and values.dtype.kind == "u"
    deep = _split(values, values.shape[2] in (2, 4), bands)
    return deep._replace(rgb=samples.rgb, white=white if is_stated else None, traits=(DEEP_COLORS,))


def _from_pillow(image: Image.Image, bands: int | None) -> Samples:
    image.load()
    has_alpha = image.mode in ("LA", "RGBA")
    if image.mode[0] in "IF" or (has_alpha and bands in (2, 4)):
        no_data = parse_no_data(getattr(image, "tag_v2", {}).get(GDAL_NODATA))
        return _split(to_array(image), has_alpha, bands)._replace(no_data=no_data)
    alpha = to_array(image.getchannel("A")) if image.mode == "RGBA" and not bands else None
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return Samples(image if image.mode == "RGB" else image.convert("RGB"), alpha=alpha)


def _split(values: np.ndarray, has_alpha: bool, bands: int | None) -> Samples:
    """Takes alpha off the values, unless `bands` counts it as a band."""
    values = values.astype(values.dtype.newbyteorder("="), copy=False)
    if has_alpha and values.shape[2] != bands:
        return Samples(values=values[..., :-1], alpha=values[..., -1:])
    return Samples(values=values)


def _opacity(alpha: np.ndarray) -> np.ndarray:
    """Returns alpha with 1 for opaque. A camera of 12 bits may write 4095 for that."""
    alpha = np.where(is_missing(alpha), white_of(alpha.dtype), alpha)
    top = float(alpha.max())
    return alpha / np.float32(top if top in (255, 1023, 4095, 16383) else white_of(alpha.dtype))


def _with_bands(samples: Samples, bands: int | None) -> Samples:
    found = 3 if samples.values is None else samples.values.shape[2]
    if bands and bands != samples.channels:
        raise UnreadableImageError(f"it has {counted(found, 'band')}, not {bands}")
    return samples


def _upright(samples: Samples, orientation: int) -> Samples:
    if orientation == 1:
        return samples
    rgb, values, _, alpha, *_ = samples
    values, alpha = (
        each if each is None else upright(each, orientation) for each in (values, alpha)
    )
    return samples._replace(
        rgb=rgb and rgb.transpose(TURNS[orientation]), values=values, alpha=alpha
    )


def _has_8_bit_levels(values: np.ndarray, found: Measurement) -> bool:
    """Returns whether every value is one of 256 evenly spaced levels. Stored hashes rely on it."""
    white = found.white
    if found.has_missing or not found.fits(white) or (white > 1 and found.low < 0):
        return False
    if white == 65535 and not (values % 256).any():
        return True
    levels = values * np.float32(255 / white)
    # Levels may have passed through 12 bits on their way to 16, as in a PGM file.
    error = max(0.501 * 255 / white if white > 1 else 0, 0.033 * found.high / white)
    return bool((np.abs(levels - np.rint(levels)) <= error).all())
