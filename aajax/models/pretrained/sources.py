"""Finds a checkpoint's files, in a local folder or on the Hugging Face Hub."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from aajax.errors import InputError
from aajax.files import PathLike, as_path

WEIGHTS = "model.safetensors"
PICKLE_SUFFIXES = (".bin", ".pt", ".pth", ".ckpt", ".pkl")
NO_PICKLES = (
    "aajax does not read pickles (.bin, .pt, .pth), because they can run any code. "
    "Save the model as safetensors with timm or transformers"
)

# timm writes hf-hub: before a name, and @ before a branch, a tag or a commit.
_HUB_NAME = re.compile(r"(?:hf[-_]hub:)?(\w[\w.-]*/\w[\w.-]*)(?:@([^@\s]+))?", re.ASCII)


@dataclass(frozen=True)
class Source:
    """Where a checkpoint is.

    Attributes:
        find: gives the local path of one of its files, or None if it has no such file.
        weights: the name of its safetensors file.
    """

    find: Callable[[str], Path | None]
    weights: str = WEIGHTS


def find_source(source: PathLike) -> Source:
    """A path that exists is local. Otherwise, "owner/model[@revision]" is a Hub name."""
    text = os.fspath(source)
    if "://" in text:
        raise InputError("give a Hugging Face name such as timm/resnet18.a1_in1k, or a local path")
    path = as_path(text)
    if text and path.is_dir():
        return Source(partial(_in_folder, path))
    if path.suffix in PICKLE_SUFFIXES:
        raise InputError(NO_PICKLES)
    if text and path.exists():
        return Source(partial(_in_folder, path.parent), path.name)
    if (
        isinstance(source, str)
        and (name := _HUB_NAME.fullmatch(text))
        and path.suffix != ".safetensors"
    ):
        from aajax.models.pretrained.hub import HubRepository  # slow to import

        return Source(HubRepository(name[1], name[2]).find)
    raise InputError(
        "there is no such file or folder, and a Hugging Face name has the form owner/model, "
        "such as timm/resnet18.a1_in1k"
    )


def _in_folder(folder: Path, name: str) -> Path | None:
    return folder / name if (folder / name).exists() else None
