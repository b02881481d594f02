"""The last step for folders and tables: checking their image files, and making the dataset."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from aajax.data.dataset import Dataset, Split
from aajax.data.decoding.files import FileStore
from aajax.data.names import counted, printable, some
from aajax.data.options import LoadOptions
from aajax.errors import InputError


def dataset_from_files(
    name: str,
    class_names: Sequence[str],
    store: FileStore,
    splits: Mapping[str, Split],
    notes: Sequence[str],
    options: LoadOptions,
) -> Dataset:
    """Makes a dataset of `splits`, whose images are all in `store`.

    `skip_unreadable` leaves files out, but never a whole split or a whole training class.
    """
    shape, unreadable = store.survey(options.skip_unreadable, options.bands, options.scale)
    readable = {}
    for key, split in splits.items():
        readable[key] = kept = split.take(np.flatnonzero(~np.isin(split.rows, unreadable)))
        before, after = (each.class_counts(len(class_names)) for each in (split, kept))
        lost = [class_names[at] for at in np.flatnonzero((before > 0) & (after == 0)).tolist()]
        if not kept or (lost and key == "train"):
            raise InputError(f"No image in the {key} split can be read for: {some(lost)}.")
    if unreadable:
        first = some(map(store.describe, unreadable), 1)
        notes = [*notes, f"Skipped {counted(len(unreadable), 'unreadable file')}: {first}."]
    dataset = Dataset.of(name, class_names, 3, shape, readable)
    skipped = tuple(Path(store.path(row)) for row in unreadable)
    dataset = replace(dataset, skipped=skipped, notes=tuple(map(printable, notes)))
    return store.with_pixel_format(dataset)
