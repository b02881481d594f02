"""SamplePairing's partner: another image of the same batch, as it came in."""

import jax
import jax.numpy as jnp
from jax import lax

from aajax.ops.choices import pick
from aajax.ops.indexing import take


def partner_numbers(fractions: jax.Array) -> jax.Array:
    """Each step's partner in its batch, from fractions of shape (..., images, steps an image)."""
    count = fractions.shape[-2]
    own = lax.broadcasted_iota(jnp.int32, fractions.shape, fractions.ndim - 2)
    return (own + 1 + pick(fractions, count - 1)) % count


def partners_of(fractions: jax.Array, images: jax.Array) -> jax.Array:
    """Those images themselves. Axes before the batch's come from vmap."""
    if images.ndim > 4:
        return jax.vmap(partners_of)(fractions, images)
    return take(images, partner_numbers(fractions))
