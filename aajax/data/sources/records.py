"""Random access to TFRecord and ArrayRecord files, without TensorFlow."""

import contextlib
import math
import struct
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from aajax.data.names import printable, shortened
from aajax.errors import InputError

# A TFRecord is its length, that length's checksum, the data, and the data's checksum.
_LENGTH_SIZE, _CHECKSUM_SIZE = 8, 4
_HEADER_SIZE = _LENGTH_SIZE + _CHECKSUM_SIZE


def locate_tfrecords(shards: Sequence[Path]) -> np.ndarray:
    """Returns a row for each record: its shard, its offset and its length."""
    places = ((index, *place) for index, path in enumerate(shards) for place in _places(path))
    return np.fromiter(places, np.dtype((np.int64, 3)))


class TFRecords:
    """The records of some TFRecord files, at the `places` that `locate_tfrecords` found."""

    def __init__(self, shards: Sequence[Path], places: np.ndarray):
        self._shards, self._places = shards, places

    def __len__(self) -> int:
        return len(self._places)

    def __getitem__(self, row: int) -> bytes:
        shard, offset, length = self._places[row]
        with _reading(self._shards[shard]), self._shards[shard].open("rb") as file:
            file.seek(offset)
            record = file.read(length)
            if file.read(_CHECKSUM_SIZE) != _checksum(record):
                raise ValueError("a record does not match its checksum")
            return record


class ArrayRecords:
    """The records of some ArrayRecord files."""

    def __init__(self, shards: Sequence[Path]):
        self._name = f"An ArrayRecord file in {shards[0].parent}"
        try:
            from array_record.python.array_record_data_source import ArrayRecordDataSource
        except ImportError:
            raise InputError(
                f"{printable(shards[0].parent)} is in ArrayRecord format, and the array-record "
                "package is not installed. Install it, or delete that folder so that aajax "
                "prepares the dataset again as TFRecord."
            ) from None
        _allow_more_open_files(len(shards))
        with _reading(self._name):
            self._source = ArrayRecordDataSource([str(shard) for shard in shards])

    def __len__(self) -> int:
        return len(self._source)

    def __getitem__(self, row: int) -> bytes:
        with _reading(self._name):
            return self._source[row]


def _places(shard: Path) -> Iterator[tuple[int, int]]:
    with _reading(shard), shard.open("rb") as file:
        offset, size = 0, shard.stat().st_size
        while offset + _HEADER_SIZE <= size:
            file.seek(offset)
            field = file.read(_LENGTH_SIZE)
            if file.read(_CHECKSUM_SIZE) != _checksum(field):
                raise ValueError("a record's length does not match its checksum")
            start, length = offset + _HEADER_SIZE, int.from_bytes(field, "little")
            offset = start + length + _CHECKSUM_SIZE
            if offset <= size:
                yield start, length
    if offset != size:
        raise InputError(f"{printable(shard)} is cut short. Copy it again.")


def _checksum(content: bytes) -> bytes:
    """Returns the masked CRC-32C that the TFRecord format stores."""
    import google_crc32c

    crc = google_crc32c.value(content)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


@contextlib.contextmanager
def _reading(name: object) -> Iterator[None]:
    try:
        yield
    except (OSError, RuntimeError, ValueError) as error:
        raise InputError(
            f"{printable(name)} is damaged or unreadable ({shortened(error)}). Copy it again."
        ) from None


def _allow_more_open_files(count: int) -> None:
    """Every shard stays open, and ImageNet's 1,024 shards alone reach the usual limit."""
    with contextlib.suppress(ImportError, ValueError):  # Windows has no such limit to raise.
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if soft != hard:
            room = math.inf if hard == resource.RLIM_INFINITY else hard
            resource.setrlimit(resource.RLIMIT_NOFILE, (int(min(soft + count, room)), hard))
