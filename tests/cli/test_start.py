"""What is loaded before a command's first line, and Ctrl-C while the rest loads."""

import argparse
import json
import os
import platform
import pty
import subprocess
import sys
from pkgutil import resolve_name

import pytest

import aajax
from aajax.cli.commands import COMMANDS
from tests.cli.commands import ROOT

HEAVY = {"jax", "numpy", "flax", "orbax", "optax", "PIL"}
FIRST_LINE = f"aajax {aajax.__version__}: loading JAX\n"
MAIN = "from aajax.cli.main import main; sys.exit(main(sys.argv[1:]))"
LIST_MODULES = "atexit.register(lambda: print(json.dumps(list(sys.modules))))"
# Runs a statement when the import of JAX begins.
AT_JAX = """
class Finder:
    def find_spec(self, name, *_):
        if name == "jax":
            {}
sys.meta_path.insert(0, Finder())
"""
# Prints the page faults of a thread's first and second buffer of 128 MiB.
BUFFERS = """
import concurrent.futures, resource
from aajax.cli.main import main
os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
main([])
def faults(size):
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    b"x" * size
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before
print(list(concurrent.futures.ThreadPoolExecutor(1).map(faults, [2**27] * 2)))
"""


def python(*statements, arguments=(), **options):
    code = "\n".join(["import atexit, json, os, runpy, signal, sys", *statements])
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "cwd": ROOT} | options
    return subprocess.run([sys.executable, "-c", code, *arguments], text=True, **options)


def modules(result):
    return set(json.loads(result.stdout.splitlines()[-1]))


@pytest.mark.parametrize(("arguments", "status"), [(["--help"], 0), (["serch"], 2), ([], 2)])
def test_help_and_a_mistyped_command_load_nothing_heavy(arguments, status):
    result = python(LIST_MODULES, MAIN, arguments=arguments)
    assert result.returncode == status
    assert len(result.stderr.splitlines()) == bool(status)
    assert not modules(result) & HEAVY


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc's allocator is set")
@pytest.mark.parametrize(("chosen", "is_kept"), [({}, True), ({"MALLOC_ARENA_MAX": "4"}, False)])
def test_a_thread_of_a_command_reuses_a_large_buffer_without_page_faults(chosen, is_kept):
    environment = {name: value for name, value in os.environ.items() if "MALLOC" not in name}
    result = python(BUFFERS, env=environment | chosen)
    first, last = json.loads(result.stdout)
    assert (last < first / 10) == is_kept


@pytest.mark.parametrize("launcher", [None, "search", "train", "train_imagenet"])
def test_the_first_line_comes_before_anything_heavy(launcher):
    stop = AT_JAX.format("print(json.dumps(list(sys.modules)), flush=True); os._exit(0)")
    script = f"runpy.run_path('launch/{launcher}.py', run_name='__main__')"
    result = python(stop, script) if launcher else python(stop, MAIN, arguments=["search"])
    assert result.stdout.splitlines(keepends=True)[:-1] == [FIRST_LINE]


@pytest.mark.parametrize("command", ["search", "train"])
def test_nothing_heavy_is_loaded_when_the_first_line_is_printed(command):
    stop = "import builtins; builtins.print = lambda *_, **__: sys.exit(json.dumps([*sys.modules]))"
    assert not HEAVY & set(json.loads(python(stop, MAIN, arguments=[command]).stderr))


@pytest.mark.parametrize("arguments", [["show", "svhn"], ["predict"], ["search", "--help"]])
def test_a_result_gets_no_first_line_but_a_terminal_does(arguments):
    stop = AT_JAX.format("os._exit(0)")
    piped = python(stop, MAIN, arguments=arguments)
    assert (piped.stdout, piped.stderr) == ("", "")
    screen, terminal = pty.openpty()
    assert python(stop, MAIN, arguments=arguments, stderr=terminal).stdout == ""
    os.close(terminal)
    assert os.read(screen, 100).decode() == FIRST_LINE.replace("\n", "\r")
    os.close(screen)


@pytest.mark.parametrize("command", ["show", "export"])
def test_a_policys_commands_load_no_model_or_search(command, tmp_path):
    aajax.load_policy("svhn").save(tmp_path / "policy.json")
    out = [f"--out={tmp_path / 'augment.py'}"] * (command == "export")
    result = python(LIST_MODULES, MAIN, arguments=[command, tmp_path / "policy.json", *out])
    assert result.returncode == 0, result.stderr
    assert not modules(result) & {"flax", "orbax", "optax", "aajax.search", "aajax.train"}


def test_ctrl_c_during_the_imports_gives_one_line():
    press = AT_JAX.format("signal.raise_signal(signal.SIGINT); sys.meta_path.remove(self)")
    usual = "signal.signal(signal.SIGINT, signal.default_int_handler)"
    result = python(usual, press, MAIN, arguments=["show", "svhn"])
    assert (result.returncode, result.stdout) == (130, "")
    assert result.stderr == "aajax: interrupted; the same command resumes\n"


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_names_code_that_exists(name):
    command = COMMANDS[name]
    command.add_flags(parser := argparse.ArgumentParser())
    assert parser._actions[1:]
    assert callable(resolve_name(command.function))
    assert command.advice.startswith(("lower ", "use ", "set "))


def test_the_package_lists_its_names_before_it_loads_them():
    names = "{*aajax.__all__, 'transforms', 'errors'}"
    result = python(LIST_MODULES, f"import aajax; assert {names} <= set(dir(aajax))")
    assert result.returncode == 0
    assert not modules(result) & HEAVY
    with pytest.raises(AttributeError, match="no attribute 'augmnet'"):
        aajax.augmnet  # noqa: B018


def test_a_name_may_first_be_used_inside_jit():
    """An import under jit would turn a module's array constants into tracers."""
    result = python(
        "import jax, aajax",
        "names = [*aajax.__all__, 'transforms', 'errors']",
        "jax.make_jaxpr(lambda: [getattr(aajax, name) for name in names] and 0)()",
        "own = [vars(module) for name, module in sys.modules.items() if name.startswith('aajax')]",
        "values = [value for each in own for name, value in each.items() if name[:2] != '__']",
        "leaves = jax.tree.leaves(values, is_leaf=lambda value: isinstance(value, dict))",
        "print(sum(isinstance(leaf, jax.core.Tracer) for leaf in leaves))",
    )
    assert result.stdout == "0\n", result.stderr
