"""The files in a workdir that hold measurements of its finished model. No command needs them."""

import hashlib
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Self, TypeVar

import jax
import msgspec
import numpy as np

from aajax.files import bucket_errors, read_limited, write_atomically
from aajax.runs.config import Count, Fraction, convert
from aajax.train.step import Variables

FORMAT = 1  # Other layers or statistics in a summary need a new format.
_MAX_BYTES = 2**26


@dataclass(frozen=True)
class Reference:
    """The summaries of some training images, as rows of `width` little-endian float32 values."""

    file: ClassVar[str] = "summaries.json"
    width: Count
    values: bytes

    @classmethod
    def of(cls, summaries: np.ndarray) -> Self:
        return cls(summaries.shape[1], summaries.astype("<f4").tobytes())

    @property
    def summaries(self) -> np.ndarray:
        return np.frombuffer(self.values, "<f4").reshape(-1, self.width)


@dataclass(frozen=True)
class ViewsGain:
    """The run's metric on `count` validation images, with one view and with `views` of them."""

    file: ClassVar[str] = "views.json"
    views: Count
    count: Count
    plain: Fraction
    averaged: Fraction


Measured = TypeVar("Measured", Reference, ViewsGain)


def write_measured(measured: Measured, workdir: Path, variables: Variables) -> None:
    content = _header(measured, variables) | msgspec.to_builtins(measured)
    write_atomically(workdir / measured.file, msgspec.json.encode(content) + b"\n")


def read_measured(kind: type[Measured], workdir: Path, variables: Variables) -> Measured | None:
    """Returns None if the file is missing, damaged, in another format or of other weights."""
    if jax.process_count() > 1:  # Only the leader may be able to read it.
        return None
    with suppress(OSError, ValueError, RecursionError, msgspec.DecodeError), bucket_errors():
        content = msgspec.json.decode(read_limited(workdir / kind.file, _MAX_BYTES))
        measured = convert(content, kind, kind.file)
        if _header(measured, variables).items() <= content.items():
            return measured
    return None


def _header(measured: Measured, variables: Variables) -> dict[str, Any]:
    """The hash covers the measurement and the model's biases, which tell two models apart."""
    digest = hashlib.sha256(msgspec.json.encode(measured))
    for leaf in jax.tree.leaves(variables):
        if leaf.ndim == 1:
            digest.update(np.asarray(leaf).tobytes())
    return {"format": FORMAT, "sha256": digest.hexdigest()}
