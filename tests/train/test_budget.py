"""Training within a budget, on a clock that only the steps advance."""

import re
from types import SimpleNamespace

import numpy as np
import pytest

from aajax.errors import InputError
from aajax.runs.progress import Progress
from aajax.train import train
from aajax.train.data_parallel import DataParallelStep

pytestmark = pytest.mark.usefixtures("_quick_to_compile")

RANDOM = np.random.default_rng(0)
PHOTOS = {
    name: (RANDOM.integers(0, 256, (count, 72, 72, 3), np.uint8), np.arange(count) % 2)
    for name, count in (("train", 32), ("validation", 4))
}
SETTINGS = {"arch": "small", "batch_size": 16, "learning_rate": 1e-4}


class Said(Progress):
    text = ""

    def say(self, message):
        self.text += message + "\n"


@pytest.fixture
def machine(monkeypatch, tmp_path):
    """A step takes `seconds` at 64 pixels, and in proportion to the pixels otherwise."""
    machine = SimpleNamespace(now=0.0, seconds=1.0, warm_at=0, said=Said())
    step = DataParallelStep.__call__

    def timed(self, state, batch):
        slowdown = 1.5 if machine.now < machine.warm_at else 1
        machine.now += slowdown * machine.seconds * (batch.images.shape[1] / 64) ** 2
        return step(self, state, batch)

    def run(**options):
        return train(PHOTOS, workdir=tmp_path, progress=machine.said, **SETTINGS | options)

    monkeypatch.setattr(DataParallelStep, "__call__", timed)
    monkeypatch.setattr("aajax.train.run.stopwatch", lambda: lambda: machine.now)
    monkeypatch.setattr("aajax.train.recipes._LEAST_STEPS", 1)  # so a run has 200 steps
    machine.train = run
    return machine


def test_the_plan_says_how_long_a_run_takes(machine):
    machine.train(epochs=40)
    (planned,) = re.findall(r"time +about (\d+) seconds", machine.said.text)
    assert (machine.now, int(planned)) == (80, pytest.approx(80, rel=0.1))


def test_the_plan_is_not_misled_by_a_slow_start(machine):
    machine.seconds, machine.warm_at = 0.25, 3
    machine.train(epochs=100)
    (planned,) = re.findall(r"time +about (\d+) seconds", machine.said.text)
    assert (machine.now, int(planned)) == (51, pytest.approx(51, rel=0.15))


def test_a_budget_shortens_the_run_and_the_run_keeps_that_length(machine):
    model = machine.train(budget=160)
    assert 0.8 * 160 < machine.now <= 160
    assert model.inputs.size == 64
    assert f"the run has {model.step // 2} epoch(s), not 100" in machine.said.text
    machine.seconds, before = 100, machine.now
    assert machine.train(budget=160).step == machine.train().step == model.step
    assert machine.now == before


def test_a_recipe_of_the_paper_that_a_budget_shortened_is_found_again(machine):
    options = {"recipe": "imagenet", "budget": 100, "policy": "none"}
    model, before = machine.train(**options), machine.now
    assert (model.step < 2 * 270, model.inputs.size < 64) == (True, True)
    assert (machine.train(**options).step, machine.now) == (model.step, before)


@pytest.mark.parametrize("options", [{}, {"epochs": 50}])
def test_a_much_shorter_budget_lowers_the_image_size(machine, options):
    model = machine.train(budget=60, **options)
    assert machine.now <= 60
    assert (model.step >= 100, 32 <= (size := model.inputs.size) < 64) == (True, True)
    assert f"the images are {size}x{size}, not 64x64" in machine.said.text
    assert model.predict(PHOTOS["validation"][0]).shape == (4, 2)


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ({"epochs": 1000}, "raise that, or lower `epochs`$"),
        ({"epochs": 15, "image_size": 128}, "raise that, or lower `image_size`$"),
        ({"budget": 1}, "raise that$"),
    ],
)
def test_if_nothing_fits_the_refusal_names_what_helps_most(machine, tmp_path, options, advice):
    with pytest.raises(InputError, match=advice):
        machine.train(**{"budget": 100} | options)
    assert not list(tmp_path.iterdir())
