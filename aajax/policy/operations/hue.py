"""Hue: every color turns around HSV's hexagon, and keeps its saturation and value."""

from fractions import Fraction
from functools import reduce

import jax
import jax.numpy as jnp

from aajax.policy.operations.kinds import Magnitude, any_depth
from aajax.policy.operations.planes import (
    Planes,
    as_levels,
    as_pixels,
    greater,
    image_of,
    lesser,
    planes_of,
)
from aajax.policy.ranges import Range, to_128ths


def turn_hue(planes: Planes, turn: jax.Array) -> list[jax.Array]:
    """Turns float planes of red, green and blue by -0.5 to 0.5 of the whole circle.

    It measures along the pixel's own hexagon, whose sides have the length `chroma`, so it needs no
    division. Red is at 0, green two sides after it, and blue two sides before it.
    """
    red, green, blue = planes
    high, low = reduce(greater, planes), reduce(lesser, planes)
    chroma = high - low
    from_red = (high - red) + (green - low) + (blue - low)
    place = jnp.where(green < blue, -from_red, from_red) + 6 * turn.astype(red.dtype) * chroma

    def channel(sides: int) -> jax.Array:
        distance = jnp.abs(place - sides * chroma)
        distance = lesser(distance, jnp.abs(distance - 6 * chroma))
        return greater(lesser(high + chroma - distance, high), low)

    return [channel(0), channel(2), channel(-2)]


def _turn_image(image: jax.Array, turn: jax.Array) -> jax.Array:
    if image.shape[-1] == 1:
        return image
    turned = turn_hue(list(map(as_levels, planes_of(image))), turn)
    return image_of([as_pixels(plane, image.dtype) for plane in turned])


# In 128ths, so that float32 computes an 8-bit image without any rounding error.
HUE = any_depth(
    "Hue",
    _turn_image,
    Magnitude(
        Range(Fraction(1, 2), rounding=to_128ths, signed=True),
        label=lambda turn, plus_minus: f"{plus_minus}{360 * turn:.0f}°",
    ),
    needs_color=True,
)
