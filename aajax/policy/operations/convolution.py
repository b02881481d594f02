"""Convolutions whose size differs from image to image. The image is mirrored at its edges.

A CPU does only the work that an image's own size needs. Other platforms use the largest size.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from aajax.policy.operations.fusion import in_memory
from aajax.policy.operations.hashing import NORMAL_UNIT, fraction, random_bits, whole_normal
from aajax.policy.operations.kinds import Magnitude, any_depth
from aajax.policy.operations.planes import (
    as_levels,
    as_pixels,
    image_of,
    mirrored,
    planes_of,
    rows_of,
)
from aajax.policy.ranges import Range

_BRANCHES = 4  # the most sizes of a Gaussian blur that a CPU compiles
_LONGEST_REACH = 7  # of MotionBlur


def _by_reach(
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


def gaussian_blur(image: jax.Array, sigma: jax.Array, most: float) -> jax.Array:
    """Blurs with a Gaussian that is cut off at ceil(3 * sigma). `most` is the greatest sigma."""
    longest = math.ceil(3 * most)
    reach = jnp.minimum(jnp.ceil(3 * sigma), longest).astype(jnp.int32)
    distance = lax.iota(jnp.int32, longest + 1)
    bell = jnp.exp(-0.5 * (distance.astype(sigma.dtype) / jnp.maximum(sigma, 1e-3)) ** 2)
    bell = jnp.where(distance <= reach, bell, 0)
    weights = bell / (2 * bell.sum() - 1)
    if image.dtype == jnp.uint8:
        weights = _in_256ths(weights)
        reach = jnp.max(jnp.where(weights > 0, distance, 0))
    else:
        weights = weights.astype(image.dtype)
    reaches = sorted({math.ceil(longest * (n + 1) / _BRANCHES) for n in range(_BRANCHES)})
    return _by_reach(_separable, reaches, reach, image, in_memory(weights))


def _in_256ths(weights: jax.Array) -> jax.Array:
    """Rounds the sums of the tails, so that the errors do not add up and the total is 256."""
    distance = np.arange(len(weights))
    tails = jnp.where(distance[None] > distance[:, None], weights[None], 0).sum(axis=1)
    beyond = jnp.round(256 * tails)
    return jnp.concatenate([256 - 2 * beyond[:1], beyond[:-1] - beyond[1:]]).astype(jnp.uint16)


def _separable(reach: int, image: jax.Array, weights: jax.Array) -> jax.Array:
    """`weights` are for the distances from 0. With uint16, a CPU takes 16 values at a time."""
    height, width, channels = image.shape

    def along(rows: jax.Array, axis: int, length: int, stride: int) -> jax.Array:
        def at(offset: int) -> jax.Array:
            start = (reach + offset) * stride
            return lax.slice_in_dim(rows, start, start + length, axis=axis).astype(weights.dtype)

        terms = (weights[each] * (at(-each) + at(each)) for each in range(1, reach + 1))
        total = reduce(jnp.add, terms, weights[0] * at(0))
        return in_memory((total + 128 >> 8).astype(jnp.uint8) if rows.dtype == jnp.uint8 else total)

    rows = along(mirrored(image, reach, reach), 0, height, 1)
    return along(rows, 1, width * channels, channels).reshape(image.shape)


class Streak(NamedTuple):
    length: jax.Array  # an odd number of pixels
    degrees: jax.Array  # counterclockwise from the horizontal


def smear(image: jax.Array, streak: Streak, longest: int) -> jax.Array:
    """Averages the pixels that are nearest to `length` points, a pixel apart, around each pixel."""
    margin, angle = longest // 2, jnp.radians(streak.degrees)
    reach = jnp.minimum(streak.length // 2, margin)
    distance = lax.iota(jnp.float32, margin + 1)[:, None]
    offsets = jnp.round(distance * jnp.stack([-jnp.sin(angle), jnp.cos(angle)])[None])
    total = lax.platform_dependent(
        image, offsets.astype(jnp.int32), reach, cpu=_sum_of_shifts, default=_sum_by_convolution
    )
    dtype = as_levels(image).dtype
    mean = total.astype(dtype) * in_memory(1 / (2 * reach + 1).astype(dtype))
    return in_memory(as_pixels(mean, image.dtype)).reshape(image.shape)


def _sum_of_shifts(image: jax.Array, offsets: jax.Array, reach: jax.Array) -> jax.Array:
    """Returns, as rows, the sum of the image and its shifts both ways by `offsets[1:reach + 1]`."""
    margin, rows = len(offsets) - 1, rows_of(image)
    padded, strides = mirrored(image, margin, margin), np.array([1, image.shape[-1]], np.int32)
    dtype = jnp.uint16 if image.dtype == jnp.uint8 else image.dtype

    def add_pair(index: jax.Array, total: jax.Array) -> jax.Array:
        starts = (list((margin + sign * offsets[index]) * strides) for sign in (1, -1))
        one, other = in_memory([lax.dynamic_slice(padded, at, rows.shape) for at in starts])
        return total + one.astype(dtype) + other.astype(dtype)

    start = rows.astype(dtype) + jnp.zeros_like(reach, dtype)  # it must vary as `reach` does
    return lax.fori_loop(jnp.ones_like(reach), reach + 1, add_pair, start)


def _sum_by_convolution(image: jax.Array, offsets: jax.Array, reach: jax.Array) -> jax.Array:
    margin, levels = len(offsets) - 1, as_levels(image)
    places = np.arange(-margin, margin + 1, dtype=np.int32)
    down, across = (offsets[:, axis, None] == places[None] for axis in (0, 1))
    is_used = (lax.iota(jnp.int32, margin + 1) <= reach)[:, None, None]
    half = jnp.sum(is_used & down[:, :, None] & across[:, None], axis=0, dtype=levels.dtype)
    center = np.outer(places == 0, places == 0).astype(levels.dtype)
    kernel = (half + half[::-1, ::-1] - center)[..., None, None]
    total = jax.vmap(_convolve, (2, None), 2)(levels[..., None], kernel)
    return rows_of(jnp.round(total).astype(jnp.uint16) if image.dtype == jnp.uint8 else total)


def _convolve(levels: jax.Array, kernel: jax.Array) -> jax.Array:
    """`kernel` has the axes (down, across, channel in, channel out)."""
    padded = jnp.pad(levels, [(len(kernel) // 2,) * 2] * 2 + [(0, 0)], "reflect")
    axes = "NHWC", "HWIO", "NHWC"
    return lax.conv_general_dilated(
        padded[None], kernel, (1, 1), "VALID", dimension_numbers=axes, precision="highest"
    )[0]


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
    gain = drawn.mix / drawn.size.astype(jnp.float32) * (1024 / NORMAL_UNIT / math.sqrt(channels))
    weights = jnp.round(whole_normal(random_bits(drawn.seed, shape)).astype(jnp.float32) * gain)
    weights = jnp.where(2 * jnp.maximum(down, across) < drawn.size, weights, 0)
    is_own = (down + across == 0) & (index_on(shape, 2) == index_on(shape, 3))
    return (weights + jnp.where(is_own, jnp.round(1024 * (1 - drawn.mix)), 0)) / 1024


def convolve_randomly(image: jax.Array, drawn: Convolution, sizes: Sequence[int]) -> jax.Array:
    """Xu et al. 2021. They convolve standardized images, so this works around the image's mean."""
    kernel = random_kernel(drawn, max(sizes), image.shape[-1]).astype(as_levels(image).dtype)
    mean = jnp.round(in_memory(as_levels(rows_of(image))).sum(axis=0).sum() / image.size)
    offsets = mean * (1 - kernel.sum(axis=(0, 1, 2)))
    reaches = sorted({size // 2 for size in sizes})
    return _by_reach(_mix_channels, reaches, drawn.size // 2, image, *in_memory((kernel, offsets)))


def _mix_channels(reach: int, image: jax.Array, kernel: jax.Array, offsets: jax.Array) -> jax.Array:
    middle = slice(len(kernel) // 2 - reach, len(kernel) // 2 + reach + 1)

    def at_once(image: jax.Array, kernel: jax.Array, offsets: jax.Array) -> jax.Array:
        return as_pixels(_convolve(as_levels(image), kernel) + offsets[None, None], image.dtype)

    on_cpu = _mix_planes if image.shape[-1] <= 3 else at_once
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

    totals = [jnp.full((height, width), each) for each in offsets]
    totals = lax.fori_loop(0, side, add_row, totals)
    return image_of([as_pixels(total, image.dtype) for total in totals])


def _streak(reach: jax.Array, seed: jax.Array) -> Streak:
    return Streak(2 * reach.astype(jnp.int32) + 1, 180 * fraction(seed))


MOTION_BLUR = any_depth(
    "MotionBlur",
    partial(smear, longest=2 * _LONGEST_REACH + 1),
    Magnitude(Range(_LONGEST_REACH, rounding=round), label=lambda reach, _: f"{2 * reach + 1} px"),
    draw=_streak,
    is_costly=True,
)
RANDOM_CONVOLUTION = any_depth(
    "RandomConvolution",
    partial(convolve_randomly, sizes=(1, 3, 5, 7)),
    Magnitude(Range(1.0), label=lambda mix, _: f"{mix:.0%} convolved"),
    draw=lambda mix, seed: Convolution(2 * (seed >> 30).astype(jnp.int32) + 1, mix, seed),
    is_costly=True,
)
