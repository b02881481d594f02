"""Checking a batch of images, and taking a dict batch apart and putting it together again."""

import copy
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from aajax.errors import InputError, short_repr
from aajax.ops.pixel_format import check_bands

# Above these, sums of pixels and fixed-point coordinates overflow 32 bits.
MAX_PIXELS = 2**24
MAX_SIDE = 2**14

ANNOTATIONS = ("mask", "boxes", "box_visibility", "keypoints")


def images_of(batch: Any, bands: int | None = None) -> jax.Array | np.ndarray:
    """Returns the image or images in `batch`, after checking their type and shape."""
    if isinstance(batch, Mapping):
        if "image" not in batch:
            raise ValueError(
                f"a dict batch needs the key 'image'; it has {short_repr(list(batch))}"
            )
        batch = batch["image"]
    if not isinstance(batch, jax.Array | np.ndarray):
        raise TypeError(f"images must be a JAX or NumPy array, got {type(batch).__name__}")
    if batch.dtype not in (jnp.uint8, jnp.uint16) and not jnp.issubdtype(batch.dtype, jnp.floating):
        raise TypeError(
            f"images must be uint8, uint16 or floating point, got {batch.dtype}; "
            "cast them to float32, and pass the values of black and white as `value_range`"
        )
    if batch.ndim not in (3, 4, 5) or batch.shape[-1] == 0:
        raise ValueError(
            f"images must be NHWC, HWC or NTHWC, got shape {batch.shape}; "
            "give grayscale images an axis with images[..., None]"
        )
    check_bands(bands, batch.shape)
    height, width = batch.shape[-3:-1]
    if not 0 < height * width <= MAX_PIXELS or max(height, width) > MAX_SIDE:
        raise ValueError(
            f"an image must have 1 to {MAX_PIXELS:,} pixels and sides of at most {MAX_SIDE:,}, "
            f"got {height}x{width}"
        )
    return batch


def count_in(shape: tuple[int, ...]) -> int:
    """Returns the number of examples in images of this shape."""
    if not isinstance(shape, tuple | list) or len(shape) not in (3, 4, 5):
        raise InputError(f"`shape` must be that of the images, got {short_repr(shape)}")
    return 1 if len(shape) == 3 else shape[0]


def annotations_of(batch: Any) -> dict[str, Any]:
    """Returns the entries of a dict batch that move with the image."""
    keys = ANNOTATIONS if isinstance(batch, Mapping) else ()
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


@jax.custom_jvp
def not_differentiable(images: jax.Array) -> jax.Array:
    """Returns the images, and raises an error if JAX asks for a gradient with respect to them."""
    return images


@not_differentiable.defjvp
def refuse_gradient(primals: Any, tangents: Any) -> Any:
    raise TypeError(
        "aajax's operations have no gradient with respect to the images. "
        "Augment before the part that you differentiate, or pass "
        "jax.lax.stop_gradient(images) to treat them as constants"
    )
