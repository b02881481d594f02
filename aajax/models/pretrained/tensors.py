"""Converts between the tensors of a PyTorch checkpoint and Flax variables, in both directions."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from aajax.models.pretrained.resnet import ConvSpec

# How a kernel's axes in PyTorch are put in Flax's order, by their number.
_TO_FLAX = {2: (1, 0), 4: (2, 3, 1, 0)}


class Link(NamedTuple):
    """One Flax variable and its tensor, or the tensors that are joined to make it.

    Attributes:
        path: the variable's keys, joined by "/".
        shape: its shape in Flax.
        names: the names in the checkpoint. Several are joined along the output axis.
    """

    path: str
    shape: tuple[int, ...]
    names: tuple[str, ...]

    @property
    def _axes(self) -> tuple[int, ...]:
        return _TO_FLAX.get(len(self.shape), tuple(range(len(self.shape))))

    @property
    def tensor_shape(self) -> tuple[int, ...]:
        """The shape of each of the tensors."""
        first, *rest = (self.shape[axis] for axis in np.argsort(self._axes))
        return first // len(self.names), *rest

    def to_variable(self, tensors: list[np.ndarray]) -> np.ndarray:
        return np.concatenate(tensors).transpose(self._axes).astype(np.float32, order="C")

    def to_tensors(self, variable: np.ndarray) -> dict[str, np.ndarray]:
        joined = np.ascontiguousarray(variable.transpose(np.argsort(self._axes)), np.float32)
        return dict(zip(self.names, np.split(joined, len(self.names)), strict=True))


def conv_links(path: str, spec: ConvSpec, conv: str, norm: str) -> Iterator[Link]:
    yield Link(f"params/{path}/kernel", spec.kernel_shape, (f"{conv}.weight",))
    yield from norm_links(path, spec.outputs, norm)
    yield Link(f"batch_stats/{path}/mean", (spec.outputs,), (f"{norm}.running_mean",))
    yield Link(f"batch_stats/{path}/var", (spec.outputs,), (f"{norm}.running_var",))


def norm_links(path: str, width: int, norm: str) -> Iterator[Link]:
    yield Link(f"params/{path}/scale", (width,), (f"{norm}.weight",))
    yield Link(f"params/{path}/bias", (width,), (f"{norm}.bias",))


def dense_links(
    path: str, shape: tuple[int, ...], *layers: str, bias: bool = True
) -> Iterator[Link]:
    yield Link(f"params/{path}/kernel", shape, tuple(f"{layer}.weight" for layer in layers))
    if bias:
        yield Link(f"params/{path}/bias", shape[-1:], tuple(f"{layer}.bias" for layer in layers))
