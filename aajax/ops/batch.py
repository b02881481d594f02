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

# Between the transforms of a chain, a batch with "box_visibility" has its `Trail` under this key.
TRAIL = "~trail"
ANNOTATIONS = ("mask", "boxes", "box_visibility", "keypoints", TRAIL)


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
    check_size(batch.shape[-3], batch.shape[-2])
    return batch


def check_size(height: int, width: int, cause: str = "") -> None:
    """`cause` begins the error message."""
    if not 0 < height * width <= MAX_PIXELS or max(height, width) > MAX_SIDE:
        raise InputError(
            f"{cause}an image must have 1 to {MAX_PIXELS:,} pixels and sides of at most "
            f"{MAX_SIDE:,}, got {height}x{width}"
        )


def count_in(shape: tuple[int, ...]) -> int:
    """Returns the number of examples in images of this shape."""
    if not isinstance(shape, tuple | list) or len(shape) not in (3, 4, 5):
        raise InputError(f"`shape` must be that of the images, got {short_repr(shape)}")
    return 1 if len(shape) == 3 else shape[0]


def annotations_of(batch: Any, moves: bool) -> dict[str, Any]:
    """Returns the entries of a dict batch that move with the image.

    If nothing `moves`, it leaves out keypoints, so that they pass through in any form.
    """
    keys = ANNOTATIONS if isinstance(batch, Mapping) else ()
    found = {key: batch[key] for key in keys if batch.get(key) is not None}
    return {key: value for key, value in found.items() if moves or key != "keypoints"}


def with_entries(batch: Any, entries: dict[str, Any]) -> Any:
    """Returns a copy of `batch` with these entries replaced. A plain array counts as "image"."""
    if not isinstance(batch, Mapping):
        return entries["image"]
    if not isinstance(batch, dict):
        return type(batch)({**batch, **entries})  # type: ignore[call-arg]
    batch = copy.copy(batch)
    batch.update(entries)
    return batch


def without_trail(batch: Any) -> Any:
    """Returns the batch as users get it."""
    if not isinstance(batch, Mapping) or TRAIL not in batch:
        return batch
    if not isinstance(batch, dict):
        return type(batch)({key: batch[key] for key in batch if key != TRAIL})  # type: ignore[call-arg]
    batch = copy.copy(batch)
    del batch[TRAIL]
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
