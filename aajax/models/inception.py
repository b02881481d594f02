"""Inception-v4 (Szegedy et al. 2016), without an auxiliary head.

Each block lists its branches in the order of the paper's figure, and concatenates them.
"""

from collections.abc import Callable
from dataclasses import dataclass

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from aajax.models.layers import (
    Constructor,
    Padding,
    average_pool,
    batch_norm,
    classify,
    conv,
    max_pool,
    require_size,
)

_LEAST_SIZE = 75  # The unpadded layers reduce this size to one pixel.


@dataclass(frozen=True)
class _Unit:
    """A convolution, BatchNorm and ReLU."""

    width: int
    size: int | tuple[int, int]
    stride: int = 1
    padding: Padding = "SAME"


def _reduce(width: int) -> _Unit:
    return _Unit(width, 3, 2, "VALID")


# Applies units in turn to an array.
_Chain = Callable[..., jax.Array]


def _join(*branches: jax.Array) -> jax.Array:
    return jnp.concatenate(branches, axis=-1)


def _stem(x: jax.Array, chain: _Chain) -> jax.Array:
    x = chain(x, _reduce(32), _Unit(32, 3, padding="VALID"), _Unit(64, 3))
    x = _join(max_pool(x, 3, 2, "VALID"), chain(x, _reduce(96)))
    unpadded = _Unit(96, 3, padding="VALID")
    x = _join(
        chain(x, _Unit(64, 1), unpadded),
        chain(x, _Unit(64, 1), _Unit(64, (1, 7)), _Unit(64, (7, 1)), unpadded),
    )
    return _join(chain(x, _reduce(192)), max_pool(x, 3, 2, "VALID"))


def _inception_a(x: jax.Array, chain: _Chain) -> jax.Array:
    return _join(
        chain(x, _Unit(96, 1)),
        chain(x, _Unit(64, 1), _Unit(96, 3)),
        chain(x, _Unit(64, 1), _Unit(96, 3), _Unit(96, 3)),
        chain(average_pool(x, 3, 1, "SAME"), _Unit(96, 1)),
    )


def _reduction_a(x: jax.Array, chain: _Chain) -> jax.Array:
    return _join(
        chain(x, _reduce(384)),
        chain(x, _Unit(192, 1), _Unit(224, 3), _reduce(256)),
        max_pool(x, 3, 2, "VALID"),
    )


def _inception_b(x: jax.Array, chain: _Chain) -> jax.Array:
    row, column = (1, 7), (7, 1)
    twice = _Unit(192, column), _Unit(224, row), _Unit(224, column), _Unit(256, row)
    return _join(
        chain(x, _Unit(384, 1)),
        chain(x, _Unit(192, 1), _Unit(224, row), _Unit(256, column)),
        chain(x, _Unit(192, 1), *twice),
        chain(average_pool(x, 3, 1, "SAME"), _Unit(128, 1)),
    )


def _reduction_b(x: jax.Array, chain: _Chain) -> jax.Array:
    return _join(
        chain(x, _Unit(192, 1), _reduce(192)),
        chain(x, _Unit(256, 1), _Unit(256, (1, 7)), _Unit(320, (7, 1)), _reduce(320)),
        max_pool(x, 3, 2, "VALID"),
    )


def _inception_c(x: jax.Array, chain: _Chain) -> jax.Array:
    row, column = (1, 3), (3, 1)

    def fork(y: jax.Array) -> jax.Array:
        return _join(chain(y, _Unit(256, row)), chain(y, _Unit(256, column)))

    return _join(
        chain(x, _Unit(256, 1)),
        fork(chain(x, _Unit(384, 1))),
        fork(chain(x, _Unit(384, 1), _Unit(448, column), _Unit(512, row))),
        chain(average_pool(x, 3, 1, "SAME"), _Unit(256, 1)),
    )


class InceptionV4(nn.Module):
    """`blocks` counts the A, B and C blocks; every width is divided by `narrow`."""

    classes: int
    blocks: tuple[int, int, int] = (4, 7, 3)
    narrow: int = 1
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, images: jax.Array, train: bool) -> jax.Array:
        require_size(images, _LEAST_SIZE, "Inception-v4")

        def chain(x: jax.Array, *units: _Unit) -> jax.Array:
            for unit in units:
                x = conv(x, unit.width // self.narrow, unit.size, unit.stride, unit.padding)
                x = nn.relu(batch_norm(x, train, epsilon=1e-3))
            return x

        a, b, c = self.blocks
        x = _stem(images.astype(self.dtype), chain)
        for block, count in (
            (_inception_a, a),
            (_reduction_a, 1),
            (_inception_b, b),
            (_reduction_b, 1),
            (_inception_c, c),
        ):
            for _ in range(count):
                x = block(x, chain)
        return classify(x, self.classes, dropout=0.2 if train else 0.0)


NAMES = ("inception-v4",)


def find(name: str) -> Constructor | None:
    return InceptionV4 if name in NAMES else None
