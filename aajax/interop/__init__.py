"""Policies outside JAX: a transform on Pillow images, and files that work without aajax."""

from aajax.interop.export import export_policy
from aajax.interop.transform import PillowTransform

__all__ = ["PillowTransform", "export_policy"]
