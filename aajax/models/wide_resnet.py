"""Wide residual networks (Zagoruyko and Komodakis 2016) of any depth and width."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from aajax.models.layers import batch_norm, classify, conv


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
