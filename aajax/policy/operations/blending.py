"""The operations that blend two images: Pillow's four enhancers, and SamplePairing."""

from collections.abc import Callable
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from aajax.policy.operations.continuous import holds_whole_levels
from aajax.policy.operations.kinds import Blend, Indexing, Magnitude, Mix
from aajax.policy.operations.planes import Planes
from aajax.policy.ranges import Range

_FACTOR = Magnitude(
    lambda scale: scale.factor,
    label=lambda factor, plus_minus: (
        f"factor 1 ± {factor - 1:.2f}" if plus_minus else f"factor {factor:.2f}"
    ),
)


def _enhancer(name: str, degenerate: Callable[[jax.Array], jax.Array]) -> Blend:
    """The operation that does what the class of this name in `PIL.ImageEnhance` does.

    `degenerate` takes uint8 or floats.
    """

    def continuous(levels: jax.Array, factor: jax.Array, _: Indexing) -> jax.Array:
        rounded = degenerate(jnp.round(levels).astype(jnp.uint8)).astype(levels.dtype)
        start = jnp.where(holds_whole_levels(levels), rounded, degenerate(levels))
        return levels + (factor.astype(levels.dtype) - 1) * (levels - start)

    return Blend(name=name, magnitude=_FACTOR, degenerate=degenerate, continuous=continuous)


def gray(image: jax.Array) -> jax.Array:
    """One channel: Pillow's mode L (ITU-R 601 luma) of RGB, and the mean of other bands."""
    channels, exact = image.shape[-1], image.dtype == jnp.uint8
    if channels == 1:
        return image
    pixels = image.astype(jnp.int32) if exact else image  # a CPU is slower if it slices first
    if channels == 3:
        return luma(pixels[..., :1], pixels[..., 1:2], pixels[..., 2:])
    total = pixels.sum(axis=-1, keepdims=True, dtype=pixels.dtype)
    return ((total + channels // 2) // channels).astype(jnp.uint8) if exact else total / channels


def gray_of(planes: Planes) -> jax.Array:
    """`gray` for the result of `planes_of`."""
    return luma(*planes) if len(planes) == 3 else gray(planes[0])


def luma(red: jax.Array, green: jax.Array, blue: jax.Array) -> jax.Array:
    if exact := jnp.issubdtype(red.dtype, jnp.integer):
        red, green, blue = (each.astype(jnp.int32) for each in (red, green, blue))
    total = 19595 * red + 38470 * green + 7471 * blue
    return ((total + 32768) >> 16).astype(jnp.uint8) if exact else total / 65536


def mean_gray(image: jax.Array) -> jax.Array:
    """The mean of `gray`, rounded half up. A uint32 sum is enough for 2**24 pixels."""
    if image.dtype != jnp.uint8:
        return gray(image).mean(keepdims=True)
    pixels = image.shape[0] * image.shape[1]
    total = jnp.sum(gray(image), dtype=jnp.uint32, keepdims=True)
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
    exact = image.dtype == jnp.uint8
    margin = jnp.zeros((width + 1) * channels, image.dtype)
    padded = jnp.concatenate([margin, image.ravel(), margin])  # a CPU is slower at `pad`
    padded = padded.astype(jnp.uint16) if exact else padded
    starts = [(row * width + column) * channels for row in range(3) for column in range(3)]
    window = [padded[start : start + image.size] for start in starts]
    total = sum(window, 4 * window[4])
    return (((total + 6) // 13).astype(jnp.uint8) if exact else total / 13).reshape(image.shape)


def _smooth_windows(image: jax.Array) -> jax.Array:
    pixels = image.astype(jnp.int32) if image.dtype == jnp.uint8 else image
    zero = np.zeros((), pixels.dtype)
    total = lax.reduce_window(pixels, zero, lax.add, (3, 3, 1), (1, 1, 1), "SAME") + 4 * pixels
    if image.dtype != jnp.uint8:
        return total / 13
    return (((total + 6) * 5042) >> 16).astype(jnp.uint8)  # // 13, up to 13 * 255 + 6


CONTRAST = _enhancer("Contrast", mean_gray)
COLOR = _enhancer("Color", gray)
BRIGHTNESS = _enhancer("Brightness", jnp.zeros_like)
SHARPNESS = _enhancer("Sharpness", _smooth)
DESATURATE = replace(
    COLOR,
    name="Desaturate",
    magnitude=_FACTOR._replace(range=lambda _: Range(-0.5, start=0.5, limits=(0, 0.5))),
)
GRAYSCALE = replace(COLOR, name="Grayscale", magnitude=_FACTOR._replace(range=Range(-1, start=1)))

# Inoue 2018.
SAMPLE_PAIRING = Mix(
    name="SamplePairing",
    magnitude=Magnitude(Range(0.4), label=lambda weight, _: f"{weight:.0%} of another"),
)
