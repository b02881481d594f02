"""The operations that give a photo the color cast of another light or camera."""

from fractions import Fraction

import jax
import jax.numpy as jnp
import numpy as np

from aajax.policy.operations.kinds import Curve, Indexing, Magnitude
from aajax.policy.ranges import Range, to_128ths

# In 128ths, so that `curve` can compute with whole numbers and still match Pillow exactly.
_CHANGE = Magnitude(
    Range(Fraction(3, 4), rounding=to_128ths, signed=True),
    label=lambda change, plus_minus: f"{plus_minus}{abs(change):.0%}",
)


def _white_balance(name: str, halves: tuple[int, int, int]) -> Curve:
    """Multiplies red, green and blue by 1 + value * halves / 2. One channel is left as it is."""

    def curve(pixels: jax.Array, value: jax.Array) -> jax.Array:
        if pixels.shape[-1] == 1:
            return pixels
        gains = 256 + (128 * value).astype(jnp.int32) * np.array(halves, np.int32)
        scaled = pixels.astype(jnp.int32) * jnp.broadcast_to(gains, pixels.shape)
        return jnp.minimum((scaled + 128) >> 8, 255).astype(jnp.uint8)

    def continuous(levels: jax.Array, value: jax.Array, _: Indexing) -> jax.Array:
        gains = 1 + value * np.array([[halves]], np.float32) / 2
        return levels if levels.shape[-1] == 1 else levels * gains.astype(levels.dtype)

    return Curve(name=name, magnitude=_CHANGE, curve=curve, continuous=continuous, needs_color=True)


TEMPERATURE = _white_balance("Temperature", (2, 0, -2))  # orange or blue
TINT = _white_balance("Tint", (-1, 2, -1))  # green or magenta
