"""Shake-Shake (Gastaldi 2017): residual blocks that mix two branches at random."""

import re
from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from aajax.errors import InputError
from aajax.models.layers import (
    Constructor,
    batch_norm,
    classify,
    conv,
    factorized_conv,
    require_limits,
    shake,
)


class ShakeMix(nn.Module):
    """`a * first + (1 - a) * second`, with separate draws of `a` for each image and gradient."""

    @nn.compact
    def __call__(self, first: jax.Array, second: jax.Array, train: bool) -> jax.Array:
        if not train:
            return (first + second) / 2
        # The AutoAugment code normalizes two uniform weights, which favors even mixes.
        # They lie in (0, 1] here, so their sum is never zero.
        u, v = 1 - jax.random.uniform(self.make_rng("dropout"), (2, 2, len(first)))
        forward, backward = u / (u + v)
        return shake(first, forward, backward) + shake(second, 1 - forward, 1 - backward)


class ShakeBlock(nn.Module):
    width: int
    stride: int

    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        def branch() -> jax.Array:
            y = batch_norm(conv(nn.relu(x), self.width, 3, self.stride, "SAME"), train)
            return batch_norm(conv(nn.relu(y), self.width, 3), train)

        mixed = ShakeMix()(branch(), branch(), train)
        if x.shape == mixed.shape:
            return x + mixed
        return batch_norm(factorized_conv(x, self.width, self.stride), train) + mixed


class ShakeShake(nn.Module):
    """Shake-Shake `depth` 2x`width`d: three stages of (depth - 2) / 6 blocks."""

    classes: int
    width: int
    depth: int = 26
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, images: jax.Array, train: bool) -> jax.Array:
        x = batch_norm(conv(images.astype(self.dtype), 16, 3), train)
        for stage in range(3):
            for block in range((self.depth - 2) // 6):
                stride = 2 if stage > 0 and block == 0 else 1
                x = ShakeBlock(self.width * 2**stage, stride)(x, train)
        return classify(nn.relu(x), self.classes)


NAMES = ("shake-shake-WIDTH (as in shake-shake-96)",)


def find(name: str) -> Constructor | None:
    if not (match := re.fullmatch(r"shake-shake-([1-9]\d*)", name)):
        return None
    width = int(match[1])
    if width < 2:
        raise InputError(f"{name}: the shortcuts have two halves, so the least width is 2")
    # A stage has 16 convolutions, and its first two have half as many inputs.
    require_limits(name, depth=26, parameters=15 * 9 * width**2 * (1 + 2**2 + 4**2))
    return partial(ShakeShake, width=width)
