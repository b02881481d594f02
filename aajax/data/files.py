"""Image files on disk: finding them, reading them, and telling which cannot be read."""

import hashlib
import os
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from aajax.data.dataset import Store, spread
from aajax.data.names import some
from aajax.data.parallel import thread_map
from aajax.data.pixels import UnreadableImageError, decode
from aajax.errors import InputError

# Pillow cannot read HEIF. It is listed so that such photos are reported, not passed over.
_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff"),
    *(".ppm", ".pgm", ".pbm", ".pnm", ".avif", ".jp2", ".heic", ".heif"),
)
_HIDDEN = (".", "__MACOSX", "@eaDir")
_HASHED_BYTES = 2**16


def entries(folder: Path) -> list[os.DirEntry[str]]:
    """What a folder holds, in order of name, without what is hidden."""
    try:
        with os.scandir(folder) as found:
            visible = [entry for entry in found if not entry.name.startswith(_HIDDEN)]
    except OSError as error:
        raise InputError(f"Cannot list {folder}: {error.strerror}.") from None
    return sorted(visible, key=lambda entry: entry.name)


def is_image(entry: os.DirEntry[str]) -> bool:
    return entry.name.lower().endswith(_SUFFIXES) and not entry.is_dir()


def find_images(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[os.DirEntry[str]]:
    """The images at any depth. Links are followed, unless they lead back to a folder above."""
    real = folder.resolve()
    if any(visited.is_relative_to(real) for visited in above):
        return
    for entry in entries(folder):
        if is_image(entry):
            yield entry
        elif entry.is_dir():
            yield from find_images(Path(entry.path), (*above, real))


class FileStore(Store):
    """Image files. Their paths are a bytes array, since a million Python strings are large."""

    usual_shape: tuple[int, int] | None = None
    """The height and width of every inspected file. Any other is resized and cropped to them."""

    def __init__(self, paths: np.ndarray, sizes: np.ndarray):
        self._paths = paths
        self.sizes = sizes
        self._inspected = np.zeros(len(sizes), bool)

    def path(self, row: int) -> str:
        return os.fsdecode(self._paths[row])

    def open(self, row: int, detail: int | None = None) -> Image.Image:
        try:
            image = self._decode(row, detail)
        except UnreadableImageError as error:
            raise self.refusal({row: str(error)}) from None
        if detail is None and self.usual_shape and self.usual_shape != image.size[::-1]:
            return ImageOps.fit(image, self.usual_shape[::-1])
        return image

    def check(self, rows: np.ndarray) -> None:
        if faults := self.inspect(rows[~self._inspected[rows]])[1]:
            raise self.refusal(faults)

    def digest(self, rows: np.ndarray) -> bytes:
        digest = hashlib.sha256(self.sizes[rows].tobytes())
        for row in spread(rows):
            try:
                with Path(self.path(row)).open("rb") as file:
                    digest.update(file.read(_HASHED_BYTES))
            except OSError as error:
                raise self.refusal({row: str(error.strerror)}) from None
        return digest.digest()

    def inspect(self, rows: np.ndarray) -> tuple[set[tuple[int, int]], dict[int, str]]:
        """Decodes these files. Gives the shapes seen, and the fault of each unreadable row."""

        def shape_or_fault(row: int) -> tuple[int, int] | str:
            try:
                image = self._decode(row)
            except UnreadableImageError as error:
                return str(error)
            return image.height, image.width

        shapes, faults = set(), {}
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            for row, result in zip(rows, thread_map(shape_or_fault, rows.tolist()), strict=True):
                if isinstance(result, str):
                    faults[row] = result
                else:
                    shapes.add(result)
        self._inspected[rows] = True
        return shapes, faults

    def refusal(self, faults: dict[int, str]) -> InputError:
        files = some(f"{self.path(row)} ({fault})" for row, fault in faults.items())
        return InputError(
            f"Cannot read {files}. Mend or remove such files, or pass --skip-unreadable."
        )

    def _decode(self, row: int, detail: int | None = None) -> Image.Image:
        # Given a path, Pillow maps some TIFF files into memory and garbles those with a rotation.
        try:
            with Path(self.path(row)).open("rb") as file:
                return decode(file, detail)
        except OSError as error:
            raise UnreadableImageError(error.strerror) from None
