"""Moving lines of pixels by amounts known only at run time, with slices and selects alone."""

import jax
import jax.numpy as jnp
from jax import lax

_BITS = 2  # of the offset in one stage: fewer take more passes over memory, more take more selects


def slide(
    array: jax.Array, offsets: jax.Array, bounds: tuple[int, int], length: int, axis: int
) -> jax.Array:
    """`length` values along `axis`, of which number i is `array[i + offset]`: a barrel shifter.

    `offsets` broadcasts against `array`, is constant along `axis`, and lies within `bounds`.
    Positions outside the array give arbitrary values.
    """
    size = array.shape[axis]
    least, most = (min(max(bound, -length), size) for bound in bounds)
    remaining, span = offsets - least, most - least
    array = _window(array, least, length + span, axis)
    for place in reversed(range(0, span.bit_length(), _BITS)):
        digit = (remaining >> place) % 2**_BITS
        options, span = (span >> place) + 1, min(span, 2**place - 1)
        source, array = array, _window(array, 0, length + span, axis)
        for value in range(1, options):
            moved = _window(source, value << place, length + span, axis)
            array = jnp.where(digit == value, moved, array)
    return array


def _window(array: jax.Array, start: int, length: int, axis: int) -> jax.Array:
    """A slice that may reach past either end."""
    edges = [(0, 0, 0)] * array.ndim
    edges[axis] = -start, start + length - array.shape[axis], 0
    return lax.pad(array, jnp.zeros((), array.dtype), edges)
