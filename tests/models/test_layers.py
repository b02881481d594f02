import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from aajax.models.layers import average_pool, factorized_conv, max_pool

pytestmark = pytest.mark.usefixtures("quick_compilation")

IMAGES = np.random.default_rng(0).normal(size=(2, 6, 5, 3)).astype(np.float32)


@pytest.mark.parametrize(("pool", "reduce"), [(average_pool, np.nanmean), (max_pool, np.nanmax)])
@pytest.mark.parametrize(
    ("padding", "rows", "columns"),
    [("VALID", (0, 0), (0, 0)), ("SAME", (0, 1), (1, 1)), (1, (1, 1), (1, 1))],
)
def test_pools_ignore_their_padding(pool, reduce, padding, rows, columns):
    padded = np.pad(IMAGES, ((0, 0), rows, columns, (0, 0)), constant_values=np.nan)
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), axis=(1, 2))[:, ::2, ::2]
    np.testing.assert_allclose(pool(IMAGES, 3, 2, padding), reduce(windows, (4, 5)), atol=1e-6)


def test_max_pool_sends_its_gradient_to_each_maximum():
    expected = np.zeros_like(IMAGES)
    for image, top, left, channel in np.ndindex(2, 2, 2, 3):
        window = np.s_[image, 2 * top : 2 * top + 3, 2 * left : 2 * left + 3, channel]
        expected[window] += IMAGES[window] == IMAGES[window].max()
    gradient = jax.vmap(jax.grad(lambda x: max_pool(x[None], 3, 2, "VALID").sum()))(IMAGES)
    np.testing.assert_array_equal(gradient, expected)


def test_factorized_conv_reads_even_pixels_then_odd_ones():
    class Halve(nn.Module):
        @nn.compact
        def __call__(self, x):
            return factorized_conv(x, 5, 2)

    first, second = jnp.eye(3)[:, :2], jnp.eye(3)
    params = {"Conv_0": {"kernel": first[None, None]}, "Conv_1": {"kernel": second[None, None]}}
    result = jax.jit(Halve().apply)({"params": params}, IMAGES)
    np.testing.assert_array_equal(result[..., :2], IMAGES[:, ::2, ::2, :2])
    np.testing.assert_array_equal(result[:, :, :2, 2:], IMAGES[:, 1::2, 1::2])
    np.testing.assert_array_equal(result[:, :, 2, 2:], 0)
