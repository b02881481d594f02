"""Code that must pass JAX's checks of types on Explicit mesh axes and inside shard_map."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax.sharding import NamedSharding, PartitionSpec

Result = TypeVar("Result")


def on_auto_axes(
    function: Callable[..., Result], like: jax.Array, leading: int | None = None
) -> Callable[..., Result]:
    """Lets the compiler choose shardings inside `function`.

    On Explicit mesh axes, every gather and loop would otherwise have to state its sharding.
    The result is sharded as `like` is, or as only its first `leading` axes are.
    """
    mesh, spec = jax.typeof(like).sharding.mesh, jax.typeof(like).sharding.spec
    if not mesh.explicit_axes:
        return function
    sharding = NamedSharding(mesh, PartitionSpec(*spec[:leading]))
    return jax.sharding.auto_axes(function, axes=mesh.explicit_axes, out_sharding=sharding)


def varying_alike(arrays: Any) -> Any:
    """Inside shard_map, makes every array of a pytree vary by device if any does."""
    leaves = jax.tree.leaves(arrays)
    if not jax.sharding.get_abstract_mesh().manual_axes:
        return arrays
    never = sum(jnp.zeros_like(leaf, jnp.int32, shape=()) for leaf in leaves) != 0
    return jax.tree.map(lambda leaf: jnp.where(never, jnp.zeros_like(leaf), leaf), arrays)
