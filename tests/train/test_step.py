import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import log_softmax

from aajax.distributed.devices import Cluster
from aajax.errors import InputError
from aajax.models.registry import build_model
from aajax.train.data_parallel import DataParallelStep, Layout, plan_layout
from aajax.train.optimizer import OptimizerConfig
from aajax.train.step import TrainStep
from aajax.transforms.preprocessing import Preprocessing
from tests.ops.samples import random_chains
from tests.stripes import stripes

KEY = jax.random.key(0)
BATCH = stripes(32)
PLAIN = Preprocessing((0.0,) * 3, (1.0,) * 3)


class TwoHeads(nn.Module):
    """Its logits are BatchNorm of the mean color; the auxiliary ones are those times progress."""

    @nn.compact
    def __call__(self, images, train):
        logits = nn.BatchNorm(not train, momentum=0.9)(images.mean(axis=(1, 2)))
        if train:
            self.sow("auxiliary", "logits", logits * self.get_variable("schedule", "progress"))
        return logits


def test_loss_and_statistics_against_numpy():
    settings = OptimizerConfig(2, 32, 0.1, 0.0, label_smoothing=0.1, ema_decay=0.99)
    train_step = TrainStep(TwoHeads(), PLAIN, settings, steps_per_epoch=2)
    state = train_step.init(KEY, (12, 12, 3))._replace(step=jnp.int32(1))
    images, labels = BATCH.images.reshape(4, 8, 12, 12, 3), BATCH.labels.reshape(4, 8)
    output = jax.jit(train_step.compute_grads)(state, images, labels, jnp.arange(4), None, KEY)

    colors = images.mean(axis=(2, 3)) / 255
    mean, variance = colors.mean(axis=1, keepdims=True), colors.var(axis=1, keepdims=True)
    logits, targets = (colors - mean) / np.sqrt(variance + 1e-5), 0.9 * np.eye(3)[labels] + 0.1 / 3
    main, auxiliary = (-(targets * log_softmax(z, -1)).sum(-1).mean() for z in (logits, logits / 4))
    assert output.loss == pytest.approx(main + 0.4 * auxiliary, rel=1e-3)
    assert_allclose(
        output.batch_stats["BatchNorm_0"]["mean"], 0.1 * mean.mean(axis=(0, 1)), rtol=1e-4
    )

    after = train_step.update(state, output)
    expected = jax.tree.map(
        lambda old, new: (2 * old + 9 * new) / 11, state.variables, after.variables
    )
    jax.tree.map(lambda a, b: assert_allclose(a, b, rtol=1e-5), after.eval_variables, expected)


class MeanColor(nn.Module):
    @nn.compact
    def __call__(self, images, train):
        return images.mean(axis=(1, 2)) + self.param("bias", nn.initializers.zeros, 3)


def test_offsets_change_the_loss_and_leave_a_class_without_a_share_alone():
    settings = OptimizerConfig(2, 32, 0.1, 0.0, label_smoothing=0.1)
    train_step = TrainStep(MeanColor(), PLAIN, settings, steps_per_epoch=2, tuned=("bias",))
    images, labels = BATCH.images[None], BATCH.labels[None] % 2
    shares = np.float32([0.8, 0.2, 1e-9])
    inputs = images, labels, jnp.arange(1), None, KEY, np.broadcast_to(np.log(shares), (1, 32, 3))
    output = jax.jit(train_step.compute_grads)(train_step.init(KEY, (12, 12, 3)), *inputs)

    odds = shares * np.exp(images.mean(axis=(2, 3)) / 255)
    logs, targets = np.log(odds / odds.sum(-1, keepdims=True)), 0.9 * np.eye(3)[labels]
    assert output.loss == pytest.approx(-((targets + 0.1 * shares) * logs).sum(-1).mean(), rel=1e-4)
    assert abs(output.gradients["bias"][2]) < 1e-6 < abs(output.gradients["bias"][0])


@pytest.mark.integration
def test_seeds_share_one_program_and_draw_differently():
    noisy = Preprocessing((0.0,) * 3, (1.0,) * 3, cutout=6)
    train_step = TrainStep(TwoHeads(), noisy, OptimizerConfig(1, 32, 0.1, 0.0), 3)
    batch, programs, losses = jax.tree.map(lambda x: x[None, None], BATCH), set(), set()
    for seed in (0, 1):
        layout = Layout(accumulation_steps=1, devices=1, groups=1, group_size=32)
        step = DataParallelStep(train_step, (12, 12, 3), None, seed, layout, Cluster.found())
        inputs = step.start(), batch, np.zeros((1, 1), np.int32), step.key_data
        programs.add(step.compute_grads.lower(*inputs).as_text())
        losses.add(float(step(step.start(), BATCH)[1]))
    assert (len(programs), len(losses)) == (1, 2)


@pytest.mark.integration
def test_devices_and_accumulation_do_not_change_the_experiment():
    baseline = Preprocessing((0.5,) * 3, (0.25,) * 3, flip=True, pad=2, cutout=4)
    train_step = TrainStep(build_model("small", 3), baseline, OptimizerConfig(1, 32, 0.1, 1e-3), 3)
    policy = random_chains(operations=("Rotate", "SamplePairing"))

    def train(layout):
        step = DataParallelStep(train_step, (12, 12, 3), policy, 0, layout, Cluster.found())
        state = step.start()
        for _ in range(3):
            state, _ = step(state, BATCH)
        return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(state.variables)])

    at_once = train(Layout(accumulation_steps=1, devices=1, groups=4, group_size=8))
    assert_allclose(
        train(Layout(accumulation_steps=2, devices=2, groups=1, group_size=8)), at_once, atol=1e-4
    )
    assert (
        np.abs(
            train(Layout(accumulation_steps=1, devices=1, groups=2, group_size=16)) - at_once
        ).max()
        > 1e-2
    )


@pytest.mark.parametrize(
    ("batch", "group", "devices", "micro_batch", "expected"),
    [
        (4096, 32, 8, 64, Layout(8, 8, 2, 32)),
        (4096, 32, 128, 64, Layout(1, 128, 1, 32)),
        (128, 16, 3, 128, Layout(1, 2, 4, 16)),
        (16, 16, 8, 4, Layout(1, 1, 1, 16)),
    ],
)
def test_layouts(batch, group, devices, micro_batch, expected):
    assert plan_layout(batch, group, Cluster((None,) * devices), micro_batch) == expected


def test_several_hosts_leave_no_device_idle():
    with pytest.raises(InputError, match="`batch_size=512` or a smaller `group_size`"):
        plan_layout(128, 16, Cluster((None,) * 32, hosts=4), 128)
