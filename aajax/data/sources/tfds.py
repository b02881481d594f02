"""A dataset from files that tensorflow-datasets has prepared, read without TensorFlow."""

import hashlib
import io
import math
import os
import re
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from aajax.data.cache import cached
from aajax.data.dataset import ArrayStore, Dataset, Split, Store, spread
from aajax.data.names import SPLIT_SPELLINGS, safe_name, some
from aajax.data.parallel import thread_map
from aajax.data.pixels import UnreadableImageError, decode, to_array
from aajax.data.prepare import feature_keys, import_tfds, prepare
from aajax.data.records import ArrayRecords, TFRecords, locate_tfrecords
from aajax.errors import InputError

MAX_DECODED_BYTES = 2 * 2**30  # a split of one image size that fits is decoded once and cached

_NAME = re.compile(r"\w+(/[\w.-]+)?(:\d+\.\d+\.\d+)?")


def resolve_data_dir(data_dir: Path | None) -> Path:
    default = os.environ.get("TFDS_DATA_DIR") or "~/tensorflow_datasets"
    return Path(data_dir or default).expanduser().absolute()


class TfdsSource:
    """A dataset under `data_dir`, which is downloaded and prepared first if it is not there."""

    def __init__(self, name: str, data_dir: Path):
        self._builder = _find_or_prepare(name, data_dir)
        info = self._builder.info
        keys = feature_keys(info)
        if keys is None:
            raise InputError(f"{name} is not a set of images with one class each.")
        self._image_key, self._label_key = keys
        height, width, channels = info.features[self._image_key].shape
        self.class_names = tuple(info.features[self._label_key].names)
        self.channels = 1 if channels == 1 else 3
        self.image_shape = (height, width) if height and width else None
        self.split_names = tuple(info.splits)

    def dataset(self, name: str, splits: Mapping[str, Split]) -> Dataset:
        return Dataset.of(name, self.class_names, self.channels, self.image_shape, splits)

    def split(self, name: str) -> Split:
        """The labelled examples. TFDS shuffles as it writes; an `id` feature undoes that."""
        info = self._builder.info
        if name not in self.split_names:
            raise InputError(
                f"{self._builder.data_dir} has no {name} split, only {some(self.split_names)}. "
                "Delete that folder, supply all of the dataset's files and run this again."
            )
        shards = [Path(path) for path in info.splits[name].filepaths]
        if missing := [shard for shard in shards if not shard.exists()]:
            raise InputError(f"The prepared dataset lacks {some(missing, 2)}.")
        title = safe_name(f"{info.name}-{name}")
        encoded = _RecordStore(self._records(title, shards), self._image_key, self.channels, title)
        if len(encoded) != info.splits[name].num_examples:
            raise InputError(
                f"The {name} files in {self._builder.data_dir} hold {len(encoded):,} of "
                f"{info.splits[name].num_examples:,} examples. Copy them again."
            )
        rows, labels = cached(f"{title}-labels", shards, lambda: self._index(encoded))
        store: Store = encoded
        shape = (len(encoded), *(self.image_shape or ()), self.channels)
        if len(rows) and self.image_shape and math.prod(shape) <= MAX_DECODED_BYTES:
            store = ArrayStore(cached(f"{title}-images", shards, lambda: encoded.decode_all(shape)))
        return Split(store, rows, labels)

    def _records(self, title: str, shards: list[Path]) -> ArrayRecords | TFRecords:
        file_format = self._builder.info.file_format.value
        if file_format == "array_record":
            return ArrayRecords(shards)
        if file_format == "tfrecord":
            places = cached(f"{title}-offsets", shards, lambda: locate_tfrecords(shards))
            return TFRecords(shards, places)
        raise InputError(
            f"{self._builder.data_dir} is in {file_format} format, not ArrayRecord or TFRecord."
        )

    def _index(self, store: "_RecordStore") -> np.ndarray:
        """The rows to use, and their labels."""

        def read(row: int) -> tuple[bytes, int]:
            features = store.features(row)
            identity = b"".join(features["id"].bytes_list.value)
            return identity, features[self._label_key].int64_list.value[0]

        identities, found = zip(*thread_map(read, range(len(store))), strict=True)
        rows, labels = np.argsort(np.array(identities), kind="stable"), np.array(found)
        rows = rows[labels[rows] >= 0]
        return np.stack([rows, labels[rows]]).astype(np.int32)


def load_tfds(name: str, data_dir: Path) -> Dataset:
    source = TfdsSource(name, data_dir)
    usable = [split for split in source.split_names if split in SPLIT_SPELLINGS]
    splits = {SPLIT_SPELLINGS[split]: source.split(split) for split in usable}
    if not any(splits.values()):
        raise InputError(
            f"{name} has no labelled train, validation or test split. "
            f"Its splits are {some(source.split_names)}."
        )
    return source.dataset(safe_name(f"tfds_{name}"), splits)


def _find_or_prepare(name: str, data_dir: Path) -> Any:
    if not _NAME.fullmatch(name):
        raise InputError(f"tfds:{name} is not of the form tfds:NAME[/CONFIG][:1.0.0].")
    core = import_tfds().core
    try:
        return core.read_only_builder.builder_from_files(name, data_dir=data_dir)
    except core.registered.DatasetNotFoundError:
        print(f"Preparing {name} in {data_dir}", file=sys.stderr)
    if advice := prepare(name, data_dir):
        raise InputError(f"{name} is not in {data_dir} (see --data-dir). {advice}")
    return core.read_only_builder.builder_from_files(name, data_dir=data_dir)


class _RecordStore(Store):
    """Encoded images inside serialised `tf.train.Example` records."""

    def __init__(self, records: ArrayRecords | TFRecords, key: str, channels: int, title: str):
        self._records, self._key, self._channels, self._title = records, key, channels, title

    def __len__(self) -> int:
        return len(self._records)

    def features(self, row: int) -> Any:
        from tensorflow_datasets.proto import tf_example_pb2

        return tf_example_pb2.Example.FromString(self._records[row]).features.feature

    def open(self, row: int, detail: int | None = None) -> Image.Image:
        try:
            # TensorFlow ignores EXIF, and so do the results published for these datasets.
            image = decode(io.BytesIO(self._encoded(row)), detail, upright=False)
        except UnreadableImageError as error:
            raise InputError(f"Cannot read image {row} of {self._title} ({error}).") from None
        return image.convert("L") if self._channels == 1 else image

    def digest(self, rows: np.ndarray) -> bytes:
        digest = hashlib.sha256()
        for row in spread(rows):
            digest.update(self._encoded(row))
        return digest.digest()

    def decode_all(self, shape: tuple[int, ...]) -> np.ndarray:
        images = (to_array(self.open(row)) for row in range(len(self)))
        return np.fromiter(images, np.dtype((np.uint8, shape[1:])), shape[0])

    def _encoded(self, row: int) -> bytes:
        return self.features(row)[self._key].bytes_list.value[0]
