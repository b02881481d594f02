"""The operations that blend two images: Pillow's four enhancers, and SamplePairing."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from aajax.policy.operations.kinds import Blend, Magnitude, Mix

_FACTOR = Magnitude(
    value=lambda at: at.scale.factor(at.magnitude, at.bins, at.sign),
    label=lambda factor, plus_minus: (
        f"factor 1 ± {factor - 1:.2f}" if plus_minus else f"factor {factor:.2f}"
    ),
)


def _enhancer(name: str, degenerate: Callable[[jax.Array], jax.Array]) -> Blend:
    """The operation that does what the class of this name in `PIL.ImageEnhance` does."""

    def pillow(image: Any, factor: float) -> Any:
        from PIL import ImageEnhance

        return getattr(ImageEnhance, name)(image).enhance(factor)

    return Blend(name=name, magnitude=_FACTOR, degenerate=degenerate, pillow=pillow)


def _gray(image: jax.Array) -> jax.Array:
    """Pillow's mode L (ITU-R 601 luma), with one channel."""
    if image.shape[-1] == 1:
        return image
    red, green, blue = (image[..., channel, None].astype(jnp.int32) for channel in range(3))
    return ((19595 * red + 38470 * green + 7471 * blue + 32768) >> 16).astype(jnp.uint8)


def _mean_gray(image: jax.Array) -> jax.Array:
    """The mean of `_gray`, rounded half up. A uint32 sum is enough for 2**24 pixels."""
    pixels = image.shape[0] * image.shape[1]
    total = jnp.sum(_gray(image), dtype=jnp.uint32, keepdims=True)
    return ((total + pixels // 2) // pixels).astype(jnp.uint8)


def _smooth(image: jax.Array) -> jax.Array:
    """Pillow's SMOOTH filter: 3x3 ones with 5 in the center. The border is left as it is."""
    height, width, _ = image.shape
    smoothed = lax.platform_dependent(image, tpu=_smooth_windows, default=_smooth_flattened)
    y, x = (lax.broadcasted_iota(jnp.int32, image.shape, axis) for axis in (0, 1))
    return jnp.where((y > 0) & (y < height - 1) & (x > 0) & (x < width - 1), smoothed, image)


def _smooth_flattened(image: jax.Array) -> jax.Array:
    """Reads each neighbor at a fixed offset, which vectorizes well on a CPU or GPU."""
    _, width, channels = image.shape
    padded = jnp.pad(image.ravel(), (width + 1) * channels).astype(jnp.uint16)
    starts = [(row * width + column) * channels for row in range(3) for column in range(3)]
    window = [padded[start : start + image.size] for start in starts]
    return ((sum(window, 4 * window[4]) + 6) // 13).astype(jnp.uint8).reshape(image.shape)


def _smooth_windows(image: jax.Array) -> jax.Array:
    pixels = image.astype(jnp.int32)
    total = lax.reduce_window(pixels, 0, lax.add, (3, 3, 1), (1, 1, 1), "SAME") + 4 * pixels
    return (((total + 6) * 5042) >> 16).astype(jnp.uint8)  # // 13, up to 13 * 255 + 6


CONTRAST = _enhancer("Contrast", _mean_gray)
COLOR = _enhancer("Color", _gray)
BRIGHTNESS = _enhancer("Brightness", jnp.zeros_like)
SHARPNESS = _enhancer("Sharpness", _smooth)

# Inoue 2018.
SAMPLE_PAIRING = Mix(
    name="SamplePairing",
    magnitude=Magnitude(
        value=lambda at: 0.4 * at.magnitude / (at.bins - 1),
        label=lambda weight, _: f"{weight:.0%} of another",
    ),
)
