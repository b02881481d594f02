"""Datasets that tensorflow-datasets has prepared. Reading them needs no TensorFlow."""

import hashlib
import io
import math
import os
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from aajax.data.cache import cached_file
from aajax.data.dataset import ArrayStore, Dataset, Split, Store, spread
from aajax.data.decoding.measurement import ANY_8_BIT_IMAGE
from aajax.data.decoding.parallel import thread_map
from aajax.data.decoding.picture import to_array
from aajax.data.decoding.pixels import UnreadableImageError
from aajax.data.decoding.samples import decode
from aajax.data.decoding.scale import EIGHT_BITS
from aajax.data.names import SPLIT_WORDS, SPLITS, printable, safe_name, shortened, some
from aajax.data.options import LoadOptions
from aajax.data.prepare import feature_keys, prepare
from aajax.data.sources.records import ArrayRecords, TFRecords, locate_tfrecords
from aajax.data.splits.hashes import hash_file, hash_whole_file
from aajax.errors import InputError

MAX_DECODED_BYTES = 2 * 2**30  # a split of one image size that fits is decoded once and cached

_NAME = re.compile(r"\w+(/[\w.-]+)?(:\d+\.\d+\.\d+)?")


def accepts(data: object) -> bool:
    return isinstance(data, str) and data.startswith("tfds:")


def load(data: str, options: LoadOptions) -> Dataset:
    name = data.removeprefix("tfds:")
    source = TfdsSource(name, resolve_data_dir(options.data_dir))
    # A model of 8-bit images may have been trained on this dataset, when it was still accepted.
    if source.dtype != np.uint8 and (source.dtype, options.scale) != (np.uint16, EIGHT_BITS):
        raise InputError(
            f"{name} has {source.dtype} images, and only 8-bit ones are read from TFDS. Pass them "
            "as arrays, or save them as a folder."
        )
    (options.scale or EIGHT_BITS).require_fit({name: ANY_8_BIT_IMAGE})
    usable = [split for split in source.split_names if SPLIT_WORDS.get(split) in SPLITS]
    splits = {SPLIT_WORDS[split]: source.split(split) for split in usable}
    if not any(splits.values()):
        raise InputError(
            f"{name} has no labeled train, validation or test split. "
            f"Its splits are {some(source.split_names)}."
        )
    return source.dataset(safe_name(f"tfds_{name}"), splits)


def resolve_data_dir(data_dir: str | os.PathLike[str] | None) -> Path:
    text = os.fspath(data_dir or os.environ.get("TFDS_DATA_DIR") or "~/tensorflow_datasets")
    if "://" in text:
        raise InputError(
            f"`data_dir` must be a local path, but it is {shortened(text)}. Mount the bucket."
        )
    return Path(text).expanduser().absolute()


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
        self.dtype = np.dtype(info.features[self._image_key].np_dtype)
        self.channels = 1 if channels == 1 else 3
        self.image_shape = (height, width) if height and width else None
        self.split_names = tuple(info.splits)
        self._folder = printable(self._builder.data_dir)

    def dataset(self, name: str, splits: Mapping[str, Split]) -> Dataset:
        return Dataset.of(name, self.class_names, self.channels, self.image_shape, splits)

    def split(self, name: str) -> Split:
        """Returns the labeled examples, in the order of their `id` feature if there is one."""
        info = self._builder.info
        if name not in self.split_names:
            raise InputError(
                f"{self._folder} has no {name} split, only {some(self.split_names)}. "
                "Delete that folder, supply all of the dataset's files and run this again."
            )
        shards = [Path(path) for path in info.splits[name].filepaths]
        if missing := [shard for shard in shards if not shard.exists()]:
            raise InputError(f"The prepared dataset lacks {some(missing, 2)}.")
        title = safe_name(f"{info.name}-{name}")
        encoded = _RecordStore(self._records(title, shards), self._image_key, self.channels, title)
        if len(encoded) != info.splits[name].num_examples:
            raise InputError(
                f"The {name} files in {self._folder} hold {len(encoded):,} of "
                f"{info.splits[name].num_examples:,} examples. Copy them again."
            )
        index = _cached(f"{title}-index", shards, lambda: self._index(encoded))
        order, labels = index[:2].astype(np.int32)
        rows = order[labels[order] >= 0]
        encoded.hashes = index[2:].view(np.uint64)
        store: Store = encoded
        shape = (len(encoded), *(self.image_shape or ()), self.channels)
        if len(rows) and self.image_shape and math.prod(shape) <= MAX_DECODED_BYTES:
            images = _cached(f"{title}-images", shards, lambda: encoded.decode_all(shape))
            store = _DecodedRecords(images, encoded.hashes)
        return Split(store, rows, labels[rows])

    def _records(self, title: str, shards: list[Path]) -> ArrayRecords | TFRecords:
        file_format = self._builder.info.file_format.value
        if file_format == "array_record":
            return ArrayRecords(shards)
        if file_format == "tfrecord":
            places = _cached(f"{title}-offsets", shards, lambda: locate_tfrecords(shards))
            return TFRecords(shards, places)
        raise InputError(f"{self._folder} is in {file_format} format, not ArrayRecord or TFRecord.")

    def _index(self, store: "_RecordStore") -> np.ndarray:
        """Reads all records. Returns four int64 rows: their order, labels and two hashes."""

        def read(row: int) -> tuple[bytes, int, int, int]:
            features = store.features(row)
            labels = features[self._label_key].int64_list.value
            if len(labels) != 1 or labels[0] >= len(self.class_names):
                raise InputError(f"Record {row} in {self._folder} has no valid label.")
            image = io.BytesIO(b"".join(features[self._image_key].bytes_list.value))
            name = b"".join(features["id"].bytes_list.value)
            return name, labels[0], hash_file(image), hash_whole_file(image)

        if not len(store):
            return np.empty((4, 0), np.int64)
        names, labels, *hashes = zip(*thread_map(read, range(len(store))), strict=True)
        # TFDS shuffles the examples as it writes them. Sorting by `id` undoes that.
        order = np.argsort(np.array(names), kind="stable")
        return np.stack([order, labels, *np.array(hashes, np.uint64).view(np.int64)])


