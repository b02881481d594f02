"""Stain: the HED jitter of Tellez et al. 2018, for tissue that another lab has stained.

A pixel's optical densities, -log((level + 1) / 256), are a sum of the densities of hematoxylin,
eosin and DAB. The amount s of each stain becomes alpha * s + beta.
"""

from functools import reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from aajax.fusion import in_memory
from aajax.policy.operations.blending import gray
from aajax.policy.operations.hashing import fraction, random_bits
from aajax.policy.operations.kinds import Magnitude, any_depth
from aajax.policy.operations.planes import as_levels, as_pixels, image_of, lesser, planes_of
from aajax.policy.ranges import Range

# Each stain's density in red, green and blue (Ruifrok and Johnston 2001).
_STAINS = np.array([[0.65, 0.70, 0.29], [0.07, 0.99, 0.11], [0.27, 0.57, 0.78]])
# [stain, channel in, channel out]: the part of a pixel's densities that is due to each stain.
_PARTS = np.linalg.inv(_STAINS).T[:, :, None] * _STAINS[:, None]


class Staining(NamedTuple):
    alpha: jax.Array  # a factor for each of the three stains
    beta: jax.Array  # what is added to each


def staining(sigma: jax.Array | float, fractions: jax.Array) -> Staining:
    """Takes six uniform numbers on the last axis."""
    changes = sigma * (2 * fractions - 1)
    return Staining(1 + changes[..., :3], changes[..., 3:])


def restain(image: jax.Array, drawn: Staining) -> jax.Array:
    """A gray image is stained as RGB, and then made gray again."""
    if image.shape[-1] == 1:
        return gray(restain(jnp.tile(image, (1, 1, 3)), drawn))
    densities = planes_of(image)
    densities = in_memory([-jnp.log((as_levels(plane) + 1) / 256) for plane in densities])
    alpha, beta = (each.astype(dtype := densities[0].dtype) for each in drawn)
    matrix = jnp.sum(alpha[:, None, None] * _PARTS.astype(dtype), axis=0)
    matrix, offsets = in_memory((matrix, jnp.sum(beta[:, None] * _STAINS.astype(dtype), axis=0)))

    def channel(index: int) -> jax.Array:
        terms = (matrix[source, index] * each for source, each in enumerate(densities))
        density = reduce(jnp.add, terms, offsets[index])
        return as_pixels(lesser(256 * jnp.exp(-density) - 1, 255), image.dtype)

    return image_of([channel(index) for index in range(3)])


STAIN = any_depth(
    "Stain",
    restain,
    Magnitude(Range(0.3), label=lambda sigma, _: f"sigma {sigma:.2f}"),
    draw=lambda sigma, seed: staining(sigma, fraction(random_bits(seed, (6,)))),
    needs_color=True,
    is_costly=True,
)
