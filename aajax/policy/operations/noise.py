"""Noise: a sensor's Gaussian noise, which is independent for every pixel and channel."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from aajax.fusion import in_memory
from aajax.policy.operations.hashing import NORMAL_UNIT, normal, random_bits, whole_normal
from aajax.policy.operations.kinds import Magnitude, any_depth
from aajax.policy.ranges import Range, to_128ths


class Grain(NamedTuple):
    std: jax.Array  # as a share of the range from black to white, at most 1
    seed: jax.Array


def add_noise(image: jax.Array, grain: Grain) -> jax.Array:
    values, bits = image.ravel(), random_bits(grain.seed, (image.size,))
    if image.dtype != jnp.uint8:
        return (values + (255 * grain.std * normal(bits)).astype(image.dtype)).reshape(image.shape)
    gain = in_memory(jnp.round(grain.std * round(255 * 2**20 / NORMAL_UNIT)).astype(jnp.int32))
    noisy = values.astype(jnp.int32) + (gain * whole_normal(bits) + 2**19 >> 20)
    return in_memory(jnp.clip(noisy, 0, 255).astype(jnp.uint8)).reshape(image.shape)


NOISE = any_depth(
    "Noise",
    add_noise,
    Magnitude(Range(0.2, rounding=to_128ths), label=lambda std, _: f"std {std:.1%}"),
    draw=lambda std, seed: Grain(std, seed),
)
