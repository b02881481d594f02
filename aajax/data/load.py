"""From the text of `--dataset` to a dataset."""

import sys
from dataclasses import replace
from pathlib import Path

from aajax.data.dataset import Dataset
from aajax.data.sources import paper
from aajax.data.sources.demo import load_demo
from aajax.data.sources.folder import load_folder
from aajax.data.sources.npz import load_npz
from aajax.data.sources.tfds import load_tfds, resolve_data_dir
from aajax.errors import InputError

NAMES = ("demo", *paper.NAMES)


def load_dataset(spec: str, data_dir: Path | None = None, skip_unreadable: bool = False) -> Dataset:
    """Loads one of `NAMES`, `tfds:NAME`, a folder of images or an .npz file.

    Only the datasets in `NAMES` are given those names, so a name is safe to choose a recipe by.
    """
    if spec in NAMES and Path(spec).is_dir() and not data_dir:
        print(f"Using aajax's {spec}; for the folder here, write ./{spec}", file=sys.stderr)
    if spec == "demo":
        return load_demo()
    if spec in paper.NAMES:
        return paper.load_paper(spec, resolve_data_dir(data_dir), skip_unreadable)
    if spec.startswith("tfds:"):
        return load_tfds(spec.removeprefix("tfds:"), resolve_data_dir(data_dir))
    path = Path(spec).expanduser()
    if not spec or not path.exists():
        raise InputError(
            f"--dataset={spec}: there is no such folder or .npz file, and it is not tfds:NAME or "
            f"one of {', '.join(NAMES)}."
        )
    dataset = load_folder(path, skip_unreadable) if path.is_dir() else load_npz(path)
    return replace(dataset, name=f"{dataset.name}_local") if dataset.name in NAMES else dataset
