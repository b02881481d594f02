"""`--compile-only`: on simulated devices, and with the real TPU compiler where it is installed."""

import os
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import pytest

from aajax.cli.main import main
from aajax.distributed.forecast import Cost, Program, cost_of
from aajax.distributed.hardware import prepare_compiler
from aajax.distributed.tpus import tpu_named
from aajax.ops.shared_passes import loop_trips
from tests.cli.commands import ROOT, refusal
from tests.distributed.runs import search, train
from tests.isolation import isolated

LIBTPU = Path(sys.prefix) / "libtpu/libtpu/libtpu.so"


@pytest.fixture
def compile_only(tmp_path):
    if not LIBTPU.exists():
        pytest.skip("no TPU compiler; `.ci/run` installs it where pip can get libtpu")

    def run(launcher, *flags):
        command = [sys.executable, ROOT / "launch" / launcher, "--compile-only", *flags]
        result = subprocess.run(
            isolated(command),
            cwd=tmp_path,
            env=os.environ | {"TPU_LIBRARY_PATH": str(LIBTPU), "HOME": str(tmp_path)},
            capture_output=True,
            text=True,
        )
        assert not (tmp_path / "runs").exists()
        return result

    return run


def figure(pattern, result):
    assert result.returncode == 0, result.stderr
    return float(re.search(pattern, result.stdout)[1].replace(",", ""))


@pytest.mark.integration
def test_the_papers_search_on_a_v3_8(compile_only):
    result = compile_only("search.py", "--tpu=v3-8", "--verdict-seeds=0")
    assert figure(r"memory +([\d.]+) GiB a core, of 16", result) < 16
    assert "24 an update (to fill the v3-8)" in result.stdout
    assert "utilization 100%" in result.stdout
    # A v3 core does 61 TFLOP/s at best, and a WRN-40-2 step on 128 images takes 0.23 TFLOP.
    steps = 15_000 / 8 * 120 * 31
    hours = figure(r"at least ([\d.]+) hours", result)
    assert 1 < hours * 3600 / (steps * 0.23 / 61) < 4


@pytest.mark.integration
def test_a_small_training_step_on_a_v3_8(compile_only):
    flags = ["--dataset=svhn", "--arch=small", "--batch-size=512", "--micro-batch=32"]
    result = compile_only("train.py", "--tpu=v3-8", "--epochs=2", *flags)
    assert figure(r"step .* ms, ([\d,]+) time", result) == 2 * 2 * (597_063 // 512)
    assert "gradients of 2 micro-batches" in result.stdout
    assert 0 < figure(r"augmentation +at least ([\d.]+)% of the step", result) < 100


@pytest.mark.slow
def test_resnet200_on_a_v6e_does_not_overflow_the_compilers_stack(compile_only):
    result = compile_only("train_imagenet.py", "--tpu=v6e-8", "--arch=resnet200")
    assert figure(r"memory +([\d.]+) GiB a core, of 32", result) < 16


@pytest.fixture
def four_cpus_as_a_v4_8(monkeypatch):
    found = SimpleNamespace(devices=jax.devices())
    monkeypatch.setattr("jax.experimental.topologies.get_topology_desc", lambda *_, **__: found)
    monkeypatch.setattr(os, "environ", os.environ.copy())
    return ["--tpu=v4-8", "--compile-only"]


@pytest.mark.parametrize(
    ("command", "counts"),
    [
        # 60 epochs of 3 steps, each of 8 groups on 4 devices.
        (train, {"step": 360, "update": 180, "accumulation": 180, "validation": 20 * 4}),
        # One round for the shared weights, and 3 updates of 2 rounds with fine-tunes of 2 steps.
        pytest.param(
            search,
            {"step": 20, "tuning step": 12, "tuning validation": 6},
            marks=pytest.mark.integration,
        ),
    ],
)
def test_a_forecast_compiles_and_counts_every_program(
    command, counts, four_cpus_as_a_v4_8, tmp_path, capsys
):
    assert (
        main(
            command(
                tmp_path / "run", *four_cpus_as_a_v4_8, *["--preset=quick"] * (command is search)
            )
        )
        == 0
    )
    output = capsys.readouterr().out
    calls = dict(re.findall(r"^  (\w[\w ]*?) +[\d.]+ GiB, .* ms, (\d+) time", output, re.MULTILINE))
    assert {name: int(calls[name]) for name in counts} == counts
    assert "It compiles for v4-8. Nothing was run" in output
    assert re.search(r"augmentation +at least [\d.]+% of the step", output)
    assert not (tmp_path / "run").exists()


def test_a_forecast_that_does_not_fit_says_what_to_lower(four_cpus_as_a_v4_8, monkeypatch, capsys):
    monkeypatch.setattr("aajax.distributed.forecast.cost_of", lambda program: Cost(1.0, 2**40))
    assert "lower --micro-batch" in refusal(train("run", *four_cpus_as_a_v4_8), capsys)


def test_the_users_compiler_flags_stay_last(monkeypatch):
    monkeypatch.setenv("LIBTPU_INIT_ARGS", "--mine=1")
    prepare_compiler(tpu_named("v3-8"))
    assert os.environ["LIBTPU_INIT_ARGS"] == "--mine=1"
    prepare_compiler(tpu_named("v6e-8"))
    *ours, last = os.environ["LIBTPU_INIT_ARGS"].split()
    assert last == "--mine=1"
    assert ours
    assert all("stack_size" in flag for flag in ours)


@pytest.mark.parametrize(("steps", "trips"), [(1, 1), (4, 1), (7, 1), (8, 2), (14, 14 / 6)])
def test_a_long_policys_loop_is_counted(steps, trips):
    assert loop_trips(steps) == trips


def test_a_custom_call_does_not_make_the_estimate_negative():
    def cost(function):
        return cost_of(Program(jax.jit(function), (jnp.eye(64),), calls=1)).seconds

    # On a CPU this is a call to LAPACK, whose time the compiler does not know either.
    assert 0 <= cost(jnp.linalg.cholesky) < 1e-3


@pytest.mark.integration
def test_a_run_that_cannot_fit_says_what_to_lower(compile_only):
    flags = ["--arch=small", "--policy=none", "--preprocessing=none", "--image-size=4096"]
    result = compile_only("train_imagenet.py", "--tpu=v3-8", "--micro-batch=512", *flags)
    assert result.returncode == 2
    assert "lower --micro-batch" in result.stderr
    assert "Traceback" not in result.stderr
