"""The kernels that the CPU's loop branches to, where a CPU needs its own form.

Some treat an image as rows of values, of shape (height, width * channels), because a CPU vectorizes
along those.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from aajax.ops.indexing import gather, gather_slices
from aajax.ops.kernels import blend, mix, recolor, slide_mirrored, warp_smoothly
from aajax.ops.steps import ParamTable, Steps
from aajax.ops.warps import in_range, source_pixels
from aajax.policy.operations import kinds
from aajax.policy.table import NO_OPERATION

Partner = Callable[[], jax.Array]  # gives SamplePairing's partner
Kernel = Callable[[jax.Array, Steps, Partner], jax.Array]


def histogram(image: jax.Array) -> jax.Array:
    """One scatter for each channel. XLA writes the indices to memory first, so they stay uint8."""
    pixels = image.reshape(-1, image.shape[-1])
    zeros, ones = jnp.zeros(256, jnp.uint32), jnp.ones(len(pixels), jnp.uint32)
    dimensions = lax.ScatterDimensionNumbers((), (0,), (0,))
    planes = jnp.split(pixels, pixels.shape[1], axis=1)
    return jnp.stack([lax.scatter_add(zeros, plane, ones, dimensions) for plane in planes])


INDEXING = kinds.Indexing(histogram, gather)


def kernels_for(params: ParamTable, dtype: Any) -> list[Kernel | None]:
    """Returns each operation's kernel, or None for a table. Equal kernels are compiled once."""
    smoothly, curves = partial(_warp_smoothly, params), partial(_curves, params)

    def kernel_for(operation: kinds.Definition, affines: np.ndarray) -> Kernel | None:
        match operation:
            case kinds.Reflection():
                return lambda image, *_: operation.reflect(image)
            case kinds.Warp() if params.interpolation != "nearest":
                return smoothly
            case kinds.Warp():
                keeps_rows = (affines[..., 0] == 1).all() and (affines[..., 3] == 0).all()
                return _shift_rows if keeps_rows else _warp
            case kinds.Slide():
                return lambda image, step, _: slide_mirrored(image, step.place)
            case kinds.Lookup() if dtype == jnp.uint8:
                return None
            case kinds.Curve() if dtype == jnp.uint8:
                return curves
        return partial(_new_colors, operation, params)

    return list(map(kernel_for, params.operations, params.affines))


def _curves(params: ParamTable, image: jax.Array, step: Steps, _: Partner) -> jax.Array:
    """All curves in one kernel, which compiles sooner and is still as fast as a copy."""
    result = colors = params.pixels.colors(image)
    for code, operation in enumerate(params.operations):
        if isinstance(operation, kinds.Curve):
            result = jnp.where(step.code == code, operation.curve(colors, step.value), result)
    return params.pixels.with_colors(image, result)


def _new_colors(
    operation: kinds.Definition, params: ParamTable, image: jax.Array, step: Steps, partner: Partner
) -> jax.Array:
    pixels = params.pixels
    colors = pixels.colors(image)
    match operation:
        case kinds.Recolor() if image.dtype != jnp.uint8:
            colors = recolor(operation, colors, step.value, pixels, INDEXING)
        case kinds.Blend():
            colors = blend(operation.degenerate(colors), colors, step.value)
        case kinds.Filter():
            colors = operation.function(colors, step.value)
        case kinds.Mix():
            other = unfused(lambda _: partner(), image, step)
            colors = mix(colors, pixels.colors(other), step.value, pixels)
        case kinds.Cover():
            colors = pixels.colors(_cutout(image, step))
    return pixels.with_colors(image, colors)


def _warp(image: jax.Array, step: Steps, _: Partner) -> jax.Array:
    """The fill is one more pixel to read, so that the gather needs no select."""
    height, width, channels = image.shape
    row, column, covered = source_pixels(step.coefficients, height, width)
    pixels = jnp.concatenate([image.reshape(-1, channels), step.fill[None]])
    sources = jnp.where(covered, row * width + column, height * width)
    return gather(pixels, sources.ravel()).reshape(image.shape)


def _warp_smoothly(params: ParamTable, image: jax.Array, step: Steps, _: Partner) -> jax.Array:
    return warp_smoothly(image, step, params)


def _shift_rows(image: jax.Array, step: Steps, _: Partner) -> jax.Array:
    """A faster `warp` for maps that keep each row's pixels together: ShearX and translations."""
    rows = image.reshape(len(image), -1)
    (height, length), channels = rows.shape, image.shape[-1]
    padded = jnp.pad(rows, ((1, 1), (0, 0)))  # keeps a shifted row inside the array
    fill, coefficients = _row_of_fill(image, step), step.coefficients

    def shift_all(_: jax.Array) -> jax.Array:
        b, c, e, f = (coefficients[index] for index in (1, 2, 4, 5))
        y = jnp.arange(height, dtype=jnp.int32)[:, None]
        x = jnp.arange(length, dtype=jnp.int32)[None]
        row, shift = (e * y + f) >> 16, ((b * y + c) >> 16) * channels
        shift = jnp.where(in_range(row, height), shift, length)  # this leaves only fill
        source = gather_slices(padded.ravel(), ((row + 1) * length + shift)[:, 0], length)
        return jnp.where(in_range(x + shift, length), source, fill)

    # If fused, the padding would need AVX-512 to vectorize, and the reshape would make the inner
    # loop run over a pixel's channels.
    return unfused(shift_all, rows, step).reshape(image.shape)


def _cutout(image: jax.Array, step: Steps) -> jax.Array:
    """A faster `cutout`, by rows."""
    rows, channels = image.reshape(len(image), -1), image.shape[-1]
    side, fill = step.value.astype(jnp.int32), _row_of_fill(image, step)
    top, left = step.place - side // 2
    y, x = (jnp.arange(size, dtype=jnp.int32) for size in rows.shape)
    down = in_range(y - top, side)[:, None]
    across = in_range(x - left * channels, side * channels)[None]
    covered = unfused(lambda rows: jnp.where(down & across, fill, rows), rows, step)
    return covered.reshape(image.shape)


def _row_of_fill(image: jax.Array, step: Steps) -> jax.Array:
    """Repeating the color inside a kernel would cost a division for every value."""
    return jnp.tile(step.fill, image.shape[1])[None]


def unfused(kernel: Callable[[jax.Array], jax.Array], image: jax.Array, step: Steps) -> jax.Array:
    """Runs `kernel` under a condition that is always true, because XLA cannot fuse across one."""
    return lax.cond(step.code != NO_OPERATION, kernel, lambda image: image, image)
