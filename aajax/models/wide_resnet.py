"""Wide residual networks (Zagoruyko and Komodakis 2016) of any depth and width."""

import re
from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from aajax.errors import InputError
from aajax.models.layers import Constructor, batch_norm, classify, conv, require_limits


class WideBlock(nn.Module):
    """Two pre-activated 3x3 convolutions, with a 1x1 shortcut where the shape changes."""

    width: int
    stride: int

    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        y = nn.relu(batch_norm(x, train))
        if self.stride > 1 or x.shape[-1] != self.width:
            x = conv(y, self.width, 1, self.stride)
        y = conv(y, self.width, 3, self.stride)
        return x + conv(nn.relu(batch_norm(y, train)), self.width, 3)


class WideResNet(nn.Module):
    """WRN-`depth`-`widen`: three stages of (depth - 4) / 6 blocks."""

    classes: int
    depth: int
    widen: int
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, images: jax.Array, train: bool) -> jax.Array:
        x = conv(images.astype(self.dtype), 16, 3)
        for stage, width in enumerate((16, 32, 64)):
            for block in range((self.depth - 4) // 6):
                stride = 2 if stage > 0 and block == 0 else 1
                x = WideBlock(width * self.widen, stride)(x, train)
        return classify(nn.relu(batch_norm(x, train)), self.classes)


NAMES = ("wrn-DEPTH-WIDTH (as in wrn-28-10)",)


def find(name: str) -> Constructor | None:
    if not (match := re.fullmatch(r"wrn-(\d+)-([1-9]\d*)", name)):
        return None
    depth, widen = map(int, match.groups())
    if depth < 10 or depth % 6 != 4:
        raise InputError(f"{name}: a Wide-ResNet's depth is 6n + 4 (10, 16, 22, 28, ...)")
    # A stage has (depth - 4) / 3 convolutions, and its first one has half as many inputs.
    convolutions = (depth - 4) / 3 - 0.5
    require_limits(name, depth, convolutions * 9 * widen**2 * (16**2 + 32**2 + 64**2))
    return partial(WideResNet, depth=depth, widen=widen)
