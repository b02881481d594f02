"""Checking a batch of images and the arguments that go with it, and converting it to uint8."""

import copy
import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from aajax.errors import short_repr

Fill = int | Sequence[int] | np.ndarray | jax.Array
ValueRange = tuple[float, float]

INTERPOLATIONS = ("nearest", "bilinear", "bicubic")

# Above these, sums of pixels and fixed-point coordinates overflow 32 bits.
MAX_PIXELS = 2**24
MAX_SIDE = 2**14

# How far outside `value_range` a float image may be, as fractions of that range. A bicubic resize
# overshoots by at most 0.45 at sharp edges, and it keeps the mean.
_MAX_OVERSHOOT = 0.5
_MAX_MEAN_OVERSHOOT = 0.1


def images_of(batch: Any) -> jax.Array | np.ndarray:
    """Returns the image or images in `batch`, after checking their type and shape."""
    if isinstance(batch, Mapping):
        if "image" not in batch:
            raise ValueError(
                f"a dict batch needs the key 'image'; it has {short_repr(list(batch))}"
            )
        batch = batch["image"]
    if not isinstance(batch, jax.Array | np.ndarray):
        raise TypeError(f"images must be a JAX or NumPy array, got {type(batch).__name__}")
    if batch.dtype != jnp.uint8 and not jnp.issubdtype(batch.dtype, jnp.floating):
        raise TypeError(f"images must be uint8 or floating point, got {batch.dtype}")
    if batch.ndim not in (3, 4, 5) or batch.shape[-1] not in (1, 3, 4):
        raise ValueError(
            f"images must be NHWC, HWC or NTHWC with 1, 3 or 4 channels, got shape {batch.shape}; "
            "move the channels last, or give grayscale images an axis with images[..., None]"
        )
    height, width = batch.shape[-3:-1]
    if not 0 < height * width <= MAX_PIXELS or max(height, width) > MAX_SIDE:
        raise ValueError(
            f"an image must have 1 to {MAX_PIXELS:,} pixels and sides of at most {MAX_SIDE:,}, "
            f"got {height}x{width}"
        )
    return batch


def annotations_of(batch: Any) -> dict[str, Any]:
    """Returns the entries of a dict batch that move with the image."""
    keys = ("mask", "boxes") if isinstance(batch, Mapping) else ()
    return {key: batch[key] for key in keys if batch.get(key) is not None}


def with_entries(batch: Any, entries: dict[str, jax.Array]) -> Any:
    """Returns a copy of `batch` with these entries replaced. A plain array counts as "image"."""
    if not isinstance(batch, Mapping):
        return entries["image"]
    if not isinstance(batch, dict):
        return type(batch)({**batch, **entries})  # type: ignore[call-arg]
    batch = copy.copy(batch)
    batch.update(entries)
    return batch


def fill_color(fill: Fill, channels: int) -> jax.Array | np.ndarray:
    """Returns `fill` as uint8, for all channels or for each. Alpha gets 0 unless it is given."""
    traced = any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(fill))
    arrays: Any = jnp if traced else np  # NumPy starts no backend
    color, got = arrays.asarray(fill), f"got {short_repr(fill)}"
    if color.dtype.kind not in "iuf":
        raise TypeError(f"`fill` must be a number, or one number for each channel; {got}")
    if not traced and not np.isin(color, np.arange(256)).all():
        raise ValueError(f"`fill` must be whole numbers from 0 to 255, even for floats; {got}")
    if color.shape not in ((), (1,), (min(channels, 3),), (channels,)):
        raise ValueError(f"`fill` must be one value or {channels}, one for each channel; {got}")
    if color.size < channels == 4:
        color = arrays.pad(arrays.broadcast_to(color, (3,)), (0, 1))
    return (jnp.clip(color.astype(jnp.float32), 0, 255) if traced else color).astype(np.uint8)


