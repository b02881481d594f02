"""The boxes of one image, from a text file with a box on each line."""

from pathlib import Path

import numpy as np

from aajax.errors import InputError, short_repr
from aajax.files import read_limited
from aajax.ops.boxes import convert_boxes

# What a line holds, in each format of `convert_boxes`.
BOX_FORMATS = {
    "yolo": "class, x center, y center, width and height, from 0 to 1",
    "pixels": "xmin, ymin, xmax and ymax, in pixels",
    "coco": "xmin, ymin, width and height, in pixels",
    "aajax": "ymin, xmin, ymax and xmax, from 0 to 1",
}
MAX_BOXES = 1000

_MAX_BYTES = 2**20
_MARGIN = 0.5  # of a side. A box that reaches further outside its image is in another format.


def read_boxes(path: Path, box_format: str, image_size: tuple[int, int]) -> np.ndarray:
    """Returns (boxes, 4) in aajax's format. Spaces or commas separate the numbers."""
    try:
        text = read_limited(path, _MAX_BYTES).decode("utf-8-sig")
    except OSError as error:
        raise InputError(f"cannot read the boxes {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"cannot read the boxes {path}: it is not text in UTF-8") from None
    lines = [(number, line) for number, line in enumerate(text.splitlines(), 1) if line.strip()]
    if len(lines) > MAX_BOXES:
        raise InputError(f"{path} has {len(lines):,} lines, and the limit is {MAX_BOXES:,} boxes")
    boxes = np.zeros((len(lines), 4))
    for index, (number, line) in enumerate(lines):
        if (box := _box_in(line, box_format, image_size)) is None:
            raise InputError(
                f"{path}, line {number}: {short_repr(line)} is not a box of this image in the "
                f"format {box_format}, which has {BOX_FORMATS[box_format]}; see `box_format`"
            )
        boxes[index] = box
    return boxes.clip(0, 1)


def _box_in(line: str, box_format: str, image_size: tuple[int, int]) -> np.ndarray | None:
    try:
        numbers = np.array(line.replace(",", " ").split()[box_format == "yolo" :], float)
    except ValueError:
        return None
    if numbers.shape != (4,) or not (np.abs(numbers) < 1e9).all():
        return None
    box = convert_boxes(numbers, box_format, image_size=image_size)
    is_near = (np.abs(box - 0.5) <= 0.5 + _MARGIN).all()
    return box if is_near and (box[:2] <= box[2:] + 1e-9).all() else None
