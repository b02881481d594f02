"""Architectures by name.

Every model is applied in the same way. In training, pass `rngs={"dropout": key}`, make
"batch_stats" and "auxiliary" mutable, and add `{"schedule": {"progress": step / total}}` to the
variables. Only AmoebaNet reads the schedule and sows auxiliary logits.
"""

import flax.linen as nn
import jax.numpy as jnp
from jax.typing import DTypeLike

from aajax.errors import InputError
from aajax.models import amoebanet, inception, pyramidnet, resnet, shake_shake, small, wide_resnet
from aajax.models.layers import Constructor

# Each module has `NAMES`, the names to show to a user, and `find(name)`, which returns a
# constructor, or None for a name of another family.
FAMILIES = {
    "wrn": wide_resnet,
    "shake-shake": shake_shake,
    "small": small,
    "pyramidnet": pyramidnet,
    "amoebanet": amoebanet,
    "resnet": resnet,
    "inception": inception,
}

_MAX_NAME_LENGTH = 60


def build_model(name: str, classes: int, dtype: DTypeLike = jnp.float32) -> nn.Module:
    """Builds a model without allocating its weights.

    Args:
        name: an architecture, such as "wrn-28-10" or "resnet50".
        classes: the number of outputs.
        dtype: what the convolutions compute in. Parameters are always float32.

    Returns:
        A Flax module whose `__call__(images, train)` returns float32 logits.

    Raises:
        InputError: if the name is unknown, or the model is over the size limits.

    Example:
        >>> build_model("wrn-28-10", classes=10).depth
        28
    """
    _, constructor = _find(name)
    return constructor(classes=classes, dtype=dtype)


def family(name: str) -> str:
    """Returns the key in `FAMILIES` of an architecture, such as "wrn" for "wrn-28-10"."""
    return _find(name)[0]


def _find(name: str) -> tuple[str, Constructor]:
    if len(name) > _MAX_NAME_LENGTH:
        name = f"{name[:_MAX_NAME_LENGTH]}..."
    for key, module in FAMILIES.items():
        if constructor := module.find(name):
            return key, constructor
    known = ", ".join(each for module in FAMILIES.values() for each in module.NAMES)
    raise InputError(f"unknown architecture {name!r}; use one of {known}")
