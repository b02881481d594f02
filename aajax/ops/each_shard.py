"""Running code on each device's own images, under vmap and under any sharding.

Each device must run its own loop over the images that drew an operation. If the compiler split one
loop over devices, they would exchange images inside it. While a program is traced, JAX does not
always know how many devices will run it. So this is a primitive, whose code is traced only when the
program is lowered. That also avoids tracing the code of the platforms that are not used.
"""

import math
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from jax.sharding import PartitionSpec

from aajax.ops.batch import refuse_gradient
from aajax.ops.cpu_partitioning import lower_for_each_cpu
from aajax.ops.sharding import varying_alike

BatchFunction = Callable[..., jax.Array]

# A program can be lowered outside the `with` blocks that it was traced in, so these are recorded.
_SETTINGS: tuple[Any, ...] = (
    jax.enable_x64,
    jax.default_matmul_precision,
    jax.numpy_dtype_promotion,
    jax.numpy_rank_promotion,
)

_each_shard = Primitive("aajax_each_shard")


class _Call(NamedTuple):
    function: BatchFunction  # of flat arguments
    compiler_can_split: bool
    image_shape: tuple[int, ...]  # of one image of the result
    settings: tuple[Any, ...]  # the values of `_SETTINGS`


def on_each_shard(
    function: BatchFunction,
    *,
    compiler_can_split: bool = False,
    size: tuple[int, int] | None = None,
) -> BatchFunction:
    """Runs `function` on each device's own images. The result has no gradient.

    On one device, under pmap or a fully manual shard_map, and on Explicit mesh axes, it is known
    which images those are. On Auto axes it is known only to the compiler.

    Args:
        function: takes NHWC images and pytrees of arrays with an item for each image, and returns
            images of the same dtype. vmap does not transform it, but adds an axis in front of
            every array, which `function` must accept.
        compiler_can_split: what to do on Auto axes. If True, `function` gets the whole batch and
            the keyword `devices`, and the compiler splits its work over that many. If False, the
            compiler is asked through `custom_partitioning`, which works only on a CPU.
        size: the height and width of the result, if they are not those of the images.
    """

    def call(images: jax.Array, *others: Any) -> jax.Array:
        structure: Any
        leaves, structure = jax.tree.flatten(varying_alike((images, *others)))

        def of_leaves(*leaves: jax.Array, **keywords: int) -> jax.Array:
            return function(*structure.unflatten(leaves), **keywords)

        image_shape = *(size or images.shape[-3:-1]), images.shape[-1]
        settings = tuple(each.value for each in _SETTINGS)
        return _each_shard.bind(
            *leaves, call=_Call(of_leaves, compiler_can_split, image_shape, settings)
        )

    return call


def _lower(context: Any, *arguments: Any, call: _Call) -> Any:
    [result], devices = context.avals_out, _devices_to_split_over(context)
    function = call.function
    with ExitStack() as stack:
        for setting, value in zip(_SETTINGS, call.settings, strict=True):
            stack.enter_context(setting(value))
        if result.size == 0:  # from a vmap over nothing
            function = partial(_empty, shape=result.shape)
        elif result.sharding.mesh.explicit_axes:
            function = partial(_on_explicit_axes, call=call)
        elif devices > 1 and call.compiler_can_split:
            function = partial(function, devices=devices)
        elif devices > 1:
            return lower_for_each_cpu(function, devices, context, *arguments)
        return mlir.lower_fun(function, multiple_results=False)(context, *arguments)


def _devices_to_split_over(context: Any) -> int:
    """The size of the program's mesh, without the axes that a shard_map has made manual."""
    axes = context.module_context.axis_context
    if isinstance(axes, mlir.ShardingContext):
        return axes.num_devices
    return math.prod(size for name, size in axes.mesh.shape.items() if name not in axes.manual_axes)


def _empty(images: jax.Array, *_: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    return jnp.zeros_like(images, shape=shape)


def _on_explicit_axes(images: jax.Array, *others: jax.Array, call: _Call) -> jax.Array:
    """A device gets whole images, even if their rows are sharded too."""
    sharding = jax.typeof(images).sharding
    by_image = PartitionSpec(*sharding.spec[:-3])
    with jax.sharding.use_abstract_mesh(sharding.mesh):
        on_one_shard = jax.shard_map(
            partial(_each_shard.bind, call=call),  # the mesh may have Auto axes too
            in_specs=by_image,
            out_specs=by_image,
            axis_names=set(sharding.mesh.explicit_axes),
            # This check would refuse loops in a user's operation, so it is on only inside another
            # shard_map, which needs it.
            check_vma=bool(sharding.mesh.manual_axes),
        )
        return jax.reshard(on_one_shard(*jax.reshard((images, *others), by_image)), sharding.spec)


def _add_axis(mapped: Any, arguments: Any, axes: Any, call: _Call) -> tuple[jax.Array, int | None]:
    if all(axis is None for axis in axes):
        return _each_shard.bind(*arguments, call=call), None
    to_front = partial(
        batching.bdim_at_front, size=mapped.size, mesh_axis=mapped.explicit_mesh_axis
    )
    return _each_shard.bind(*map(to_front, arguments, axes), call=call), 0


def _result_type(images: Any, *_: Any, call: _Call) -> Any:
    return images.update(shape=(*images.shape[:-3], *call.image_shape))


_each_shard.def_impl(lambda *arguments, call: call.function(*arguments))  # with jit disabled
_each_shard.def_abstract_eval(_result_type)
ad.primitive_jvps[_each_shard] = lambda primals, tangents, call: refuse_gradient(primals, tangents)
batching.fancy_primitive_batchers[_each_shard] = _add_axis
mlir.register_lowering(_each_shard, _lower)
