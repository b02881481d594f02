"""Decoding single files."""

import io
import struct
import warnings
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps, PngImagePlugin

from aajax.data.decoding.pixels import MAX_FILE_BYTES, read_shape
from aajax.data.decoding.samples import decode
from aajax.data.load import load_dataset
from aajax.errors import InputError
from tests.data.images import JPEG, NOISE, PNG, encode, png_chunk, tiff, twelve_bit_tiff, write

pytestmark = pytest.mark.filterwarnings("error")

RAMP = np.arange(256).reshape(16, 16)
RAMP_OF_12_BITS = np.rint(RAMP * 4095 / 255).astype("<u2")
XMP = b'<x:xmpmeta><rdf:Description tiff:Orientation="6"/></x:xmpmeta>'


@pytest.fixture
def read(tmp_path):
    def write_and_read(content, name="x.png"):
        write(tmp_path, f"test/only/{name}", content=content)
        pixels = load_dataset(tmp_path).test.image(0)
        (tmp_path / "test/only" / name).unlink()
        return pixels

    return write_and_read


def exif_block(*entries):
    """Each entry is a tag, a type, a count, and a value or an offset."""
    table = b"".join(struct.pack("<HHII", *entry) for entry in entries)
    return b"II*\0\x08\0\0\0" + struct.pack("<H", len(entries)) + table + bytes(4)


def jpeg_with(*segments):
    encoded = (bytes([0xFF, kind]) + (len(data) + 2).to_bytes(2) + data for kind, data in segments)
    return JPEG[:2] + b"".join(encoded) + JPEG[2:]


def png_with(*chunks):
    return PNG[:33] + b"".join(chunks) + PNG[33:]


TURNED = (0x0112, 3, 1, 6)
LARGE_PROFILE = png_chunk(b"iCCP", b"profile\0\0" + zlib.compress(bytes(1_500_000)))


def test_cmyk_is_converted(read):
    red = read(encode(Image.new("CMYK", (8, 8), (0, 255, 255, 0)), "JPEG"), "x.jpg")
    np.testing.assert_array_equal(red, np.tile([255, 0, 0], (8, 8, 1)))


def test_files_are_decoded_by_content(read):
    np.testing.assert_array_equal(read(PNG, "x.JPEG"), NOISE)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "WEBP"])
def test_exif_rotation(read, kind):
    image, exif = Image.new("L", (16, 8)), Image.Exif()
    image.paste(255, (0, 0, 8, 8))
    exif[0x0112] = 6
    content = encode(image, kind, exif=exif, lossless=True)
    pixels = read(content)
    assert pixels.shape == (*read_shape(io.BytesIO(content)), 3) == (16, 8, 3)
    assert (pixels[:8] == 255).all()
    assert (pixels[8:] == 0).all()


@pytest.mark.parametrize("orientation", range(10))
def test_every_orientation_agrees_with_pillow(orientation):
    content = jpeg_with((0xE1, b"Exif\0\0" + exif_block((0x0112, 3, 1, orientation))))
    expected = ImageOps.exif_transpose(Image.open(io.BytesIO(content)))
    np.testing.assert_array_equal(decode(io.BytesIO(content)), expected)


FAULTY_JPEG_SEGMENTS = {
    "exif of zeros": (0xE1, b"Exif\0\0" + bytes(16)),
    "exif cut short": (0xE1, b"Exif\0\0II*\0\x08"),
    "exif past its end": (0xE1, b"Exif\0\0" + exif_block((0x010F, 2, 400, 9999))),
    "color profile": (0xE2, b"ICC_PROFILE\0"),
    "picture index": (0xE2, b"MPF\0" + bytes(9)),
    "jfif": (0xE0, b"JFIF\0"),
    "adobe": (0xEE, b"Adobe"),
    "photoshop": (0xED, b"Photoshop 3.0\x008BIM\x03\xed"),
}
FAULTY_PNG_CHUNKS = {
    "large color profile": LARGE_PROFILE,
    "large text": png_chunk(b"zTXt", b"key\0\0" + zlib.compress(bytes(3_000_000))),
    "wrong checksum": png_chunk(b"tEXt", b"key\0value")[:-1] + b"?",
    "short resolution": png_chunk(b"pHYs", b"\0"),
    "exif of zeros": png_chunk(b"eXIf", bytes(16)),
    "exif as bad text": png_chunk(b"tEXt", b"Raw profile type exif\0\n\n\nnot hex"),
}


