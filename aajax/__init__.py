"""AutoAugment in JAX: apply policies per example inside jit, search for one, and train with it.

Start with `augment`, `aajax.search.search` and `aajax.train.train`.
"""

import importlib
from types import ModuleType

from aajax.ops.augment import apply, augment
from aajax.ops.choices import Choices, draw
from aajax.policy.load import load_policy
from aajax.policy.operations import Operation
from aajax.policy.search_free import randaugment
from aajax.policy.table import Policy

__all__ = [
    "Choices",
    "Operation",
    "Policy",
    "apply",
    "augment",
    "draw",
    "load_policy",
    "randaugment",
]
__version__ = "0.2.0"


def __getattr__(name: str) -> ModuleType:
    """These packages load Flax or Pillow, so they are imported only when they are first used."""
    if name in ("interop", "search", "train"):
        return importlib.import_module(f"aajax.{name}")
    raise AttributeError(f"module 'aajax' has no attribute {name!r}")
