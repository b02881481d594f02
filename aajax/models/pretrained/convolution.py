"""The convolution of the pretrained ResNets, as matrix products where a CPU is faster with them."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import lax

from aajax.models.pretrained import winograd

_WIDE = 128  # channels; with fewer, XLA's own gradient is as fast
_SMALL = 7  # pixels a side; XLA is slower on such inputs, and a hundred times so on 2x2
# Tiles need enough channels and pixels to pay for their sums, and enough work for their compiling.
_TILED_CHANNELS, _TILED_SIDE, _TILED_WORK = 64, 5, 2**25


def convolve(x: jax.Array, kernel: jax.Array, stride: int, groups: int) -> jax.Array:
    """Convolves NHWC `x` with an HWIO `kernel` of the same dtype, padded by half its size."""
    side, channels = min(x.shape[1:3]), x.shape[-1]
    default = partial(_convolve, stride=stride, groups=groups)
    is_large = channels >= _TILED_CHANNELS and side >= _TILED_SIDE
    if (len(kernel), stride, groups) == (3, 1, 1) and is_large and x.size * channels >= _TILED_WORK:
        return lax.platform_dependent(x, kernel, cpu=winograd.convolve, default=default)
    if groups == 1 and (channels >= _WIDE or side <= _SMALL):
        cpu = partial(_as_one_product, stride=stride)
        return lax.platform_dependent(x, kernel, cpu=cpu, default=default)
    return default(x, kernel)


def _convolve(x: jax.Array, kernel: jax.Array, stride: int, groups: int) -> jax.Array:
    return lax.conv_general_dilated(
        x,
        kernel,
        (stride, stride),
        [(kernel.shape[0] // 2,) * 2] * 2,
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
        feature_group_count=groups,
    )


def _as_one_product(x: jax.Array, kernel: jax.Array, stride: int) -> jax.Array:
    (_, height, width, _), size = x.shape, len(kernel)
    padded = jnp.pad(x, [(0, 0), *[(size // 2,) * 2] * 2, (0, 0)])
    windows = [
        padded[:, row : row + height : stride, column : column + width : stride]
        for row in range(size)
        for column in range(size)
    ]
    return jnp.concatenate(windows, axis=-1) @ kernel.reshape(-1, kernel.shape[-1])
