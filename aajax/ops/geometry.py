"""The five geometric operations: one nearest-neighbour warp in Pillow's 16.16 fixed point."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax

# (a, b, c, d, e, f): the output pixel (x, y) shows the input at (ax + by + c, dx + ey + f).
Affine = tuple[float, float, float, float, float, float]

IDENTITY: Affine = (1, 0, 0, 0, 1, 0)


def _rotation(degrees: float, height: int, width: int) -> Affine:
    """Counter-clockwise about the centre, rounded as `Image.rotate` rounds."""
    angle = -math.radians(degrees % 360)
    cos, sin = round(math.cos(angle), 15), round(math.sin(angle), 15)
    x, y = width / 2, height / 2
    return cos, sin, -cos * x - sin * y + x, -sin, cos, sin * x - cos * y + y


WARPS: dict[str, Callable[[float, int, int], Affine]] = {
    "ShearX": lambda shear, height, width: (1, shear, 0, 0, 1, 0),
    "ShearY": lambda shear, height, width: (1, 0, 0, shear, 1, 0),
    "TranslateX": lambda pixels, height, width: (1, 0, pixels, 0, 1, 0),
    "TranslateY": lambda pixels, height, width: (1, 0, 0, 0, 1, pixels),
    "Rotate": _rotation,
}


def fixed_point(affine: Affine) -> tuple[int, ...]:
    """The map between pixel centres in 65536ths. It needs float64, so it runs while tracing."""
    a, b, c, d, e, f = affine
    centred = a, b, c + a / 2 + b / 2, d, e, f + d / 2 + e / 2
    return tuple(math.floor(65536 * value + 0.5) for value in centred)


def sources(coefficients: jax.Array, height: int, width: int) -> tuple[jax.Array, ...]:
    """The row and column that each output pixel shows, and whether they lie in the image."""
    a, b, c, d, e, f = coefficients
    y, x = (lax.broadcasted_iota(jnp.int32, (height, width), axis) for axis in (0, 1))
    column, row = (a * x + b * y + c) >> 16, (d * x + e * y + f) >> 16
    return row, column, (column >= 0) & (column < width) & (row >= 0) & (row < height)


def warp(image: jax.Array, coefficients: jax.Array, fill: jax.Array) -> jax.Array:
    """Resamples `image` by the six `fixed_point` coefficients; uncovered pixels get `fill`."""
    height, width, channels = image.shape
    row, column, covered = sources(coefficients, height, width)
    source = jnp.take(image.reshape(-1, channels), row * width + column, axis=0, mode="clip")
    return jnp.where(covered[..., None], source, fill[None, None])
