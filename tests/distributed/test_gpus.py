"""What aajax decides for a GPU, with mock devices and on the CUDA lowering."""

import re
from dataclasses import replace
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from aajax.data.batches.reduced import SearchData
from aajax.data.load import load_dataset
from aajax.distributed.devices import Cluster
from aajax.distributed.forecast import Cost, bytes_of
from aajax.runs.progress import Progress
from aajax.search.children.programs import child_programs
from aajax.search.children.rounds import pad_policy
from aajax.search.children.setup import Setup
from aajax.search.children.training import Children
from aajax.search.config import preset_config
from aajax.train import memory, train
from aajax.train.config import TrainConfig
from aajax.train.optimizer import OptimizerConfig
from aajax.train.plan import TrainPlan
from tests.cli.commands import ROOT
from tests.stripes import stripes
from tests.train.conftest import Perceptron

GIB = 2**30


@pytest.mark.parametrize(
    ("capabilities", "dtype"),
    [
        (["7.5"], jnp.float32),
        (["8.0", "7.0"], jnp.float32),
        (["8.0"], jnp.bfloat16),
        (["12.0"], jnp.bfloat16),
        (["gfx90a"], jnp.bfloat16),
    ],
)
def test_bfloat16_needs_compute_capability_8(capabilities, dtype):
    devices = (SimpleNamespace(platform="gpu", compute_capability=each) for each in capabilities)
    assert Cluster(tuple(devices)).compute_dtype == dtype


@pytest.fixture
def pretend_gpus(monkeypatch):
    """Gives a function that makes the CPU devices GPUs of which JAX may take that many bytes."""
    monkeypatch.setattr(Cluster, "is_gpu", True)

    def with_memory(limit):
        stats = limit and {"bytes_limit": limit}
        monkeypatch.setattr(type(jax.devices()[0]), "memory_stats", lambda _: stats)

    return with_memory


@pytest.mark.usefixtures("pretend_gpus")
@pytest.mark.parametrize(("children", "is_grouped"), [(None, False), (2, True)])
def test_by_default_no_convolution_of_a_child_is_grouped(children, is_grouped, monkeypatch):
    monkeypatch.setattr(Cluster, "is_cpu", False)
    config = replace(preset_config("quick", "stripes"), operations=("Invert",))
    data = SearchData(stripes(100), stripes(9), stripes(9), tuple("abc"), {})
    own = Children(config, Setup(data, Cluster.found().at_most(1), children))
    step = child_programs(own, pad_policy(own.sample_policy, config), 1)["step"]
    text = (
        jax.jit(step.function).trace(*step.arguments).lower(lowering_platforms=("cuda",)).as_text()
    )
    counts = set(re.findall(r"(?:feature|batch)_group_count = (\d+)", text))
    assert counts == ({"1", "2"} if is_grouped else {"1"})


@pytest.mark.parametrize(
    ("limit", "expected"),
    [(None, 8), (GIB, 2), (6 * GIB, 4), (12 * GIB, 8), (30 * GIB, 16), (999 * GIB, 64)],
)
def test_a_micro_batch_follows_the_memory(limit, expected, pretend_gpus, monkeypatch):
    """The recipe's is 8 images, in groups of 2, and here an image needs 1 GiB."""

    def cost_of(step):
        weights = bytes_of(step.arguments[0].variables) + step.resident_bytes
        return Cost(0, weights + GIB * step.arguments[1].labels.size)

    pretend_gpus(limit)
    monkeypatch.setattr(memory, "cost_of", cost_of)
    config = TrainConfig("small", OptimizerConfig(1, 128, 0.1, 0.0), group_size=2, micro_batch=8)
    plan = TrainPlan.of(config, load_dataset(stripes(128)), None, Cluster.found().at_most(1))
    sized = memory.sized_to_memory(plan, Progress())
    layout = sized.layout
    assert (layout.groups * 2, layout.accumulation_steps) == (expected, 128 // expected)
    assert sized.config == config


def test_sizing_changes_no_result_and_keeps_the_users_micro_batch(
    pretend_gpus, monkeypatch, tmp_path, capsys
):
    def weights(name, **arguments):
        sizes = {"epochs": 2, "batch_size": 64, "group_size": 4, "learning_rate": 0.01}
        model = train(
            stripes(90), arch=Perceptron(3), workdir=tmp_path / name, **sizes, **arguments
        )
        return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(model.variables)])

    monkeypatch.setattr("aajax.train.recipes.choose_recipe", lambda *_: recipe)
    recipe = TrainConfig("small", OptimizerConfig(1, 64, 0.1, 0.0), micro_batch=4, flip=True)
    pretend_gpus(GIB)
    given = weights("given", micro_batch=4)
    assert " 4 images each at a time" in "".join(capsys.readouterr())
    np.testing.assert_allclose(weights("sized"), given, atol=1e-5)
    assert " 16 images each at a time" in "".join(capsys.readouterr())


def test_nothing_sets_xlas_flag_for_determinism():
    """It would make the gradient of every max pooling in the process a serial loop."""
    paths = [path for folder in ("aajax", "launch") for path in (ROOT / folder).rglob("*.py")]
    flag = re.compile("deterministic_ops|exclude_nondeterministic", re.IGNORECASE)
    assert len(paths) > 100
    assert not [path for path in paths if flag.search(path.read_text())]
