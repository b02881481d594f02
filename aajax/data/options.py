"""The options that say how to read a dataset. Every command that reads data takes them all."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from aajax.checks import invalid
from aajax.data.dataset import Dataset, spread
from aajax.data.decoding.measurement import white_of
from aajax.data.decoding.scale import PixelScale
from aajax.errors import InputError
from aajax.files import PathLike
from aajax.options import SWITCH, YES_OR_NO, Kind, Options, count, option, path, text

MAX_LABEL_CELLS = 200_000_000  # images times classes, where an image can have several labels
NO_CLASS = ""  # No table can give a class this name.

_CHECKED_FOR_COLOR = 16  # images of each split


def _checked_columns(name: str, value: Any) -> str | tuple[str, ...]:
    names = value if isinstance(value, list | tuple) else [value]
    if not (names and all(isinstance(each, str) and each for each in names)):
        raise invalid(name, "a column's name or a list of names", value)
    return value if isinstance(value, str) else tuple(value)


@dataclass(frozen=True, kw_only=True)
class TableOptions(Options):
    """A table of labels (by default, its headers name the columns).

    A workdir stores these, and later commands on that workdir read a table in the same way.
    """

    file_column: str | None = option("the column of paths or images", text("NAME"))
    label_column: str | Sequence[str] | None = option(
        "the column of labels, or several columns of 0 and 1, such as a,b,c",
        Kind(_checked_columns, {"metavar": "NAME"}),
    )
    group_column: str | None = option(
        'the column of groups, such as patients, which no split divides; or "none"', text("NAME")
    )
    split_column: str | None = option(
        'the column that says train, validation or test; or "none"', text("NAME")
    )
    label_separator: str | None = option("what stands between the labels in one cell", text("TEXT"))
    multi_label: bool | None = option("whether an image can have several labels", YES_OR_NO)


@dataclass(frozen=True, kw_only=True)
class DataOptions(TableOptions):
    """Data."""

    data_dir: PathLike | None = option("where tensorflow-datasets keeps its data", path("DIR"))
    skip_unreadable: bool = option(
        "leave out the images that are missing or unreadable", SWITCH, default=False
    )
    bands: int | None = option(
        "how many channels the images have that are not alpha, such as 4 for RGB and near infrared",
        count(1, 65535),
    )

    def apply(self, dataset: Dataset) -> Dataset:
        """Does what these options ask of a loaded dataset, whichever source it comes from."""
        if self.multi_label and not dataset.multi_label:
            raise InputError(
                f"`multi_label=True`, but {dataset.name} can give an image only one label. Use a "
                "table, or labels of shape (images, classes)."
            )
        if dataset.multi_label:
            check_label_cells(sum(map(len, dataset.splits.values())), len(dataset.class_names))
        if (self.bands, dataset.channels) == (1, 3):  # Gray files are read as RGB.
            if _has_color(dataset):
                raise InputError(
                    f"`bands=1`, but {dataset.name} has color images. Convert them to gray, or "
                    "leave `bands` out."
                )
        elif self.bands not in (None, dataset.channels) and dataset.channels in (1, 3):
            raise InputError(f"the images of {dataset.name} do not have {self.bands} bands.")
        return dataset


@dataclass(frozen=True, kw_only=True)
class LoadOptions(DataOptions):
    """What a source receives: the user's options, and what an earlier run says about the data.

    Attributes:
        scale: a trained model's scale for the pixel values. Without it, the scale is measured.
            With it, `bands` is the model's too, so None means gray, RGB or RGBA.
        remembered: the options with which an earlier run read its table. One counts only where the
            user gives none, and only if this table has the column that it names.
        keeps_unlabeled: whether a table's rows without a label get the class `NO_CLASS`.
        shares_columns: whether the options for a table may be meant for other data than this.
    """

    scale: PixelScale | None = None
    keeps_unlabeled: bool = False
    shares_columns: bool = False
    remembered: TableOptions = TableOptions()

    @property
    def fewest_classes(self) -> int:
        """Training needs two classes, but a trained model can be scored on one."""
        return 1 if self.scale else 2


def check_label_cells(images: int, classes: int) -> None:
    if images * classes > MAX_LABEL_CELLS:
        raise InputError(
            f"the data has {images:,} images and {classes:,} classes. With several labels for an "
            f"image, the limit for images times classes is {MAX_LABEL_CELLS:,}."
        )


def _has_color(dataset: Dataset) -> bool:
    noise = white_of(dataset.scale.dtype) / 64  # Lossy formats tint gray a little.
    return any(
        np.ptp(split.image(index), axis=2).max() > noise
        for split in dataset.splits.values()
        for index in spread(np.arange(len(split)), _CHECKED_FOR_COLOR)
    )
