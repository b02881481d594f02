"""Faster compiling, for tests that are not about the arithmetic of a CPU's kernels.

The tests of a CPU's exactness must not use this, because they have to compile as a user's program
does.
"""

import gc
from contextlib import ExitStack, contextmanager
from functools import cache
from unittest import mock

import jax
import pytest
from jax._src import compiler  # JAX has no public way to give options to every compilation

_LESS_WORK = {"xla_llvm_disable_expensive_passes": True, "xla_cpu_parallel_codegen_split_count": 1}
_OLDER_GENERATOR = {"xla_cpu_use_fusion_emitters": False}
_usual_options = compiler.get_compile_options


@cache
def _is_known(name, value):
    try:
        jax.jit(abs).lower(1.0).compile({name: value})
    except jax.errors.JaxRuntimeError:
        return False
    return True


@contextmanager
def quickly(optimize=False, usual_fusions=False):
    """Compiles with XLA's older code generator and without LLVM's optimizer, and traces faster.

    Args:
        optimize: keep its cheapest passes, for a program that would otherwise run for seconds.
        usual_fusions: keep the usual code generator, for a test that depends on how XLA fuses.
    """
    wanted = _LESS_WORK | {"xla_backend_optimization_level": int(optimize)}
    wanted |= {} if usual_fusions else _OLDER_GENERATOR
    quick = {name: value for name, value in wanted.items() if _is_known(name, value)}

    def get_compile_options(*arguments, env_options_overrides=None, **others):
        overrides = quick | (env_options_overrides or {})
        return _usual_options(*arguments, env_options_overrides=overrides, **others)

    with ExitStack() as stack:
        stack.enter_context(mock.patch.object(compiler, "get_compile_options", get_compile_options))
        # Lowering records the Python stack of every operation, unless this limit is 0.
        limit = "jax_traceback_in_locations_limit"
        stack.callback(jax.config.update, limit, jax.config.values[limit])
        jax.config.update(limit, 0)
        # Tracing makes many small objects, and Python looks for garbage after every 700.
        stack.callback(gc.set_threshold, *gc.get_threshold())
        gc.set_threshold(200_000)
        yield quick


@pytest.fixture
def quick_compilation():
    with quickly():
        yield
