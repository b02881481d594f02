"""The GPU backend: the shared passes, with plain gathers and scatters, which a GPU does quickly."""

from functools import partial

import jax
import jax.numpy as jnp

from aajax.ops.indexing import gather_pixels
from aajax.ops.kernels import look_up, slide_mirrored, table_positions, warp, zoom
from aajax.ops.shared_passes import Kernels, on_all_images, run_shared_passes
from aajax.ops.steps import ParamTable, Steps


def run_on_gpu(images: jax.Array, steps: Steps, params: ParamTable, devices: int = 1) -> jax.Array:
    warps = partial(warp, gather_pixels, params), partial(zoom, gather_pixels, params)
    kernels = Kernels(*warps, slide_mirrored, histogram, look_up, on_all_images)
    return run_shared_passes(images, steps, params, kernels, devices)


def histogram(image: jax.Array, is_needed: jax.Array | bool = True) -> jax.Array:
    """An image that does not need one makes no atomic updates, because its indices are dropped."""
    counts = jnp.zeros(image.shape[-1] * 256, jnp.uint32)
    positions = jnp.where(is_needed, table_positions(image), len(counts))
    return counts.at[positions].add(1, mode="drop").reshape(-1, 256)