@pytest.mark.parametrize("fault", FAULTY_JPEG_SEGMENTS)
def test_faulty_jpeg_metadata_never_costs_the_image(read, fault):
    pixels = read(jpeg_with(FAULTY_JPEG_SEGMENTS[fault]))
    np.testing.assert_array_equal(pixels, Image.open(io.BytesIO(JPEG)))


@pytest.mark.parametrize("fault", FAULTY_PNG_CHUNKS)
def test_faulty_png_metadata_never_costs_the_image(read, fault):
    chunk = FAULTY_PNG_CHUNKS[fault]
    np.testing.assert_array_equal(read(png_with(chunk)), NOISE)
    np.testing.assert_array_equal(read(PNG[:-12] + chunk + PNG[-12:]), NOISE)


@pytest.mark.parametrize(
    ("content", "plain"),
    [
        (jpeg_with((0xE1, b"Exif\0\0" + exif_block(TURNED, (0x011A, 2, 4, 0x636261)))), JPEG),
        (jpeg_with((0xE1, b"Exif\0\0" + exif_block(TURNED, (0x8769, 4, 1, 9999)))), JPEG),
        (jpeg_with((0xE1, b"Exif\0\0" + exif_block(TURNED)), (0xEE, b"Adobe")), JPEG),
        (
            jpeg_with(
                (0xE1, b"Exif\0\0" + bytes(16)), (0xE1, b"http://ns.adobe.com/xap/1.0/\0" + XMP)
            ),
            JPEG,
        ),
        (png_with(LARGE_PROFILE, png_chunk(b"eXIf", exif_block(TURNED))), PNG),
        (png_with(LARGE_PROFILE, png_chunk(b"iTXt", b"XML:com.adobe.xmp" + bytes(5) + XMP)), PNG),
    ],
    ids=["wrong type", "bad pointer", "bad segment", "xmp", "png exif", "png xmp"],
)
def test_a_legible_orientation_counts_beside_faulty_metadata(read, content, plain):
    np.testing.assert_array_equal(read(content), np.rot90(Image.open(io.BytesIO(plain)), -1))


def test_decoding_leaves_pillow_and_warnings_as_they_were():
    before = list(warnings.filters), PngImagePlugin.MAX_TEXT_CHUNK
    decode(io.BytesIO(png_with(LARGE_PROFILE)))
    assert (warnings.filters, PngImagePlugin.MAX_TEXT_CHUNK) == before


@pytest.mark.parametrize(
    ("scale", "dtype", "kind"),
    [
        (257, "<u2", "PNG"),
        (257, ">u2", "TIFF"),
        (257, "<u2", "PPM"),
        (1 / 255, "f4", "TIFF"),
        (1.0000002 / 255, "f4", "TIFF"),
    ],
)
def test_deep_gray_equals_its_eight_bit_copy(read, scale, dtype, kind):
    pixels = read(encode((RAMP * scale).astype(dtype), kind))
    np.testing.assert_array_equal(pixels, np.dstack([RAMP] * 3))


