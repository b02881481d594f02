"""64-bit hashes that identify single images. Workdirs store them, so they must never change."""

import hashlib
import os
import zlib
from collections.abc import Callable
from typing import BinaryIO

import numpy as np

from aajax.data.decoding.parallel import thread_map

_BLOCK = 2**20
_SAMPLE = 2**10
_END_OF_JPEG = b"\xff\xd9"


def hash_rows(function: Callable[[int], int], rows: np.ndarray) -> np.ndarray:
    """Calls `function` for each row, on several threads, and returns the hashes as uint64."""
    return np.fromiter(thread_map(function, rows.tolist()), np.uint64, len(rows))


def repeated(hashes: np.ndarray) -> np.ndarray:
    """Returns a mask of the hashes that occur more than once."""
    _, inverse, counts = np.unique(hashes, return_inverse=True, return_counts=True)
    return counts[inverse] > 1


def hash_bytes(content: bytes) -> int:
    return int.from_bytes(hashlib.blake2b(content, digest_size=8).digest())


def hash_pixels(pixels: np.ndarray) -> int:
    """Hashes an image's shape, a sample of its values, and a checksum of all its values.

    A cryptographic hash of all the values would take half as long as decoding them.
    """
    values = np.ascontiguousarray(pixels).reshape(-1)
    sample = values[:: len(values) // _SAMPLE + 1].tobytes()
    return hash_bytes(f"{pixels.shape} {zlib.crc32(values.data)} ".encode() + sample)


def hash_whole_file(file: BinaryIO) -> int:
    file.seek(0)
    digest = hashlib.blake2b(digest_size=8)
    while block := file.read(_BLOCK):
        digest.update(block)
    return int.from_bytes(digest.digest())


def hash_end_of_file(file: BinaryIO) -> int:
    """Hashes the last bytes. They stay the same when only the metadata at the start is edited."""
    file.seek(max(file.seek(0, os.SEEK_END) - _SAMPLE, 0))
    return hash_bytes(file.read(_SAMPLE))


def hash_file(file: BinaryIO) -> int:
    """Identifies an encoded image, and reads only 2 KiB of a typical JPEG photo.

    Such a photo is identified by its size and two samples of its compressed data. Every other
    file is read in full, because different images can share long runs of equal bytes.
    """
    size = file.seek(0, os.SEEK_END)
    if size > 16 * _SAMPLE:
        file.seek(size // 2)
        middle = file.read(_SAMPLE)
        file.seek(size - _SAMPLE)
        end = file.read(_SAMPLE)
        # A flat region compresses to a few byte values that repeat.
        if end.endswith(_END_OF_JPEG) and len(set(middle)) > 128:
            return hash_bytes(size.to_bytes(8) + middle + end)
    return hash_whole_file(file)
