"""Reading a preview's image files, with their masks and boxes, as one batch."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import BinaryIO, NamedTuple, TypeVar

import numpy as np
from PIL import Image

from aajax.data.batches.crops import WHOLE_FROM, is_whole
from aajax.data.decoding.files import read_file
from aajax.data.decoding.measurement import ANY_8_BIT_IMAGE, Measurement
from aajax.data.decoding.picture import Picture, to_array
from aajax.data.decoding.pixels import UnreadableImageError
from aajax.data.decoding.samples import read_samples, require_clear_alpha
from aajax.data.decoding.scale import PixelScale, scale_of_files
from aajax.errors import InputError
from aajax.report.box_files import read_boxes

T = TypeVar("T")

# The classes of a batch's masks are numbered from here, far from any `ignore_label`. Black is 0.
FIRST_CLASS = 2**20
MAX_CLASSES = 1000


class SceneFiles(NamedTuple):
    image: Path
    mask: Path | None = None
    boxes: Path | None = None


class Scene(NamedTuple):
    """An image, with a number for the color of each pixel of its mask, and aajax's boxes."""

    picture: Picture
    mask: np.ndarray | None = None
    boxes: np.ndarray | None = None

    def fitted(self, width: int, height: int) -> "Scene":
        """Keeps the middle. As in training, a very oblong image is stretched to a square."""
        old = np.array(self.picture.size[::-1])
        if (height, width) == tuple(old):
            return self
        kept = np.array([height, width]) / old
        is_stretched = width == height and is_whole(self.picture, WHOLE_FROM)
        kept = np.ones(2) if is_stretched else kept / kept.max()
        start = (1 - kept) / 2
        (top, left), (bottom, right) = start * old, (1 - start) * old
        picture = self.picture.resize(
            (width, height), Image.Resampling.BICUBIC, (left, top, right, bottom)
        )
        mask, boxes = self.mask, self.boxes
        if mask is not None:
            rows = np.linspace(top, bottom, 2 * height + 1)[1::2].astype(int)
            columns = np.linspace(left, right, 2 * width + 1)[1::2].astype(int)
            mask = mask[np.ix_(rows, columns)]
        if boxes is not None:
            boxes = ((boxes - np.tile(start, 2)) / np.tile(kept, 2)).clip(0, 1)
        return Scene(picture, mask, boxes)


class SceneReader:
    """Reads the images of one preview on one scale of pixel values."""

    def __init__(self, images: Sequence[Path], bands: int | None, box_format: str) -> None:
        self._bands, self._box_format, self._scale = bands, box_format, _scale_of(images, bands)

    def read(self, files: SceneFiles, detail: int | None) -> Scene:
        """`detail` is as in `read_samples`. Masks and boxes need the image at its full size."""
        detail = None if files.mask or files.boxes else detail
        samples = _read(files.image, partial(read_samples, bands=self._bands, detail=detail))
        picture = samples.picture(self._scale)
        size = picture.height, picture.width
        mask = _read(files.mask, _mask_in, "mask") if files.mask else None
        if mask is not None and mask.shape != size:
            raise InputError(
                f"the mask {files.mask} is {mask.shape[0]}x{mask.shape[1]}, but its image "
                f"{files.image} is {size[0]}x{size[1]}"
            )
        boxes = read_boxes(files.boxes, self._box_format, size) if files.boxes else None
        return Scene(picture, mask, boxes)


def as_batch(scenes: Sequence[Scene]) -> dict[str, np.ndarray]:
    """Stacks scenes of one size."""
    images = [to_array(scene.picture) for scene in scenes]
    if len({image.shape[2] for image in images}) > 1:
        raise InputError("the images differ in their number of bands; preview each kind on its own")
    batch = {"image": np.stack(images)}
    if masks := [scene.mask for scene in scenes if scene.mask is not None]:
        colors, classes = np.unique(masks, return_inverse=True)
        if len(colors) > MAX_CLASSES:
            raise InputError(
                f"the masks have {len(colors):,} different values, and the limit is "
                f"{MAX_CLASSES:,}. A mask has one value or color for each class"
            )
        classes = classes.reshape(np.shape(masks))
        batch["mask"] = np.where(colors[classes] == 0, 0, FIRST_CLASS + classes).astype(np.int32)
    if boxes := [scene.boxes for scene in scenes if scene.boxes is not None]:
        most = max(1, *map(len, boxes))
        padded = [np.pad(each, [(0, most - len(each)), (0, 0)]) for each in boxes]
        batch["boxes"] = np.array(padded, np.float32)
    return batch


def _read(path: Path, read: Callable[[BinaryIO], T], kind: str = "image") -> T:
    try:
        return read_file(path, read)
    except UnreadableImageError as error:
        raise InputError(f"cannot read the {kind} {path}: {error}") from None


def _mask_in(file: BinaryIO) -> np.ndarray:
    """Gray levels, a palette and RGB colors all become one number for each pixel."""
    samples = read_samples(file)
    channels = np.asarray(samples.rgb if samples.values is None else samples.values)[..., :3]
    return channels @ 65536.0 ** np.arange(channels.shape[2])


def _scale_of(paths: Sequence[Path], bands: int | None) -> PixelScale:
    def measure(file: BinaryIO) -> tuple[Measurement, float]:
        samples = read_samples(file, bands, detail=1)
        return samples.measure(), samples.unclear_alpha()

    found = {str(path): _read(path, measure) for path in paths}
    if not bands:
        require_clear_alpha(sum(share for _, share in found.values()) / max(len(found), 1))
    deep = {name: each for name, (each, _) in found.items() if each != ANY_8_BIT_IMAGE}
    return scale_of_files(deep, len(found))
