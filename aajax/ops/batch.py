"""The forms in which images arrive, checked and brought to the kernels' uint8."""

import copy
import math
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

Fill = int | Sequence[int] | np.ndarray | jax.Array
ValueRange = tuple[float, float]

# Past these, sums of levels and fixed-point coordinates no longer fit 32 bits.
MAX_PIXELS = 2**24
MAX_SIDE = 2**14


def images_of(batch: Any) -> jax.Array | np.ndarray:
    """The image or images in `batch`, once they are known to be usable."""
    if isinstance(batch, Mapping):
        if "image" not in batch:
            raise ValueError(f"a dict batch needs the key 'image'; its keys are {list(batch)}")
        batch = batch["image"]
    if not isinstance(batch, jax.Array | np.ndarray):
        raise TypeError(f"images must be a JAX or NumPy array, got {type(batch).__name__}")
    if batch.dtype != jnp.uint8 and not jnp.issubdtype(batch.dtype, jnp.floating):
        raise TypeError(f"images must be uint8 or floating point, got {batch.dtype}")
    if batch.ndim not in (3, 4, 5) or batch.shape[-1] not in (1, 3, 4):
        raise ValueError(
            f"images must be NHWC, HWC or NTHWC with 1, 3 or 4 channels, got shape {batch.shape}; "
            "move the channels last, or give grey images an axis with images[..., None]"
        )
    height, width = batch.shape[-3:-1]
    if not 0 < height * width <= MAX_PIXELS or max(height, width) > MAX_SIDE:
        raise ValueError(
            f"an image has 1 to {MAX_PIXELS:,} pixels and at most {MAX_SIDE:,} a side, "
            f"got {height}x{width}"
        )
    return batch


def annotations_of(batch: Any) -> dict[str, Any]:
    """The entries that move with the image."""
    keys = ("mask", "boxes") if isinstance(batch, Mapping) else ()
    return {key: batch[key] for key in keys if batch.get(key) is not None}


def with_entries(batch: Any, entries: dict[str, jax.Array]) -> Any:
    """`batch` with these in place of its own. A bare array is its "image"."""
    if not isinstance(batch, Mapping):
        return entries["image"]
    if not isinstance(batch, dict):
        return type(batch)({**batch, **entries})  # type: ignore[call-arg]
    batch = copy.copy(batch)
    batch.update(entries)
    return batch


def fill_colour(fill: Fill, channels: int) -> jax.Array | np.ndarray:
    """`fill` as one uint8 a channel. Alpha is filled with 0 unless it is given."""
    traced = any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(fill))
    arrays: Any = jnp if traced else np  # NumPy starts no backend
    levels = arrays.asarray(fill)
    if levels.dtype.kind not in "iuf":
        raise TypeError(f"fill must be a number or one number a channel, got {fill!r}")
    if not traced and not np.isin(levels, np.arange(256)).all():
        raise ValueError(f"fill must be whole levels, 0 to 255, for floats too; got {fill!r}")
    colour_channels = min(channels, 3)
    if levels.shape not in ((), (1,), (colour_channels,), (channels,)):
        raise ValueError(f"fill must be one value or {channels}, one a channel; got {fill!r}")
    if levels.size < channels == 4:
        levels = arrays.pad(arrays.broadcast_to(levels, (3,)), (0, 1))
    return levels.astype(np.uint8)


def checked_range(value_range: ValueRange | None, dtype: np.dtype) -> ValueRange:
    if value_range is None:
        return (0, 255) if dtype == jnp.uint8 else (0, 1)
    try:
        low, high = map(float, value_range)
    except (TypeError, ValueError):
        raise TypeError(
            f"value_range must be two fixed numbers, such as (-1, 1); got {value_range!r}"
        ) from None
    if not -math.inf < low < high < math.inf:
        raise ValueError(f"value_range must be finite and rise, as (-1, 1) does; got {value_range}")
    if dtype == jnp.uint8 and (low, high) != (0, 255):
        raise ValueError(f"uint8 images are 0 to 255, so leave out value_range={value_range}")
    return low, high


def to_levels(images: jax.Array, value_range: ValueRange) -> jax.Array:
    low, high = value_range
    scaled = (images.astype(jnp.float32) - low) * (255 / (high - low))
    return jnp.round(jnp.clip(scaled, 0, 255)).astype(jnp.uint8)


def from_levels(levels: jax.Array, value_range: ValueRange, dtype: np.dtype) -> jax.Array:
    low, high = value_range
    images = levels.astype(jnp.promote_types(dtype, jnp.float32)) * ((high - low) / 255) + low
    return jnp.clip(images, low, high).astype(dtype)
