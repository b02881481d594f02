"""The little that aajax reads of file formats itself. Libraries decode all pixels.

This module says what a file is and how deep its colors are, and removes metadata that Pillow
stops at. imagecodecs cannot replace that: it drops the orientation, and accepts a JPEG that is cut
short.
"""

import os
from collections.abc import Iterator
from typing import Any, BinaryIO

_PNG = b"\x89PNG\r\n\x1a\n"
_JPEG = b"\xff\xd8"

ARCHIVES = ("a zip archive", "a tar archive", "a compressed archive")
_ZIP, _TAR, _COMPRESSED = ARCHIVES
# What a file is, the offset of its signature, and the signatures.
_KINDS = (
    ("a PNG image", 0, (_PNG,)),
    ("a JPEG image", 0, (_JPEG,)),
    ("a TIFF image", 0, (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")),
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
_HEADER_BYTES = 2**20  # JPEG 2000 may have this much metadata before its bit depth.
_APP0, _APP1, _APP14, _APP15, _START_OF_SCAN = 0xE0, 0xE1, 0xEE, 0xEF, 0xDA


def file_kind(file: BinaryIO) -> str | None:
    """Returns what the first bytes say the file is, such as "a HEIC photo", or None."""
    file.seek(0)
    start = file.read(512)
    if not start:
        return "an empty file"
    return next((kind for kind, at, marks in _KINDS if start.startswith(marks, at)), None)


def color_white(file: BinaryIO, image: Any) -> int:
    """Returns the largest value that the colors of a file can have. `image` is not loaded yet.

    Pillow opens deep colors in an 8-bit mode, and does not say that they are deep. It does the same
    to a gray AVIF, and cuts a gray JPEG 2000 to 16 bits. For any other gray file this returns 255.
    """
    is_gray_cut = (image.format, image.mode) in (("AVIF", "L"), ("JPEG2000", "I;16"))
    if image.mode not in ("RGB", "RGBA", "LA") and not is_gray_cut:
        return 255
    if image.format == "PPM":
        return 255 if image.tile[0].codec_name == "raw" else image.tile[0].args[-1]
    bits = 8
    if image.format == "PNG":
        bits = _byte_after(file, b"IHDR", 12, within=32)
    elif image.format == "JPEG2000":  # the first component in the SIZ segment
        bits = (_byte_after(file, b"\xff\x4f\xff\x51", 42) & 0x7F) + 1
    elif image.format == "AVIF":  # the flags high_bitdepth and twelve_bit
        bits = {0x40: 10, 0x60: 12}.get(_byte_after(file, b"av1C", 6) & 0x60, 8)
    return 255 if image.mode == "I;16" and bits <= 16 else 2**bits - 1


def metadata_size(file: BinaryIO, limit: int) -> int:
    """Returns how many bytes of metadata a PNG or a JPEG has. It stops counting after `limit`."""
    size = 0
    for kind, _, length in _parts(file):
        size += 0 if kind in _PNG_IMAGE_CHUNKS or kind == _START_OF_SCAN else length
        if size > limit:
            break
    return size


def without_metadata(file: BinaryIO) -> tuple[bytes, dict[str, bytes]]:
    """Removes the metadata from a PNG or a JPEG, without decompressing any of it.

    Returns:
        The remaining file, and its EXIF and XMP blocks under the keys that Pillow uses for them.
    """
    kept, blocks = [_PNG if file_kind(file) == "a PNG image" else _JPEG], {}
    for kind, start, length in _parts(file):
        file.seek(start)
        part = file.read(length)
        if kind == b"eXIf":
            blocks["exif"] = part[8:-4]
        elif kind == b"iTXt" and part.startswith(_PNG_XMP, 8):
            blocks["xmp"] = part[8:-4]
        elif kind == _APP1:
            blocks.setdefault("exif" if part.startswith(b"Exif", 4) else "xmp", part[4:])
        elif isinstance(kind, int):
            # A complete APP0 (JFIF) or APP14 (Adobe) segment says which color space the pixels use.
            if (kind in (_APP0, _APP14) and len(part) >= 16) or not _APP0 <= kind <= _APP15:
                kept.append(part)
        elif kind in _PNG_IMAGE_CHUNKS:
            kept.append(part)
    return b"".join(kept), blocks


def _parts(file: BinaryIO) -> Iterator[tuple[bytes | int, int, int]]:
    """Yields the kind, offset and length of each chunk of a PNG, or each segment of a JPEG."""
    size, kind = file.seek(0, os.SEEK_END), file_kind(file)
    start = {"a PNG image": len(_PNG), "a JPEG image": len(_JPEG)}.get(kind or "", size)
    while start < size:
        file.seek(start)
        header = file.read(8)
        if kind == "a PNG image":
            if len(header) < 8 or not header[4:].isalpha():
                return
            yield header[4:], start, (length := min(int.from_bytes(header[:4]) + 12, size - start))
        elif len(header) >= 4 and header[0] == 0xFF and header[1] != _START_OF_SCAN:
            yield header[1], start, (length := max(int.from_bytes(header[2:4]), 2) + 2)
        else:
            yield _START_OF_SCAN, start, (length := size - start)
        start += length


def _byte_after(file: BinaryIO, mark: bytes, offset: int, within: int = _HEADER_BYTES) -> int:
    """Returns the byte at `offset` from the first `mark`, or 0 if there is none."""
    file.seek(0)
    header = file.read(within)
    return int.from_bytes(header[header.find(mark) + offset :][:1]) if mark in header else 0