def _find_or_prepare(name: str, data_dir: Path) -> Any:
    if not _NAME.fullmatch(name):
        raise InputError(f"tfds:{shortened(name)} is not of the form tfds:NAME[/CONFIG][:1.0.0].")
    import tensorflow_datasets as tfds

    # Unlike `tfds.builder`, this function looks only at local files.
    core = tfds.core
    try:
        return core.read_only_builder.builder_from_files(name, data_dir=data_dir)
    except core.registered.DatasetNotFoundError:
        print(f"Preparing {name} in {printable(data_dir)}", file=sys.stderr)
    if advice := prepare(name, data_dir):
        raise InputError(f"{name} is not in {printable(data_dir)} (see `data_dir`). {advice}")
    return core.read_only_builder.builder_from_files(name, data_dir=data_dir)


def _cached(name: str, shards: Sequence[Path], compute: Callable[[], np.ndarray]) -> np.ndarray:
    """Returns `compute()`, mapped from a cache file that is rewritten when the shards change."""
    stamps = [(str(path), path.stat().st_size, path.stat().st_mtime_ns) for path in shards]
    path = cached_file(f"{name}.npy", stamps, name, lambda file: np.save(file, compute()))
    return np.asarray(np.load(path, mmap_mode="r"))


class _HashedStore(Store):
    """A store whose encoded images were hashed when the records were indexed."""

    hashes: np.ndarray  # `hash_file` and `hash_whole_file` of each image, as two rows

    def file_hashes(self, rows: np.ndarray) -> np.ndarray:
        return self.hashes[0, rows]

    def copy_ids(self, rows: np.ndarray) -> np.ndarray:
        return self.hashes[1, rows]


class _DecodedRecords(_HashedStore, ArrayStore):
    def __init__(self, images: np.ndarray, hashes: np.ndarray):
        super().__init__(images)
        self.hashes = hashes


class _RecordStore(_HashedStore):
    """Encoded images inside serialized `tf.train.Example` records."""

    def __init__(self, records: ArrayRecords | TFRecords, key: str, channels: int, title: str):
        self._records, self._key, self._channels, self._title = records, key, channels, title

    def __len__(self) -> int:
        return len(self._records)

    def features(self, row: int) -> Any:
        from google.protobuf.message import DecodeError
        from tensorflow_datasets.proto import tf_example_pb2

        try:
            return tf_example_pb2.Example.FromString(self._records[row]).features.feature
        except DecodeError:
            raise InputError(f"Record {row} of {self._title} is not a TFDS example.") from None

    def open(self, row: int, detail: int | None = None) -> Image.Image:
        file = io.BytesIO(self._encoded(row))
        try:
            # Published results on these datasets use TensorFlow's decoder, so we do as it does.
            image = decode(file, detail, as_stored=True)
        except UnreadableImageError as error:
            raise InputError(f"Cannot read image {row} of {self._title} ({error}).") from None
        return image.convert("L") if self._channels == 1 else image

    def digest(self, rows: np.ndarray) -> bytes:
        digest = hashlib.sha256()
        for row in spread(rows):
            digest.update(self._encoded(row))
        return digest.digest()

    def cheap_pixel_hashes(self, rows: np.ndarray) -> np.ndarray:
        return np.empty(0, np.uint64)

    def decode_all(self, shape: tuple[int, ...]) -> np.ndarray:
        images = (to_array(self.open(row)) for row in range(len(self)))
        return np.fromiter(images, np.dtype((np.uint8, shape[1:])), shape[0])

    def _encoded(self, row: int) -> bytes:
        return b"".join(self.features(row)[self._key].bytes_list.value)
