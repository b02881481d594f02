"""Every architecture of the paper takes real steps through the trainer's step, at its real size."""

from dataclasses import replace

import jax
import numpy as np
import pytest

import aajax
from aajax.data.batches.stream import evaluation_batches
from aajax.data.load import load_dataset
from aajax.distributed.devices import Cluster
from aajax.models.registry import build_model
from aajax.train.data_parallel import DataParallelStep, Layout
from aajax.train.recipes import choose_recipe, with_batch_size
from aajax.train.step import TrainStep
from aajax.transforms.preprocessing import Preprocessing

CIFAR = ["wrn-28-10", "wrn-40-2", "pyramidnet-272", "amoebanet-b-6-128"]
CIFAR += [f"shake-shake-{width}" for width in (32, 96, 112)]
IMAGENET = ["resnet50", "resnet200", "amoebanet-b-6-190", "amoebanet-c-6-228"]
CASES = [
    *((arch, "cifar10", 10) for arch in CIFAR),
    *((arch, "imagenet", 1000) for arch in IMAGENET),
    ("inception-v4", "cars", 196),
]


@pytest.mark.slow
@pytest.mark.parametrize(("arch", "dataset", "classes"), CASES, ids=[case[0] for case in CASES])
def test_two_steps_move_the_weights(arch, dataset, classes, real_data):
    recipe = with_batch_size(choose_recipe(dataset, None, arch), 2)
    size, photos = recipe.image_size or 32, load_dataset(str(real_data / "imagenette")).train
    batch = next(evaluation_batches(photos.take([0, 100]), 2, image_size=size))
    baseline = Preprocessing(
        *recipe.statistics, recipe.flip, recipe.pad, recipe.color_jitter, recipe.cutout
    )
    optimizer = replace(recipe.optimizer, learning_rate=0.01, warmup_epochs=0, weight_decay=0)
    train_step = TrainStep(build_model(arch, classes), baseline, optimizer, steps_per_epoch=100)
    policy, layout = aajax.load_policy(recipe.policy), Layout(1, 1, 1, 2)
    step = DataParallelStep(train_step, (size, size, 3), policy, 0, layout, Cluster.found())
    start = jax.tree.map(np.array, state := step.start())
    for _ in range(2):
        state, loss = step(state, batch)
        assert np.isfinite(loss)
    before, after = (
        jax.tree.leaves(each.variables["params"]) for each in (start, jax.device_get(state))
    )
    assert all(np.isfinite(leaf).all() for leaf in after)
    moved = [(old != new).any() for old, new in zip(before, after, strict=True) if old.ndim > 1]
    # ShakeDrop and drop-path may silence a branch for both images.
    assert np.mean(moved) > 0.95
    jax.clear_caches()
