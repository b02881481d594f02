"""The convolution of the pretrained ResNets, as matrix products where a CPU is faster with them."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import lax

_WIDE = 128  # channels; with fewer, XLA's own gradient is as fast
_SMALL = 7  # pixels a side; XLA is slower on such inputs, and a hundred times so on 2x2


def convolve(x: jax.Array, kernel: jax.Array, stride: int, groups: int) -> jax.Array:
    """Convolves NHWC `x` with an HWIO `kernel` of the same dtype, padded by half its size."""
    if groups == 1 and min(x.shape[1:3]) <= _SMALL:
        cpu, default = partial(_as_one_product, stride=stride), partial(_convolve, stride=stride)
        return lax.platform_dependent(x, kernel, cpu=cpu, default=default)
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


def _as_one_product(x: jax.Array, kernel: jax.Array, stride: int) -> jax.Array:
    patches = jnp.concatenate(_windows(x, len(kernel), stride), axis=-1)
    return patches @ kernel.reshape(-1, kernel.shape[-1])


def _windows(x: jax.Array, size: int, stride: int) -> list[jax.Array]:
    """The pixels that each position in the kernel meets."""
    _, height, width, _ = x.shape
    padded = jnp.pad(x, [(0, 0), *[(size // 2,) * 2] * 2, (0, 0)])
    return [
        padded[:, row : row + height : stride, column : column + width : stride]
        for row in range(size)
        for column in range(size)
    ]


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
    rows = cotangent.reshape(-1, outputs := cotangent.shape[-1])
    products = [each.reshape(len(rows), -1).T @ rows for each in _windows(x, size, stride)]
    return jnp.stack(products).reshape(size, size, -1, outputs)


_convolve_wide.defvjp(
    lambda x, kernel, stride: (_convolve(x, kernel, stride), (x, kernel)), _backward
)
