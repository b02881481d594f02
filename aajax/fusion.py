"""Keeping XLA from fusing a CPU's kernels.

A fused kernel computes every input again wherever it is read, and loops over the last axis of its
result. That is often several times slower than writing an intermediate array to the cache.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
from jax import lax
from jax.experimental.xla_metadata import set_xla_metadata


def unfused(function: Callable[..., Any], *arguments: Any) -> Any:
    """Calls `function` without fusing it with the code before or after it.

    `lax.optimization_barrier` does that only from JAX 0.12. It changes only the speed.
    """
    return set_xla_metadata(jax.jit(lambda *xs: function(*xs))(*arguments), inlineable="false")


def apart(function: Callable[..., Any], *arguments: Any) -> Any:
    """`unfused` on a CPU, and a plain call elsewhere."""
    return lax.platform_dependent(*arguments, cpu=partial(unfused, function), default=function)


def in_memory(arrays: Any) -> Any:
    """Returns the same arrays. A CPU computes them before the kernels that read them."""
    if not jax.tree.leaves(arrays):
        return arrays
    on_cpu = partial(unfused, partial(jax.tree.map, lax.optimization_barrier))
    return lax.platform_dependent(arrays, cpu=on_cpu, default=lambda arrays: arrays)
