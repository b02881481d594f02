"""Other colors and textures for the same shapes: another lab's stains, or a random filter."""

from dataclasses import dataclass
from typing import Unpack

import jax

from aajax.checks import checked_number, checked_range
from aajax.ops.choices import fractions
from aajax.policy.operations.random_convolution import Convolution, convolve_randomly
from aajax.policy.operations.stain import Staining, restain, staining
from aajax.transforms.calls import recorded
from aajax.transforms.camera.base import (
    Filtering,
    checked_odd_range,
    require_color,
    seeds,
    uniform,
    whole_numbers,
)
from aajax.transforms.sometimes import Draw
from aajax.transforms.transform import About, AboutArguments, Entries, Transform
from aajax.transforms.windows import Interval


@recorded
def stain(
    sigma: float = 0.05, *, probability: float = 1.0, **about: Unpack[AboutArguments]
) -> Transform:
    """Varies the amounts of hematoxylin, eosin and DAB in a slide (Tellez et al. 2018).

    Each stain's amount is multiplied by a number from 1 - sigma to 1 + sigma, and a number from
    -sigma to sigma is added. It needs gray or RGB images.

    Args:
        sigma: the strength, at most 1. 0.05 is light, and 0.2 is strong.
        probability: the chance that an image is changed.
        **about: `value_range`, `bands`, `ignore_label` or `keypoint_pairs`, as in `chain`.

    Returns:
        The transform. The `value` that it draws is a `Staining`: three `alpha` and three `beta`.

    Example:
        >>> import jax, numpy as np
        >>> from aajax import transforms as T
        >>> T.stain(0)(np.uint8([[[200, 120, 180]]]), jax.random.key(0)).tolist()
        [[[200, 120, 180]]]
    """
    return Stain(probability, checked_number("sigma", sigma, 0, 1), about=About.of(about))


@recorded
def random_convolution(
    size: int | tuple[int, int] = (1, 7),
    mix: float | Interval = (0, 1),
    *,
    probability: float = 1.0,
    **about: Unpack[AboutArguments],
) -> Transform:
    """Mixes the image with its convolution by a random kernel (Xu et al. 2021).

    The weights are normal, with a variance of 1 / (size * size * channels). The kernel works on
    the distance from the image's mean, and the result is clipped, so it is still an image.

    Args:
        size: the range of the kernel's side, or one value. It is odd, and at most 11.
        mix: the range of the convolved image's weight in the result, or one value, from 0 to 1.
        probability: the chance that an image is changed.
        **about: `value_range`, `bands`, `ignore_label` or `keypoint_pairs`, as in `chain`.

    Returns:
        The transform. The `value` that it draws is a `Convolution`: a `size`, `mix` and `seed`.

    Example:
        >>> import jax, numpy as np
        >>> from aajax import transforms as T
        >>> T.random_convolution()(np.full((1, 1, 3), 90, np.uint8), jax.random.key(0)).tolist()
        [[[90, 90, 90]]]
    """
    ranges = checked_odd_range("size", size, 11), checked_range("mix", mix, 0, 1)
    return RandomConvolution(probability, *ranges, about=About.of(about))


@dataclass(frozen=True)
class Stain(Filtering):
    sigma: float

    name = "stain"

    def _draw_value(self, key: jax.Array, count: int, height: int, width: int) -> Staining:
        return staining(self.sigma, fractions(key, count, 6))

    def _apply(self, entries: Entries, drawn: Draw, about: About) -> Entries:
        require_color(entries["image"], about, self.name)
        return super()._apply(entries, drawn, about)

    def _filter(self, colors: jax.Array, value: Staining) -> jax.Array:
        return restain(colors, value)


@dataclass(frozen=True)
class RandomConvolution(Filtering):
    size: tuple[int, int]
    mix: Interval

    name = "random_convolution"

    def _draw_value(self, key: jax.Array, count: int, height: int, width: int) -> Convolution:
        keys = jax.random.split(key, 3)
        size = whole_numbers(keys[0], count, self.size, step=2)
        return Convolution(size, uniform(keys[1], count, self.mix), seeds(keys[2], count))

    def _filter(self, colors: jax.Array, value: Convolution) -> jax.Array:
        return convolve_randomly(colors, value, range(self.size[0], self.size[1] + 1, 2))
