"""Architectures by name."""

import re

import flax.linen as nn
import jax.numpy as jnp
from jax.typing import DTypeLike

from aajax.errors import InputError
from aajax.models.small import SmallNet
from aajax.models.wide_resnet import WideResNet


def build_model(name: str, classes: int, dtype: DTypeLike = jnp.float32) -> nn.Module:
    """A module whose `__call__(images, train)` gives float32 logits, computing in `dtype`."""
    if name == "small":
        return SmallNet(classes, dtype)
    if match := re.fullmatch(r"wrn-(\d+)-([1-9]\d*)", name):
        depth, widen = map(int, match.groups())
        if depth < 10 or depth % 6 != 4:
            raise InputError(f"{name}: a Wide-ResNet's depth is 6n + 4 (10, 16, 22, 28, ...)")
        return WideResNet(classes, depth, widen, dtype)
    raise InputError(f"unknown architecture {name!r}; use small or wrn-DEPTH-WIDTH, as in wrn-40-2")
