"""The convolution of the pretrained ResNets, as matrix products where a CPU is faster with them."""

import math
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

_WIDE = 128  # channels; with fewer, XLA's own convolution is as fast
_SMALL = 7  # pixels a side; XLA is slower on such inputs, and a hundred times so on 2x2
_LEAST_TILED = 5  # pixels a side; fewer tiles do not pay for transforming the kernel

# Winograd's F(2x2, 3x3), as in Lavin and Gray (2016). Each acts on a flattened square.
_FROM_TILE, _FROM_KERNEL, _TO_OUTPUT = (
    np.kron(matrix, matrix)
    for matrix in (
        [[1, 0, -1, 0], [0, 1, 1, 0], [0, -1, 1, 0], [0, 1, 0, -1]],
        [[1, 0, 0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0, 0, 1]],
        [[1, 1, 1, 0], [0, 1, -1, -1]],
    )
)


def convolve(x: jax.Array, kernel: jax.Array, stride: int, groups: int) -> jax.Array:
    """Convolves NHWC `x` with an HWIO `kernel` of the same dtype, padded by half its size."""
    side, is_wide = min(x.shape[1:3]), x.shape[-1] >= _WIDE
    default = partial(_convolve, stride=stride, groups=groups)
    if groups > 1 or not (is_wide or side <= _SMALL):
        return default(x, kernel)
    if is_wide and (len(kernel), stride) == (3, 1) and side >= _LEAST_TILED:
        return lax.platform_dependent(x, kernel, cpu=_by_tiles, default=default)
    cpu = partial(_as_one_product, stride=stride)
    return lax.platform_dependent(x, kernel, cpu=cpu, default=default)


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
    size = len(kernel)
    padded = jnp.pad(x, [(0, 0), *[(size // 2,) * 2] * 2, (0, 0)])
    patches = jnp.concatenate(_windows(padded, size, stride), axis=-1)
    return patches @ kernel.reshape(-1, kernel.shape[-1])


def _by_tiles(x: jax.Array, kernel: jax.Array) -> jax.Array:
    """Gets 2x2 outputs from each tile of 4x4 pixels, with 16 multiplications in place of 36."""
    count, height, width, channels = x.shape
    padded = jnp.pad(x, [(0, 0), (1, 1 + height % 2), (1, 1 + width % 2), (0, 0)])
    tiles = jnp.stack([each.reshape(-1, channels) for each in _windows(padded, 4, 2)])
    kernels = _transformed(_FROM_KERNEL, kernel.reshape(9, channels, -1))
    outputs = _transformed(_TO_OUTPUT, _transformed(_FROM_TILE, tiles) @ kernels)
    rows, columns = math.ceil(height / 2), math.ceil(width / 2)
    outputs = outputs.reshape(2, 2, count, rows, columns, -1).transpose(2, 3, 0, 4, 1, 5)
    return outputs.reshape(count, 2 * rows, 2 * columns, -1)[:, :height, :width]


def _transformed(matrix: np.ndarray, x: jax.Array) -> jax.Array:
    flat = jnp.asarray(matrix, x.dtype) @ x.reshape(len(x), -1)
    return flat.reshape(len(matrix), *x.shape[1:])


def _windows(padded: jax.Array, size: int, stride: int) -> list[jax.Array]:
    """The pixels that each position in a sliding window meets."""
    height, width = (side - size + 1 for side in padded.shape[1:3])
    return [
        padded[:, row : row + height : stride, column : column + width : stride]
        for row in range(size)
        for column in range(size)
    ]
