"""Drawing a preview: columns of images, with their masks and boxes."""

import io
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from aajax.report.pictures import Display
from aajax.report.scenes import FIRST_CLASS

BOX_COLOR = "#ffe600"

_TILE = 1.7  # inches
_LINE = 0.16
_TINT = 0.5
_CLASS_COLORS = 255 * colormaps["tab20"](np.r_[0:20:2, 1:20:2])[:, :3]  # the strong ones first


class Column(NamedTuple):
    title: str
    batch: Mapping[str, np.ndarray]  # an example for each row
    caption: str = ""


def draw_sheet(columns: Sequence[Column], display: Display) -> bytes:
    """A PNG file."""
    shapes = [column.batch["image"].shape for column in columns]
    rows, aspects = shapes[0][0], np.array([width / height for _, height, width, _ in shapes])
    widths = (aspects / aspects[-1]).clip(1, 3)  # A recipe may crop squares from wide originals.
    lines = 3 + max(column.caption.count("\n") for column in columns)
    tall = _TILE * rows * min(1 / aspects[-1], 1) + _LINE * lines
    figure = Figure(figsize=(_TILE * widths.sum(), tall), layout="compressed")
    if note := display.describe():
        figure.suptitle(note, fontsize=9)
    cells = figure.subplots(rows, len(columns), squeeze=False, width_ratios=widths)
    for column, (title, batch, caption) in zip(cells.T, columns, strict=True):
        column[0].set_title(title, fontsize=10)
        column[-1].set_xlabel(caption, fontsize=9)
        images = display(batch["image"])
        images = _tinted(images, batch["mask"]) if "mask" in batch else images
        for row, (axes, image) in enumerate(zip(column, images, strict=True)):
            axes.imshow(image)
            axes.set(xticks=[], yticks=[], frame_on=False)
            for box in batch["boxes"][row] if "boxes" in batch else ():
                top, left, bottom, right = box * np.tile(image.shape[:2], 2) - 0.5
                if top < bottom and left < right:  # padding and lost boxes are empty
                    sides = right - left, bottom - top
                    axes.add_patch(Rectangle((left, top), *sides, fill=False, color=BOX_COLOR))
    content = io.BytesIO()
    figure.savefig(content, format="png", dpi=140)
    return content.getvalue()


def _tinted(images: np.ndarray, masks: np.ndarray) -> np.ndarray:
    """Class 0, and pixels that have the `ignore_label`, keep their colors."""
    colors = _CLASS_COLORS[(masks - FIRST_CLASS) % len(_CLASS_COLORS)]
    tint = _TINT * (masks >= FIRST_CLASS)[..., None]
    return np.rint(images * (1 - tint) + colors * tint).astype(np.uint8)
