"""The kernels that the CPU's loop branches to. Its warps are in `cpu_warps.py`."""

from collections.abc import Callable
from functools import cache, partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from aajax.fusion import unfused
from aajax.ops.cpu_warps import Method, method_for, row_of, zoom
from aajax.ops.indexing import at, gather
from aajax.ops.kernels import blend, fill_edges, filtered, mix, recolor, slide_mirrored
from aajax.ops.steps import ParamTable, Steps
from aajax.ops.warps import in_range
from aajax.policy.operations import kinds

Kernel = Callable[[jax.Array, Steps], jax.Array]


def histogram(image: jax.Array) -> jax.Array:
    """One scatter, in which the channels take turns.

    Neighbors often have the same level, and two increments of one count in a row are slow.
    """
    channels, rows = image.shape[-1], image.reshape(len(image), -1)
    starts = 256 * np.arange(channels, dtype=np.uint16 if channels <= 256 else np.uint32)
    offsets = np.tile(starts, (1, image.shape[1]))
    positions = unfused(lambda rows: rows.astype(starts.dtype) + offsets, rows)
    return _count(positions.reshape(-1, 1), 256 * channels).reshape(channels, 256)


@partial(jax.jit, static_argnums=1)
def _count(positions: jax.Array, size: int) -> jax.Array:
    """A scatter-add would be slower, because it reads an array of ones."""
    dimensions, zeros = lax.ScatterDimensionNumbers((), (0,), (0,)), jnp.zeros(size, jnp.uint32)
    shape = positions.shape[:1]
    return lax.scatter_apply(zeros, positions, lambda n: n + 1, dimensions, update_shape=shape)


INDEXING = kinds.Indexing(histogram, gather)


def kernels_for(params: ParamTable, originals: jax.Array) -> list[Kernel | None]:
    """Returns each operation's kernel, or None for a look-up. Equal kernels are compiled once.

    A step's `pairing` is the index of its partner among `originals`.
    """
    curves, exact = partial(_curves, params), originals.dtype == jnp.uint8

    @cache
    def warp_by(method: Method) -> Kernel:
        return lambda image, step: method(image, step, params)

    def kernel_for(operation: kinds.Definition, affines: np.ndarray) -> Kernel | None:
        match operation:
            case kinds.Reflection():
                return lambda image, step: operation.reflect(image, step.value, step.fill)
            case kinds.Scaling():
                return warp_by(zoom)
            case kinds.Warp():
                return warp_by(method_for(affines, params.interpolation))
            case kinds.Slide():
                return partial(_slide, params)
            case kinds.Lookup() if exact:
                return None
            case kinds.Curve() if exact:
                return curves
        return partial(_new_colors, operation, params, originals)

    return list(map(kernel_for, params.operations, params.affines))


def _slide(params: ParamTable, image: jax.Array, step: Steps) -> jax.Array:
    slid = slide_mirrored(image, step.place)
    return slid if params.mirrors else fill_edges(slid, step.place, step.fill)


def _curves(params: ParamTable, image: jax.Array, step: Steps) -> jax.Array:
    """All curves in one kernel, which compiles sooner and is still about as fast as a copy."""
    result = colors = params.pixels.colors(image)
    for code, operation in enumerate(params.operations):
        if isinstance(operation, kinds.Curve):
            result = jnp.where(step.code == code, operation.curve(colors, step.value), result)
    return params.pixels.with_colors(image, result)


def _new_colors(
    operation: kinds.Definition,
    params: ParamTable,
    originals: jax.Array,
    image: jax.Array,
    step: Steps,
) -> jax.Array:
    pixels = params.pixels
    colors = pixels.colors(image)
    match operation:
        case kinds.Filter():
            colors = filtered(operation, colors, step, pixels, INDEXING)
        case kinds.Recolor() if image.dtype != jnp.uint8:
            colors = recolor(operation, colors, step.value, pixels, INDEXING)
        case kinds.Blend():
            start = operation.degenerate(colors)
            if start.shape[-1] == colors.shape[-1] or start.size == 1:
                colors = _by_rows(blend, start, colors, step.value)
            else:
                colors = blend(start, colors, step.value)
        case kinds.Mix():
            partner = pixels.colors(at(originals, step.pairing))
            colors = _by_rows(partial(mix, pixels=pixels), colors, partner, step.value)
        case kinds.Cover():
            colors = pixels.colors(_cutout(image, step))
    return pixels.with_colors(image, colors)


def _by_rows(function: Callable[..., jax.Array], *arguments: jax.Array) -> jax.Array:
    """Calls an elementwise function of two images and a value, along whole rows."""
    *images, value = arguments
    rows = [image.reshape(len(image), -1) for image in images]
    return unfused(function, *rows, value).reshape(max(image.shape for image in images))


def _cutout(image: jax.Array, step: Steps) -> jax.Array:
    """A faster `cutout`, by rows."""
    rows, channels = image.reshape(len(image), -1), image.shape[-1]
    side = step.value.astype(jnp.int32)
    top, left = step.place - side // 2
    y, x = (jnp.arange(size, dtype=jnp.int32) for size in rows.shape)
    down = in_range(y - top, side)[:, None]
    across = in_range(x - left * channels, side * channels)[None]

    def cover(rows: jax.Array, down: jax.Array, across: jax.Array, fill: jax.Array) -> jax.Array:
        return jnp.where(down & across, fill, rows)

    return unfused(cover, rows, down, across, row_of(step.fill, image)).reshape(image.shape)
