"""On Auto mesh axes, asking the compiler which images each CPU device has.

`custom_partitioning` calls back into Python while the step compiles. A Cloud TPU refuses that, and
such a step can be neither exported nor cached, so only a CPU uses it. Code that the compiler can
split by itself, as a GPU's, takes a CPU at least nine times as long.
"""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.experimental.custom_partitioning import ArrayMapping, SdyShardingRule, custom_partitioning
from jax.interpreters import mlir
from jax.sharding import AbstractMesh, Mesh


def lower_for_each_cpu(
    function: Callable[..., jax.Array], devices: int, context: Any, *arguments: Any
) -> Any:
    """Lowers `function` of images and other arrays so that each device runs it on its own."""
    [result], batch = context.avals_out, context.avals_in[0].shape[:-3]
    item_shapes = [each.shape[len(batch) :] for each in context.avals_in]

    # All arrays cross as one row for each image, so that one sharding fits them all. It is that of
    # the marker, whose rows have one value, and so cannot be sharded themselves.
    def on_one_device(marker: jax.Array, *rows: jax.Array) -> jax.Array:
        own = marker.shape[:-1]
        # This is traced while compiling, when the caller's `jax.set_mesh` is still in force.
        with jax.sharding.use_abstract_mesh(AbstractMesh((), ())):
            items = zip(rows, item_shapes, strict=True)
            return function(*(each.reshape(*own, *shape) for each, shape in items)).reshape(
                *own, -1
            )

    def partition(mesh: Mesh, operands: Any, _: Any) -> tuple[Any, ...]:
        sharding = operands[0].sharding
        return mesh, on_one_device, sharding, (sharding,) * len(operands)

    def run(*arrays: jax.Array) -> jax.Array:
        rows = [each.reshape(*batch, -1) for each in arrays]
        return partitioned(jnp.zeros((*batch, 1), bool), *rows).reshape(result.shape)

    @custom_partitioning
    def partitioned(marker: jax.Array, images: jax.Array, *_: jax.Array) -> jax.Array:
        """Only says what the result looks like."""
        return jnp.zeros_like(images, shape=(*batch, math.prod(result.shape[-3:])))

    shared = [f"batch{axis}" for axis in range(len(batch))]
    *of_operands, of_result = (ArrayMapping(*shared, f"row{n}") for n in range(len(arguments) + 2))
    partitioned.def_partition(
        partition, sharding_rule=SdyShardingRule(tuple(of_operands), (of_result,))
    )
    # JAX names the devices only for a step whose trace has the call. Any that many will do.
    with_devices = mlir.ShardingContext(devices, tuple(jax.devices("cpu")[:devices]))
    module = context.module_context.replace(axis_context=with_devices)
    lower = mlir.lower_fun(run, multiple_results=False)
    return lower(context.replace(module_context=module), *arguments)
