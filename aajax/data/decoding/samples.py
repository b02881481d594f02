"""Reading every bit and every band of an image file, where `pixels.decode` gives 8-bit RGB."""

import sys
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from PIL import ExifTags, Image

from aajax.data.decoding.formats import file_kind, is_deep_color_png, is_rgba_png, tiff_tags
from aajax.data.decoding.pixels import (
    MAX_FILE_BYTES,
    MAX_PIXELS,
    SEVERAL_FRAMES,
    TOO_LARGE,
    ArrayImage,
    Picture,
    UnreadableImageError,
    decode,
    is_deep,
    load_rgb,
    read_shape,
    tagged_bits,
    to_array,
    to_picture,
    without_pillow_warnings,
)
from aajax.data.decoding.scale import (
    EIGHT_BITS,
    Extent,
    PixelScale,
    has_texture,
    looks_like_a_band,
    rounded,
    white_of,
)
from aajax.data.names import counted, shortened
from aajax.errors import InputError

_Tag = ExifTags.Base
_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB = 0, 1, 2
_PREMULTIPLIED_ALPHA, _ALPHA = 1, 2


class Samples(NamedTuple):
    """The values that a file stores.

    Attributes:
        values: HWC, without alpha.
        white: the top of the range that the file states, if it states one.
        opacity: of each pixel, from 0 to 1, if some are not opaque.
    """

    values: np.ndarray
    extent: Extent
    white: int | None = None
    opacity: np.ndarray | None = None

    @property
    def channels(self) -> int:
        """Those of its picture, in which gray is RGB."""
        return 3 if self.values.shape[2] == 1 else self.values.shape[2]

    @property
    def usual_white(self) -> int:
        return self.white or white_of(self.values.dtype)

    def has_only_8_bit_levels(self) -> bool:
        white = self.usual_white
        if not self.extent.fits(white) or (white > 1 and self.extent.low < 0):
            return False
        if white == 65535 and not (self.values % 256).any():
            return True
        levels = self.values * np.float32(255 / white)
        # Levels may have passed through 12 bits on their way to 16, as in a PGM file.
        error = max(0.501 * 255 / white if white > 1 else 0, 0.033 * self.extent.high / white)
        return bool((np.abs(levels - np.rint(levels)) <= error).all())

    def picture(self, scale: PixelScale) -> Picture:
        """Raises an `UnreadableImageError` if `scale` is for 8-bit data and the values are not."""
        if scale == EIGHT_BITS and not self.extent.fits(self.usual_white):
            raise UnreadableImageError(f"{self.extent.describe()}, outside 0..{self.usual_white}")
        if scale == EIGHT_BITS and (self.usual_white, self.values.shape[2]) == (65535, 3):
            pixels = (self.values >> 8).astype(np.uint8)  # as Pillow reads it
        else:
            pixels = scale.apply(self.values, self.white)
        if self.opacity is not None:
            background = white_of(scale.dtype) * (1 - self.opacity)
            pixels = rounded(pixels * self.opacity + background, scale.dtype)
        if pixels.shape[2] > 1:
            return to_picture(pixels)
        if pixels.dtype == np.uint8:
            return Image.fromarray(pixels[..., 0]).convert("RGB")
        return ArrayImage(pixels, repeats=3)


