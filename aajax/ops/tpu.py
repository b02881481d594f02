"""The TPU backend: the shared passes, with kernels that use no gather and no scatter.

A TPU gathers and scatters one element at a time, so these kernels use selects and one-hot products
instead. The products are exact: bfloat16 holds every byte, and float32 every count up to 2**24.
"""

from functools import partial

import jax
import jax.numpy as jnp
from jax import lax

from aajax.ops.indexing import pack_bytes, take_one_hot
from aajax.ops.kernels import mirrored_sources, source_pixels
from aajax.ops.shared_passes import Kernels, run_shared_passes
from aajax.ops.shears import warp_by_shears
from aajax.ops.steps import ParamTable, Steps


def run_on_tpu(images: jax.Array, steps: Steps, params: ParamTable) -> jax.Array:
    kernels = Kernels(partial(_warp, params=params), _slide, _histogram, _look_up)
    return run_shared_passes(images, steps, params, kernels)


def _warp(image: jax.Array, step: Steps, params: ParamTable) -> jax.Array:
    result = warp_by_shears(image, step.coefficients, step.shears, step.fill, params.extent)
    if others := [step.code == code for code, can in enumerate(params.by_shears) if not can]:
        result = jnp.where(jnp.any(jnp.stack(others)), _warp_by_products(image, step), result)
    return result


def _warp_by_products(image: jax.Array, step: Steps) -> jax.Array:
    """Does any affine warp, such as a zoom. It is much slower than the shears.

    It makes one output row at a time, so that its memory stays proportional to the image's area.
    """
    height, width, _ = image.shape
    rows, columns, covered = source_pixels(step.coefficients, height, width)

    def output_row(source: tuple[jax.Array, jax.Array]) -> jax.Array:
        row, column = source
        is_source = jax.nn.one_hot(column, width, dtype=bool)[..., None]
        return jnp.where(is_source, take_one_hot(image, row), 0).max(axis=1)

    warped = lax.map(output_row, (rows, columns))
    return jnp.where(covered[..., None], warped, step.fill[None, None])


def _slide(image: jax.Array, offsets: jax.Array) -> jax.Array:
    for sources in mirrored_sources(offsets, *image.shape[:2]):
        image = take_one_hot(image, sources).swapaxes(0, 1)
    return image


def _histogram(image: jax.Array) -> jax.Array:
    """Treats a byte as a row and a column of a 16x16 square: 32 comparisons instead of 256."""
    pixels = image.transpose(2, 0, 1)[:, None]
    sixteen = jnp.arange(16, dtype=jnp.uint8)[None, :, None, None]
    rows, columns = ((half == sixteen).astype(jnp.bfloat16) for half in (pixels >> 4, pixels & 15))
    square = jnp.einsum("cihw,cjhw->cij", rows, columns, preferred_element_type=jnp.float32)
    return square.reshape(-1, 256).astype(jnp.uint32)


def _look_up(image: jax.Array, table: jax.Array) -> jax.Array:
    """Packs the table into 64 words. A byte's six high bits select a word, and two a byte in it."""
    pixels, words = image.astype(jnp.uint32), pack_bytes(table.reshape(-1, 64, 4))
    options = [jnp.broadcast_to(words[:, index], image.shape) for index in range(64)]
    for bit in range(2, 8):
        is_set = (pixels >> bit) & 1 == 1
        options = list(map(partial(lax.select, is_set), options[1::2], options[::2]))
    return (options[0] >> 8 * (pixels & 3)).astype(jnp.uint8)
