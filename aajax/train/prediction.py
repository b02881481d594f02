"""Classifies image files and folders, and writes the answers as a CSV file."""

import csv
import filecmp
import os
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TextIO

import numpy as np

from aajax.data.decoding.measurement import Measurement
from aajax.data.decoding.parallel import thread_map
from aajax.data.decoding.pixels import UnreadableImageError
from aajax.data.names import counted, some
from aajax.data.sources.listing import find_images
from aajax.errors import InputError, verbatim
from aajax.files import PathLike, as_path, long_draft, numbered_like, remove_drafts
from aajax.runs.progress import Progress, as_progress
from aajax.train.images import ImageReader
from aajax.train.trained import TrainedModel, compare, to_compare
from aajax.train.unlike import NOTICE

COLUMNS = ("file", "label", "probability")

_FILES_AT_ONCE = 64
_DRAFTS = ".predictions.*.draft"
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_SIGNED_NUMBER = re.compile(r"[+-][0-9]+(\.[0-9]+)?")  # a class such as -1 is not a formula


def predict_files(
    model: TrainedModel,
    paths: Sequence[PathLike],
    out: PathLike,
    *,
    views: int = 1,
    skip_unreadable: bool = False,
    progress: Progress | bool = False,
) -> int:
    """Classifies image files, and writes a CSV file of `file`, `label` and `probability`.

    An image gets one row, with its most probable class. With a multi-label model, it gets a row
    for every label. A name that a spreadsheet would run as a formula gets an apostrophe in front.
    If the images are unlike those that the model was trained on, `progress` says so.

    Args:
        model: a trained model.
        paths: image files, and folders that are searched with their subfolders.
        out: the file to write. If it holds other predictions, they are kept under a numbered name.
            Any other file is refused.
        views: how many views of each image to average, as in `TrainedModel.predict`.
        skip_unreadable: leave out files that cannot be read, instead of refusing them.
        progress: whether to print progress.

    Returns:
        The number of images that were classified.

    Example:
        >>> from pathlib import Path
        >>> from PIL import Image
        >>> from aajax.train import load_model, predict_files
        >>> Image.new("RGB", (40, 30), "teal").save("photo.png")
        >>> predict_files(load_model("runs/stripes"), ["photo.png"], "answers.csv")
        1
        >>> print(Path("answers.csv").read_text())  # doctest: +ELLIPSIS
        file,label,probability
        photo.png,...
    """
    if isinstance(paths, str | os.PathLike):
        raise TypeError(f"predict_files takes a list of paths; write [{paths!r}]")
    progress, target = as_progress(progress), _local(out)
    classifier = model._classifier.with_views(views)
    _require_replaceable(target)
    found = list(dict.fromkeys(file for path in paths for file in _find(path)))
    if not found:
        raise InputError("`paths` is empty; give at least one image file or folder")
    files = _readable(model, found, skip_unreadable, progress)
    progress.begin("predicting", len(files), "images")
    compared = to_compare(len(files))
    kept: list[np.ndarray] = []
    with _replacing(target, progress) as file:
        writer = csv.writer(file)
        writer.writerow(COLUMNS)
        for start in range(0, len(files), _FILES_AT_ONCE):
            chunk = files[start : start + _FILES_AT_ONCE]
            # Unlike `model.predict`, this does not judge the scale of these few files on their own.
            images = (classifier.reader.read(name)[0] for name in chunk)
            answers, summaries = classifier.classify_and_summarize(model.variables, images)
            for name, probabilities in zip(chunk, answers, strict=True):
                writer.writerows(_rows(model, name, probabilities))
            kept.extend(summaries[np.isin(start + np.arange(len(chunk)), compared)])
            progress.advance(len(chunk), images=1)
    if compare(model, lambda: np.stack(kept)):
        progress.say(NOTICE.format(workdir=verbatim(str(model.workdir))))
    return len(files)


def _local(path: PathLike) -> Path:
    if not os.fspath(path) or "://" in os.fspath(path):
        raise InputError(f"predictions need local paths, and {os.fspath(path)!r} is not one")
    return as_path(path)


