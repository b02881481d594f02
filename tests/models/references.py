"""Imports PyTorch, timm and transformers, which the tests compare with."""

import functools
import sys
from importlib.metadata import version
from importlib.util import find_spec

import pytest


def import_reference(name):
    """The library of this name. Skips the test if it is not installed."""
    for needed in ("torch", "torchvision", name):
        if not find_spec(needed):
            pytest.skip(f"{needed} is not installed")
    _declare_missing_operators()
    return pytest.importorskip(name)


@functools.cache
def _declare_missing_operators():
    """Lets a CUDA build of torchvision be imported beside a CPU build of PyTorch, as CI has them.

    Its compiled detection operators cannot load there, and its import fails unless two of them
    exist. No classifier or transform calls them, so a declaration is enough.
    """
    import torch

    builds = [version(name).endswith("+cpu") for name in ("torch", "torchvision")]
    if builds == [True, False] and "torchvision" not in sys.modules:
        for name in ("nms", "qnms"):
            torch.library.define(f"torchvision::{name}", "(Tensor a, Tensor b, float c) -> Tensor")
