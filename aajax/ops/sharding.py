"""Keeping work on the device that holds the images, under vmap and under any sharding."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax.custom_batching import custom_vmap
from jax.experimental.custom_partitioning import ArrayMapping, SdyShardingRule, custom_partitioning
from jax.sharding import AbstractMesh, Mesh, NamedSharding, PartitionSpec

ArrayFunction = Callable[..., jax.Array]
Result = TypeVar("Result")


def on_auto_axes(function: Callable[..., Result], like: jax.Array) -> Callable[..., Result]:
    """Lets the compiler choose shardings inside `function`. Its result is sharded as `like` is.

    On Explicit mesh axes, every gather and loop would otherwise have to state its sharding.
    """
    sharding = jax.typeof(like).sharding
    if not sharding.mesh.explicit_axes:
        return function
    return jax.sharding.auto_axes(function, axes=sharding.mesh.explicit_axes, out_sharding=sharding)


def varying_alike(arrays: Any) -> Any:
    """Inside shard_map, makes every array of a pytree vary by device if any does."""
    leaves = jax.tree.leaves(arrays)
    if not jax.sharding.get_abstract_mesh().manual_axes:
        return arrays
    never = sum(jnp.zeros_like(leaf, jnp.int32, shape=()) for leaf in leaves) != 0
    return jax.tree.map(lambda leaf: jnp.where(never, jnp.zeros_like(leaf), leaf), arrays)


def on_each_shard(function: ArrayFunction, batch_axes: int = 1) -> ArrayFunction:
    """Runs `function` on each device's own examples, with no traffic between devices.

    All arrays in its arguments and its result start with the same `batch_axes` axes. vmap does not
    transform `function`. It adds one more batch axis in front, which `function` must accept.
    """

    @custom_vmap
    def mapped(*arguments: Any) -> jax.Array:
        return _partitioned(function, batch_axes)(*arguments)

    @mapped.def_vmap
    def add_axis(size: int, batched: list[Any], *arguments: Any) -> tuple[jax.Array, bool]:
        def with_axis(array: jax.Array, has_it: bool) -> jax.Array:
            return array if has_it else jnp.broadcast_to(array, (size, *array.shape))

        def without_axis(array: jax.Array, has_it: bool) -> jax.ShapeDtypeStruct:
            return jax.ShapeDtypeStruct(array.shape[has_it:], array.dtype)

        if size == 0:
            result = jax.eval_shape(
                function, *jax.tree.map(without_axis, arguments, tuple(batched))
            )
            return jnp.zeros((0, *result.shape), result.dtype), True
        arguments = jax.tree.map(with_axis, arguments, tuple(batched))
        return on_each_shard(function, batch_axes + 1)(*arguments), True

    return mapped


def _partitioned(function: ArrayFunction, batch_axes: int) -> ArrayFunction:
    def sharding_rule(mesh: Mesh, operands: list[Any], results: list[Any]) -> SdyShardingRule:
        """All arrays share the batch axes, and no others."""
        factors = tuple(
            ArrayMapping(*(f"b{i}" if i < batch_axes else f"a{n}_{i}" for i in range(array.rank)))
            for n, array in enumerate([*operands, *results])
        )
        return SdyShardingRule(factors[:-1], factors[-1:])

    def on_one_device(*arguments: Any) -> jax.Array:
        # This is traced while compiling, when the caller's `jax.set_mesh` is still in force.
        with jax.sharding.use_abstract_mesh(AbstractMesh((), ())):
            return function(*arguments)

    def partition(mesh: Mesh, arguments: Any, result: jax.ShapeDtypeStruct) -> tuple[Any, ...]:
        sharding = NamedSharding(mesh, PartitionSpec(*result.sharding.spec[:batch_axes]))
        return mesh, on_one_device, sharding, jax.tree.map(lambda _: sharding, arguments)

    # custom_partitioning allows no closed-over constants, so the jit hides them.
    partitioned = custom_partitioning(lambda *arguments: jax.jit(function)(*arguments))
    partitioned.def_partition(partition, sharding_rule=sharding_rule)
    return partitioned
