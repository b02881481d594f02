"""GaussianBlur, which Pillow computes as three box blurs along each axis."""

from functools import reduce

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from aajax.policy.operations.continuous import holds_whole_levels
from aajax.policy.operations.kinds import Filter, Indexing, Magnitude
from aajax.policy.ranges import Range

_PASSES = 3
_ONE = 2**24  # the sum of a box's weights


def _box_weight(radius: float) -> float:
    """The weight of a pixel inside the box (Gwosdek et al. 2011), rounded as Pillow rounds it."""
    variance = np.float32(radius) * np.float32(radius) / _PASSES
    whole = np.floor((np.float32(np.sqrt(12.0 * float(variance) + 1)) - 1) / 2)
    part = (2 * whole + 1) * (whole * (whole + 1) - 3 * variance)
    part /= 6 * (variance - (whole + 1) * (whole + 1))
    return int(np.float32(_ONE) / ((whole + part) * 2 + 1))


def _blur(image: jax.Array, weight: jax.Array) -> jax.Array:
    """Up to a radius of 2, a box covers one or three pixels, and a part of the next two."""
    inner = weight.astype(jnp.uint32)
    is_wide = 3 * inner <= _ONE
    outer = (_ONE - jnp.where(is_wide, 3 * inner, inner)) // 2
    near, far = jnp.where(is_wide, inner, outer), jnp.where(is_wide, outer, 0)
    exact = image.dtype == jnp.uint8
    dtype = jnp.uint32 if exact else image.dtype

    def box(image: jax.Array, axis: int) -> jax.Array:
        edges = [(2, 2) if each == axis else (0, 0) for each in range(3)]
        padded, size = jnp.pad(image, edges, "edge"), image.shape[axis]
        at = [lax.slice_in_dim(padded, i, i + size, axis=axis).astype(dtype) for i in range(5)]
        pairs = (inner, at[2]), (near, at[1] + at[3]), (far, at[0] + at[4])
        total = reduce(jnp.add, (share.astype(dtype) * pixels for share, pixels in pairs))
        return ((total + _ONE // 2) >> 24).astype(jnp.uint8) if exact else total / _ONE

    for axis in (1, 0):
        image = lax.fori_loop(0, _PASSES, lambda _, x, axis=axis: box(x, axis), image)
    return image


def _blur_levels(levels: jax.Array, weight: jax.Array, _: Indexing) -> jax.Array:
    rounded = _blur(jnp.round(levels).astype(jnp.uint8), weight).astype(levels.dtype)
    return jnp.where(holds_whole_levels(levels), rounded, _blur(levels, weight))


GAUSSIAN_BLUR = Filter(
    name="GaussianBlur",
    magnitude=Magnitude(
        lambda _: Range(1.9, start=0.1, limits=(0.1, 2.0)),
        label=lambda radius, _: f"radius {radius:.2f}",
        for_jax=_box_weight,
    ),
    function=_blur,
    continuous=_blur_levels,
    moves_pixels=False,
)
