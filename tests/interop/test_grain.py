"""A recipe in grain's `random_map`."""

import subprocess
import sys

import grain
import jax
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from aajax import transforms as T
from tests.cli.commands import ROOT
from tests.isolation import isolated
from tests.transforms.samples import POLICY, noise

pytestmark = pytest.mark.usefixtures("quick_compilation")

IMAGE = noise()[0]
RECIPE = T.chain(T.pad_and_crop(3), T.policy(POLICY, fill=0), ignore_label=0)
EXAMPLES = grain.MapDataset.source([{"image": IMAGE, "mask": IMAGE[..., 0], "name": "a.png"}] * 24)


def batches(seed=0):
    return EXAMPLES.batch(8).random_map(RECIPE, seed=seed)


def images_of(dataset):
    return np.stack([each["image"] for each in dataset])


def count_of_different(images):
    return len({each.tobytes() for each in images})


def test_the_draws_depend_only_on_the_seed_and_the_index():
    images = images_of(batches().to_iter_dataset(grain.ReadOptions(num_threads=3)))
    assert count_of_different(images) == 3
    assert count_of_different(images[0]) > 4
    assert_array_equal(batches()[2]["image"], images[2])
    assert np.any(batches(seed=1)[2]["image"] != images[2])


def test_a_mask_follows_and_a_name_passes_through():
    batch = batches()[0]
    assert_array_equal(batch["mask"], batch["image"][..., 0])
    assert list(batch["name"]) == ["a.png"] * 8


def test_it_takes_single_examples():
    batch = EXAMPLES.random_map(RECIPE, seed=0).batch(8)[0]
    assert count_of_different(batch["image"]) > 4
    assert_array_equal(batch["mask"], batch["image"][..., 0])


def test_only_the_first_batch_compiles(caplog):
    batches()[0]
    with jax.log_compiles():
        batches(seed=1)[1]
    assert not caplog.records


def save_from_workers(path):
    workers = grain.MultiprocessingOptions(num_workers=2)
    np.save(path, images_of(batches().to_iter_dataset().mp_prefetch(workers)))


@pytest.mark.integration
def test_worker_processes_give_the_same_batches(tmp_path):
    code = "import sys; from tests.interop.test_grain import *; save_from_workers(sys.argv[1])"
    command = isolated([sys.executable, "-c", code, tmp_path / "images.npy"])
    subprocess.run(command, cwd=ROOT, check=True)
    assert_array_equal(np.load(tmp_path / "images.npy"), images_of(batches()))
