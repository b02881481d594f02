"""From what the user passes as `data` to a dataset."""

import os
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

from aajax.data.dataset import NONE, Dataset
from aajax.data.names import shortened
from aajax.data.options import LoadOptions, TableOptions
from aajax.data.sources import arrays, demo, folder, huggingface, npz, paper, spreadsheet, tfds
from aajax.errors import InputError

# Images and labels, each a NumPy array, a JAX array or a list.
Pair: TypeAlias = tuple[Any, Any]
Data: TypeAlias = str | os.PathLike[str] | Pair | Mapping[str, Pair]

NAMES = ("demo", *paper.NAMES)

# The first source that accepts the data loads it. A name arrives as a `str`, and a path as a
# `Path`. `npz` accepts every file, so it comes last.
SOURCES = (
    arrays,
    demo,
    paper,
    tfds,
    spreadsheet,
    huggingface,
    folder,
    npz,
)
_TABLES = (spreadsheet, huggingface)


def load_dataset(data: Data, **keywords: Any) -> Dataset:
    """Loads a dataset.

    Args:
        data: one of `NAMES`; `tfds:NAME`; the path of a folder, a table or an .npz file; an
            `(images, labels)` pair; or a dict of such pairs by split. A name wins over a path
            that is spelled the same.
        **keywords: the fields of `LoadOptions`.

    Returns:
        The splits that the data has. A user's own dataset never gets a name from `NAMES`, so it is
        safe to choose a recipe by the name.

    Raises:
        InputError: if the data cannot be used.

    Example:
        >>> dataset = load_dataset("demo")
        >>> len(dataset.train), dataset.image_shape
        (200, (28, 28))
    """
    options = LoadOptions(**keywords)
    if not isinstance(data, os.PathLike) and (dataset := _load(data, options)):
        if isinstance(data, str) and not options.data_dir and os.path.isdir(data):  # noqa: PTH112
            note = f"Using aajax's own {data} dataset. For the folder here, write ./{data}."
            return replace(dataset, notes=(note, *dataset.notes))
        return dataset
    if not isinstance(data, str | os.PathLike):
        raise InputError(
            "`data` must be a name, a path, an (images, labels) pair or a dict of such pairs, but "
            f"its type is {type(data).__name__}."
        )
    dataset = _load(_existing_path(os.fsdecode(data)), options)
    if dataset is None:
        raise InputError(f"{shortened(os.fsdecode(data))} is not a folder or a regular file.")
    return replace(dataset, name=f"{dataset.name}_local") if dataset.name in NAMES else dataset


def _load(data: object, options: LoadOptions) -> Dataset | None:
    source = next((source for source in SOURCES if source.accepts(data)), None)
    if source is None:
        return None
    takes_columns = source in _TABLES or options.shares_columns
    for name in () if takes_columns else options.given(TableOptions):
        if name != "multi_label" and (name, getattr(options, name)) != ("group_column", NONE):
            raise InputError(
                f"`{name}` is for a table of labels, such as a CSV or Parquet file, and `data` is "
                "not one."
            )
    dataset = options.apply(source.load(data, options))
    ((name, count),) = Counter(dataset.class_names).most_common(1)
    if count > 1:  # Names are stored with escapes, so a line break reads as a backslash and an n.
        raise InputError(
            f"{dataset.name} has different classes whose names are all shown as "
            f"{shortened(name)}. Rename them."
        )
    if dataset.for_search:
        dataset = replace(dataset, for_search=options.apply(dataset.for_search))
    if dataset.scale.limits:
        return replace(dataset, notes=(*dataset.notes, dataset.scale.describe()))
    return dataset


def _existing_path(text: str) -> Path:
    if "://" in text:
        raise InputError(f"{shortened(text)} is not a local path. Download or mount it first.")
    # Unlike pathlib, os.path raises nothing for an unknown user or a name that is too long.
    path = os.path.expanduser(text)  # noqa: PTH111
    if not os.path.exists(path):  # noqa: PTH110
        raise InputError(
            f'`data="{shortened(text)}"`: there is no such folder or file, and it is not '
            f"tfds:NAME or one of {', '.join(NAMES)}."
        )
    return Path(path)
