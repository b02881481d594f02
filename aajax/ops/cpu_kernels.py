"""The kernels that the CPU's loop branches to. Its warps are in `cpu_warps.py`."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from aajax.ops.cpu_warps import Method, method_for, row_of
from aajax.ops.fusion import unfused
from aajax.ops.indexing import gather
from aajax.ops.kernels import blend, mix, recolor, slide_mirrored
from aajax.ops.steps import ParamTable, Steps
from aajax.ops.warps import in_range
from aajax.policy.operations import kinds

Partner = Callable[[], jax.Array]  # gives SamplePairing's partner
Kernel = Callable[[jax.Array, Steps, Partner], jax.Array]


def histogram(image: jax.Array) -> jax.Array:
    """One scatter for each channel. XLA writes the indices to memory first, so they stay uint8."""
    pixels = image.reshape(-1, image.shape[-1])
    return jnp.stack([_count(plane) for plane in jnp.split(pixels, pixels.shape[1], axis=1)])


@jax.jit
def _count(levels: jax.Array) -> jax.Array:
    """Unlike a scatter-add, this reads no array of ones."""
    dimensions, zeros = lax.ScatterDimensionNumbers((), (0,), (0,)), jnp.zeros(256, jnp.uint32)
    return lax.scatter_apply(
        zeros, levels, lambda n: n + 1, dimensions, update_shape=(len(levels),)
    )


INDEXING = kinds.Indexing(histogram, gather)


def kernels_for(params: ParamTable, dtype: Any) -> list[Kernel | None]:
    """Returns each operation's kernel, or None for a table. Equal kernels are compiled once."""
    curves = partial(_curves, params)

    @cache
    def warp_by(method: Method) -> Kernel:
        return lambda image, step, _: method(image, step, params)

    def kernel_for(operation: kinds.Definition, affines: np.ndarray) -> Kernel | None:
        match operation:
            case kinds.Reflection():
                return lambda image, *_: operation.reflect(image)
            case kinds.Warp():
                return warp_by(method_for(affines, params.interpolation))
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
            other = unfused(partner)
            colors = mix(colors, pixels.colors(other), step.value, pixels)
        case kinds.Cover():
            colors = pixels.colors(_cutout(image, step))
    return pixels.with_colors(image, colors)


def _cutout(image: jax.Array, step: Steps) -> jax.Array:
    """A faster `cutout`, by rows."""
    rows, channels = image.reshape(len(image), -1), image.shape[-1]
    side, fill = step.value.astype(jnp.int32), row_of(step.fill, image)
    top, left = step.place - side // 2
    y, x = (jnp.arange(size, dtype=jnp.int32) for size in rows.shape)
    down = in_range(y - top, side)[:, None]
    across = in_range(x - left * channels, side * channels)[None]
    covered = unfused(lambda *xs: jnp.where(down & across, *xs), fill, rows)
    return covered.reshape(image.shape)