def checked_interpolation(interpolation: str) -> str:
    if interpolation not in INTERPOLATIONS:
        raise ValueError(
            f"`interpolation` must be one of {', '.join(INTERPOLATIONS)}; "
            f"got {short_repr(interpolation)}"
        )
    return interpolation


def checked_range(value_range: ValueRange | None, dtype: np.dtype) -> ValueRange:
    if value_range is None:
        return (0, 255) if dtype == jnp.uint8 else (0, 1)
    try:
        low, high = map(float, value_range)
    except (TypeError, ValueError):
        raise TypeError(
            f"`value_range` must be two fixed numbers, like (-1, 1); got {short_repr(value_range)}"
        ) from None
    if not -math.inf < low < high < math.inf:
        raise ValueError(f"`value_range` must be finite, with the lower first; got {value_range}")
    if dtype == jnp.uint8 and (low, high) != (0, 255):
        raise ValueError(f"uint8 images are 0 to 255, so leave out `value_range={value_range}`")
    return low, high


def check_values(images: jax.Array | np.ndarray, value_range: ValueRange) -> None:
    """Refuses float images that are outside `value_range`. Traced values cannot be checked."""
    if images.dtype == jnp.uint8 or isinstance(images, jax.core.Tracer) or images.size == 0:
        return
    is_wrong = _any_out_of_range(images, value_range)
    if isinstance(is_wrong, jax.core.Tracer) or not is_wrong:
        return
    low, high = float(images.min()), float(images.max())
    if not math.isfinite(low + high):
        raise ValueError("the images contain NaN or infinity")
    raise ValueError(
        f"the images have values from {low:.4g} to {high:.4g}, but `value_range` is "
        f"({value_range[0]:g}, {value_range[1]:g}). Pass the values of black and white, such as "
        "`value_range=(0, 255)` or `value_range=(-1, 1)`, and augment before you standardize"
    )


@partial(jax.jit, static_argnames="value_range")
def _any_out_of_range(images: jax.Array, value_range: ValueRange) -> jax.Array:
    return out_of_range(images, value_range).any()


def out_of_range(images: jax.Array, value_range: ValueRange) -> jax.Array:
    """Returns, for each float image, whether it is too far outside the range to be clipped."""
    low, high = value_range
    centered = (images.astype(jnp.float32) - (low + high) / 2) * (1 / (high - low))
    # Written so that NaN is out of range.
    is_near = jnp.all(jnp.abs(centered) <= 0.5 + _MAX_OVERSHOOT, axis=(-3, -2, -1))
    mean_is_near = jnp.abs(centered.mean(axis=(-3, -2, -1))) <= 0.5 + _MAX_MEAN_OVERSHOOT
    return ~(is_near & mean_is_near)


@jax.custom_jvp
def not_differentiable(images: jax.Array) -> jax.Array:
    """Returns the images, and raises an error if JAX asks for a gradient with respect to them."""
    return images


@not_differentiable.defjvp
def _refuse_gradient(primals: Any, tangents: Any) -> Any:
    raise TypeError(
        "aajax's operations round to 256 levels, so they have no gradient with respect to the "
        "images. Augment before the part that you differentiate, or pass "
        "jax.lax.stop_gradient(images) to treat them as constants"
    )


def to_levels(images: jax.Array, value_range: ValueRange) -> jax.Array:
    """Rounds floats to uint8, with `value_range` as 0 to 255."""
    low, high = value_range
    scaled = (images.astype(jnp.float32) - low) * (255 / (high - low))
    return jnp.round(jnp.clip(scaled, 0, 255)).astype(jnp.uint8)


def from_levels(pixels: jax.Array, value_range: ValueRange, dtype: np.dtype) -> jax.Array:
    """The inverse of `to_levels`."""
    low, high = value_range
    images = pixels.astype(jnp.promote_types(dtype, jnp.float32)) * ((high - low) / 255) + low
    return jnp.clip(images, low, high).astype(dtype)
