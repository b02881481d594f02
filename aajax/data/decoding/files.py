"""Images that are files on a disk: reading them, checking them, and finding copies."""

import hashlib
import os
import stat
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import BinaryIO, NamedTuple, TypeVar

import numpy as np
from PIL import Image

from aajax.data.dataset import Dataset, Store, spread
from aajax.data.decoding.formats import file_kind
from aajax.data.decoding.measurement import ANY_8_BIT_IMAGE, Measurement
from aajax.data.decoding.parallel import process_map, thread_map
from aajax.data.decoding.picture import ArrayImage, Picture, to_array
from aajax.data.decoding.pixels import UnreadableImageError, read_header
from aajax.data.decoding.samples import Samples, read_samples, require_clear_alpha
from aajax.data.decoding.scale import EIGHT_BITS, PixelScale, scale_of_files
from aajax.data.decoding.tiff import is_scaled_by_tags, needs_tifffile
from aajax.data.names import counted, some
from aajax.data.splits.hashes import (
    hash_bytes,
    hash_end_of_file,
    hash_file,
    hash_pixels,
    hash_rows,
    hash_whole_file,
    repeated,
)
from aajax.data.splits.signatures import Thumbnail
from aajax.data.waiting import reported
from aajax.errors import InputError

T = TypeVar("T")

# Files within both limits take seconds to decode, so all are checked before any work starts.
MAX_INSPECTED_FILES = 100_000
MAX_INSPECTED_BYTES = 256 * 2**20
SAMPLED_FILES = 200  # how many files of a larger set are decoded at the start
MIN_FILES_FOR_PROCESSES = 20_000

# Most of these are TIFF files inside, and Pillow would silently decode their thumbnail.
RAW_SUFFIXES = (".dng", ".cr2", ".cr3", ".nef", ".arw", ".orf", ".rw2", ".raf", ".pef", ".srw")

_HASHED_BYTES = 2**16
_READ_AHEAD_BYTES = 2**14
# Hashing all pixels adds a quarter to the time of decoding a photo. So we do it at the start only
# for few files or tiny images. Other images get a hash of a few pixels, which we call a sketch.
_MAX_FILES_HASHED_IN_FULL = 2_000
_MAX_PIXELS_HASHED_IN_FULL = 64 * 64
_MAX_KEPT_THUMBNAILS = 20_000  # of 3 KiB each. They save a second decoding of a small set.
_SKETCH_SIZE = (16, 16)
_ADVICE_AT_START = "Repair or remove such files, or pass `skip_unreadable=True`."
_ADVICE_DURING_RUN = (
    "Remove that file, or run again with `skip_unreadable=True`. Either way, a training run "
    "continues from its last checkpoint."
)


def read_file(path: str | os.PathLike[str], read: Callable[[BinaryIO], T]) -> T:
    """Opens an image file and returns `read(file)`, as in `read_file(path, decode)`.

    Raises:
        UnreadableImageError: if the file cannot be read. A pipe is refused without waiting on it.
    """
    if os.fspath(path).lower().endswith(RAW_SUFFIXES):
        raise UnreadableImageError("a camera raw file; convert it to JPEG or PNG")

    def opener(name: str, flags: int) -> int:
        return os.open(name, flags | getattr(os, "O_NONBLOCK", 0))

    # Pillow gets a file and not a path. Given a path, it garbles TIFF files that have a rotation.
    try:
        with open(path, "rb", opener=opener) as file:
            if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
                raise UnreadableImageError("not a regular file")
            return read(file)
    except OSError as error:
        raise UnreadableImageError(error.strerror) from None


class _Inspection(NamedTuple):
    """What decoding a file showed. A hash is 0 if it was not computed."""

    shape: tuple[int, int]
    is_scaled: bool
    channels: int
    measurement: Measurement
    unclear_alpha: float
    sketch: int = 0
    pixel_hash: int = 0
    file_hash: int = 0
    thumbnail: Thumbnail | None = None


