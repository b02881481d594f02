"""Compiling in a third of the time, for tests that are not about the kernels' arithmetic.

Tests of exactness and of speed must not use this: they compile as a user's program does.
"""

from contextlib import contextmanager
from functools import cache
from unittest import mock

import jax
import pytest
from jax._src import compiler  # JAX has no public way to give options to every compilation

_OPTIONS = {
    "xla_backend_optimization_level": 0,
    "xla_llvm_disable_expensive_passes": True,
    "xla_cpu_use_fusion_emitters": False,  # XLA's older code generator, which does not use MLIR
    "xla_cpu_parallel_codegen_split_count": 1,
}


@cache
def _known_options():
    def is_known(name):
        try:
            jax.jit(abs).lower(1.0).compile({name: _OPTIONS[name]})
        except jax.errors.JaxRuntimeError:
            return False
        return True

    return {name: _OPTIONS[name] for name in filter(is_known, _OPTIONS)}


@contextmanager
def quickly():
    quick, usual = _known_options(), compiler.get_compile_options

    def get_compile_options(*arguments, env_options_overrides=None, **others):
        overrides = quick | (env_options_overrides or {})
        return usual(*arguments, env_options_overrides=overrides, **others)

    with mock.patch.object(compiler, "get_compile_options", get_compile_options):
        yield


@pytest.fixture(scope="module")
def quick_compilation():
    with quickly():
        yield
