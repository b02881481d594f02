"""Random numbers from a hash. Noise for every pixel from `jax.random` would be far slower."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

NORMAL_UNIT = 5973  # the standard deviation of `whole_normal`


def scramble(bits: jax.Array) -> jax.Array:
    """A hash of 32 bits, with Wellons's constants."""
    for shift, factor in ((16, 0x7FEB352D), (15, 0x846CA68B)):
        bits = (bits ^ bits >> shift) * np.uint32(factor)
    return bits ^ bits >> 16


def random_bits(seed: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    """Returns the first words of the sequence that a uint32 seed stands for."""
    counter = lax.iota(jnp.uint32, math.prod(shape)).reshape(shape)
    return scramble(seed + counter * np.uint32(0x9E3779B9))


def fraction(bits: jax.Array) -> jax.Array:
    """A uniform number from 0 to 1."""
    return (bits >> 8).astype(jnp.float32) * 2.0**-24


def normal(bits: jax.Array) -> jax.Array:
    """The sum of the four bytes, with Cornish and Fisher's correction for its short tails.

    Its variance is 1, and it stays within 4 of 0.
    """
    x = _centered_sum(bits).astype(jnp.float32) * (1 / math.sqrt((256**2 - 1) / 3))
    return x * (0.955 + 0.0165 * x * x)


def whole_normal(bits: jax.Array) -> jax.Array:
    """`NORMAL_UNIT * normal(bits)` in whole numbers, which are the same on every platform."""
    total = _centered_sum(bits)
    return total * (1_264_362 + total * total) >> 15


def _centered_sum(bits: jax.Array) -> jax.Array:
    pairs = (bits & 0x00FF00FF) + (bits >> 8 & 0x00FF00FF)
    return ((pairs & 0xFFFF) + (pairs >> 16)).astype(jnp.int32) - 510
