"""RandomConvolution: a random filter changes colors and textures, and keeps shapes."""

import math
from collections.abc import Sequence
from functools import partial, reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from aajax.fusion import in_memory
from aajax.policy.operations.blending import mean_gray
from aajax.policy.operations.convolution import by_reach, convolve
from aajax.policy.operations.hashing import NORMAL_UNIT, random_bits, whole_normal
from aajax.policy.operations.kinds import Magnitude, any_depth
from aajax.policy.operations.planes import (
    as_levels,
    as_pixels,
    image_of,
    mirrored,
    planes_of,
)
from aajax.policy.ranges import Range


class Convolution(NamedTuple):
    size: jax.Array  # the kernel's side, which is odd
    mix: jax.Array  # the weight of the convolved image in the result
    seed: jax.Array  # of the kernel's weights


def random_kernel(drawn: Convolution, side: int, channels: int) -> jax.Array:
    """Returns (down, across, channel in, channel out), in 1024ths and padded with zeros to `side`.

    It includes the mix with the image. In 1024ths, float32 sums an 8-bit image without an error.
    """
    shape, index_on = (side, side, channels, channels), partial(lax.broadcasted_iota, jnp.int32)
    down, across = (jnp.abs(index_on(shape, axis) - side // 2) for axis in (0, 1))
    gain = drawn.mix / drawn.size.astype(jnp.float32) * (2**26 / NORMAL_UNIT / math.sqrt(channels))
    normals = whole_normal(random_bits(drawn.seed, shape))
    weights = (normals * jnp.round(gain).astype(jnp.int32) + 2**15 >> 16).astype(jnp.float32)
    weights = jnp.where(2 * jnp.maximum(down, across) < drawn.size, weights, 0)
    is_own = (down + across == 0) & (index_on(shape, 2) == index_on(shape, 3))
    return (weights + jnp.where(is_own, jnp.round(1024 * (1 - drawn.mix)), 0)) / 1024


def convolve_randomly(image: jax.Array, drawn: Convolution, sizes: Sequence[int]) -> jax.Array:
    """Xu et al. 2021. They convolve standardized images, so this works around the mean gray."""
    kernel = random_kernel(drawn, max(sizes), image.shape[-1]).astype(as_levels(image).dtype)
    mean = mean_gray(jnp.round(image).astype(jnp.uint8)).reshape(()).astype(kernel.dtype)
    offsets = mean * (1 - kernel.sum(axis=(0, 1, 2)))
    reaches = sorted({size // 2 for size in sizes})
    return by_reach(_mix_channels, reaches, drawn.size // 2, image, *in_memory((kernel, offsets)))


def _mix_channels(reach: int, image: jax.Array, kernel: jax.Array, offsets: jax.Array) -> jax.Array:
    middle = slice(len(kernel) // 2 - reach, len(kernel) // 2 + reach + 1)

    def at_once(image: jax.Array, kernel: jax.Array, offsets: jax.Array) -> jax.Array:
        return as_pixels(convolve(as_levels(image), kernel) + offsets[None, None], image.dtype)

    on_cpu = _mix_planes if image.shape[-1] in (1, 3) else at_once
    arguments = image, kernel[middle, middle], offsets
    return lax.platform_dependent(*arguments, cpu=on_cpu, default=at_once)


def _mix_planes(image: jax.Array, kernel: jax.Array, offsets: jax.Array) -> jax.Array:
    (height, width, channels), reach = image.shape, len(kernel) // 2
    padded = mirrored(image, reach, reach).reshape(height + 2 * reach, -1, channels)
    planes, kernel = in_memory(([as_levels(each) for each in planes_of(padded)], kernel))

    side = len(kernel)

    def add_row(y: jax.Array, totals: list[jax.Array]) -> list[jax.Array]:
        """A loop over the kernel's rows, because all its terms at once take seconds to compile."""
        sources = [lax.dynamic_slice_in_dim(plane, y, height) for plane in planes]
        weights, sources = in_memory((kernel[y], sources))

        def term(source: int, index: int) -> jax.Array:
            shifted = (sources[source][:, x : x + width] for x in range(side))
            return reduce(jnp.add, (weights[x, source, index] * p for x, p in enumerate(shifted)))

        return [
            reduce(jnp.add, (term(source, index) for source in range(channels)), total)
            for index, total in enumerate(totals)
        ]

    totals = [jnp.full_like(planes[0][:height, :width], each) for each in offsets]
    totals = lax.fori_loop(0, side, add_row, totals)
    return image_of([as_pixels(total, image.dtype) for total in totals])


RANDOM_CONVOLUTION = any_depth(
    "RandomConvolution",
    partial(convolve_randomly, sizes=(1, 3, 5, 7)),
    Magnitude(Range(1.0), label=lambda mix, _: f"{mix:.0%} convolved"),
    draw=lambda mix, seed: Convolution(2 * (seed >> 30).astype(jnp.int32) + 1, mix, seed),
    is_costly=True,
)
