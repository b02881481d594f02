"""A 3x3 convolution for a CPU that gets 2x2 outputs from 16 multiplications in place of 36.

This is F(2x2, 3x3) of Lavin and Gray (2016). Sums turn the tiles of 4x4 pixels into 16 matrices,
and the kernel too. The outputs are sums of their 16 products.
"""

from collections.abc import Iterable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

# Each acts on the rows of a square, and then on its columns.
_FROM_TILE = np.array([[1, 0, -1, 0], [0, 1, 1, 0], [0, -1, 1, 0], [0, 1, 0, -1]])
_FROM_KERNEL = np.array([[2, 0, 0], [1, 1, 1], [1, -1, 1], [0, 0, 2]]) / 2
_TO_OUTPUT = np.array([[1, 1, 1, 0], [0, 1, -1, -1]])


@jax.custom_vjp
@jax.jit
def convolve(x: jax.Array, kernel: jax.Array) -> jax.Array:
    """Convolves NHWC `x` with an HWIO `kernel`, with a stride and a padding of 1.

    The 16 matrices stay apart here, so that XLA fuses their sums.
    """
    tile_rows, kernel_rows = _sums(_FROM_TILE, _strips(_padded(x), 1)), _sums(_FROM_KERNEL, kernel)
    rows = []
    for tiles, kernels in zip(tile_rows, kernel_rows, strict=True):
        products = map(
            jnp.matmul, _sums(_FROM_TILE, _strips(tiles, 2)), _sums(_FROM_KERNEL, kernels)
        )
        rows.append(jnp.stack(_sums(_TO_OUTPUT, products), axis=3))
    return _joined(jnp.stack(_sums(_TO_OUTPUT, rows), axis=2), x.shape)


@jax.jit
def _stacked(x: jax.Array, kernel: jax.Array) -> jax.Array:
    """The same with the 16 matrices in one array. It is slower, but its gradients are quicker."""
    tiles = [each for row in _strips(_padded(x), 1) for each in _strips(row, 2)]
    flat = _transformed(_FROM_TILE, jnp.stack([lax.collapse(each, 0, 3) for each in tiles]))
    outputs = _transformed(
        _TO_OUTPUT, flat @ _transformed(_FROM_KERNEL, lax.collapse(kernel, 0, 2))
    )
    outputs = outputs.reshape(2, 2, *tiles[0].shape[:3], -1)
    return _joined(outputs.transpose(2, 3, 0, 4, 1, 5), x.shape)


convolve.defvjp(lambda *inputs: jax.vjp(_stacked, *inputs), lambda backward, y: backward(y))


def _padded(x: jax.Array) -> jax.Array:
    return jnp.pad(x, [(0, 0), (1, 1 + x.shape[1] % 2), (1, 1 + x.shape[2] % 2), (0, 0)])


def _strips(padded: jax.Array, axis: int) -> list[jax.Array]:
    """Returns the four rows of all tiles, or their four columns."""
    end = padded.shape[axis] - 3
    return [lax.slice_in_dim(padded, n, n + end, stride=2, axis=axis) for n in range(4)]


def _sums(matrix: np.ndarray, terms: Iterable[jax.Array]) -> list[jax.Array]:
    each = list(terms)
    weighted = ([w * x for w, x in zip(row, each, strict=True) if w] for row in matrix.tolist())
    return [sum(others, first) for first, *others in weighted]


def _transformed(matrix: np.ndarray, x: jax.Array) -> jax.Array:
    flat = jnp.asarray(np.kron(matrix, matrix), x.dtype) @ x.reshape(len(x), -1)
    return flat.reshape(-1, *x.shape[1:])


def _joined(outputs: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    """Takes (images, rows of tiles, 2, columns of tiles, 2, channels)."""
    return lax.collapse(lax.collapse(outputs, 3, 5), 1, 3)[:, : shape[1], : shape[2]]
