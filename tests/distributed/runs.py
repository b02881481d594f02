"""One small search and one small training, which the tests break in many ways."""

import jax
import numpy as np

from aajax.policy.operations import PAPER_OPERATIONS
from aajax.search.methods.bayesian.method import EXTRAS
from aajax.train import load_model
from aajax.train.workdir import TrainWorkdir
from tests.cli.commands import ROOT

DATA = f"--dataset={ROOT / 'tests/fixtures/stripes.npz'}"
_LEFT_OUT = ",".join({*PAPER_OPERATIONS, *EXTRAS} - {"Invert", "Solarize", "Brightness"})


def search(workdir, *flags):
    sizes = ["--samples=18", "--samples-per-update=6", "--child-epochs=20", "--verdict-seeds=0"]
    return ["search", DATA, f"--workdir={workdir}", f"--exclude={_LEFT_OUT}", *sizes, *flags]


def train(workdir, *flags):
    """The rate is low, so that a different order of sums is not amplified."""
    sizes = ["--epochs=60", "--batch-size=32", "--group-size=4", "--micro-batch=4"]
    recipe = ["--arch=small", "--learning-rate=0.001", "--schedule=steps", "--flip", "--cutout=3"]
    return ["train", DATA, f"--workdir={workdir}", *recipe, *sizes, *flags]


def saved_step(workdir):
    return TrainWorkdir(workdir).saved_step()


def weights(workdir):
    leaves = jax.tree.leaves(load_model(workdir).variables["params"])
    return np.concatenate([np.ravel(leaf) for leaf in leaves])
