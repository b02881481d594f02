"""Color jitter and normalizing. Neither moves a pixel."""

from dataclasses import dataclass
from functools import partial, reduce
from typing import Any, NamedTuple, Unpack

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from aajax.checks import checked_interval, checked_number, frozen
from aajax.errors import InputError
from aajax.fusion import in_memory
from aajax.ops.choices import fractions
from aajax.ops.pixel_format import as_floats, nan_if_out_of_range
from aajax.policy.operations.blending import gray_of
from aajax.policy.operations.hue import turn_hue
from aajax.policy.operations.planes import (
    Planes,
    as_levels,
    as_pixels,
    greater,
    image_of,
    lesser,
    planes_of,
)
from aajax.transforms.calls import recorded
from aajax.transforms.camera.base import Filtering, require_color
from aajax.transforms.sometimes import Draw
from aajax.transforms.transform import About, AboutArguments, Entries, Transform, on_batch
from aajax.transforms.windows import Interval

_BRIGHTNESS, _CONTRAST, _SATURATION, _HUE = range(4)
_NO_CHANGE = np.array([[1, 1, 1, 0]], np.float32)


@recorded
def color_jitter(
    brightness: float | Interval = 0.4,
    contrast: float | Interval = 0.4,
    saturation: float | Interval = 0.4,
    hue: float | Interval = 0.0,
    *,
    probability: float = 1.0,
    **about: Unpack[AboutArguments],
) -> Transform:
    """Changes four qualities of color in a random order, as torchvision's ColorJitter does.

    The defaults are timm's, so give 0 for a quality that should stay as it is. The image is rounded
    only once, at the end.

    Args:
        brightness: x draws a factor from 1 - x to 1 + x. Two numbers give its range.
        contrast: the same, for the distance from the image's mean gray.
        saturation: the same, for the distance from each pixel's gray.
        hue: x draws a turn of the hue from -x to x, at most 0.5. It needs gray or RGB images.
        probability: the chance that an image is changed.
        **about: `value_range`, `bands`, `ignore_label` or `keypoint_pairs`, as in `chain`.

    Returns:
        The transform. It draws a `Jitter`: each image's four `amounts`, and their `order`.

    Example:
        >>> import jax, numpy as np
        >>> from aajax import transforms as T
        >>> darken = T.color_jitter(brightness=(0.5, 0.5), contrast=0, saturation=0)
        >>> darken(np.full((1, 1, 3), 200, np.uint8), jax.random.key(0)).tolist()
        [[[100, 100, 100]]]
    """

    def interval(name: str, value: Any, middle: float, low: float, high: float) -> Interval:
        if np.ndim(value):
            return checked_interval(name, value, low, high)
        reach = checked_number(name, value, 0, high)
        return max(middle - reach, low), middle + reach

    factors = {"brightness": brightness, "contrast": contrast, "saturation": saturation}
    ranges = [interval(name, value, 1, 0, 100) for name, value in factors.items()]
    ranges.append(interval("hue", hue, 0, -0.5, 0.5))
    return ColorJitter(probability, tuple(ranges), about=About.of(about))


@recorded
def inception_jitter(**about: Unpack[AboutArguments]) -> Transform:
    """Inception's color distortions, which the AutoAugment paper's ImageNet models train with.

    They are TensorFlow's brightness (±32 levels), saturation (0.5 to 1.5), hue (±0.2) and contrast
    (0.5 to 1.5), in that order. Images that are not RGB get only the first and the last.

    Args:
        **about: `value_range`, `bands`, `ignore_label` or `keypoint_pairs`, as in `chain`.

    Returns:
        The transform. It draws those four amounts for each image.

    Example:
        >>> import jax, numpy as np
        >>> from aajax import transforms as T
        >>> T.inception_jitter()(np.zeros((2, 4, 4, 3), np.uint8), jax.random.key(0)).dtype
        dtype('uint8')
    """
    return InceptionJitter(about=About.of(about))


