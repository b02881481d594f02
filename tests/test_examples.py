"""The examples, and the code in the docs, run as they stand."""

import random
import re
import runpy
import shlex
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import jax
import numpy as np
import pytest
from PIL import Image

import aajax
from aajax.cli.main import main
from aajax.search.methods import METHODS
from tests.cli.commands import ROOT
from tests.compiling import quickly
from tests.isolation import isolated
from tests.lowerings import ALLOWED_CUSTOM_CALLS, custom_calls
from tests.models.references import import_reference
from tests.search.pretend import World
from tests.transforms.samples import KEY, assert_same, assert_same_distribution

needs_torch = pytest.mark.skipif(not find_spec("torch"), reason="torch is not installed")


def accuracy(printed):
    return int(re.search(r"Accuracy.*: (\d+)%", printed)[1])


def assert_lowers_for_accelerators(step, *arguments):
    traced = step.trace(*arguments)
    for platform in ("tpu", "cuda"):
        program = traced.lower(lowering_platforms=(platform,)).as_text()
        assert custom_calls(program) <= ALLOWED_CUSTOM_CALLS


def first_rows(names):
    return {"image": names["images"][:8], "label": names["labels"][:8]}


def test_the_linen_step_learns(capsys):
    names = runpy.run_path(f"{ROOT}/examples/linen_step.py")
    assert accuracy(capsys.readouterr().out) > 70
    assert_lowers_for_accelerators(names["train_step"], names["state"], first_rows(names), KEY)


@pytest.mark.integration
def test_the_nnx_step_learns(capsys):
    # It reaches into JAX's private names, so a new JAX can break it.
    pytest.importorskip("flax.nnx", exc_type=ImportError)
    names = runpy.run_path(f"{ROOT}/examples/nnx_step.py")
    assert accuracy(capsys.readouterr().out) > 70
    own = [names[each] for each in ("model", "optimizer", "rngs")]
    assert_lowers_for_accelerators(names["train_step"], *own, *first_rows(names).values())


@pytest.mark.integration
def test_the_sharded_step_learns(capsys):
    names = runpy.run_path(f"{ROOT}/examples/sharded_step.py")
    assert accuracy(capsys.readouterr().out) > 70
    assert dict(names["mesh"].shape) == {"data": 2, "model": 2}
    with jax.set_mesh(names["mesh"]):
        arguments = names["params"], names["state"], names["read_batch"](0), names["rng"]
        assert_lowers_for_accelerators(names["train_step"], *arguments)


@needs_torch
@pytest.mark.integration
def test_the_torch_loader_learns():
    command = isolated([sys.executable, ROOT / "examples/torch_loader.py"])
    assert accuracy(subprocess.check_output(command, text=True)) > 70


@pytest.mark.integration
def test_the_grain_loader_learns(capsys):
    runpy.run_path(f"{ROOT}/examples/grain_loader.py")
    assert accuracy(capsys.readouterr().out) > 70


@pytest.mark.integration
def test_the_segmentation_net_learns(real_data):
    example = runpy.run_path(f"{ROOT}/examples/segmentation.py")
    assert (
        example["main"](real_data / "camvid", epochs=1) > 0.1
    )  # one class for all gets under 1 / 11


@pytest.fixture(scope="module")
def deit():
    return runpy.run_path(f"{ROOT}/examples/deit_recipe.py")


@pytest.mark.integration
def test_the_deit_recipe_learns(deit):
    assert np.mean(deit["guesses"] == deit["labels"][deit["held_out"]]) > 0.4
    assert_lowers_for_accelerators(deit["train_step"], deit["state"], first_rows(deit), KEY)


