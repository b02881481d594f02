"""Bottleneck residual networks (He et al. 2016), with the stride on the 3x3 convolution."""

from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from aajax.models.layers import Constructor, batch_norm, classify, conv, max_pool


class Bottleneck(nn.Module):
    """1x1, 3x3 and 1x1 convolutions, the last to four times `width`."""

    width: int
    stride: int

    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        y = nn.relu(batch_norm(conv(x, self.width, 1), train))
        y = nn.relu(batch_norm(conv(y, self.width, 3, self.stride), train))
        # Starting as the identity helps with large batches and rates (Goyal et al. 2017).
        y = batch_norm(conv(y, 4 * self.width, 1), train, scale=0.0)
        if x.shape != y.shape:
            x = batch_norm(conv(x, 4 * self.width, 1, self.stride), train)
        return nn.relu(x + y)


class ResNet(nn.Module):
    """One stage for each count in `blocks`; each halves the resolution and doubles the width."""

    classes: int
    blocks: tuple[int, ...]
    width: int = 64
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, images: jax.Array, train: bool) -> jax.Array:
        x = nn.relu(batch_norm(conv(images.astype(self.dtype), self.width, 7, 2), train))
        x = max_pool(x, 3, 2, padding=1)
        for stage, count in enumerate(self.blocks):
            for block in range(count):
                stride = 2 if stage > 0 and block == 0 else 1
                x = Bottleneck(self.width * 2**stage, stride)(x, train)
        return classify(x, self.classes)


_BLOCKS = {"resnet50": (3, 4, 6, 3), "resnet200": (3, 24, 36, 3)}
NAMES = tuple(_BLOCKS)


def find(name: str) -> Constructor | None:
    return partial(ResNet, blocks=_BLOCKS[name]) if name in NAMES else None
