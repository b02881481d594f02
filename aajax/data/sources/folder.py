"""Folders of images: a folder for each class, with or without a folder for each split."""

import os
from pathlib import Path

import numpy as np

from aajax.data.dataset import Dataset, Split
from aajax.data.decoding.files import FileStore
from aajax.data.names import counted, printable, safe_name, some
from aajax.data.options import LoadOptions
from aajax.data.sources.image_files import dataset_from_files
from aajax.data.sources.layout import Layout, read_layout
from aajax.data.sources.listing import file_size, find_images, list_folder
from aajax.data.waiting import reported
from aajax.errors import InputError


def accepts(data: object) -> bool:
    return isinstance(data, Path) and data.is_dir()


def load(data: Path, options: LoadOptions) -> Dataset:
    try:
        return load_folder(data, options)
    except InputError as error:
        names = (entry.name for entry in list_folder(data).others)
        if tables := [data / name for name in names if name.lower().endswith((".csv", ".tsv"))]:
            advice = f"If the labels are in {some(tables, 3)}, pass that file as `data`."
            raise InputError(f"{error} {advice}") from None
        raise


def load_folder(root: Path, options: LoadOptions = LoadOptions()) -> Dataset:  # noqa: B008
    try:
        return _load(root.absolute(), options)
    except InputError as error:  # Its message has the user's paths in it.
        raise InputError(printable(error)) from None


def _load(root: Path, options: LoadOptions) -> Dataset:
    layout = read_layout(root)
    class_names = _class_names(root, layout, options)
    store, splits = _scan(layout, class_names)
    notes = _unlabeled_images(layout, splits)
    name = safe_name(root.resolve().name)
    return dataset_from_files(name, class_names, store, splits, notes, options)


def _class_names(root: Path, layout: Layout, options: LoadOptions) -> list[str]:
    """Returns the sorted classes. A held-out split may lack some, but may not add any."""
    train = layout.classes.get("train")
    if train is None:
        return sorted(set().union(*layout.classes.values()))
    if len(train) < options.fewest_classes:
        raise InputError(
            f"{root} has a single class, {some(train)}, but at least two are needed. If the class "
            f"folders are inside {some(train.values())}, pass that folder as `data`."
        )
    extra = [
        f"{name} (only in {split})"
        for split, classes in layout.classes.items()
        for name in classes
        if name not in train
    ]
    if extra:
        raise InputError(
            f"{root} has classes without training images: {some(extra)}. The training classes "
            f"are {some(train)}. Rename those folders, or move them away."
        )
    return sorted(train)


def _scan(layout: Layout, class_names: list[str]) -> tuple[FileStore, dict[str, Split]]:
    """Returns one store of all files, and each split's part of it."""
    paths, sizes, groups = [], [], []
    folders = [
        (index, label, classes[name])
        for index, classes in enumerate(layout.classes.values())
        for label, name in enumerate(class_names)
        if name in classes
    ]
    for index, label, folder in reported(folders, "listing class folders", len(folders)):
        if files := list(find_images(folder)):
            paths.append(np.array([os.fsencode(file.path) for file in files]))
            sizes.append(np.array([file_size(file) for file in files], np.int64))
            groups.append((index, label))
    store = FileStore(np.concatenate(paths), np.concatenate(sizes))
    which_split, labels = np.repeat(groups, [len(group) for group in sizes], axis=0).T
    whole = Split.of(store, labels)
    return store, {
        split: whole.take(np.flatnonzero(which_split == index))
        for index, split in enumerate(layout.classes)
    }


def _unlabeled_images(layout: Layout, splits: dict[str, Split]) -> list[str]:
    """Returns notes on images that have no class. Refuses them if they could be a class."""
    smallest_class = {
        folder.parent: np.unique(splits[split].labels, return_counts=True)[1].min()
        for split, classes in layout.classes.items()
        for folder in list(classes.values())[:1]
    }
    notes = []
    for folder in layout.unlabeled:
        count = len(list_folder(folder).images)
        if count > smallest_class.get(folder, count):
            raise InputError(
                f"{folder} has {counted(count, 'image')} beside its class folders, which is more "
                "than its smallest class has. Move them into class folders, or move them away."
            )
        if count:
            notes.append(
                f"Left out {counted(count, 'image')} in {folder}, outside of any class folder."
            )
    return notes
