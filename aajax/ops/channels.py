"""Alpha moves with the geometry and is otherwise untouched."""

import jax
import jax.numpy as jnp


def colours(pixels: jax.Array) -> jax.Array:
    """All channels but alpha."""
    return pixels[..., :3]


def with_colours(pixels: jax.Array, new_colours: jax.Array) -> jax.Array:
    """`new_colours` with the alpha of `pixels`, if they have one."""
    return jnp.concatenate([new_colours, pixels[..., 3:]], axis=-1)
