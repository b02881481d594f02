"""The factors of Shake-Shake and ShakeDrop, read off their outputs and their gradients."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from aajax.models.pyramidnet import PyramidNet, ShakeDrop
from aajax.models.shake_shake import ShakeMix

pytestmark = pytest.mark.usefixtures("quick_compilation")

GROUPS, IMAGES = 4, 2000
ONES = jnp.ones((IMAGES, 2, 2, 2))


def factors(layer, *inputs):
    """One factor an image: of the output, then of each input's gradient.

    The layer runs under vmap, as it does over the trainer's BatchNorm groups.
    """

    def group(key):
        output, backward = jax.vjp(
            lambda *x: layer.apply({}, *x, train=True, rngs={"dropout": key}), *inputs
        )
        return jnp.stack([output, *backward(ONES)])

    results = jax.jit(jax.vmap(group, out_axes=1))(jax.random.split(jax.random.key(0), GROUPS))
    results = np.asarray(results).reshape(len(results), GROUPS * IMAGES, -1)
    assert (results == results[..., :1]).all(), "a factor varies within an image"
    return results[..., 0]


def assert_follows(sample, cdf):
    assert stats.kstest(sample, cdf).pvalue > 0.001


def assert_independent(first, second):
    quartiles = [np.quantile(sample, np.linspace(0, 1, 5)) for sample in (first, second)]
    table, _, _ = np.histogram2d(first, second, quartiles)
    assert stats.chi2_contingency(table).pvalue > 0.001


def share_of_two_uniforms(t):
    """P(u / (u + v) <= t), the area of the unit square under the line u = vt / (1 - t)."""
    return np.where(t <= 0.5, t / (2 * (1 - t)), 1 - (1 - t) / (2 * t))


def test_shake_shake_draws_independently_forward_and_backward():
    forward, backward, other_backward = factors(ShakeMix(), ONES, 0 * ONES)
    assert_follows(forward, share_of_two_uniforms)
    assert_follows(backward, share_of_two_uniforms)
    assert_independent(forward, backward)
    assert_independent(forward[:IMAGES], forward[IMAGES : 2 * IMAGES])
    np.testing.assert_allclose(backward + other_backward, 1, atol=1e-6)


def test_shake_shake_evaluates_to_its_expectation():
    evaluated = ShakeMix().apply({}, 3 * ONES, ONES, train=False)
    np.testing.assert_array_equal(evaluated, 2)
    assert factors(ShakeMix(), 3 * ONES, ONES)[0].mean() == pytest.approx(2, abs=0.02)


def test_shake_drop_shares_its_gate_but_not_its_draws():
    forward, backward = factors(ShakeDrop(keep=0.7), ONES)
    kept = forward == 1
    np.testing.assert_array_equal(backward == 1, kept)
    assert stats.binomtest(kept.sum(), len(kept), 0.7).pvalue > 0.001
    assert_follows(forward[~kept], stats.uniform(-1, 2).cdf)
    assert_follows(backward[~kept], stats.uniform(0, 1).cdf)
    assert_independent(forward[~kept], backward[~kept])


def test_shake_drop_evaluates_to_its_expectation():
    np.testing.assert_allclose(ShakeDrop(keep=0.7).apply({}, ONES, train=False), 0.7)
    assert factors(ShakeDrop(keep=0.7), ONES)[0].mean() == pytest.approx(0.7, abs=0.02)


def test_pyramid_blocks_widen_and_drop_evenly(calls):
    blocks = calls(PyramidNet(10, depth=20, alpha=10), 15, ShakeDrop)
    assert [layer.keep for layer, _ in blocks] == pytest.approx(np.arange(11, 5, -1) / 12)
    assert [shape[1] for _, shape in blocks] == [15, 15, 8, 8, 4, 4]
    assert [shape[3] / 4 for _, shape in blocks] == [18, 19, 21, 23, 24, 26]