@pytest.mark.parametrize(
    "content",
    [
        twelve_bit_tiff(RAMP_OF_12_BITS),
        tiff(16, 16, 16, RAMP_OF_12_BITS.tobytes(), t281=4095),
        tiff(16, 16, 16, (RAMP * 257).astype("<u2").tobytes(), t281=65535),
        tiff(16, 16, 16, (65535 - RAMP * 257).astype("<u2").tobytes(), t262=0),
        tiff(16, 16, 32, (1 - RAMP / 255).astype("<f4").tobytes(), t262=0, t339=3),
        tiff(16, 16, 8, (255 - RAMP).astype("u1").tobytes(), t262=0),
        b"P5 16 16 4095\n" + RAMP_OF_12_BITS.astype(">u2").tobytes(),
    ],
    ids=["12 bits", "12 of 16", "16 of 16", "inverted", "inverted float", "inverted 8", "pgm"],
)
def test_a_files_tags_say_what_black_and_white_are(read, content):
    np.testing.assert_array_equal(read(content), np.dstack([RAMP] * 3))


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
def test_a_drawing_on_a_transparent_background_stays_visible(read, mode):
    image = Image.new("RGBA", (2, 1))
    image.putpixel((0, 0), (0, 0, 0, 255))
    assert read(encode(image.convert(mode))).tolist() == [[[0, 0, 0], [255, 255, 255]]]


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        (tiff(2, 2, 32, bytes(64), t262=5, t277=4, t339=3), "x.tif", "4 channels of 32-bit floats"),
        (tiff(2, 2, 64, bytes(32), t339=6), "x.tif", "complex64 values"),
        (tiff(2, 2, 16, b"\xff" * 8, t281=4095), "x.tif", "outside 0..4095"),
        (b"\0\0\0\x18ftypheic\0\0\0\0mif1heic", "x.heic", "a HEIC photo.*convert it"),
        (b"\0\0\0\x18ftypmif1\0\0\0\0mif1heic", "x.jpg", "a HEIC photo"),
        (b"\xff\x0a" + bytes(20), "x.jxl", "a JPEG XL image"),
        (bytes(128) + b"DICM", "x.dcm", "a DICOM image"),
        (encode(NOISE, "TIFF"), "x.NEF", "a camera raw file"),
        (b"<!DOCTYPE html>404", "x.jpg", "a web page"),
        (b"version https://git-lfs.github.com/spec/v1", "x.png", "a Git LFS pointer"),
        (b"", "x.png", "an empty file"),
        (PNG[:20] + b"?" + PNG[21:], "x.png", "a PNG image whose header is damaged"),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else value,
)
def test_an_unreadable_file_is_refused_as_what_it_is(read, content, name, message):
    with pytest.raises(InputError, match=rf"{name} \(.*{message}"):
        read(content, name)


@pytest.mark.parametrize("kind", ["GIF", "PNG", "WEBP", "TIFF"])
def test_several_frames_are_refused(read, kind):
    content = encode(NOISE, kind, save_all=True, append_images=[ImageOps.invert(NOISE)])
    with pytest.raises(InputError, match="several frames"):
        read(content)
    assert decode(io.BytesIO(content), as_stored=True).size == NOISE.size


@pytest.mark.parametrize(
    ("kind", "plain", "size"), [("TIFF", PNG, (8, 6)), ("MPO", JPEG, (64, 48))], ids=["tiff", "mpo"]
)
def test_a_thumbnail_or_depth_map_is_not_a_frame(read, kind, plain, size):
    content = encode(NOISE, kind, save_all=True, append_images=[Image.new("RGB", size)])
    np.testing.assert_array_equal(read(content), Image.open(io.BytesIO(plain)))


def test_real_formats(real_data, read):
    images = {p.name: read(p.read_bytes(), p.name) for p in (real_data / "formats").iterdir()}
    assert {image.shape[2] for image in images.values()} == {3}
    deep = {name for name, image in images.items() if image.dtype != np.uint8}
    assert deep == {"16bit.cropped.tif", "basn0g16.png", "basn2c16.png"}
    for name in ("hopper.bmp", "hopper.gif", "hopper.jpg", "hopper.webp", "hopper_lzw.tif"):
        assert np.abs(images[name] - images["hopper.png"].astype(int)).mean() < 8
    assert 64 < images["basn0g16.png"].mean() / 257 < 192
    with Image.open(real_data / "formats/exif6_can_opener.JPEG") as stored:
        np.testing.assert_array_equal(images["exif6_can_opener.JPEG"], np.rot90(stored, -1))


@pytest.mark.parametrize("side", [9_440, 10_000, 60_000])
def test_an_image_over_the_pixel_limit_is_refused_from_its_header(read, side):
    header = png_chunk(b"IHDR", struct.pack(">II", side, side) + PNG[24:29])
    with pytest.raises(InputError, match=r"x\.png \(over the limit of 89,000,000 pixels"):
        read(PNG[:8] + header + PNG[33:])


def test_metadata_over_the_limit_is_refused(read, monkeypatch):
    monkeypatch.setattr("aajax.data.decoding.pixels.MAX_METADATA_BYTES", 1000)
    assert read(PNG).shape == read(JPEG).shape == (48, 64, 3)
    for content in (png_with(LARGE_PROFILE), jpeg_with((0xE2, bytes(600)), (0xFE, bytes(600)))):
        with pytest.raises(InputError, match="MiB of metadata"):
            read(content)


def test_a_file_over_the_size_limit_is_refused(tmp_path):
    write(tmp_path, "test/only/x.png")
    with (tmp_path / "test/only/x.png").open("ab") as file:
        file.truncate(MAX_FILE_BYTES + 1)
    with pytest.raises(InputError, match="over the limit of 1 GiB"):
        load_dataset(tmp_path)