def _find(path: PathLike) -> list[str]:
    """The images at a path. Their names start with the path as the user spelled it."""
    found = _local(path)
    spelled = os.path.expanduser(path)  # noqa: PTH111 (pathlib would drop a leading "./")
    if not os.path.lexists(found):
        raise InputError(f"there is no file or folder {spelled}")
    if not found.is_dir():
        return [spelled]
    inside = [Path(entry.path).relative_to(found) for entry in find_images(found)]
    if not inside:
        raise InputError(f"there are no images in {spelled}")
    return [os.path.join(spelled, each) for each in inside]  # noqa: PTH118


def _readable(
    model: TrainedModel, files: list[str], skip_unreadable: bool, progress: Progress
) -> list[str]:
    """Checks all files first, so that a bad one does not stop the work when it is nearly done."""
    progress.begin("checking", len(files), "files")
    reader, readable, faults = model._classifier.reader, {}, []
    for file, found in zip(files, thread_map(partial(_measure, reader), files), strict=True):
        if isinstance(found, str):
            faults.append(f"{file} ({found})")
        else:
            readable[file] = found
        progress.advance(1)
    if not readable:
        raise InputError(f"cannot read {some(faults)}")
    if faults and not skip_unreadable:
        raise InputError(
            f"cannot read {some(faults)}. "
            "Repair or remove such files, or pass `skip_unreadable=True`"
        )
    if faults:
        progress.say(f"Left out {counted(len(faults), 'unreadable file')}: {some(faults)}")
    reader.scale.require_fit(readable)
    return list(readable)


def _measure(reader: ImageReader, path: str) -> Measurement | str:
    """Returns the measurement of a file, or why it cannot be read."""
    try:
        return reader.open(path, detail=1)[1]  # a JPEG at an eighth of its size
    except UnreadableImageError as error:
        return str(error)


def _rows(model: TrainedModel, file: str, probabilities: np.ndarray) -> Iterator[tuple[str, ...]]:
    if not np.isfinite(probabilities).all():
        raise InputError(f"the model in {model.workdir} gives NaN for {file}; train it again")
    labels = range(len(probabilities)) if model.multi_label else [int(probabilities.argmax())]
    for label in labels:
        yield _as_text(file), _as_text(model.class_names[label]), f"{probabilities[label]:.6f}"


def _as_text(cell: str) -> str:
    """An apostrophe keeps a spreadsheet from running the cell as a formula."""
    is_formula = cell.startswith(_FORMULA_STARTS) and not _SIGNED_NUMBER.fullmatch(cell)
    return f"'{cell}" if is_formula else cell


def _require_replaceable(path: Path) -> None:
    if not path.exists():
        return
    if not path.is_file():
        raise InputError(f"{path} is not an ordinary file; give `out` a name such as answers.csv")
    with path.open("rb") as file:
        first_line = file.readline(100)
    if first_line and first_line.rstrip(b"\r\n") != ",".join(COLUMNS).encode():
        raise InputError(f"{path} exists and does not hold predictions; give another `out`")


@contextmanager
def _replacing(path: Path, progress: Progress) -> Iterator[TextIO]:
    """A draft that becomes the file once it is complete. Names keep their bytes, UTF-8 or not."""
    real = Path(os.path.realpath(path))  # a link stays a link
    real.parent.mkdir(parents=True, exist_ok=True)
    remove_drafts(real.parent, _DRAFTS)
    try:
        with long_draft(real.parent, _DRAFTS) as draft:
            with draft.open("w", encoding="utf-8", errors="surrogateescape", newline="") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            _require_replaceable(path)  # the work may have taken hours
            if real.exists():
                shutil.copymode(real, draft)
                if real.stat().st_size and not filecmp.cmp(real, draft, shallow=False):
                    kept = real.rename(numbered_like(real))
                    progress.say(f"{path} may hold your work, so it is kept as {kept.name}")
            draft.replace(real)
    except OSError as error:  # the error for a full disk does not name the file
        raise OSError(error.errno, error.strerror, str(path)) from None
