"""Finds a checkpoint's files, in a local folder or on the Hugging Face Hub."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from aajax.errors import InputError, first_line
from aajax.files import PathLike, as_path

WEIGHTS = "model.safetensors"
PICKLE_SUFFIXES = (".bin", ".pt", ".pth", ".ckpt", ".pkl")
NO_PICKLES = (
    "aajax does not read pickles (.bin, .pt, .pth), because they can run any code. "
    "Save the model as safetensors with timm or transformers"
)

_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)


class Source(Protocol):
    @property
    def weights(self) -> str:
        """The name of the safetensors file."""

    def find(self, name: str) -> Path | None:
        """The local path of one of the checkpoint's files, or None if it has no such file."""


@dataclass(frozen=True)
class Folder:
    path: Path
    weights: str = WEIGHTS

    def find(self, name: str) -> Path | None:
        return self.path / name if (self.path / name).exists() else None


@dataclass
class HubRepository:
    name: str
    weights: str = WEIGHTS

    def find(self, name: str) -> Path | None:
        from huggingface_hub import errors, hf_hub_download

        try:
            return Path(hf_hub_download(self.name, name))
        except errors.RemoteEntryNotFoundError:
            return None
        except Exception as error:
            raise InputError(first_line(error)) from error


def find_source(source: PathLike) -> Source:
    """A path that exists is local. Otherwise, text of the form "owner/model" is a Hub name."""
    text = os.fspath(source)
    if "://" in text:
        raise InputError("give a Hugging Face name such as timm/resnet18.a1_in1k, or a local path")
    path = as_path(text)
    if text and path.is_dir():
        return Folder(path)
    if path.suffix in PICKLE_SUFFIXES:
        raise InputError(NO_PICKLES)
    if text and path.exists():
        return Folder(path.parent, path.name)
    if isinstance(source, str) and _HUB_NAME.fullmatch(text) and path.suffix != ".safetensors":
        return HubRepository(text)
    raise InputError(
        "there is no such file or folder, and a Hugging Face name has the form owner/model, "
        "such as timm/resnet18.a1_in1k"
    )
