"""Masks are warped as images are, with a label's bytes as a pixel's channels."""

from collections.abc import Callable
from dataclasses import replace
from numbers import Integral

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from aajax.ops.geometry import WARPS
from aajax.policy.table import Policy


def check_mask(mask: object, image_shape: tuple[int, ...], ignore_label: int) -> None:
    if not isinstance(mask, jax.Array | np.ndarray):
        raise TypeError(f"the mask must be a JAX or NumPy array, got {type(mask).__name__}")
    if not jnp.issubdtype(mask.dtype, jnp.integer):
        raise TypeError(f"the mask must hold integer labels, got {mask.dtype}; cast it to int32")
    if mask.shape not in (shape := image_shape[:-1], (*shape, 1)):
        raise ValueError(f"the mask must have shape {shape} or {(*shape, 1)}, got {mask.shape}")
    if not isinstance(ignore_label, Integral):
        raise TypeError(f"ignore_label must be a fixed integer, got {ignore_label!r}")
    labels = jnp.iinfo(jax.dtypes.canonicalize_dtype(mask.dtype))
    if not labels.min <= ignore_label <= labels.max:
        raise ValueError(
            f"ignore_label={ignore_label} does not fit a {labels.dtype} mask; "
            f"give one from {labels.min} to {labels.max}"
        )


def geometry_of(policy: Policy) -> Policy:
    """The same table, in which only the warps act."""
    names = tuple(name if name in WARPS else "Identity" for name in policy.operations)
    return replace(policy, operations=names)


def as_pixels(
    warp: Callable[[jax.Array, jax.Array], jax.Array], mask: jax.Array, ignore_label: int
) -> jax.Array:
    """Sends `mask` through `warp(pixels, fill)`, which takes up to four uint8 channels."""

    def bytes_of(labels: jax.Array) -> jax.Array:
        return lax.bitcast_convert_type(labels, jnp.uint8).reshape(*labels.shape, labels.itemsize)

    pixels, fill = bytes_of(mask), bytes_of(jnp.array(ignore_label, mask.dtype))
    words = [slice(start, start + 4) for start in range(0, mask.itemsize, 4)]
    pixels = jnp.concatenate([warp(pixels[..., word], fill[word]) for word in words], axis=-1)
    return lax.bitcast_convert_type(pixels, mask.dtype).reshape(mask.shape)
