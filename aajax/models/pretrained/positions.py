"""Resizes a vision transformer's position embeddings as PyTorch's bicubic interpolation does."""

import jax
import jax.numpy as jnp
import numpy as np


def resize_positions(
    positions: jax.Array, grid: int, rows: int, columns: int, antialias: bool
) -> jax.Array:
    """Resizes the embeddings of `grid` x `grid` patches to `rows` x `columns`.

    `positions` has the shape (1, tokens, width). The patches are its last tokens, and any before
    them are kept as they are.
    """
    if (rows, columns) == (grid, grid):
        return positions
    prefix, patches = jnp.split(positions, [positions.shape[1] - grid * grid], axis=1)
    resized = jnp.einsum(
        "ry,cx,yxd->rcd",
        _bicubic_weights(grid, rows, antialias),
        _bicubic_weights(grid, columns, antialias),
        patches.reshape(grid, grid, -1),
        precision=jax.lax.Precision.HIGHEST,
    )
    return jnp.concatenate([prefix, resized.reshape(1, rows * columns, -1)], axis=1)


def _bicubic_weights(old: int, new: int, antialias: bool) -> np.ndarray:
    """The (new, old) matrix that resizes one axis."""
    centers = (np.arange(new)[:, None] + 0.5) * old / new - 0.5
    if antialias:  # Pillow's filter: wider when it shrinks, and cut off at the edges
        weights = _cubic((np.arange(old) - centers) / max(old / new, 1), -0.5)
        return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)
    taps = np.arange(-2, old + 2)  # those beyond an edge read the edge
    return (_cubic(taps - centers, -0.75) @ np.eye(old)[taps.clip(0, old - 1)]).astype(np.float32)


def _cubic(distance: np.ndarray, a: float) -> np.ndarray:
    """The cubic convolution kernel (Keys 1981)."""
    x = np.abs(distance)
    near, far = (a + 2) * x**3 - (a + 3) * x**2 + 1, a * (x - 1) * (x - 2) ** 2
    return np.select([x <= 1, x < 2], [near, far])
