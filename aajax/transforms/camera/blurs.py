"""A lens that is out of focus, and a camera that moves. Both mirror the image at its edges."""

from dataclasses import dataclass
from typing import Unpack

import jax

from aajax.checks import checked_range
from aajax.policy.operations.gaussian import gaussian_blur
from aajax.policy.operations.motion_blur import Streak, smear
from aajax.transforms.calls import recorded
from aajax.transforms.camera.base import (
    Filtering,
    checked_odd_range,
    uniform,
    whole_numbers,
)
from aajax.transforms.transform import About, AboutArguments, Transform
from aajax.transforms.windows import Interval


@recorded
def blur(
    sigma: float | Interval = (0.1, 2.0),
    *,
    probability: float = 1.0,
    **about: Unpack[AboutArguments],
) -> Transform:
    """Blurs with a Gaussian, which reaches three times `sigma` to each side.

    Args:
        sigma: the range of its standard deviation in pixels, or one value. It is at most 16.
        probability: the chance that an image is changed.
        **about: `value_range`, `bands`, `ignore_label` or `keypoint_pairs`, as in `chain`.

    Returns:
        The transform. The `value` that it draws is each image's sigma.

    Example:
        >>> import jax, numpy as np
        >>> from aajax import transforms as T
        >>> line = np.uint8([[[0], [0], [0], [100], [0], [0], [0]]])
        >>> T.blur(0.5)(line, jax.random.key(0)).ravel().tolist()
        [0, 0, 11, 79, 11, 0, 0]
    """
    return Blur(probability, checked_range("sigma", sigma, 0, 16), about=About.of(about))


@recorded
def motion_blur(
    length: int | tuple[int, int] = (3, 7),
    degrees: float | Interval = (0, 180),
    *,
    probability: float = 1.0,
    **about: Unpack[AboutArguments],
) -> Transform:
    """Averages along a straight line through each pixel.

    Args:
        length: the range of the line's length in pixels, or one value. It is odd, and at most 63.
        degrees: the range of its angle, counterclockwise from the horizontal, or one value.
        probability: the chance that an image is changed.
        **about: `value_range`, `bands`, `ignore_label` or `keypoint_pairs`, as in `chain`.

    Returns:
        The transform. The `value` that it draws is a `Streak`: each image's `length` and `degrees`.

    Example:
        >>> import jax, numpy as np
        >>> from aajax import transforms as T
        >>> line = np.uint8([[[0], [0], [90], [0], [0]]])
        >>> T.motion_blur(3, degrees=0)(line, jax.random.key(0)).ravel().tolist()
        [0, 30, 30, 30, 0]
    """
    ranges = checked_odd_range("length", length, 63), checked_range("degrees", degrees, -360, 360)
    return MotionBlur(probability, *ranges, about=About.of(about))


@dataclass(frozen=True)
class Blur(Filtering):
    sigma: Interval

    name = "blur"

    def _draw_value(self, key: jax.Array, count: int, height: int, width: int) -> jax.Array:
        return uniform(key, count, self.sigma)

    def _filter(self, colors: jax.Array, value: jax.Array) -> jax.Array:
        return gaussian_blur(colors, value, self.sigma[1])


@dataclass(frozen=True)
class MotionBlur(Filtering):
    length: tuple[int, int]
    degrees: Interval

    name = "motion_blur"

    def _draw_value(self, key: jax.Array, count: int, height: int, width: int) -> Streak:
        keys = jax.random.split(key)
        length = whole_numbers(keys[0], count, self.length, step=2)
        return Streak(length, uniform(keys[1], count, self.degrees))

    def _filter(self, colors: jax.Array, value: Streak) -> jax.Array:
        return smear(colors, value, self.length[1])
