"""Schedules and updates, against their formulas worked out in NumPy."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose

from aajax.train.optimizer import OptimizerConfig, build_optimizer, learning_rate_schedule
from aajax.train.recipes import choose_recipe


def rates(dataset, arch, epochs):
    schedule = learning_rate_schedule(choose_recipe(dataset, None, arch).optimizer, 100)
    return [float(schedule(round(100 * epoch))) for epoch in epochs]


def test_the_schedules_of_the_recipes():
    assert_allclose(rates("cifar10", "wrn-28-10", [0, 100, 200]), [0.1, 0.05, 0], atol=1e-7)
    resnet = rates("imagenet", "resnet200", [7.49, 15, 89.99, 90, 180, 240])
    assert_allclose(resnet, [0.8, 1.6, 1.6, 0.16, 0.016, 0.0016], rtol=1e-5)
    amoeba = rates("imagenet", "amoebanet-c-6-228", [1.49, 4, 25])
    assert_allclose(amoeba, [0.06, 0.12 * 0.97, 0.12 * 0.97**10], rtol=1e-5)


def three_steps(settings, params, gradients):
    optimizer = build_optimizer(settings, steps_per_epoch=10)
    state = optimizer.init(params)
    for _ in range(3):
        updates, state = optimizer.update(gradients, state, params)
        params = optax.apply_updates(params, updates)
    return params


CONSTANT = OptimizerConfig(1, 1, learning_rate=0.1, weight_decay=0.5, schedule="steps")


@pytest.mark.parametrize("name", ["nesterov", "rmsprop"])
def test_decay_comes_before_the_clip_and_the_clip_before_momentum(name):
    weights, gradient = np.array([1.0, -2.0]), np.array([6.0, 8.0])
    result = three_steps(replace(CONSTANT, name=name), jnp.array(weights), jnp.array(gradient))
    velocity, mean_square = 0, 1
    for _ in range(3):
        g = gradient + 0.5 * weights
        g *= 5 / np.linalg.norm(g)
        if name == "nesterov":
            velocity = 0.9 * velocity + g
            weights = weights - 0.1 * (g + 0.9 * velocity)
        else:
            mean_square = 0.9 * mean_square + 0.1 * g**2
            velocity = 0.9 * velocity + 0.1 * g / np.sqrt(mean_square + 1)
            weights = weights - velocity
    assert_allclose(result, weights, atol=1e-6)


def test_batch_norm_can_be_spared_the_decay():
    params = {"kernel": jnp.ones((2, 2)), "scale": jnp.ones(2)}
    zeros = jax.tree.map(jnp.zeros_like, params)
    result = three_steps(replace(CONSTANT, decay_everything=False), params, zeros)
    assert (result["kernel"] < 1).all()
    assert (result["scale"] == 1).all()
