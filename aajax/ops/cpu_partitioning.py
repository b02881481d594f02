"""On Auto mesh axes, asking the compiler which images each CPU device has.

`custom_partitioning` calls back into Python while the step compiles. A Cloud TPU refuses that, and
such a step can be neither exported nor cached, so only a CPU uses it. A CPU needs it because its
speed comes from a loop with real branches, which the compiler cannot split by itself.
"""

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

    # Every array is reshaped to one row for each image, so that one sharding fits them all. It is
    # taken from `marker`, which has one value for each image, and so can be split only by image.
    def on_rows(marker: jax.Array, *rows: jax.Array) -> jax.Array:
        own, items = marker.shape[:-1], zip(rows, item_shapes, strict=True)
        return function(*(each.reshape(*own, *shape) for each, shape in items)).reshape(*own, -1)

    def on_one_device(*operands: jax.Array) -> jax.Array:
        # This is traced while compiling, when the caller's `jax.set_mesh` is still in force.
        with jax.sharding.use_abstract_mesh(AbstractMesh((), ())):
            return on_rows(*operands)

    def partition(mesh: Mesh, operands: Any, _: Any) -> tuple[Any, ...]:
        sharding = operands[0].sharding
        return mesh, on_one_device, sharding, (sharding,) * len(operands)

    def run(*arrays: jax.Array) -> jax.Array:
        rows = [each.reshape(*batch, -1) for each in arrays]
        return partitioned(jnp.zeros((*batch, 1), bool), *rows).reshape(result.shape)

    # custom_partitioning allows no closed-over constants, so the jit hides them.
    partitioned = custom_partitioning(lambda *operands: jax.jit(on_rows)(*operands))
    shared = [f"batch{axis}" for axis in range(len(batch))]
    *of_operands, of_result = (ArrayMapping(*shared, f"row{n}") for n in range(len(arguments) + 2))
    partitioned.def_partition(
        partition,
        sharding_rule=SdyShardingRule(tuple(of_operands), (of_result,)),
    )
    # custom_partitioning needs a list of devices, which JAX provides only if it sees the call
    # before lowering starts. Only the length of the list matters.
    with_devices = mlir.ShardingContext(devices, (jax.devices("cpu")[0],) * devices)
    module = context.module_context.replace(axis_context=with_devices)
    lower = mlir.lower_fun(run, multiple_results=False)
    return lower(context.replace(module_context=module), *arguments)
