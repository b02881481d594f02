"""Policies outside JAX: a transform on Pillow images, for PyTorch's and other pipelines."""

from aajax.interop.transform import PillowTransform

__all__ = ["PillowTransform"]
