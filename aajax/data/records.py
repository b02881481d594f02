"""Random access to the records of a TFDS split, in either file format, without TensorFlow."""

import math
import struct
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from aajax.errors import InputError

# A TFRecord is its length and that length's checksum, the data, and the data's checksum.
_HEADER = struct.Struct("<QI")
_FOOTER_SIZE = 4


def locate_tfrecords(shards: Sequence[Path]) -> np.ndarray:
    """The shard, offset and length of every record, a row each."""
    places = ((index, *place) for index, path in enumerate(shards) for place in _places(path))
    return np.fromiter(places, np.dtype((np.int64, 3)))


def _places(shard: Path) -> Iterator[tuple[int, int]]:
    offset, size = 0, shard.stat().st_size
    with shard.open("rb") as file:
        while offset + _HEADER.size <= size:
            file.seek(offset)
            length, _ = _HEADER.unpack(file.read(_HEADER.size))
            if offset + _HEADER.size + length > size:
                break
            yield offset + _HEADER.size, length
            offset += _HEADER.size + length + _FOOTER_SIZE
    if offset != size:
        raise InputError(f"{shard} is cut short or is not a TFRecord file. Copy it again.")


class TFRecords:
    def __init__(self, shards: Sequence[Path], places: np.ndarray):
        self._shards, self._places = shards, places

    def __len__(self) -> int:
        return len(self._places)

    def __getitem__(self, row: int) -> bytes:
        shard, offset, length = self._places[row]
        with self._shards[shard].open("rb") as file:
            file.seek(offset)
            return file.read(length)


class ArrayRecords:
    def __init__(self, shards: Sequence[Path]):
        import resource

        from array_record.python.array_record_data_source import ArrayRecordDataSource

        # Every shard stays open, and ImageNet's 1,024 alone reach the usual limit.
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if soft != hard:
            room = math.inf if hard == resource.RLIM_INFINITY else hard
            resource.setrlimit(resource.RLIMIT_NOFILE, (int(min(soft + len(shards), room)), hard))
        try:
            self._source = ArrayRecordDataSource([str(shard) for shard in shards])
        except RuntimeError as error:
            raise InputError(
                f"An ArrayRecord file in {shards[0].parent} is damaged ({error}). Copy it again."
            ) from None

    def __len__(self) -> int:
        return len(self._source)

    def __getitem__(self, row: int) -> bytes:
        return self._source[row]
