"""One picture of sub-policies at work, laid out as the paper's Figures 1 and 2."""

import io
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import BinaryIO, TypeVar

import jax
import numpy as np
from matplotlib.figure import Figure

from aajax.checks import checked_count
from aajax.data.batches.crops import WHOLE_FROM, CenterCrop
from aajax.data.decoding.files import read_file
from aajax.data.decoding.measurement import ANY_8_BIT_IMAGE, Measurement
from aajax.data.decoding.picture import Picture, to_array
from aajax.data.decoding.pixels import UnreadableImageError
from aajax.data.decoding.samples import read_samples, require_clear_alpha
from aajax.data.decoding.scale import PixelScale, scale_of_files
from aajax.errors import InputError
from aajax.files import PathLike, as_path, write_atomically
from aajax.ops.augment import augment
from aajax.ops.pixel_format import full_range
from aajax.policy.display import in_units
from aajax.policy.table import Policy
from aajax.report.pictures import Display, through_sub_policy
from aajax.transforms.preprocessing import require_fit

T = TypeVar("T")

COLUMNS = 5  # by default, as in the paper
LARGEST = 224  # pixels a side, by default
MAX_SIDE = 1024
MAX_ROWS = 30
MAX_COLUMNS = 30

_TILE = 1.7  # inches
_LINE = 0.16
_SQUARE = CenterCrop(whole_from=WHOLE_FROM)


def preview(
    policy: Policy,
    images: Sequence[PathLike],
    out: PathLike,
    *,
    sub_policies: Sequence[int] | None = None,
    draws: int | None = None,
    image_size: int | None = None,
    bands: int | None = None,
    seed: int = 0,
) -> Path:
    """Writes a PNG file that shows the policy on these image files, and returns its path."""
    paths, out, count = list(map(as_path, images)), as_path(out), len(policy.codes)
    numbers = sub_policies or np.linspace(0, count - 1, min(count, COLUMNS), dtype=int).tolist()
    draws = (3 if len(paths) == 1 else 1) if draws is None else draws
    checked_count("seed", seed, 0, 2**31 - 1)
    checked_count("draws", draws, 1, 500)
    if bands is not None:
        checked_count("bands", bands, 1, 65535)
    if image_size is not None:
        checked_count("image_size", image_size, 1, MAX_SIDE)
    if missing := [number for number in numbers if not 0 <= number < count]:
        raise InputError(f"there is no sub-policy {missing[0]}; they are 0 to {count - 1}")
    if (rows := draws * len(paths)) > MAX_ROWS or len(numbers) > MAX_COLUMNS:
        raise InputError(
            f"a preview has at most {MAX_ROWS} rows (images times `draws`) and {MAX_COLUMNS} "
            f"sub-policies, got {rows} and {len(numbers)}"
        )
    if out.suffix.lower() != ".png":
        raise InputError(f"`out` must name a .png file, got {out}")
    if Path(out).resolve() in (Path(path).resolve() for path in paths):
        raise InputError(f"{out} is one of the images; give another `out`")
    read = partial(_picture, bands, _scale_of(paths, bands), image_size or LARGEST)
    pictures = [_read(path, read) for path in paths]
    batch = _as_batch(pictures, image_size, must_be_square="Transpose" in policy.operations)
    write_atomically(out, _draw(policy, batch.repeat(draws, axis=0), numbers, seed))
    return out


def _read(path: Path, read: Callable[[BinaryIO], T]) -> T:
    try:
        return read_file(path, read)
    except UnreadableImageError as error:
        raise InputError(f"cannot read the image {path}: {error}") from None


def _scale_of(paths: Sequence[Path], bands: int | None) -> PixelScale:
    def measure(file: BinaryIO) -> tuple[Measurement, float]:
        samples = read_samples(file, bands, detail=1)
        return samples.measure(), samples.unclear_alpha()

    found = {str(path): _read(path, measure) for path in paths}
    if not bands:
        require_clear_alpha(sum(share for _, share in found.values()) / max(len(found), 1))
    deep = {name: each for name, (each, _) in found.items() if each != ANY_8_BIT_IMAGE}
    return scale_of_files(deep, len(found))


def _picture(bands: int | None, scale: PixelScale, size: int, file: BinaryIO) -> Picture:
    """A large image is made a square at once, so that only one is ever held at its full size."""
    image = read_samples(file, bands, detail=2 * size).picture(scale)
    is_large = max(image.size) > max(size, LARGEST)
    return _SQUARE(image, min(size, *image.size)) if is_large else image


def _as_batch(images: list[Picture], size: int | None, must_be_square: bool) -> np.ndarray:
    """Images of one size stay as they are, and others become squares."""
    if size or must_be_square or len({image.size for image in images}) > 1:
        size = size or max(min(image.size) for image in images)
        images = [_SQUARE(image, size) for image in images]
    arrays = list(map(to_array, images))
    if len({array.shape[2] for array in arrays}) > 1:
        raise InputError("the images differ in their number of bands; preview each kind on its own")
    return np.stack(arrays)


def _draw(policy: Policy, images: np.ndarray, numbers: Sequence[int], seed: int) -> bytes:
    """A PNG file: a row for each image, with the original and then each sub-policy's result."""
    _, height, width, channels = images.shape
    display = Display.of(images, bands := None if channels == 3 else channels)
    require_fit(policy.operations, images.dtype.name, bands)
    columns = [("Original", images, "")]
    for number in numbers:
        caption = "\n".join(
            f"{name}, p = {probability:g}\n"
            + in_units(name, magnitude, policy.scale, policy.bins, (height, width))
            for name, probability, magnitude in policy.sub_policies[number]
        )
        results = through_sub_policy(images, policy, number, seed, bands)
        columns.append((f"Sub-policy {number}", results, caption))
    if policy.sampling.chains:  # No single sub-policy shows what AugMix does.
        key, value_range = jax.random.key(seed), full_range(images.dtype)
        mixed = augment(images, policy, key, bands=bands, value_range=value_range)
        columns.append(("Mixed", np.asarray(mixed), ""))

    lines = 3 + max(caption.count("\n") for *_, caption in columns)
    tall = _TILE * len(images) * min(height / width, 1) + _LINE * lines
    figure = Figure(figsize=(_TILE * len(columns), tall), layout="compressed")
    if note := display.describe():
        figure.suptitle(note, fontsize=9)
    cells = figure.subplots(len(images), len(columns), squeeze=False)
    for column, (title, results, caption) in zip(cells.T, columns, strict=True):
        column[0].set_title(title, fontsize=10)
        column[-1].set_xlabel(caption, fontsize=9)
        for axes, image in zip(column, display(results), strict=True):
            axes.imshow(image)
            axes.set(xticks=[], yticks=[], frame_on=False)
    content = io.BytesIO()
    figure.savefig(content, format="png", dpi=140)
    return content.getvalue()
