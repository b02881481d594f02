"""A forecast prices the very programs that the run calls, with the same shapes."""

import jax
import pytest

from aajax.distributed.devices import Cluster
from aajax.search import search
from aajax.search.children.programs import search_programs
from aajax.search.children.steps import ChildSteps
from aajax.train import train
from aajax.train.data_parallel import DataParallelStep
from aajax.train.loop import Trainer
from aajax.train.programs import train_programs
from tests.models.tiny_pretrained import write_tiny_resnet
from tests.stripes import stripes
from tests.train.conftest import Perceptron


@pytest.fixture
def calls(monkeypatch):
    """Every call of a pmap, apart from those that only move arrays."""
    found, pmap = [], jax.pmap

    def recording(function, *arguments, **options):
        mapped = pmap(function, *arguments, **options)

        def call(*values):
            if function.__name__ != "_unchanged":
                found.append(signature(call, values))
            return mapped(*values)

        call.source = function
        return call

    monkeypatch.setattr(jax, "pmap", recording)
    # Without the cache that other tests share.
    monkeypatch.setattr("aajax.train.plan.DataParallelStep", DataParallelStep)
    monkeypatch.setattr("aajax.search.children.training.ChildSteps", ChildSteps)
    return found


def signature(function, arguments):
    types = map(jax.typeof, jax.tree.leaves(arguments))
    return function.source, tuple((each.shape, each.dtype) for each in types)


def listed(programs):
    called = (each for each in programs.values() if each.calls)
    return {signature(each.function, each.arguments): each.calls for each in called}


@pytest.mark.parametrize("fine_tunes", [False, True])
@pytest.mark.integration
def test_those_of_training(fine_tunes, calls, monkeypatch, tmp_path):
    monkeypatch.setattr(Cluster, "is_cpu", False)  # A forecast is for an accelerator's programs.
    plans, run = [], Trainer.run
    monkeypatch.setattr(Trainer, "run", lambda self, _: (plans.append(self._plan), run(self)))
    (source := tmp_path / "resnet").mkdir()
    model = {"weights": write_tiny_resnet(source), "tune": "head"} if fine_tunes else {}
    sizes = {"epochs": 1, "batch_size": 24, "group_size": 8, "micro_batch": 8}
    monkeypatch.setattr("aajax.train.run.find_cluster", lambda _: one_device())
    arguments = sizes | (model or {"arch": Perceptron(3), "mixup": 1})
    train(stripes(60), workdir=tmp_path / "run", progress=False, **arguments)
    programs = train_programs(plans[0])
    assert {each: calls.count(each) for each in calls} == listed(programs)
    alone = programs["augmentation"]
    inputs = jax.eval_shape(alone.function, *alone.arguments)
    assert inputs["label"].shape == ((1, 1, 8) if fine_tunes else (1, 1, 8, 3))


@pytest.mark.usefixtures("no_report")
@pytest.mark.integration
def test_those_of_a_search(calls, monkeypatch, tmp_path):
    methods = []
    monkeypatch.setattr("aajax.search.loop.announce_plan", lambda _, method: methods.append(method))
    monkeypatch.setattr("aajax.search.loop.find_cluster", lambda _: one_device())
    sizes = {"samples": 2, "samples_per_update": 2, "child_epochs": 2, "verdict_seeds": 0}
    child = {"child_arch": Perceptron(3), "operations": ["Invert"], "reward": "accuracy"}
    search(stripes(150), strategy="random", workdir=tmp_path, progress=False, **sizes, **child)
    assert set(calls) == set(listed(search_programs(methods[0])))


def one_device():
    return Cluster.found().at_most(1)
