"""The TPU backend: the shared passes, with kernels that use no gather and no scatter.

A TPU gathers and scatters one element at a time, so these kernels use selects and one-hot products
instead. The products are exact: bfloat16 holds every byte, and float32 every count up to 2**24.
"""

import math
from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from aajax.ops.indexing import pack_bytes, take_one_hot
from aajax.ops.kernels import mirrored_sources, warp, zoom
from aajax.ops.shared_passes import Kernels, Pass, is_general_warp, on_all_images, run_shared_passes
from aajax.ops.shears import Extent, extent_of, fetch_by_shears
from aajax.ops.steps import ParamTable, Steps, is_among
from aajax.ops.tpu_fetches import fetch_by_tiles, fetch_upright
from aajax.ops.warps import REACH

# From this many pixels, the warps and the look-ups run only on the images that drew them.
_LARGE_IMAGE = 128 * 128
_GROUPS = 8


def run_on_tpu(images: jax.Array, steps: Steps, params: ParamTable, devices: int = 1) -> jax.Array:
    height, width = images.shape[-3:-1]
    sheared = np.logical_and(is_general_warp(params), params.by_shears)
    affines = params.affines[sheared].reshape(-1, 6).tolist()
    extent = extent_of(map(tuple, affines), height, width, REACH[params.interpolation])
    where_drawn = grouping_for(images, devices)
    warps = partial(_warp, params, extent), partial(zoom, fetch_upright, params)
    kernels = Kernels(*warps, _slide, _histogram, _look_up, where_drawn)
    return run_shared_passes(images, steps, params, kernels, devices)


def grouping_for(images: jax.Array, devices: int) -> Callable[..., jax.Array]:
    """Returns the function that runs a costly pass on the flagged ones of these images."""
    # If the compiler split the groups' loop over devices, it could put collectives inside it.
    in_groups = math.prod(images.shape[-3:-1]) >= _LARGE_IMAGE and devices == 1
    return _on_drawn_images if in_groups else on_all_images


def _on_drawn_images(run: Pass, images: jax.Array, steps: Steps, flags: jax.Array) -> jax.Array:
    """Collects the flagged images in groups of an eighth of the batch, and runs only those."""
    flatten = partial(lax.collapse, start_dimension=0, stop_dimension=flags.ndim)
    originals, steps, flags = jax.tree.map(flatten, (images, steps, flags))
    size = math.ceil(len(flags) / _GROUPS)
    rank = jnp.where(flags, jnp.cumsum(flags, dtype=jnp.int32) - 1, -1)

    def run_group(group: jax.Array, results: jax.Array) -> jax.Array:
        place = rank - group * size
        members = lax.argmax(lax.iota(jnp.int32, size)[:, None] == place[None], 1, jnp.int32)
        own_steps = jax.tree.map(lambda field: take_one_hot(field, members), steps)
        done = jax.vmap(run)(take_one_hot(originals, members), own_steps)
        is_member = ((place >= 0) & (place < size))[:, None, None, None]
        return jnp.where(is_member, take_one_hot(done, place), results)

    groups = (jnp.max(rank) + size) // size
    return lax.fori_loop(jnp.int32(0), groups, run_group, originals).reshape(images.shape)


def _warp(params: ParamTable, extent: Extent, image: jax.Array, step: Steps) -> jax.Array:
    def fetch(image: jax.Array, rows: jax.Array, columns: jax.Array) -> jax.Array:
        pixels = fetch_by_shears(image, rows, columns, step.shears, extent)
        if all(params.by_shears):
            return pixels
        by_products = fetch_by_tiles(image, rows, columns, math.inf)
        return jnp.where(is_among(step.code, list(params.by_shears)), pixels, by_products)

    return warp(fetch, params, image, step)


def _slide(image: jax.Array, offsets: jax.Array) -> jax.Array:
    for sources in mirrored_sources(offsets, *image.shape[:2]):
        image = take_one_hot(image, sources).swapaxes(0, 1)
    return image


def _histogram(image: jax.Array, is_needed: jax.Array | bool = True) -> jax.Array:
    """Treats a byte as a row and a column of a 16x16 square: 32 comparisons instead of 256."""
    pixels = image.transpose(2, 0, 1)[:, None]
    sixteen = jnp.arange(16, dtype=jnp.uint8)[None, :, None, None]
    rows, columns = ((half == sixteen).astype(jnp.bfloat16) for half in (pixels >> 4, pixels & 15))
    square = jnp.einsum("cihw,cjhw->cij", rows, columns, preferred_element_type=jnp.float32)
    return square.reshape(-1, 256).astype(jnp.uint32)


def _look_up(image: jax.Array, table: jax.Array) -> jax.Array:
    """Packs the table into 64 words. A byte's six high bits select a word, and two a byte in it."""
    pixels, words = image.astype(jnp.uint32), pack_bytes(table.reshape(-1, 64, 4))
    options = [lax.broadcast_in_dim(each, image.shape, (1, 2)) for each in jnp.split(words.T, 64)]
    for bit in range(2, 8):
        is_set = (pixels >> bit) & 1 == 1
        options = list(map(partial(lax.select, is_set), options[1::2], options[::2]))
    return (options[0] >> 8 * (pixels & 3)).astype(jnp.uint8)
