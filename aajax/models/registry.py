"""Architectures by name.

Every model is applied in the same way. In training, pass `rngs={"dropout": key}`, make
"batch_stats" and "auxiliary" mutable, and add `{"schedule": {"progress": step / total}}` to the
variables. Only AmoebaNet reads the schedule and sows auxiliary logits.
"""

import re
from collections.abc import Callable
from functools import partial

import flax.linen as nn
import jax.numpy as jnp
from jax.typing import DTypeLike

from aajax.errors import InputError
from aajax.models.amoebanet import AmoebaNet
from aajax.models.inception import InceptionV4
from aajax.models.pyramidnet import PyramidNet
from aajax.models.resnet import ResNet
from aajax.models.shake_shake import ShakeShake
from aajax.models.small import SmallNet
from aajax.models.wide_resnet import WideResNet

# A family's name, and a constructor that still needs `classes` and `dtype`.
_Entry = tuple[str, Callable[..., nn.Module]]

_amoebanet = partial(AmoebaNet, repeats=6)
_FIXED: dict[str, _Entry] = {
    "small": ("small", SmallNet),
    "pyramidnet-272": ("pyramidnet", partial(PyramidNet, depth=272, alpha=200)),
    "amoebanet-b-6-128": ("amoebanet", partial(_amoebanet, cells="b", width=128, stem="cifar")),
    "amoebanet-b-6-190": ("amoebanet", partial(_amoebanet, cells="b", width=190, stem="imagenet")),
    "amoebanet-c-6-228": ("amoebanet", partial(_amoebanet, cells="c", width=228, stem="imagenet")),
    "resnet50": ("resnet", partial(ResNet, blocks=(3, 4, 6, 3))),
    "resnet200": ("resnet", partial(ResNet, blocks=(3, 24, 36, 3))),
    "inception-v4": ("inception", InceptionV4),
}


def build_model(name: str, classes: int, dtype: DTypeLike = jnp.float32) -> nn.Module:
    """A module whose `__call__(images, train)` gives float32 logits, computing in `dtype`."""
    _, constructor = _find(name)
    return constructor(classes=classes, dtype=dtype)


def family(name: str) -> str:
    """One of small, wrn, shake-shake, pyramidnet, amoebanet, resnet and inception."""
    return _find(name)[0]


def _find(name: str) -> _Entry:
    if name in _FIXED:
        return _FIXED[name]
    if match := re.fullmatch(r"small-([1-9]\d*)", name):
        return "small", partial(SmallNet, widen=int(match[1]))
    if match := re.fullmatch(r"wrn-(\d+)-([1-9]\d*)", name):
        depth, widen = map(int, match.groups())
        if depth < 10 or depth % 6 != 4:
            raise InputError(f"{name}: a Wide-ResNet's depth is 6n + 4 (10, 16, 22, 28, ...)")
        return "wrn", partial(WideResNet, depth=depth, widen=widen)
    if match := re.fullmatch(r"shake-shake-([1-9]\d*)", name):
        width = int(match[1])
        if width < 2:
            raise InputError(f"{name}: the shortcuts have two halves, so the least width is 2")
        return "shake-shake", partial(ShakeShake, width=width)
    raise InputError(
        f"unknown architecture {name!r}; use wrn-DEPTH-WIDTH (as in wrn-28-10), "
        f"shake-shake-WIDTH (as in shake-shake-96), small-WIDTH (as in small-2), "
        f"or one of {', '.join(_FIXED)}"
    )
