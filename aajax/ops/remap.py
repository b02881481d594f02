"""Resampling an image at any positions, as the transforms that warp it do.

A policy's warps use the same kernels, with positions that are rounded exactly as Pillow's are.
"""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax import lax

from aajax.ops.cpu_warps import sample_on_cpu
from aajax.ops.indexing import gather_pixels
from aajax.ops.pixel_format import floor_of
from aajax.ops.warps import Positions, Sampler, mirrored, sample

Fetcher = Callable[[jax.Array, jax.Array, jax.Array], jax.Array]  # a `Fetch` that takes its image


def remap(
    image: jax.Array, positions: Positions, fill: jax.Array, sampler: Sampler, on_tpu: Fetcher
) -> jax.Array:
    """Returns the image at these positions. A TPU, which must not gather, reads it by `on_tpu`."""

    def by(fetch: Fetcher) -> Callable[..., jax.Array]:
        return lambda image, at, fill: sample(partial(fetch, image), at, fill, sampler)

    on_cpu = partial(sample_on_cpu, sampler=sampler)
    return lax.platform_dependent(
        image, positions, fill, cpu=on_cpu, tpu=by(on_tpu), default=by(gather_pixels)
    )


def fixed_point(position: jax.Array, size: int, mirrors: bool) -> jax.Array:
    """Turns pixels from the image's edge into 65536ths. It keeps as many bits as float32 has."""
    bits = min(22 - size.bit_length(), 16)
    position = mirrored(position, size) if mirrors else jnp.clip(position, -1, size)
    rounded = floor_of(position * 2**bits + 0.5) << (16 - bits)
    return jnp.minimum(rounded, (size << 16) - 1) if mirrors else rounded