def read_samples(
    file: BinaryIO, bands: int | None = None, detail: int | None = None
) -> Image.Image | Samples:
    """Returns an ordinary image as `decode` does, and the stored values of any other.

    Args:
        file: the encoded image.
        bands: how many channels the image has that are not alpha. By default the file tells. With
            3, gray is accepted too, and so is RGB with further channels, which are left out.
        detail: as for `decode`.

    Raises:
        UnreadableImageError: as for `decode`, and if the image has another number of bands.
    """
    bands = 3 if bands == 1 else bands
    tiff = _Tiff.of(file)
    if tiff and tiff.is_beyond_pillow(bands):
        values, has_alpha = _read_tiff(file), tiff.has_alpha
    elif (tiff and tiff.is_deep_color) or is_deep_color_png(file):
        values = _read_16_bit_color(file)
        has_alpha = values.shape[2] != 3
    else:
        image = decode(file, detail, load=partial(_load, keeps_alpha=bands in (2, 4)))
        if image.mode == "RGB" and bands in (None, 3):
            return image
        values, has_alpha = to_array(image), image.mode in ("LA", "RGBA")

    values, opacity = values.astype(values.dtype.newbyteorder("="), copy=False), None
    if has_alpha and values.shape[2] != bands:
        values, opacity = values[..., :-1], _opacity(values[..., -1:])
    if bands == 3 and tiff and tiff.photometric == _RGB:
        values = values[..., :3]
    if bands and values.shape[2] not in ((1, 3) if bands == 3 else (bands,)):
        raise UnreadableImageError(f"it has {counted(values.shape[2], 'band')}, not {bands}")
    white = 255 if values.dtype == np.uint8 else tiff.white if tiff else None
    if tiff and tiff.photometric == _WHITE_IS_ZERO and values.dtype.kind in "uf":
        values = (white or white_of(values.dtype)) - values
    try:
        extent = Extent.of(values)
    except InputError as error:
        raise UnreadableImageError(f"it contains {error}") from None
    if white and not extent.fits(white):
        raise UnreadableImageError(f"{extent.describe()}, outside 0..{white}")
    return Samples(values, extent, white, opacity)


def as_picture(found: Image.Image | Samples, scale: PixelScale) -> Picture:
    """Puts what `read_samples` returned on a dataset's scale."""
    if isinstance(found, Samples):
        return found.picture(scale)
    return found if scale.dtype == "uint8" else ArrayImage(scale.apply(to_array(found)))


def may_have_samples(file: BinaryIO) -> bool:
    """Returns whether a header shows colors or bands that `pixels.read_shape` cannot see."""
    tiff = _Tiff.of(file)
    return tiff.is_deep_color or tiff.is_beyond_pillow(None) if tiff else is_deep_color_png(file)


def has_band_as_alpha(file: BinaryIO) -> bool:
    """Returns whether the file has four channels, and the last does not look like alpha."""
    if not (is_png := is_rgba_png(file)) and file_kind(file) != "a TIFF image":
        return False
    try:
        found = read_samples(file, bands=4)
    except UnreadableImageError:
        return False
    if not isinstance(found, Samples) or not looks_like_a_band(last := found.values[..., 3]):
        return False
    return not is_png or has_texture(last)  # A PNG is seldom used for bands.


def lacks_fourth_channel(file: BinaryIO) -> bool:
    """Returns whether the header is that of an image, and not of a TIFF or PNG of four channels."""
    if tiff := _Tiff.of(file):
        return tiff.channels != 4
    return not is_rgba_png(file) and read_shape(file) is not None


class _Tiff(NamedTuple):
    """What a TIFF's tags say about its samples."""

    photometric: int
    channels: int
    bits: int
    is_unsigned: bool
    is_planar: bool
    has_alpha: bool
    white: int | None

    @classmethod
    def of(cls, file: BinaryIO) -> "_Tiff | None":
        """Returns None for other files, and for those in a palette, CMYK and so on."""
        try:
            with without_pillow_warnings():
                return cls._from_tags(tiff_tags(file))
        except Exception:  # Damaged tags can raise almost any kind of error. Pillow reports them.
            return None

    @classmethod
    def _from_tags(cls, tags: Mapping[int, Any] | None) -> "_Tiff | None":
        if not tags:
            return None

        def last(tag: int, default: int) -> int:
            return int(np.ravel(tags.get(tag, default))[-1])

        photometric = last(_Tag.PhotometricInterpretation, _BLACK_IS_ZERO)
        if photometric not in (_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB):
            return None
        channels, is_unsigned = last(_Tag.SamplesPerPixel, 1), last(_Tag.SampleFormat, 1) == 1
        extra = last(_Tag.ExtraSamples, _ALPHA if (photometric, channels) == (_RGB, 4) else 0)
        bits = tagged_bits(tags) if is_unsigned else None
        return cls(
            photometric,
            channels,
            last(_Tag.BitsPerSample, 1),
            is_unsigned,
            is_planar=last(_Tag.PlanarConfiguration, 1) == 2,
            has_alpha=extra in (_PREMULTIPLIED_ALPHA, _ALPHA),
            white=2**bits - 1 if bits else None,
        )

    @property
    def is_deep_color(self) -> bool:
        return self.photometric == _RGB and self.bits == 16

    def is_beyond_pillow(self, bands: int | None) -> bool:
        """Whether Pillow would refuse the samples, garble them, or leave out a band."""
        if self.channels == 1:
            return self.bits == 64 or (self.bits <= 16 and not self.is_unsigned)
        is_rgb = self.photometric == _RGB
        has_more_bands = self.channels - self.has_alpha > (3 if is_rgb else 1)
        if has_more_bands and not (is_rgb and bands == 3 and self.channels == 4):
            return True
        is_16_bit_rgb = self.is_deep_color and not self.is_planar
        return not (self.is_unsigned and (self.bits <= 8 or is_16_bit_rgb))


