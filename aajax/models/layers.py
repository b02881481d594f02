"""Layers and size checks that the architectures share.

Call the layers inside a compact Flax method. Each computes in its input's dtype and keeps its
parameters in float32.
"""

import math
from collections.abc import Callable, Sequence
from typing import Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from aajax.errors import InputError

MAX_PARAMETERS = 1_000_000_000
MAX_DEPTH = 1_300

# Builds a model from the keyword arguments `classes` and `dtype`.
Constructor = Callable[..., nn.Module]
# "SAME" is TensorFlow's rule: where a stride makes the padding odd, the end gets the extra pixel.
Padding = Literal["SAME", "VALID"] | int


def he_normal(fan: int) -> Callable[..., jax.Array]:
    """Normal weights of variance 2 / `fan` (He et al. 2015)."""

    def draw(key: jax.Array, shape: Sequence[int], dtype: DTypeLike = jnp.float32) -> jax.Array:
        # Flat, because the same numbers in four dimensions compile several times slower on a CPU.
        flat = jax.random.normal(key, (math.prod(shape),), dtype)
        return (flat * jnp.sqrt(jnp.array(2 / fan, dtype))).reshape(shape)

    return draw


def conv(
    x: jax.Array,
    width: int,
    size: int | tuple[int, int],
    stride: int = 1,
    padding: Padding | None = None,
) -> jax.Array:
    """A convolution without bias, by default padded by half its size on every side."""
    rows, columns = (size, size) if isinstance(size, int) else size
    return nn.Conv(
        width,
        (rows, columns),
        stride,
        padding=(rows // 2, columns // 2) if padding is None else padding,
        use_bias=False,
        kernel_init=he_normal(rows * columns * width),
        dtype=x.dtype,
    )(x)


def factorized_conv(x: jax.Array, width: int, stride: int) -> jax.Array:
    """Joins two strided 1x1 convolutions that are one pixel apart, so fewer pixels are skipped."""
    shifted = jnp.pad(x[:, 1:, 1:], ((0, 0), (0, 1), (0, 1), (0, 0)))
    halves = conv(x, width // 2, 1, stride), conv(shifted, width - width // 2, 1, stride)
    return jnp.concatenate(halves, axis=-1)


def batch_norm(x: jax.Array, train: bool, epsilon: float = 1e-5, scale: float = 1.0) -> jax.Array:
    """BatchNorm whose learned scale starts at `scale`."""
    return nn.BatchNorm(
        not train,
        momentum=0.9,  # Flax's default, 0.99, leaves the statistics far behind in a short run.
        epsilon=epsilon,
        scale_init=nn.initializers.constant(scale),
        dtype=x.dtype,
    )(x)


def max_pool(x: jax.Array, size: int, stride: int, padding: Padding) -> jax.Array:
    """A CPU finds the same maxima sooner one axis at a time, but their gradient later."""

    def at_once(x: jax.Array) -> jax.Array:
        return nn.max_pool(x, (size, size), (stride, stride), _sides(padding))

    @jax.custom_jvp
    def by_axis(x: jax.Array) -> jax.Array:
        x = nn.max_pool(x, (1, size), (1, stride), _sides(padding, rows=False))
        return nn.max_pool(x, (size, 1), (stride, 1), _sides(padding, columns=False))

    by_axis.defjvp(lambda *inputs: jax.jvp(at_once, *inputs))
    return jax.lax.platform_dependent(x, cpu=by_axis, default=at_once)


def average_pool(x: jax.Array, size: int, stride: int, padding: Padding) -> jax.Array:
    """The mean of the pixels in each window; padding does not count."""
    return nn.avg_pool(
        x.astype(jnp.float32),  # A running sum in bfloat16 would round at every term.
        (size, size),
        (stride, stride),
        _sides(padding),
        count_include_pad=False,
    ).astype(x.dtype)


def _sides(
    padding: Padding, rows: bool = True, columns: bool = True
) -> str | list[tuple[int, int]]:
    if isinstance(padding, str):
        return padding
    return [(padding, padding) if is_padded else (0, 0) for is_padded in (rows, columns)]


def scale_images(x: jax.Array, factors: jax.Array) -> jax.Array:
    """Multiplies each image of a batch by its own factor."""
    return x * factors.astype(x.dtype)[:, None, None, None]


@jax.custom_jvp
def shake(x: jax.Array, forward: jax.Array, backward: jax.Array) -> jax.Array:
    """Scales each image by its `forward` factor, and its gradient by its `backward` factor."""
    return scale_images(x, forward)


@shake.defjvp
def _shake_jvp(
    primals: tuple[jax.Array, ...], tangents: tuple[jax.Array, ...]
) -> tuple[jax.Array, jax.Array]:
    x, forward, backward = primals
    return scale_images(x, forward), scale_images(tangents[0], backward)


def classify(x: jax.Array, classes: int, dropout: float = 0.0) -> jax.Array:
    """Applies global average pooling, dropout and a dense layer. The logits are float32.

    With 0 classes, it returns the pooled features.
    """
    features = jnp.mean(x, axis=(1, 2), dtype=jnp.float32)
    if not classes:
        return features
    return nn.Dense(classes)(nn.Dropout(dropout, deterministic=False)(features))


def require_size(images: jax.Array, least: int, architecture: str) -> None:
    height, width = images.shape[1:3]
    if min(height, width) < least:
        raise InputError(
            f"{architecture} needs images of at least {least}x{least} pixels, not "
            f"{height}x{width}; raise `image_size` or choose another architecture"
        )


def require_limits(name: str, depth: int, parameters: float) -> None:
    """Refuses a model that is too large to build. `parameters` may be an estimate."""
    if depth > MAX_DEPTH:
        raise InputError(f"{name} has {depth:,} layers, and the limit is {MAX_DEPTH:,}")
    if parameters > MAX_PARAMETERS:
        raise InputError(
            f"{name} would have about {parameters:,.0f} parameters, and the limit is "
            f"{MAX_PARAMETERS:,}; choose a smaller width or depth"
        )
