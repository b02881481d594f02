"""Writes a fine-tuned model to a folder that its source library loads."""

import os
from pathlib import Path

from aajax.errors import InputError
from aajax.files import PathLike, as_path, write_atomically
from aajax.models.pretrained import export_files
from aajax.train.trained import TrainedModel


def export_model(model: TrainedModel, out: PathLike) -> Path:
    """Writes the weights, the class names and the preprocessing for timm or transformers.

    Args:
        model: one that was fine-tuned from pretrained weights.
        out: the folder, which is made if it does not exist. No file in it is ever replaced.

    Returns:
        The folder.

    Raises:
        InputError: if the model was trained from scratch, or if the folder has a different file
            under one of the names.

    Example:
        >>> from aajax.train import export_model, load_model
        >>> folder = export_model(load_model("runs/flowers"), "flowers-model")  # doctest: +SKIP
        >>> sorted(file.name for file in folder.iterdir())  # doctest: +SKIP
        ['config.json', 'model.safetensors']
    """
    if model.card is None:
        raise InputError(
            f"the model in {model.workdir} was trained from scratch, so there is no library to "
            "export it to. Only a model that was fine-tuned from pretrained weights can be "
            "exported. In Python, aajax.train.load_model gives any model as a Flax module"
        )
    if not os.fspath(out):
        raise InputError("`out` is empty; give the name of a folder")
    folder = as_path(out)
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file, and `out` must be a folder")
    files = export_files(
        model.card, model.variables, model.class_names, model.inputs, model.multi_label
    )
    for name, content in files.items():
        if (folder / name).exists() and not _holds(folder / name, content):
            raise InputError(f"{folder} already has a different {name}; give another `out`")
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        if not (folder / name).exists():
            write_atomically(folder / name, content)
    return folder


def _holds(path: Path, content: bytes) -> bool:
    return path.is_file() and path.read_bytes() == content
