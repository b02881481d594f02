"""Finding the image files in a folder."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from aajax.data.decoding.files import RAW_SUFFIXES, read_file
from aajax.data.decoding.formats import file_kind
from aajax.data.decoding.pixels import UnreadableImageError, read_shape
from aajax.errors import InputError, verbatim

MAX_DEPTH = 64

# Pillow cannot read HEIF. It is listed so that such photos are reported and not left out.
_IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff"),
    *(".ppm", ".pgm", ".pbm", ".pnm", ".avif", ".jp2", ".heic", ".heif"),
)
# Backups, unfinished downloads and video thumbnails hold images, but are not part of the data.
_IGNORED_SUFFIXES = ("~", ".bak", ".old", ".orig", ".tmp", ".part", ".crdownload", ".thm")
_NEVER_IMAGES = (".txt", ".json", ".xml", ".csv", ".md", ".py", ".npy")  # not worth opening
_HIDDEN = (".", "__MACOSX", "@eaDir")


class Listing(NamedTuple):
    """What a folder holds directly, in order of name."""

    images: list[os.DirEntry[str]]
    folders: list[os.DirEntry[str]]
    others: list[os.DirEntry[str]]


def list_folder(folder: Path) -> Listing:
    """Lists a folder. Hidden entries, pipes, sockets and devices are left out."""
    try:
        with os.scandir(folder) as found:
            entries = [entry for entry in found if not entry.name.startswith(_HIDDEN)]
    except OSError as error:
        raise InputError(f"Cannot list {folder}: {error.strerror}.") from None
    images, folders, unknown = [], [], []
    for entry in entries:
        verbatim(entry.name)  # Any message about a file may show it.
        try:
            is_folder, is_file = entry.is_dir(), entry.is_file()
        except OSError:  # a link that leads to itself
            is_folder = is_file = False
        if is_folder:
            folders.append(entry)
        elif entry.name.lower().endswith(_IMAGE_SUFFIXES):
            # A broken link is listed, so that it is reported as unreadable.
            if is_file or not os.path.exists(entry.path):  # noqa: PTH110 (it never raises)
                images.append(entry)
        elif is_file:
            unknown.append(entry)
    # A file with the name of an image, such as 1.xml or 1.cr2 beside 1.jpg, belongs to that image.
    stems = {_stem(entry) for entry in images} if unknown else set()
    others: list[os.DirEntry[str]] = []
    for entry in unknown:
        (images if _stem(entry) not in stems and _holds_an_image(entry) else others).append(entry)
    return Listing(*(sorted(part, key=_name) for part in (images, folders, others)))


def find_images(folder: Path) -> Iterator[os.DirEntry[str]]:
    """Yields the images in a folder and its subfolders, in order of name.

    Links are followed, but each folder is read only once, and never through a link that leads
    back to a folder above.
    """
    seen: set[Path] = set()

    def walk(current: Path, above: tuple[Path, ...]) -> Iterator[os.DirEntry[str]]:
        real = current.resolve()
        if real in seen or any(ancestor.is_relative_to(real) for ancestor in above):
            return
        if len(above) > MAX_DEPTH:
            raise InputError(f"{folder} has subfolders more than {MAX_DEPTH} levels deep.")
        seen.add(real)
        images, folders, _ = list_folder(current)
        subfolders = set(map(_name, folders))
        for entry in sorted(images + folders, key=_name):
            if entry.name in subfolders:
                yield from walk(Path(entry.path), (*above, real))
            else:
                yield entry

    return walk(folder, (folder.absolute().parent.resolve(),) if folder.is_symlink() else ())


def file_size(entry: os.DirEntry[str]) -> int:
    """Returns the size in bytes, or 0 for a broken link."""
    try:
        return entry.stat().st_size
    except OSError:
        return 0


def _name(entry: os.DirEntry[str]) -> str:
    return entry.name


def _stem(entry: os.DirEntry[str]) -> str:
    return entry.name.rpartition(".")[0] or entry.name


def _holds_an_image(entry: os.DirEntry[str]) -> bool:
    """Looks inside a file that has no known extension. Images that we cannot decode count too."""
    name = entry.name.lower()
    if name.endswith(_IGNORED_SUFFIXES + _NEVER_IMAGES):
        return False
    if name.endswith(RAW_SUFFIXES):
        return True
    try:
        shape, kind = read_file(entry.path, lambda file: (read_shape(file), file_kind(file)))
    except UnreadableImageError:
        return False
    return shape is not None or (kind or "").endswith(("image", "photo"))
