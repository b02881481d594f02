"""Putting off the tracing of a function until its code is needed.

`lax.platform_dependent` traces the code of every platform, and lowers only one. Tracing the two
accelerators' backends would be a fifth of a CPU's first call.
"""

from collections.abc import Callable
from typing import Any

import jax
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir

ImageFunction = Callable[..., jax.Array]

_call = Primitive("aajax_call")


def traced_when_lowered(function: ImageFunction) -> ImageFunction:
    """`function` must return an array of the type of its first argument. It has no gradient.

    It may not use `on_each_shard`, because JAX looks for that before it starts to lower.
    """

    def call(*arguments: Any) -> jax.Array:
        structure: Any
        leaves, structure = jax.tree.flatten(arguments)
        return _call.bind(*leaves, function=lambda *leaves: function(*structure.unflatten(leaves)))

    return call


def _lower(context: Any, *arguments: Any, function: ImageFunction) -> Any:
    return mlir.lower_fun(function, multiple_results=False)(context, *arguments)


def _batch(arguments: Any, axes: Any, function: ImageFunction) -> tuple[jax.Array, int]:
    size = next(x.shape[axis] for x, axis in zip(arguments, axes, strict=True) if axis is not None)
    first = batching.bdim_at_front(arguments[0], axes[0], size)
    return _call.bind(first, *arguments[1:], function=jax.vmap(function, (0, *axes[1:]))), 0


_call.def_abstract_eval(lambda first, *_, function: first)
batching.primitive_batchers[_call] = _batch
mlir.register_lowering(_call, _lower)
