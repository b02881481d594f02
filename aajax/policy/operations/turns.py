"""Quarter turns, for the operation Rotate90 and the transform `rot90`."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import lax

from aajax.fusion import in_memory
from aajax.policy.operations.kinds import Affine


def quarter_turn(turns: float, height: int, width: int) -> Affine:
    """The map of `turned`."""
    margin = int((width - height) / 2)
    return (
        (1, 0, 0, 0, 1, 0),
        (0, -1, width - margin, 1, 0, -margin),
        (-1, 0, width, 0, -1, height),
        (0, 1, margin, -1, 0, height + margin),
    )[int(turns) % 4]


def turned(image: jax.Array, turns: jax.Array, fill: jax.Array) -> jax.Array:
    """Turns counterclockwise, within the image's frame."""

    def by(turns: int, image: jax.Array) -> jax.Array:
        return in_memory(centered(jnp.rot90(image, turns), image.shape, fill))

    return lax.switch(turns.astype(jnp.int32) % 4, [partial(by, n) for n in range(4)], image)


def centered(image: jax.Array, shape: tuple[int, ...], fill: jax.Array) -> jax.Array:
    """Puts the image in the middle of a frame. What does not fit is cut off."""
    if image.shape == shape:
        return image
    extras = [new - old for new, old in zip(shape, image.shape, strict=True)]
    edges = [(int(extra / 2), extra - int(extra / 2), 0) for extra in extras]  # negative ones cut
    placed = lax.pad(image, jnp.zeros((), image.dtype), edges)
    covered = lax.pad(jnp.ones((*image.shape[:2], 1), bool), False, edges)
    return jnp.where(covered, placed, fill[None, None])