def _load(image: Image.Image, keeps_alpha: bool) -> Image.Image:
    if is_deep(image) or (keeps_alpha and image.mode in ("LA", "RGBA")):
        image.load()
        return image
    return load_rgb(image)


def _opacity(alpha: np.ndarray) -> np.ndarray | None:
    """A camera of 12 bits may write 4095 for opaque."""
    top = float(alpha.max())
    opaque = top if top in (255, 1023, 4095, 16383) else white_of(alpha.dtype)
    return None if alpha.min() >= opaque else np.clip(alpha / np.float32(opaque), 0, 1)


def _read_16_bit_color(file: BinaryIO) -> np.ndarray:
    """Pillow keeps the high byte of each sample. With the other byte order, it keeps the low."""
    raw_modes = []

    def load(image: Any, change: Callable[[str], str]) -> Image.Image:
        tiles = []
        for tile in image.tile:
            is_text = isinstance(tile.args, str)
            raw_modes.append(raw_mode := tile.args if is_text else tile.args[0])
            new = change(raw_mode)
            tiles.append(tile._replace(args=new if is_text else (new, *tile.args[1:])))
        image.tile = tiles
        image.load()
        return image

    def other_order(raw_mode: str) -> str:
        if raw_mode == "LA;16B":  # It has no such twin, but its four bytes fit in RGBA.
            return "RGBA"
        is_big = raw_mode[-1] == "B" or (raw_mode[-1] == "N" and sys.byteorder == "big")
        return raw_mode[:-1].upper() + ("L" if is_big else "B")

    # In capitals, a raw mode does not divide by premultiplied alpha.
    high = to_array(decode(file, load=partial(load, change=str.upper)))
    low = to_array(decode(file, load=partial(load, change=other_order)))
    if raw_modes[0] == "LA;16B":
        return low.view(">u2")
    return high.astype(np.uint16) << 8 | low


def _read_tiff(file: BinaryIO) -> np.ndarray:
    """Returns the upright HWC values of a TIFF that Pillow cannot read in full."""
    import tifffile

    file.seek(0)
    try:
        with tifffile.TiffFile(file, name="image.tif") as tiff:
            page = tiff.pages.first
            if page.imagewidth * page.imagelength > MAX_PIXELS:
                raise UnreadableImageError(TOO_LARGE)
            if page.nbytes > MAX_FILE_BYTES:
                raise UnreadableImageError(f"over the limit of {MAX_FILE_BYTES >> 30} GiB decoded")
            if page.imagedepth > 1 or any(each.shape == page.shape for each in tiff.pages[1:2]):
                raise UnreadableImageError(SEVERAL_FRAMES)
            planes = page.asarray(maxworkers=1).reshape(page.shaped)[:, 0]
            orientation = int(page.tags.valueof(_Tag.Orientation, 1))
    except UnreadableImageError:
        raise
    except Exception as error:  # tifffile reports damage as many kinds of error
        if "imagecodecs" in str(error):
            raise UnreadableImageError(
                "a TIFF with such samples and this compression needs pip install imagecodecs"
            ) from None
        raise UnreadableImageError(shortened(error) or type(error).__name__) from None
    if planes.dtype.kind not in "iuf" or not planes.size:
        raise UnreadableImageError(f"a TIFF of {planes.size:,} {planes.dtype} values")
    values = np.concatenate(list(planes), axis=-1)
    values = values.swapaxes(0, 1) if orientation in (5, 6, 7, 8) else values
    values = values[::-1] if orientation in (3, 4, 7, 8) else values
    return values[:, ::-1] if orientation in (2, 3, 6, 7) else values