@pytest.mark.integration
def test_the_deit_recipe_gives_images_like_those_of_timm(deit):
    def described(images):
        edges = np.abs(np.diff(images, axis=1)).mean(axis=(1, 2, 3))
        moments = [each(images, axis=(1, 2)) for each in (np.mean, np.std)]
        return np.column_stack([*moments, edges, images[:, 0, 0]]).round(2)

    create_transform = import_reference("timm").data.create_transform
    theirs = create_transform(
        28,
        is_training=True,
        color_jitter=0.4,
        auto_augment="rand-m9-mstd0.5-inc1",
        interpolation="bicubic",
        re_prob=0.25,
        re_mode="pixel",
    )
    random.seed(0)
    np.random.seed(0)  # noqa: NPY002
    import_reference("torch").manual_seed(0)
    images = np.uint8(deit["images"][::2][:1500] * [0.7, 0.5, -0.3] + [30, 60, 150])
    expected = np.stack([theirs(Image.fromarray(each)).permute(1, 2, 0).numpy() for each in images])
    result = np.asarray(deit["augment"](images, jax.random.key(0)))
    assert_same_distribution(described(result), described(expected))


@pytest.mark.integration
def test_the_search_writes_a_policy(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = runpy.run_path(f"{ROOT}/examples/search_own_model.py")
    policy = aajax.load_policy("policy.json", custom=[names["GAMMA"]])
    assert policy == names["result"].policy
    assert (
        set() < set(policy.operations) - {"Identity"} <= {"Rotate", "ShearX", "TranslateY", "Gamma"}
    )


@pytest.fixture
def run_page(tmp_path, monkeypatch):
    """Runs a page's Python and its `aajax` commands in order, and returns the Python's names."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)

    def run(page):
        names = {}
        for language, code in code_blocks(page):
            if language == "python":
                exec(code, names)
            elif language == "json":
                Path("page.json").write_text(code)
                aajax.load_policy("page.json", scale="authors")
            else:
                for line in code.splitlines():
                    command, *arguments = shlex.split(line, comments=True)
                    assert (command, main(arguments)) == ("aajax", 0)
        return names

    with quickly():
        yield run


def code_blocks(page):
    return re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


def test_the_page_on_applying_a_policy(run_page):
    for name in ("cat.jpg", "dog.jpg"):
        Image.new("RGB", (32, 32)).save(name)
    names = run_page("augment.md")
    assert names["moved"]["boxes"].shape == (8, 5, 4)
    assert aajax.load_policy("gamma.json", custom=[names["GAMMA"]]) == names["policy"]


@pytest.mark.integration
def test_the_page_on_transforms(run_page):
    names = run_page("transforms.md")
    assert names["mixed"]["image"].shape == (8, 32, 32, 3)
    assert names["mixed"]["label"].shape == (8, 10)
    assert_same(names["sharded"], names["moved"])


@pytest.mark.integration
def test_the_page_on_other_libraries(run_page, monkeypatch):
    monkeypatch.setenv("NO_ALBUMENTATIONS_UPDATE", "1")  # or importing it asks PyPI for updates
    pytest.importorskip("albumentations")
    names = run_page("pytorch.md")
    assert sys.modules.pop("my_policy").SUB_POLICIES[:2] == names["SUB_POLICIES"]
    assert names["pixels"].shape == (240, 320, 3)


@pytest.mark.parametrize("page", ["magnitudes.md", "reference/batches.md", "reference/policies.md"])
def test_a_reference_page(run_page, page):
    run_page(page)


def test_the_page_on_performance():
    code = "\n".join(code for kind, code in code_blocks("performance.md") if kind == "python")
    with quickly():
        exec(code, names := {})
    assert names["result"].sharding.num_devices == 4


def test_the_method_on_the_architecture_page(stripes_file, tmp_path, monkeypatch):
    page = (ROOT / "docs/architecture.md").read_text()
    blocks = re.findall(r"```python\n(# aajax/search.*?)```", page, re.DOTALL)
    exec("\n".join(blocks), names := {"__name__": __name__})
    monkeypatch.setitem(METHODS, "greedy", names["GreedyMethod"])
    monkeypatch.setattr("aajax.search.options.STRATEGIES", ["greedy"])
    world = World(tmp_path, lambda policy: 0.5 + 0.4 * ("Invert" in policy.operations))
    options = {"strategy": "greedy", "operations": ["Rotate", "Invert"], "workdir": tmp_path}
    for samples in (4, 8):
        result = world.search(stripes_file, samples=samples, verdict_seeds=1, **options)
        assert (len(result.trials), result.policy.operations) == (samples, ("Invert",))
    assert sum(child.split == "validation" for child in world.trained) == 4
    assert main(["report", str(tmp_path)]) == 0
