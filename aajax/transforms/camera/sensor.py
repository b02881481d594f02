"""What a sensor and a camera's software do: noise, a tone curve, gray, and compression."""

from dataclasses import dataclass
from typing import Unpack

import jax
import jax.numpy as jnp

from aajax.checks import checked_range
from aajax.fusion import apart
from aajax.policy.operations.blending import gray, luma
from aajax.policy.operations.gamma import raise_to
from aajax.policy.operations.jpeg import compress
from aajax.policy.operations.noise import Grain, add_noise
from aajax.policy.operations.planes import pixels_of, word_of
from aajax.transforms.calls import recorded
from aajax.transforms.camera.base import (
    Filtering,
    checked_whole_range,
    seeds,
    uniform,
    whole_numbers,
)
from aajax.transforms.transform import About, AboutArguments, Transform
from aajax.transforms.windows import Interval


@recorded
def noise(
    std: float | Interval = (0.01, 0.05),
    *,
    probability: float = 1.0,
    **about: Unpack[AboutArguments],
) -> Transform:
    """Adds Gaussian noise to every pixel and channel, and clips the result.

    Args:
        std: the range of its standard deviation, or one value. 1 is the distance from black to
            white, so 0.02 is about 5 levels of a uint8 image.
        probability: the chance that an image is changed.
        **about: `value_range`, `bands`, `ignore_label` or `keypoint_pairs`, as in `chain`.

    Returns:
        The transform. The `value` that it draws is a `Grain`: each image's `std` and `seed`.

    Example:
        >>> import jax, numpy as np
        >>> from aajax import transforms as T
        >>> noisy = T.noise(0.04)(np.full((64, 64, 3), 128, np.uint8), jax.random.key(0))
        >>> round(float(noisy.std()))
        10
    """
    return Noise(probability, checked_range("std", std, 0, 1), about=About.of(about))


@recorded
def gamma(
    exponent: float | Interval = (0.8, 1.2),
    *,
    probability: float = 1.0,
    **about: Unpack[AboutArguments],
) -> Transform:
    """Raises the values, from 0 for black to 1 for white, to a power.

    Args:
        exponent: the range of the power, or one value, from 0.01 to 100. Above 1 it darkens.
        probability: the chance that an image is changed.
        **about: `value_range`, `bands`, `ignore_label` or `keypoint_pairs`, as in `chain`.

    Returns:
        The transform. The `value` that it draws is each image's exponent.

    Example:
        >>> import jax, numpy as np
        >>> from aajax import transforms as T
        >>> T.gamma(2)(np.uint8([[[0], [51], [255]]]), jax.random.key(0)).tolist()
        [[[0], [10], [255]]]
    """
    return Gamma(probability, checked_range("exponent", exponent, 0.01, 100), about=About.of(about))


@recorded
def grayscale(*, probability: float = 1.0, **about: Unpack[AboutArguments]) -> Transform:
    """Sets every channel to the pixel's gray: the luma of RGB, or the mean of other bands.

    Args:
        probability: the chance that an image is changed.
        **about: `value_range`, `bands`, `ignore_label` or `keypoint_pairs`, as in `chain`.

    Returns:
        The transform. The images keep their number of channels.

    Example:
        >>> import jax, numpy as np
        >>> from aajax import transforms as T
        >>> T.grayscale()(np.uint8([[[255, 0, 0]]]), jax.random.key(0)).tolist()
        [[[76, 76, 76]]]
    """
    return Grayscale(probability, about=About.of(about))


@recorded
def jpeg(
    quality: int | tuple[int, int] = (30, 95),
    *,
    probability: float = 1.0,
    **about: Unpack[AboutArguments],
) -> Transform:
    """Adds the artifacts of JPEG compression. A uint8 image gets the same bytes as from Pillow.

    Args:
        quality: the range of the quality, or one value. Both ends are whole, from 1 to 100.
        probability: the chance that an image is changed.
        **about: `value_range`, `bands`, `ignore_label` or `keypoint_pairs`, as in `chain`.

    Returns:
        The transform. The `value` that it draws is each image's quality.

    Example:
        >>> import jax, numpy as np
        >>> from aajax import transforms as T
        >>> T.jpeg(5)(np.uint8([[[100], [104]]]), jax.random.key(0)).tolist()
        [[[108], [108]]]
    """
    return Jpeg(probability, checked_whole_range("quality", quality, 1, 100), about=About.of(about))


@dataclass(frozen=True)
class Noise(Filtering):
    std: Interval

    name = "noise"

    def _draw_value(self, key: jax.Array, count: int, height: int, width: int) -> Grain:
        keys = jax.random.split(key)
        return Grain(uniform(keys[0], count, self.std), seeds(keys[1], count))

    def _filter(self, colors: jax.Array, value: Grain) -> jax.Array:
        return add_noise(colors, value)


@dataclass(frozen=True)
class Gamma(Filtering):
    exponent: Interval

    name = "gamma"

    def _draw_value(self, key: jax.Array, count: int, height: int, width: int) -> jax.Array:
        return uniform(key, count, self.exponent)

    def _filter(self, colors: jax.Array, value: jax.Array) -> jax.Array:
        return raise_to(colors, value)


@dataclass(frozen=True)
class Grayscale(Filtering):
    name = "grayscale"

    def _filter(self, colors: jax.Array, value: None) -> jax.Array:
        if colors.dtype != jnp.uint8 or colors.shape[-1] != 3:
            return jnp.broadcast_to(gray(colors), colors.shape)
        words = apart(lambda x: word_of([luma(*jnp.unstack(x, axis=1))] * 3), colors.reshape(-1, 3))
        return pixels_of(words, 3).reshape(colors.shape)


@dataclass(frozen=True)
class Jpeg(Filtering):
    quality: tuple[int, int]

    name = "jpeg"

    def _draw_value(self, key: jax.Array, count: int, height: int, width: int) -> jax.Array:
        return whole_numbers(key, count, self.quality)

    def _filter(self, colors: jax.Array, value: jax.Array) -> jax.Array:
        return compress(colors, value)
