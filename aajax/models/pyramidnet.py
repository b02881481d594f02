"""PyramidNet (Han et al. 2017) with ShakeDrop (Yamada et al. 2018)."""

import math
from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from aajax.models.layers import Constructor, average_pool, batch_norm, classify, conv, shake


class ShakeDrop(nn.Module):
    """Leaves each image unchanged with probability `keep`.

    The others are scaled by a draw from U(-1, 1), and their gradients by one from U(0, 1).
    """

    keep: float

    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        if not train:
            return self.keep * x
        gate, alpha, beta = jax.random.uniform(self.make_rng("dropout"), (3, len(x)))
        kept = gate < self.keep
        return shake(x, jnp.where(kept, 1, 2 * alpha - 1), jnp.where(kept, 1, beta))


class PyramidBlock(nn.Module):
    """A bottleneck to four times `width`, beside a shortcut that has no parameters."""

    width: int
    stride: int
    keep: float

    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        y = conv(batch_norm(x, train), self.width, 1)
        y = conv(nn.relu(batch_norm(y, train)), self.width, 3, self.stride, "SAME")
        y = conv(nn.relu(batch_norm(y, train)), 4 * self.width, 1)
        y = ShakeDrop(self.keep)(batch_norm(y, train), train)
        if self.stride > 1:
            x = average_pool(x, 2, self.stride, "SAME")
        return y + jnp.pad(x, ((0, 0), (0, 0), (0, 0), (0, y.shape[-1] - x.shape[-1])))


class PyramidNet(nn.Module):
    """Three stages of (depth - 2) / 9 blocks.

    From the first block to the last, the width rises evenly from 16 to 16 + `alpha`, and the
    chance that ShakeDrop leaves an image unchanged falls evenly from 1 to 0.5.
    """

    classes: int
    depth: int = 272
    alpha: int = 200
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, images: jax.Array, train: bool) -> jax.Array:
        per_stage = (self.depth - 2) // 9
        x = batch_norm(conv(images.astype(self.dtype), 16, 3), train)
        for block in range(3 * per_stage):
            share = (block + 1) / (3 * per_stage)
            width = math.floor(16 + self.alpha * share + 0.5)
            stride = 2 if block in (per_stage, 2 * per_stage) else 1
            x = PyramidBlock(width, stride, keep=1 - share / 2)(x, train)
        return classify(nn.relu(batch_norm(x, train)), self.classes)


NAMES = ("pyramidnet-272",)


def find(name: str) -> Constructor | None:
    return partial(PyramidNet, depth=272, alpha=200) if name in NAMES else None