@recorded
def normalize(
    mean: Any, std: Any, *, dtype: Any = jnp.float32, **about: Unpack[AboutArguments]
) -> Transform:
    """Scales black and white to 0 and 1, subtracts `mean` and divides by `std`.

    That is torchvision's ToTensor and Normalize, with the channels left last.

    Args:
        mean: one value, or one for each channel, from 0 to 1. With three, gray images become RGB.
        std: the same, above 0.
        dtype: that of the result.
        **about: `value_range`, `bands`, `ignore_label` or `keypoint_pairs`, as in `chain`.

    Returns:
        The transform.

    Example:
        >>> import jax, numpy as np
        >>> from aajax import transforms as T
        >>> T.normalize(0.5, 0.25)(np.uint8([[[0], [255]]]), jax.random.key(0)).round(3).tolist()
        [[[-2.0], [2.0]]]
    """

    def checked(name: str, values: Any, low: float) -> tuple[float, ...]:
        each = frozen(values) if np.ndim(values) else (values,)
        return tuple(checked_number(name, value, low, 1) for value in each)

    if not jnp.issubdtype(dtype, jnp.floating):
        raise TypeError(f"`dtype` must be floating point, got {jnp.dtype(dtype)}")
    statistics = checked("mean", mean, 0), checked("std", std, 1e-30)
    return Normalize(*statistics, jnp.dtype(dtype), about=About.of(about))


class Jitter(NamedTuple):
    amounts: jax.Array  # (N, 4): the factors of brightness, contrast and saturation, and the hue
    order: jax.Array  # (N, 4): the indices of those, from the first that is applied to the last


@dataclass(frozen=True)
class ColorJitter(Filtering):
    ranges: tuple[Interval, ...]

    name = "color_jitter"

    def _draw(self, key: jax.Array, count: int, height: int, width: int) -> Any:
        drawn, (low, high) = fractions(key, count, 9), np.array(self.ranges, np.float32).T[:, None]
        amounts = low + (high - low) * drawn[:, :4]
        order = jnp.argsort(drawn[:, 4:8], axis=1).astype(jnp.int32)
        return Jitter(jnp.where(drawn[:, 8:] < self.probability, amounts, _NO_CHANGE), order)

    def _apply(self, entries: Entries, drawn: Any, about: About) -> Entries:
        if self.ranges[_HUE] != (0, 0):
            require_color(entries["image"], about, "`hue`")
        is_changed = (drawn.amounts != _NO_CHANGE).any(axis=1)
        return super()._apply(entries, Draw(is_changed, drawn), about)

    def _filter(self, colors: jax.Array, value: Jitter) -> jax.Array:
        turns_hue = self.ranges[_HUE] != (0, 0) and colors.shape[-1] != 1
        planes = list(map(as_levels, planes_of(colors)))
        planes = lax.platform_dependent(
            planes,
            value.amounts.astype(planes[0].dtype),
            value.order,
            cpu=partial(_by_branches, turns_hue),
            default=partial(_without_branches, turns_hue),
        )
        return image_of([as_pixels(plane, colors.dtype) for plane in planes])


def _by_branches(turns_hue: bool, planes: Planes, amounts: jax.Array, order: jax.Array) -> Planes:
    changes = [_brighten, _contrast, _saturate, *[turn_hue] * turns_hue]
    for which in order if turns_hue else _without_hue(order):
        planes = lax.switch(which, changes, planes, _amount_of(which, amounts))
    return planes


def _without_branches(
    turns_hue: bool, planes: Planes, amounts: jax.Array, order: jax.Array
) -> Planes:
    """Under vmap, every branch would run in every turn. The hue is costly, so it runs once."""

    def blend(planes: Planes, which: jax.Array) -> Planes:
        factor, gray = jnp.where(which == _HUE, 1, _amount_of(which, amounts)), gray_of(planes)
        start = jnp.where(which == _SATURATION, gray, jnp.where(which == _CONTRAST, _mean(gray), 0))
        return [_clipped(factor * plane + (1 - factor) * start) for plane in planes]

    if not turns_hue:
        return reduce(blend, _without_hue(order), planes)
    is_after = jnp.cumsum(order == _HUE, dtype=jnp.int32) > 0
    planes = reduce(blend, jnp.where(is_after, _HUE, order)[:3], planes)
    return reduce(blend, jnp.where(is_after, order, _HUE)[1:], turn_hue(planes, amounts[_HUE]))


