"""Color jitter and normalizing. Neither moves a pixel."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Unpack

import dm_pix as pix
import jax
import jax.numpy as jnp
import numpy as np

from aajax.checks import checked_interval, checked_number, frozen
from aajax.errors import InputError
from aajax.ops.choices import fractions
from aajax.ops.fusion import in_memory
from aajax.ops.pixel_format import as_floats, nan_if_out_of_range
from aajax.ops.sharding import varying_alike
from aajax.policy.operations.blending import gray
from aajax.transforms.calls import recorded
from aajax.transforms.transform import (
    About,
    AboutArguments,
    Entries,
    Transform,
    on_batch,
    per_image,
)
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
    chance = checked_number("probability", probability, 0, 1)
    return ColorJitter((*ranges, interval("hue", hue, 0, -0.5, 0.5)), chance, about=About.of(about))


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


class _Recoloring(Transform):
    reads_range = True

    def _recolor(self, colors: jax.Array, drawn: Any) -> jax.Array:
        """Takes and returns NHWC floats from 0 to 1."""
        raise NotImplementedError

    def _keep_unchosen(self, result: jax.Array, images: jax.Array, drawn: Any) -> jax.Array:
        return result

    def _apply(self, entries: Entries, drawn: Any, about: About) -> Entries:
        pixels = about.pixels(entries["image"])

        def run(images: jax.Array, drawn: Any) -> jax.Array:
            with jax.numpy_dtype_promotion("standard"):  # dm-pix adds booleans to floats
                colors = pixels.on_levels(
                    lambda levels: 255 * self._recolor(levels / 255, drawn), pixels.colors(images)
                )
            result = self._keep_unchosen(pixels.with_colors(images, colors), images, drawn)
            return nan_if_out_of_range(result, images, pixels.value_range)

        return {"image": on_batch(run, entries["image"], drawn)}


@dataclass(frozen=True)
class ColorJitter(_Recoloring):
    ranges: tuple[Interval, ...]
    probability: float

    name = "color_jitter"

    def _draw(self, key: jax.Array, count: int, height: int, width: int) -> Jitter:
        drawn, (low, high) = fractions(key, count, 9), np.array(self.ranges, np.float32).T[:, None]
        amounts = low + (high - low) * drawn[:, :4]
        order = jnp.argsort(drawn[:, 4:8], axis=1).astype(jnp.int32)
        return Jitter(jnp.where(drawn[:, 8:] < self.probability, amounts, _NO_CHANGE), order)

    def _keep_unchosen(self, result: jax.Array, images: jax.Array, drawn: Jitter) -> jax.Array:
        """Restores the images that drew no change, which the conversion to levels would alter."""
        if self.probability == 1 or images.dtype == jnp.uint8:
            return result
        return jnp.where(per_image((drawn.amounts == _NO_CHANGE).all(axis=1)), images, result)

    def _recolor(self, colors: jax.Array, drawn: Jitter) -> jax.Array:
        # Inside shard_map, a loop's input must vary by device as its output does.
        colors, drawn = varying_alike((colors, drawn))
        amounts = drawn.amounts.astype(colors.dtype)

        def blend_in_turn(colors: jax.Array, order: jax.Array) -> jax.Array:
            return jax.lax.scan(lambda x, which: (blend(x, which), None), colors, order.T)[0]

        def blend(colors: jax.Array, which: jax.Array) -> jax.Array:
            """Changes one quality of each image. Where `which` is _HUE, it changes nothing."""
            lightness = gray(colors)
            mean = lightness.mean(axis=(1, 2, 3), keepdims=True)
            start = jnp.where(per_image(which == _SATURATION), lightness, 0)
            start = jnp.where(per_image(which == _CONTRAST), mean, start)
            change = jnp.where(
                which[:, None] == np.arange(3, dtype=np.int32)[None], amounts[:, :3] - 1, 0
            )
            return jnp.clip(colors + per_image(change.sum(axis=1)) * (colors - start), 0, 1)

        turns_hue = self.ranges[_HUE] != (0, 0) and colors.shape[-1] != 1
        if turns_hue and colors.shape[-1] != 3:
            raise InputError(f"`hue` needs gray or RGB images, not {colors.shape[-1]} bands")
        # The hue is costly, so all images get it at once, between the blends before and after it.
        is_after = jnp.cumsum(drawn.order == _HUE, axis=1, dtype=jnp.int32) > 0
        if not turns_hue:
            order = jnp.where(is_after[:, :3], drawn.order[:, 1:], drawn.order[:, :3])
            return blend_in_turn(colors, order)
        colors = blend_in_turn(colors, jnp.where(is_after, _HUE, drawn.order)[:, :3])
        colors = jax.vmap(pix.adjust_hue)(_computed_once(colors), amounts[:, _HUE])
        return blend_in_turn(colors, jnp.where(is_after, drawn.order, _HUE)[:, 1:])


@dataclass(frozen=True)
class InceptionJitter(_Recoloring):
    name = "inception_jitter"

    def _draw(self, key: jax.Array, count: int, height: int, width: int) -> jax.Array:
        middle, reach = np.array([[[0, 1, 0, 1]], [[32 / 255, 0.5, 0.2, 0.5]]], np.float32)
        return middle + reach * (2 * fractions(key, count, 4) - 1)

    def _recolor(self, colors: jax.Array, drawn: jax.Array) -> jax.Array:
        brightness, saturation, hue, contrast = drawn.astype(colors.dtype).T
        colors = jnp.clip(jax.vmap(pix.adjust_brightness)(colors, brightness), 0, 1)
        if colors.shape[-1] == 3:
            colors = jax.vmap(pix.adjust_saturation)(_computed_once(colors), saturation)
            colors = jax.vmap(pix.adjust_hue)(_computed_once(colors), hue)
        mean = colors.mean(axis=(1, 2), keepdims=True)  # dm-pix's takes only three channels
        return mean + per_image(contrast) * (colors - mean)


def _computed_once(colors: Any) -> Any:
    """dm-pix finds a pixel's greatest channel by `==`, which XLA breaks if it computes it twice."""
    return in_memory(jax.lax.optimization_barrier(colors))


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
