"""Resampling an image at any positions, as the transforms that warp it do.

A policy's warps use the same kernels, with positions that are rounded exactly as Pillow's are.
"""

from functools import partial

import jax
import jax.numpy as jnp
from jax import lax

from aajax.ops.cpu_warps import sample_on_cpu
from aajax.ops.indexing import gather_pixels
from aajax.ops.pixel_format import floor_of
from aajax.ops.warps import Fetch, Positions, Sampler, mirrored, sample


def remap(
    image: jax.Array, positions: Positions, fill: jax.Array, sampler: Sampler, on_tpu: Fetch
) -> jax.Array:
    """Returns the image at these positions. A TPU, which must not gather, reads it by `on_tpu`."""
    return lax.platform_dependent(
        image,
        positions,
        fill,
        cpu=partial(sample_on_cpu, sampler=sampler),
        tpu=partial(sample, on_tpu, sampler=sampler),
        default=partial(sample, gather_pixels, sampler=sampler),
    )


def fixed_point(position: jax.Array, size: int, mirrors: bool) -> jax.Array:
    """Turns pixels from the image's edge into 65536ths. It keeps as many bits as float32 has."""
    bits = min(22 - mirrors - size.bit_length(), 16)
    if mirrors:  # the mirror images repeat after two sides
        position -= 2 * size * jnp.floor(position * (0.5 / size) + 0.25)
    limits = (-size, 2 * size) if mirrors else (-1, size)
    rounded = floor_of(jnp.clip(position, *limits) * 2**bits + 0.5) << (16 - bits)
    return mirrored(rounded, size) if mirrors else rounded
