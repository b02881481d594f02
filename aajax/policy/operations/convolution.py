"""Convolutions whose size differs from image to image. The image is mirrored at its edges.

A CPU does only the work that an image's own size needs. Other platforms use the largest size.
"""

from collections.abc import Callable, Sequence
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax


def by_reach(
    function: Callable[..., jax.Array], reaches: Sequence[int], reach: jax.Array, *arguments: object
) -> jax.Array:
    """Calls `function(r, *arguments)` with one of the rising `reaches` that is at least `reach`."""
    branches = [partial(function, each) for each in reaches]

    def shortest(reach: jax.Array, *arguments: object) -> jax.Array:
        index = jnp.sum(reach > np.array(reaches[:-1], np.int32), dtype=jnp.int32)
        return lax.switch(index, branches, *arguments)

    return lax.platform_dependent(
        reach, *arguments, cpu=shortest, default=lambda _, *arguments: branches[-1](*arguments)
    )


def convolve(levels: jax.Array, kernel: jax.Array) -> jax.Array:
    """`kernel` has the axes (down, across, channel in, channel out)."""
    padded = jnp.pad(levels, [(len(kernel) // 2,) * 2] * 2 + [(0, 0)], "reflect")
    axes = "NHWC", "HWIO", "NHWC"
    return lax.conv_general_dilated(
        padded[None], kernel, (1, 1), "VALID", dimension_numbers=axes, precision="highest"
    )[0]
