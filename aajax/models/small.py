"""A four-layer network that trains in seconds on one CPU core, for quick searches."""

import re
from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from aajax.models.layers import Constructor, batch_norm, classify, conv, require_limits


class SmallNet(nn.Module):
    classes: int
    widen: int = 1
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, images: jax.Array, train: bool) -> jax.Array:
        x = _space_to_depth(images.astype(self.dtype))
        for width, stride in ((16, 1), (32, 2), (32, 1), (64, 2)):
            x = nn.relu(batch_norm(conv(x, self.widen * width, 3, stride), train))
        return classify(x, self.classes)


def _space_to_depth(x: jax.Array) -> jax.Array:
    """Moves each 2x2 block into the channels, which halves each side and loses no pixel."""
    x = jnp.pad(x, ((0, 0), (0, x.shape[1] % 2), (0, x.shape[2] % 2), (0, 0)))
    count, height, width, channels = x.shape
    x = x.reshape(count, height // 2, 2, width // 2, 2 * channels).swapaxes(2, 3)
    return x.reshape(count, height // 2, width // 2, 4 * channels)


NAMES = ("small", "small-WIDTH (as in small-2)")


def find(name: str) -> Constructor | None:
    if not (match := re.fullmatch(r"small(?:-([1-9]\d*))?", name)):
        return None
    widen = int(match[1] or 1)
    require_limits(name, depth=4, parameters=9 * widen**2 * (16 * 32 + 32 * 32 + 32 * 64))
    return partial(SmallNet, widen=widen)
