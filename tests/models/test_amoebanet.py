import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from aajax.models.amoebanet import NORMAL, AmoebaNet, AuxiliaryHead, Cell, DropPath

pytestmark = pytest.mark.usefixtures("quick_compilation")

KEY = jax.random.key(0)


def test_drop_path_drops_whole_images_and_keeps_the_mean():
    output = DropPath().apply({}, jnp.ones((8000, 2, 2, 2)), 0.8, rngs={"dropout": KEY})
    assert np.unique(np.reshape(output, (8000, -1)), axis=0).tolist() == [[0] * 8, [1.25] * 8]
    assert output.mean() == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize(
    ("stem", "schedule", "keep"),
    [
        ("cifar", {"progress": 0.25}, 0.9),
        ("cifar", {}, 0.6),
        ("imagenet", {"progress": 0.0}, 1.0),
        ("imagenet", {"progress": 1.5}, 0.7),
    ],
)
def test_more_paths_are_dropped_as_training_goes_on(stem, schedule, keep):
    seen = []

    def skip_cells(method, args, kwargs, context):
        if isinstance(context.module, Cell) and context.method_name == "__call__":
            seen.append(args[2])
            return args[0]
        return method(*args, **kwargs)

    def keeps(schedule):
        model, rngs = AmoebaNet(10, "b", 1, 4, stem), {"params": KEY, "dropout": KEY}
        images = jnp.zeros((2, 67, 67, 3))
        model.apply({"schedule": schedule}, images, train=True, rngs=rngs, mutable=True)
        return jnp.stack(seen)

    with nn.intercept_methods(skip_cells):
        np.testing.assert_allclose(jax.jit(keeps)(schedule), keep, rtol=1e-6)


def test_every_path_but_an_identity_can_be_dropped():
    """With all paths gone, C's normal cell leaves state 1, and state 0 by way of state 5."""
    x, previous = np.random.default_rng(0).normal(size=(2, 2, 4, 4, 4)).astype(np.float32)
    cell = Cell(NORMAL["c"], width=4, stride=1, epsilon=1e-5, train=True)

    def drop_all(method, args, kwargs, context):
        dropped = isinstance(context.module, DropPath) and context.method_name == "__call__"
        return 0 * args[0] if dropped else method(*args, **kwargs)

    def skip_convolutions(method, args, kwargs, context):
        convolves = isinstance(context.module, nn.Conv) and context.method_name == "__call__"
        return args[0] if convolves else method(*args, **kwargs)

    with nn.intercept_methods(drop_all), nn.intercept_methods(skip_convolutions):
        output, _ = jax.jit(cell.init_with_output)(KEY, x, previous, 1.0)
    active = np.maximum(x, 0)
    first = (active - active.mean((0, 1, 2))) / active.std((0, 1, 2))
    expected = np.concatenate([previous, 0 * x, 0 * x, first, 0 * x], axis=-1)
    np.testing.assert_allclose(output, expected, atol=1e-3)


@pytest.mark.usefixtures("_blank_weights")
def test_reductions_and_the_auxiliary_head_are_in_their_places(calls):
    *cells, (_, head_input) = calls(AmoebaNet(10, "b", 2, 10, "imagenet"), 331, Cell, AuxiliaryHead)
    assert [cell.width for cell, _ in cells] == [2, 5, 10, 10, 20, 20, 20, 40, 40, 40]
    assert [shape[1] for _, shape in cells] == [165, 83, 42, 42, 42, 21, 21, 21, 11, 11]
    assert head_input == (1, 21, 21, 80)
