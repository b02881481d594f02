"""What the operations share for 16-bit and float images.

Such an image reaches an operation as *levels*: floats from 0 to 255 that need not be whole.
"""

import jax
import jax.numpy as jnp

# In levels. It is above float32's rounding error, and below one step of a 16-bit image.
TOLERANCE = 1e-3


def holds_whole_levels(levels: jax.Array) -> jax.Array:
    """Whether this is an 8-bit image that is stored as floats or in 16 bits.

    For such an image, the operations round as Pillow does wherever they would otherwise differ
    from it by more than a level.
    """
    return jnp.all(jnp.abs(levels - jnp.round(levels)) < TOLERANCE) & jnp.any(levels > 0.5)


def channel_range(levels: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Returns each channel's lowest and highest value, with the image's three axes."""
    return levels.min(axis=(0, 1), keepdims=True), levels.max(axis=(0, 1), keepdims=True)
