"""The public names, their docstrings and examples, and the boundaries between the packages."""

import argparse
import ast
import doctest
import inspect
import re
import shutil
import subprocess
import sys
from functools import reduce

import pytest

import aajax
from aajax.cli.main import COMMANDS
from tests.cli.commands import ROOT
from tests.released import FIXTURES, copy_workdir

DOCUMENTED = re.findall(r"^\| `(aajax\.[\w.]+)", (ROOT / "docs/api.md").read_text(), re.MULTILINE)
RELEASED = {
    "augment": "batch policy rng fill value_range ignore_label",
    "draw": "policy rng count",
    "apply": "batch policy choices fill value_range ignore_label",
    "Choices": "sub_policy fired sign centre partner",
    "load_policy": "source scale custom",
    "randaugment": "n m",
    "Policy.from_sub_policies": "sub_policies scale bins draws operations custom",
    "Policy.without": "self operations",
    "Policy.save": "self path",
    "Operation": "name function low high signed pillow",
    "interop.PillowTransform": "policy fill",
    "interop.PillowTransform.apply": "self images choices",
    "search.Searcher": "strategy operations scale seed",
    "search.Searcher.ask": "self count",
    "search.Searcher.tell": "self policies rewards",
    "search.Searcher.best": "self",
    "search.Searcher.run": "self reward samples",
    "search.Searcher.run_children": "self model dataset samples epochs learning_rate image_size",
    "train.load_model": "workdir",
    "train.TrainedModel.predict": "self images",
}
# A package imports only from those after it.
LAYERS = "cli search train report runs interop transforms models data distributed ops policy"
PACKAGE = ROOT / "aajax"
in_a_clone = pytest.mark.skipif(not PACKAGE.is_dir(), reason="it reads the source")


def public(name):
    return reduce(getattr, name.split(".")[1:], aajax)


def with_group(name):
    """An example that trains runs on the worker that has compiled the same programs."""
    package = name.split(".")[1]
    marks = [pytest.mark.xdist_group(package)] if package in ("search", "train") else []
    marks += (
        [pytest.mark.integration] if name in ("aajax.search.compare", "aajax.search.search") else []
    )
    return pytest.param(name, marks=marks)


@pytest.mark.parametrize("name", RELEASED)
def test_a_released_name_keeps_its_arguments(name):
    kept = inspect.signature(public(f"aajax.{name}")).parameters
    assert [each for each in kept if each in RELEASED[name].split()] == RELEASED[name].split()
    assert f"aajax.{name}" in DOCUMENTED


def test_the_docs_list_every_exported_name():
    modules = aajax, aajax.interop, aajax.search, aajax.train, aajax.transforms
    exported = {f"{module.__name__}.{name}" for module in modules for name in module.__all__}
    assert exported <= set(DOCUMENTED)


@pytest.mark.parametrize("name", DOCUMENTED)
def test_a_docstring_describes_every_argument_and_the_result(name):
    text, signature = inspect.getdoc(target := public(name)), inspect.signature(target)
    for argument in signature.parameters.keys() - {"self"}:
        is_private = argument.startswith("_")
        assert is_private or re.search(rf"^ +\*{{0,2}}{argument}\b.*:", text, re.MULTILINE), (
            argument
        )
    if not inspect.isclass(target) and signature.return_annotation not in (None, "None"):
        assert "Returns:" in text


@pytest.mark.parametrize("name", list(map(with_group, DOCUMENTED)))
@pytest.mark.filterwarnings("ignore:The child")
def test_the_example_in_a_docstring_runs(name, tmp_path, monkeypatch, no_report):
    monkeypatch.chdir(tmp_path)
    shutil.copy(FIXTURES / "stripes.npz", tmp_path)
    copy_workdir("train", tmp_path / "runs/stripes")
    example = doctest.DocTestParser().get_doctest(inspect.getdoc(public(name)), {}, name, None, 0)
    failed, attempted = doctest.DocTestRunner(verbose=False).run(example)
    assert attempted
    assert not failed


@pytest.mark.parametrize("name", ["search.search", "search.compare", "train.train"])
def test_every_flag_is_an_argument(name):
    COMMANDS[name.split(".")[1]].add_flags(parser := argparse.ArgumentParser())
    arguments = inspect.signature(public(f"aajax.{name}")).parameters
    for action in parser._actions[1:]:
        assert action.dest in arguments
        for flag in set(action.option_strings) - {"--dataset"}:
            assert flag[2:].removeprefix("no-").replace("-", "_") in arguments


@in_a_clone
def test_only_the_commands_spell_a_flag():
    for path in set(PACKAGE.rglob("*.py")) - set(PACKAGE.glob("cli/*.py")):
        assert not re.findall(r"--[a-z]{2,}", path.read_text()), path


@in_a_clone
def test_imports_go_one_way():
    order = LAYERS.split()
    for path in PACKAGE.glob("*/**/*.py"):
        nodes = ast.walk(ast.parse(path.read_text()))
        modules = [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
        packages = {each.split(".")[1] for each in modules if each.startswith("aajax.")}
        assert not packages & set(order[: order.index(path.relative_to(PACKAGE).parts[0])]), path


def test_the_packages_load_on_first_use():
    code = "import sys, aajax; assert 'flax' not in sys.modules; aajax.search.search"
    subprocess.run([sys.executable, "-c", code], check=True, cwd=ROOT)