class FileStore(Store):
    """Image files. Call `survey` once before anything else.

    Args:
        paths: an array of bytes, which is much smaller than a million Python strings.
        sizes: the size of each file in bytes.
    """

    def __init__(self, paths: np.ndarray, sizes: np.ndarray):
        self._paths, self._sizes, count = paths, sizes, len(sizes)
        self._small = count <= MAX_INSPECTED_FILES and sizes.sum() <= MAX_INSPECTED_BYTES
        self._common_shape: tuple[int, int] | None = None
        self._scale = EIGHT_BITS
        self._bands: int | None = None
        self._channels = np.zeros(count, np.uint16)  # 0 where it is not known
        self._deep: dict[int, Measurement] = {}  # of the deep files, until `survey` ends
        self._unclear_alpha = 0.0  # the sum of `unclear_alpha` over the inspected files
        self._notes: list[str] = []
        self._thumbnails: dict[int, Thumbnail] = {}  # from `survey`, until `thumbnail` takes them
        self._readable, self._inspected = np.ones(count, bool), np.zeros(count, bool)
        self._shapes = np.zeros((count, 2), np.int32)
        self._sketches = np.zeros(count, np.uint64)
        self._pixel_hashes = np.zeros(count, np.uint64)  # 0 where it is not known yet
        self._file_hashes, self._end_hashes = np.zeros((2, count), np.uint64)  # likewise
        # Files that a workdir of format 1 saw as other pixels. They change the digest, so that
        # such a run does not resume on them.
        self._read_differently = np.zeros(count, bool)

    def path(self, row: int) -> str:
        return os.fsdecode(self._paths[row])

    def describe(self, row: int) -> str:
        """Returns what a message calls this image."""
        return self.path(row)

    def survey(
        self, skip_unreadable: bool, bands: int | None = None, scale: PixelScale | None = None
    ) -> tuple[tuple[int, int] | None, list[int]]:
        """Checks the files: all of a small set, and a sample of a large one.

        Every file with more than 8 bits is decoded, to measure their scale or to check them
        against `scale`, which is a trained model's. `bands` is as for `read_samples`. A model
        without `bands` takes RGB.

        Returns:
            The height and width if all images share them, and the rows that cannot be read.

        Raises:
            InputError: for an unreadable file, unless `skip_unreadable` is true. In that case
                every file is decoded.
        """
        rows = np.arange(len(self._sizes))
        self._bands = bands or (3 if scale else None)
        sample = rows if self._small else spread(rows, SAMPLED_FILES)
        faults = self._inspect(rows if skip_unreadable else sample)
        if faults and not skip_unreadable:
            raise self._refusal(faults, _ADVICE_AT_START)
        self._readable[list(faults)] = False

        # A sample can prove that sizes are mixed, but not that they are all the same.
        sampled = np.unique(self._shapes[sample[self._readable[sample]]], axis=0)
        unknown = rows[~self._inspected & self._readable]
        if len(sampled) == 1:
            self._read_headers(unknown)
            self._read_differently |= (self._shapes != sampled[0]).any(axis=1)
        else:
            names = (self._paths[row].lower() for row in unknown)
            jpegs = np.array([name.endswith((b".jpg", b".jpeg")) for name in names], bool)
            self._read_headers(unknown[~jpegs])
        if not self._bands:
            require_clear_alpha(self._unclear_alpha / max(self._inspected.sum(), 1))
            faults |= self._keep_only_colors(skip_unreadable)
        self._bands, self._scale = self._common_channels(), self._common_scale(scale)
        shapes = self._shapes[self._readable]
        if len(shapes) and (shapes == shapes[0]).all():
            self._common_shape = int(shapes[0, 0]), int(shapes[0, 1])
        return self._common_shape, list(faults)

    def with_pixel_format(self, dataset: Dataset) -> Dataset:
        """Returns a dataset of these files with the channels and the scale that `survey` found."""
        channels, notes = self._bands or 3, (*dataset.notes, *self._notes)
        bands = None if channels == 3 else channels
        return replace(dataset, channels=channels, bands=bands, scale=self._scale, notes=notes)

    def open(self, row: int, detail: int | None = None) -> Picture:
        def read(file: BinaryIO) -> Picture:
            return read_samples(file, self._bands, detail).picture(self._scale)

        image = self._read(row, read, _ADVICE_DURING_RUN)
        if detail is None and self._common_shape not in (None, image.size[::-1]):
            fault = f"it is now {image.height}x{image.width} pixels, unlike all the others"
            raise self._refusal({row: fault}, "Remove that file, and run again.")
        return image

    def thumbnail(self, row: int) -> Thumbnail:
        def read(file: BinaryIO) -> Thumbnail | None:
            found = Thumbnail.of_jpeg(file)
            if found and not (self._small or self._end_hashes[row]):
                self._end_hashes[row], self._file_hashes[row] = _cheap_hashes(file)
            return found

        kept, is_plain = self._thumbnails.pop(row, None), self._scale == EIGHT_BITS
        quick = is_plain and self._bands == 3 and (kept or self._read(row, read))
        return quick or super().thumbnail(row)

    def check(self, rows: np.ndarray) -> None:
        rows = self.without_signatures(rows)  # A file that has one was decoded for it.
        if faults := self._inspect(rows[~self._inspected[rows]]):
            raise self._refusal(faults, _ADVICE_AT_START)

    def digest(self, rows: np.ndarray) -> bytes:
        digest = hashlib.sha256(self._sizes[rows].tobytes())
        for row in spread(rows):
            digest.update(self._read(row, lambda file: file.read(_HASHED_BYTES)))
        if self._read_differently[rows].any():
            digest.update(b"read differently")
        return digest.digest()

    def pixel_hashes(self, rows: np.ndarray) -> np.ndarray:
        def hash_of(file: BinaryIO) -> int:
            samples = read_samples(file, self._bands)
            return hash_pixels(to_array(_identity(samples, samples.measure())))

        unknown = rows[self._pixel_hashes[rows] == 0]
        self._pixel_hashes[unknown] = hash_rows(
            partial(self._read, read=hash_of, advice=_ADVICE_DURING_RUN), unknown
        )
        return self._pixel_hashes[rows]

    def cheap_pixel_hashes(self, rows: np.ndarray) -> np.ndarray:
        return self._pixel_hashes[rows[self._pixel_hashes[rows] != 0]]

    def file_hashes(self, rows: np.ndarray) -> np.ndarray:
        hashes = self._file_hashes[rows]
        hashes[hashes == 0] = self._hash(rows[hashes == 0], hash_file)
        return hashes

    def copy_ids(self, rows: np.ndarray) -> np.ndarray:
        return self._copy_ids[rows]

    @cached_property
    def _copy_ids(self) -> np.ndarray:
        """Finds copies in three steps. Each costs more than the last, and looks at fewer files."""
        # First, a cheap hash that copies share. Different images may share it too.
        ids, rows = self._sketches.copy(), np.flatnonzero(self._readable)
        if not self._small:
            unknown = rows[self._end_hashes[rows] == 0]
            hashes = self._map(partial(self._read, read=_cheap_hashes), unknown.tolist())
            for row, found in zip(unknown, hashes, strict=True):
                self._end_hashes[row], self._file_hashes[row] = found
            ids[rows] = self._end_hashes[rows]
        suspects = rows[repeated(ids[rows])]
        # Second, all the bytes of the files that share it.
        contents, first, inverse = np.unique(
            self._hash(suspects, hash_whole_file), return_index=True, return_inverse=True
        )
        # Third, the pixels of files that share the cheap hash but differ in their bytes.
        unsure = repeated(ids[suspects[first]])
        contents[unsure] = self.pixel_hashes(suspects[first[unsure]])
        ids[suspects] = contents[inverse]
        return ids

    def _keep_only_colors(self, skip_unreadable: bool) -> dict[int, str]:
        """Beside plain images, reads only the colors of RGB files that have further channels.

        Returns what is wrong with the files of other bands, if they are few and may be skipped.
        """
        self._channels[self._readable & ~self._inspected] = 3  # Their headers are plain.
        odd = np.flatnonzero(self._readable & (self._channels != 3))
        if not (plain := int(self._readable.sum()) - len(odd)) or not len(odd):
            return {}
        self._bands, self._pixel_hashes[odd] = 3, 0
        for row in odd.tolist():
            self._deep.pop(row, None)
        faults = self._inspect(odd)
        if kept := [self.describe(row) for row in odd.tolist() if row not in faults]:
            self._notes.append(
                f"The others are plain images, so only the colors of {counted(len(kept), 'file')} "
                f"with more channels are read: {some(kept, 1)}."
            )
        if not skip_unreadable or len(faults) >= plain:
            return {}  # `_common_channels` refuses them
        self._readable[list(faults)], self._channels[list(faults)] = False, 0
        return faults

    def _common_channels(self) -> int:
        known = np.flatnonzero(self._channels)
        counts, first = np.unique(self._channels[known], return_index=True)
        if len(counts) > 1:
            files = some(f"{self.describe(row)} has {self._channels[row]}" for row in known[first])
            advice = "" if self._bands else ", or pass `bands=3` to read only RGB colors"
            raise InputError(
                f"The files differ in their number of bands: {files}. Remove the odd ones{advice}."
            )
        return int(counts[0]) if len(counts) else 3

    def _common_scale(self, given: PixelScale | None) -> PixelScale:
        deep, self._deep = self._deep, {}
        rows = np.flatnonzero(self._readable)
        named = {self.describe(row): measurement for row, measurement in deep.items()}
        if not given:
            return scale_of_files(named, len(rows))
        plain = np.setdiff1d(rows, list(deep))[:1]  # One stands for all 8-bit files.
        given.require_fit(named | {self.describe(row): ANY_8_BIT_IMAGE for row in plain})
        return given

    def _inspect(self, rows: np.ndarray) -> dict[int, str]:
        """Decodes these files, and returns what is wrong with each unreadable one."""
        faults = {}
        # Pillow releases the GIL for most of the work on a photo, but not on a tiny image.
        results = self._map(self._inspect_one, rows.tolist(), threads_only=not self._small)
        for row, found in zip(rows.tolist(), results, strict=True):
            if isinstance(found, str):
                faults[row] = found
                continue
            self._shapes[row], self._inspected[row] = found.shape, True
            self._read_differently[row] |= found.is_scaled
            self._channels[row] = found.channels
            self._unclear_alpha += found.unclear_alpha
            if found.measurement != ANY_8_BIT_IMAGE:
                self._deep[row] = found.measurement
            self._sketches[row], self._file_hashes[row] = found.sketch, found.file_hash
            self._pixel_hashes[row] |= np.uint64(found.pixel_hash)
            if found.thumbnail:
                self._thumbnails[row] = found.thumbnail
        return faults

    def _inspect_one(self, row: int) -> _Inspection | str:
        def inspect(file: BinaryIO) -> _Inspection:
            samples = read_samples(file, self._bands)
            image = _identity(samples, measurement := samples.measure())
            is_deep_gray = samples.values is not None and samples.values.shape[2] == 1
            is_scaled = is_deep_gray and is_scaled_by_tags(file)
            share = samples.unclear_alpha()
            found = _Inspection(image.size[::-1], is_scaled, samples.channels, measurement, share)
            if not self._small:
                return found
            if len(self._sizes) <= _MAX_KEPT_THUMBNAILS and samples.values is None:
                found = found._replace(thumbnail=Thumbnail.of(image))
            is_tiny = image.width * image.height <= _MAX_PIXELS_HASHED_IN_FULL
            is_few = len(self._sizes) <= _MAX_FILES_HASHED_IN_FULL
            if is_tiny or is_few or not isinstance(image, Image.Image):
                sketch = pixel_hash = hash_pixels(to_array(image))
            else:
                sample = image.resize(_SKETCH_SIZE, Image.Resampling.NEAREST)
                sketch, pixel_hash = hash_bytes(repr(image.size).encode() + sample.tobytes()), 0
            return found._replace(sketch=sketch, pixel_hash=pixel_hash, file_hash=hash_file(file))

        try:
            return self._open(row, inspect)
        except UnreadableImageError as error:
            return str(error)

    def _read_headers(self, rows: np.ndarray) -> None:
        headers = self._map(partial(self._read, read=_read_header), rows.tolist())
        for row, (shape, hashes) in zip(rows, headers, strict=True):
            self._end_hashes[row], self._file_hashes[row] = hashes
            self._shapes[row] = shape or 0
        self.check(rows[self._shapes[rows, 0] == 0])

    def _hash(self, rows: np.ndarray, function: Callable[[BinaryIO], int]) -> np.ndarray:
        hashes = self._map(partial(self._read, read=function), rows.tolist())
        return np.array(list(hashes), np.uint64)

    def _map(
        self, function: Callable[[int], T], rows: Sequence[int], threads_only: bool = False
    ) -> Iterator[T]:
        """Works on each file. With little work for each, threads would mostly wait for the GIL."""
        if threads_only or len(rows) < MIN_FILES_FOR_PROCESSES:
            results = thread_map(function, rows)
        else:
            results = process_map(function, rows, self._read_ahead)
        return reported(results, "checking images", len(rows))

    def _read_ahead(self, row: int) -> None:
        """Lets the disk fetch the start, middle and end of a file while we work on others."""
        if sys.platform == "linux":
            size = int(self._sizes[row])

            def advise(file: BinaryIO) -> None:
                for start in (0, size // 2, max(size - _READ_AHEAD_BYTES, 0)):
                    os.posix_fadvise(
                        file.fileno(), start, _READ_AHEAD_BYTES, os.POSIX_FADV_WILLNEED
                    )

            with suppress(UnreadableImageError):  # The real read reports it.
                read_file(self.path(row), advise)

    def _open(self, row: int, read: Callable[[BinaryIO], T]) -> T:
        return read_file(self.path(row), read)

    def _read(self, row: int, read: Callable[[BinaryIO], T], advice: str = _ADVICE_AT_START) -> T:
        try:
            return self._open(row, read)
        except UnreadableImageError as error:
            raise self._refusal({row: str(error)}, advice) from None

    def _refusal(self, faults: dict[int, str], advice: str) -> InputError:
        files = some(f"{self.describe(row)} ({fault})" for row, fault in faults.items())
        return InputError(f"Cannot read {files}. {advice}")


def _identity(samples: Samples, measurement: Measurement) -> Picture:
    """Returns the pixels that identify an image, whatever the scale of its dataset is."""
    if samples.values is None or measurement.has_8_bit_levels:
        return samples.picture(EIGHT_BITS)
    return ArrayImage(samples.values)


def _read_header(file: BinaryIO) -> tuple[tuple[int, int] | None, tuple[int, int]]:
    """The shape is None for a file that must be decoded: a faulty one, or one to be measured."""
    shape, is_deep = (None, True) if needs_tifffile(file) else read_header(file)
    return None if is_deep else shape, _cheap_hashes(file)


def _cheap_hashes(file: BinaryIO) -> tuple[int, int]:
    """Returns `hash_end_of_file`, and `hash_file` or 0 if that would read a large file in full.

    Opening a file costs more than these do, so whatever opens all files takes them on the way.
    """
    is_cheap = file.seek(0, os.SEEK_END) <= _HASHED_BYTES or file_kind(file) == "a JPEG image"
    return hash_end_of_file(file), hash_file(file) if is_cheap else 0
