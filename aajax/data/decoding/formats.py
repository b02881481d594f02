"""The little that aajax reads of file formats itself. Libraries decode all pixels.

This module says what an unreadable file is, and removes metadata that Pillow stops at.
"""

import struct
from collections.abc import Iterator, Mapping
from typing import Any, BinaryIO

from PIL import TiffImagePlugin

TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_PNG = b"\x89PNG\r\n\x1a\n"
_JPEG = b"\xff\xd8"

ARCHIVES = ("a zip archive", "a tar archive", "a compressed archive")
_ZIP, _TAR, _COMPRESSED = ARCHIVES
# What a file is, the offset of its signature, and the signatures.
_KINDS = (
    ("a PNG image", 0, (_PNG,)),
    ("a JPEG image", 0, (_JPEG,)),
    ("a TIFF image", 0, TIFF_SIGNATURES),
    ("a HEIC photo", 4, (b"ftyphei", b"ftyphev", b"ftypmif1", b"ftypmsf1")),
    ("a JPEG XL image", 0, (b"\xff\x0a", b"\0\0\0\x0cJXL ")),
    ("a DICOM image", 128, (b"DICM",)),
    ("a Photoshop file", 0, (b"8BPS",)),
    ("an OpenEXR image", 0, (b"v/1\x01",)),
    ("a PDF document", 0, (b"%PDF",)),
    ("a web page or an SVG drawing", 0, (b"<!DOCTYPE", b"<!doctype", b"<html", b"<?xml", b"<svg")),
    ("a Git LFS pointer", 0, (b"version https://git-lfs",)),
    ("a single NumPy array", 0, (b"\x93NUMPY",)),
    ("an HDF5 file", 0, (b"\x89HDF",)),
    (_ZIP, 0, (b"PK\x03\x04", b"PK\x05\x06")),
    (_TAR, 257, (b"ustar",)),
    (_COMPRESSED, 0, (b"\x1f\x8b", b"BZh", b"\xfd7zXZ", b"7z\xbc\xaf", b"Rar!", b"(\xb5/\xfd")),
)

# The chunks that the pixels and the number of frames depend on.
_PNG_IMAGE_CHUNKS = (b"IHDR", b"PLTE", b"tRNS", b"IDAT", b"IEND", b"acTL", b"fcTL", b"fdAT")
_PNG_XMP = b"XML:com.adobe.xmp\0"
_APP0, _APP1, _APP14, _APP15, _START_OF_SCAN = 0xE0, 0xE1, 0xEE, 0xEF, 0xDA


def file_kind(file: BinaryIO) -> str | None:
    """Returns what the first bytes say the file is, such as "a HEIC photo", or None."""
    file.seek(0)
    start = file.read(512)
    if not start:
        return "an empty file"
    return next((kind for kind, at, marks in _KINDS if start.startswith(marks, at)), None)


def is_deep_color_png(file: BinaryIO) -> bool:
    """Returns whether this is a PNG with several channels of 16 bits."""
    file.seek(0)
    start = file.read(26)
    return start.startswith(_PNG) and start[24:] in (b"\x10\x02", b"\x10\x04", b"\x10\x06")


def is_rgba_png(file: BinaryIO) -> bool:
    file.seek(0)
    start = file.read(26)
    return start.startswith(_PNG) and start[25:] == b"\x06"


def tiff_tags(file: BinaryIO) -> Mapping[int, Any]:
    """Returns the tags of a TIFF's first page, and none for another file. Damage raises errors."""
    file.seek(0)
    if not (header := file.read(16)).startswith(TIFF_SIGNATURES):
        return {}
    tags = TiffImagePlugin.ImageFileDirectory_v2(header if header[2] == 43 else header[:8])
    file.seek(tags.next)
    tags.load(file)
    return tags


def tiff_samples(file: BinaryIO) -> str | None:
    """Describes the samples of a TIFF, such as "3 channels of 32-bit floats", or returns None."""
    try:
        tags = tiff_tags(file)
        channels = tags.get(TiffImagePlugin.SAMPLESPERPIXEL, 1)
        bits = tags[TiffImagePlugin.BITSPERSAMPLE][0]
        kind = "floats" if tags.get(TiffImagePlugin.SAMPLEFORMAT, (1,))[0] == 3 else "integers"
        return f"{channels:d} channel{'s' * (channels != 1)} of {bits:d}-bit {kind}"
    except Exception:  # Damaged tags can raise almost any kind of error.
        return None


def has_more_metadata_than(file: BinaryIO, limit: int) -> bool:
    """Returns whether a PNG or a JPEG has over `limit` bytes of metadata, without reading them."""
    file.seek(0)
    start, size = file.read(len(_PNG)), 0
    if start == _PNG:
        while size <= limit and len(header := file.read(8)) == 8:
            length, kind = struct.unpack(">I4s", header)
            size += 0 if kind in _PNG_IMAGE_CHUNKS else length
            file.seek(length + 4, 1)
    elif start.startswith(_JPEG):
        file.seek(len(_JPEG))
        while size <= limit and _is_segment(header := file.read(4)):
            size = file.seek(_segment_length(header), 1)
    return size > limit


def without_metadata(file: BinaryIO) -> tuple[bytes, dict[str, bytes]] | None:
    """Removes the metadata from a PNG or a JPEG, without decompressing any of it.

    Returns:
        The remaining file, and its EXIF and XMP blocks under the keys that Pillow uses for them.
        None for any other format.
    """
    file.seek(0)
    start = file.read(len(_PNG))
    blocks: dict[str, bytes] = {}
    if start == _PNG:
        return b"".join([_PNG, *_png_image_chunks(file, blocks)]), blocks
    if start.startswith(_JPEG):
        file.seek(len(_JPEG))
        return b"".join([_JPEG, *_jpeg_image_segments(file, blocks)]), blocks
    return None


def _png_image_chunks(file: BinaryIO, blocks: dict[str, bytes]) -> Iterator[bytes]:
    while len(header := file.read(8)) == 8 and header[4:].isalpha():
        length, kind = struct.unpack(">I4s", header)
        if kind not in (*_PNG_IMAGE_CHUNKS, b"eXIf", b"iTXt"):
            file.seek(length + 4, 1)
            continue
        content, checksum = file.read(length), file.read(4)
        if kind in _PNG_IMAGE_CHUNKS:
            yield from (header, content, checksum)
        elif kind == b"eXIf":
            blocks["exif"] = content
        elif content.startswith(_PNG_XMP):
            blocks["xmp"] = content


def _is_segment(header: bytes) -> bool:
    return len(header) == 4 and header[0] == 0xFF and header[1] != _START_OF_SCAN


def _segment_length(header: bytes) -> int:
    return max(int.from_bytes(header[2:]) - 2, 0)


def _jpeg_image_segments(file: BinaryIO, blocks: dict[str, bytes]) -> Iterator[bytes]:
    while _is_segment(header := file.read(4)):
        marker, content = header[1], file.read(_segment_length(header))
        # A complete APP0 (JFIF) or APP14 (Adobe) segment says which color space the pixels use.
        names_color_space = marker in (_APP0, _APP14) and len(content) >= 12
        if names_color_space or not _APP0 <= marker <= _APP15:
            yield header + content
        elif marker == _APP1:
            blocks.setdefault("exif" if content.startswith(b"Exif") else "xmp", content)
    yield from (header, file.read())
