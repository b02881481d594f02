"""The GPU backend: the shared passes, with plain gathers and scatters, which a GPU does quickly."""

import jax
import jax.numpy as jnp

from aajax.ops.kernels import look_up, slide_mirrored, table_positions, warp
from aajax.ops.shared_passes import Kernels, run_shared_passes
from aajax.ops.steps import ParamTable, Steps


def run_on_gpu(images: jax.Array, steps: Steps, params: ParamTable) -> jax.Array:
    kernels = Kernels(_warp, slide_mirrored, _histogram, look_up)
    return run_shared_passes(images, steps, params, kernels)


def _warp(image: jax.Array, step: Steps) -> jax.Array:
    return warp(image, step.coefficients, step.fill)


def _histogram(image: jax.Array) -> jax.Array:
    counts = jnp.zeros(image.shape[-1] * 256, jnp.uint32)
    return counts.at[table_positions(image)].add(1, mode="promise_in_bounds").reshape(-1, 256)
