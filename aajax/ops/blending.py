"""The operations that are `Image.blend` of two pictures: the four enhancers and SamplePairing."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax


def blend(start: jax.Array, end: jax.Array, factor: jax.Array) -> jax.Array:
    """`start` at factor 0, `end` at 1, and beyond `end` above 1."""
    origin = start.astype(jnp.float32)
    # Pillow rounds the product and then the sum. XLA would fuse them into one rounding, which moves
    # 0.3% of results by a level; this clip changes no result and keeps the two apart.
    offset = jnp.clip(factor * (end.astype(jnp.float32) - origin), -256, 256)
    return jnp.clip(origin + offset, 0, 255).astype(jnp.uint8)


def grey(image: jax.Array) -> jax.Array:
    """Pillow's mode L (ITU-R 601 luma), with one channel."""
    if image.shape[-1] == 1:
        return image
    red, green, blue = (image[..., channel, None].astype(jnp.int32) for channel in range(3))
    return ((19595 * red + 38470 * green + 7471 * blue + 32768) >> 16).astype(jnp.uint8)


def mean_grey(image: jax.Array) -> jax.Array:
    """The mean of `grey`, rounded half up. In uint32 the sum holds 2**24 pixels."""
    pixels = image.shape[0] * image.shape[1]
    total = jnp.sum(grey(image), dtype=jnp.uint32, keepdims=True)
    return ((total + pixels // 2) // pixels).astype(jnp.uint8)


def smooth(image: jax.Array) -> jax.Array:
    """Pillow's SMOOTH filter: 3x3 ones with 5 in the centre. The border is left as it is."""
    height, width, _ = image.shape
    smoothed = lax.platform_dependent(image, tpu=_smooth_windows, default=_smooth_flattened)
    y, x = (lax.broadcasted_iota(jnp.int32, image.shape, axis) for axis in (0, 1))
    return jnp.where((y > 0) & (y < height - 1) & (x > 0) & (x < width - 1), smoothed, image)


def _smooth_flattened(image: jax.Array) -> jax.Array:
    """Every neighbour is at a fixed offset, which vectorises well where memory is not tiled."""
    _, width, channels = image.shape
    padded = jnp.pad(image.ravel(), (width + 1) * channels).astype(jnp.uint16)
    starts = [(row * width + column) * channels for row in range(3) for column in range(3)]
    window = [padded[start : start + image.size] for start in starts]
    return ((sum(window, 4 * window[4]) + 6) // 13).astype(jnp.uint8).reshape(image.shape)


def _smooth_windows(image: jax.Array) -> jax.Array:
    levels = image.astype(jnp.int32)
    total = lax.reduce_window(levels, 0, lax.add, (3, 3, 1), (1, 1, 1), "SAME") + 4 * levels
    return (((total + 6) * 5042) >> 16).astype(jnp.uint8)  # // 13, up to 13 * 255 + 6


# From an image and its partner in the batch, the start and end of each operation's blend.
BLENDS: dict[str, Callable[[jax.Array, jax.Array], tuple[jax.Array, jax.Array]]] = {
    "Contrast": lambda image, partner: (mean_grey(image), image),
    "Color": lambda image, partner: (grey(image), image),
    "Brightness": lambda image, partner: (jnp.zeros_like(image), image),
    "Sharpness": lambda image, partner: (smooth(image), image),
    "SamplePairing": lambda image, partner: (image, partner),
}
