"""AutoAugment in JAX: apply policies per example inside jit, search for one, and train with it.

Start with `augment`, `aajax.search.search` and `aajax.train.train`.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from aajax import errors as errors
    from aajax import interop as interop
    from aajax import search as search
    from aajax import train as train
    from aajax import transforms as transforms
    from aajax.ops.augment import apply, augment
    from aajax.ops.boxes import convert_boxes
    from aajax.ops.choices import Choices, draw
    from aajax.policy.load import load_policy
    from aajax.policy.operations import Operation
    from aajax.policy.sampling import Sampling
    from aajax.policy.search_free import randaugment
    from aajax.policy.table import Policy

__all__ = [
    "Choices",
    "Operation",
    "Policy",
    "Sampling",
    "apply",
    "augment",
    "convert_boxes",
    "draw",
    "load_policy",
    "randaugment",
]
__version__ = "0.2.0"

_SUBMODULES = ("errors", "interop", "search", "train", "transforms")
_DEFINED_IN = {
    "Choices": "aajax.ops.choices",
    "Operation": "aajax.policy.operations",
    "Policy": "aajax.policy.table",
    "Sampling": "aajax.policy.sampling",
    "apply": "aajax.ops.augment",
    "augment": "aajax.ops.augment",
    "convert_boxes": "aajax.ops.boxes",
    "draw": "aajax.ops.choices",
    "load_policy": "aajax.policy.load",
    "randaugment": "aajax.policy.search_free",
}

if not TYPE_CHECKING:  # so that a type checker still reports a misspelled name

    def __getattr__(name: str) -> object:
        """Imports a name when it is first used, so that a command can speak before JAX loads."""
        if name in _SUBMODULES:
            return importlib.import_module(f"aajax.{name}")
        if name not in _DEFINED_IN:
            raise AttributeError(f"module 'aajax' has no attribute {name!r}")
        globals()[name] = value = getattr(importlib.import_module(_DEFINED_IN[name]), name)
        return value


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__, *_SUBMODULES})
