"""`convolve` and its gradients are those of XLA's own convolution."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from aajax.models.pretrained.convolution import convolve

pytestmark = pytest.mark.usefixtures("quick_compilation")

# `convolve` may compute in another way for many channels, and for a small input.
WIDE, NARROW = 128, 6
SMALL, LARGE = (7, 4), (10, 9)  # each has an odd and an even side


@pytest.fixture(autouse=True)
def _tiles_for_any_amount_of_work(monkeypatch):
    monkeypatch.setattr("aajax.models.pretrained.convolution._TILED_WORK", 0)


def reference(x, kernel, stride, groups):
    padding = [(len(kernel) // 2,) * 2] * 2
    layout = ("NHWC", "HWIO", "NHWC")
    return lax.conv_general_dilated(
        x, kernel, (stride, stride), padding, dimension_numbers=layout, feature_group_count=groups
    )


def result_and_gradients(function, stride, groups=1):
    def run(x, kernel):
        y, backward = jax.vjp(lambda x, kernel: function(x, kernel, stride, groups), x, kernel)
        # Each output gets another weight, so a gradient from the wrong place cannot agree.
        weights = np.random.default_rng(1).normal(size=y.shape).astype(y.dtype)
        return function(x, kernel, stride, groups), y, *backward(weights)

    return run


def operands(size, sides, channels, groups=1, dtype=np.float32, batch=(2,)):
    random = np.random.default_rng(0)
    x = random.normal(size=(*batch, *sides, channels))
    return x.astype(dtype), random.normal(size=(size, size, channels // groups, 10)).astype(dtype)


def assert_close(ours, theirs, tolerance=1e-5):
    for one, other in zip(ours, theirs, strict=True):
        assert (one.shape, one.dtype) == (other.shape, other.dtype)
        one, other = np.float32(one), np.float32(other)
        np.testing.assert_allclose(one, other, rtol=0, atol=tolerance * np.abs(other).max())


def assert_agrees(inputs, stride, groups=1, transform=jax.jit, tolerance=1e-5):
    ours, theirs = (
        transform(result_and_gradients(function, stride, groups))(*inputs)
        for function in (convolve, reference)
    )
    assert_close(ours, theirs, tolerance)


@pytest.mark.parametrize(("sides", "channels"), [(SMALL, NARROW), (LARGE, WIDE)], ids=str)
@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("size", [1, 3])
def test_the_result_and_both_gradients(size, stride, sides, channels):
    assert_agrees(operands(size, sides, channels), stride)


@pytest.mark.parametrize(
    ("size", "sides", "channels", "stride", "groups"),
    [
        pytest.param(3, SMALL[::-1], WIDE, 2, 1, id="small and wide"),
        pytest.param(3, LARGE[::-1], WIDE + 1, 2, 1, id="odd channels"),
        pytest.param(3, (7, 7), WIDE + 1, 1, 1, id="tiles that overhang both sides"),
        pytest.param(3, (4, 9), WIDE, 1, 1, id="too few tiles"),
        pytest.param(3, (1, 1), WIDE, 2, 1, id="one pixel"),
        pytest.param(7, (9, 12), 3, 2, 1, id="a stem"),
        pytest.param(3, (5, 5), 2 * WIDE, 2, 2, id="groups"),
    ],
)
def test_other_shapes(size, sides, channels, stride, groups):
    assert_agrees(operands(size, sides, channels, groups), stride, groups)


@pytest.mark.integration
@pytest.mark.parametrize("stride", [1, 2])
def test_bfloat16_stays_bfloat16(stride):
    assert_agrees(operands(3, LARGE, WIDE, dtype=jnp.bfloat16), stride, tolerance=0.02)


@pytest.mark.integration
@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("mapping", [jax.vmap, jax.pmap])
def test_mapped_over_groups_of_images(mapping, stride):
    inputs = operands(3, LARGE, WIDE, batch=(2, 3))
    assert_agrees(inputs, stride, transform=lambda function: mapping(function, in_axes=(0, None)))


@pytest.mark.parametrize("sides", [SMALL, LARGE], ids=str)
@pytest.mark.parametrize("stride", [1, 2])
def test_an_accelerator_keeps_its_own_convolutions(stride, sides):
    function = jax.jit(result_and_gradients(convolve, stride))
    exported = jax.export.export(function, platforms=["cuda", "tpu"])(*operands(3, sides, WIDE))
    assert "stablehlo.dot_general" not in exported.mlir_module()
