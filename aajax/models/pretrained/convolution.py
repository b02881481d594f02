"""The convolution of the pretrained ResNets, with a faster gradient for its kernel on a CPU."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import lax

_WIDE = 128  # channels; with fewer, XLA's own gradient is as fast


def convolve(x: jax.Array, kernel: jax.Array, stride: int, groups: int) -> jax.Array:
    """Convolves NHWC `x` with an HWIO `kernel` of the same dtype, padded by half its size."""
    if groups == 1 and x.shape[-1] >= _WIDE:
        return _convolve_wide(x, kernel, stride)
    return _convolve(x, kernel, stride, groups)


def _convolve(x: jax.Array, kernel: jax.Array, stride: int, groups: int = 1) -> jax.Array:
    return lax.conv_general_dilated(
        x,
        kernel,
        (stride, stride),
        [(kernel.shape[0] // 2,) * 2] * 2,
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
        feature_group_count=groups,
    )


@partial(jax.custom_vjp, nondiff_argnums=(2,))
def _convolve_wide(x: jax.Array, kernel: jax.Array, stride: int) -> jax.Array:
    return _convolve(x, kernel, stride)


def _backward(
    stride: int, inputs: tuple[jax.Array, jax.Array], cotangent: jax.Array
) -> tuple[jax.Array, jax.Array]:
    x, kernel = inputs
    for_input = jax.linear_transpose(lambda x: _convolve(x, kernel, stride), x)
    for_kernel = jax.linear_transpose(lambda kernel: _convolve(x, kernel, stride), kernel)
    by_products = partial(_kernel_gradient, x, size=len(kernel), stride=stride)
    gradient = lax.platform_dependent(
        cotangent, cpu=by_products, default=lambda y: for_kernel(y)[0]
    )
    return for_input(cotangent)[0], gradient


def _kernel_gradient(x: jax.Array, cotangent: jax.Array, size: int, stride: int) -> jax.Array:
    """One matrix product for each position in the kernel.

    XLA computes this as a convolution whose kernel is as large as the image, which is slow.
    """
    _, height, width, outputs = cotangent.shape
    padded = jnp.pad(x, [(0, 0), *[(size // 2,) * 2] * 2, (0, 0)])
    windows = (
        padded[:, row::stride, column::stride][:, :height, :width].reshape(-1, x.shape[-1])
        for row in range(size)
        for column in range(size)
    )
    products = [window.T @ cotangent.reshape(-1, outputs) for window in windows]
    return jnp.stack(products).reshape(size, size, -1, outputs)


_convolve_wide.defvjp(
    lambda x, kernel, stride: (_convolve(x, kernel, stride), (x, kernel)), _backward
)