def _without_hue(order: jax.Array) -> jax.Array:
    return jnp.where(jnp.cumsum(order == _HUE, dtype=jnp.int32)[:3] > 0, order[1:], order[:3])


def _amount_of(which: jax.Array, amounts: jax.Array) -> jax.Array:
    """`amounts[which]`, which under vmap would be a gather."""
    return jnp.where(np.arange(4, dtype=np.int32) == which, amounts, 0).sum()


def _brighten(planes: Planes, factor: jax.Array) -> Planes:
    return [_clipped(factor * plane) for plane in planes]


def _contrast(planes: Planes, factor: jax.Array) -> Planes:
    start = in_memory((1 - factor) * _mean(gray_of(planes)))
    return [_clipped(factor * plane + start) for plane in planes]


def _saturate(planes: Planes, factor: jax.Array) -> Planes:
    start = in_memory((1 - factor) * gray_of(planes))
    return [_clipped(factor * plane + start) for plane in planes]


def _clipped(levels: jax.Array) -> jax.Array:
    return lesser(greater(levels, 0), 255)


def _mean(plane: jax.Array) -> jax.Array:
    """One axis at a time, which a CPU vectorizes."""
    return in_memory(plane).mean(axis=0, keepdims=True).mean(axis=1, keepdims=True)


@dataclass(frozen=True)
class InceptionJitter(Filtering):
    probability: float = 1.0

    name = "inception_jitter"

    def _draw(self, key: jax.Array, count: int, height: int, width: int) -> Any:
        middle, reach = np.array([[[0, 1, 0, 1]], [[32 / 255, 0.5, 0.2, 0.5]]], np.float32)
        return middle + reach * (2 * fractions(key, count, 4) - 1)

    def _apply(self, entries: Entries, drawn: Any, about: About) -> Entries:
        return super()._apply(entries, Draw(jnp.ones_like(drawn[:, 0], bool), drawn), about)

    def _filter(self, colors: jax.Array, value: jax.Array) -> jax.Array:
        planes: Planes = list(map(as_levels, planes_of(colors)))
        brightness, saturation, hue, contrast = value.astype(planes[0].dtype)
        planes = [_clipped(plane + 255 * brightness) for plane in planes]
        if len(planes) == 3:
            planes = turn_hue(_saturated(planes, saturation), hue)
        planes = [contrast * each + (1 - contrast) * _mean(each) for each in in_memory(planes)]
        return image_of([as_pixels(plane, colors.dtype) for plane in planes])


def _saturated(planes: Planes, factor: jax.Array) -> Planes:
    """Multiplies HSV's saturation, which stops at 1."""
    high, low = reduce(greater, planes), reduce(lesser, planes)
    gain = lesser(high / greater(high - low, 1e-20), factor)
    return [high - gain * (high - plane) for plane in planes]


@dataclass(frozen=True)
class Normalize(Transform):
    mean: tuple[float, ...]
    std: tuple[float, ...]
    dtype: np.dtype

    name, reads_range, is_random = "normalize", True, False

    def _apply(self, entries: Entries, drawn: None, about: About) -> Entries:
        images, lengths = entries["image"], {len(self.mean), len(self.std)} - {1}
        channels = images.shape[-1]
        if lengths - {3 if channels == 1 else channels}:
            raise InputError(
                f"`mean` and `std` need one value or {channels}, one for each channel; "
                f"they have {len(self.mean)} and {len(self.std)}"
            )
        low, high = value_range = about.pixels(images).value_range
        mean, std = (np.reshape(each, (1, 1, 1, -1)) for each in (self.mean, self.std))

        def run(images: jax.Array) -> jax.Array:
            floats = as_floats(images)
            offset, factor = low + (high - low) * mean, 1 / ((high - low) * std)
            result = (floats - offset.astype(floats.dtype)) * factor.astype(floats.dtype)
            if jnp.issubdtype(images.dtype, jnp.floating):
                result = nan_if_out_of_range(result, floats, value_range)
            return result.astype(self.dtype)

        return {"image": on_batch(run, images)}
