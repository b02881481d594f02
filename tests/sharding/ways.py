"""The ways in which people spread a step over eight devices."""

from collections.abc import Callable
from contextlib import ExitStack, nullcontext
from typing import NamedTuple

import jax
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

from tests.compiling import quickly

AUTO, EXPLICIT = AxisType.Auto, AxisType.Explicit
DEVICES = 8
_UNTIL_EXIT = ExitStack()


class Spread(NamedTuple):
    step: Callable  # jitted, of a batch and a key
    batch: object
    context: object  # in which to trace and call it


class Way(NamedTuple):
    """`parts` is the number of batches that the step sees, and `shards` the number on devices.

    `is_known` says whether a device knows which images are its own before the step is compiled.
    """

    spread: Callable
    parts: int
    shards: int
    is_known: bool


def use_eight_devices():
    jax.config.update("jax_num_cpu_devices", DEVICES)
    _UNTIL_EXIT.enter_context(quickly())


def mesh_of(shape, *types):
    return jax.make_mesh(shape, ("data", "model")[: len(shape)], types)


def one_device(step, batch):
    return Spread(jax.jit(step), batch, nullcontext())


def pmap(step, batch):
    def mapped(batch, key):
        parts = jax.tree.map(lambda x: x.reshape(DEVICES, -1, *x.shape[1:]), batch)
        results = jax.pmap(step, in_axes=(0, None))(parts, key)
        return jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2), results)

    return Spread(jax.jit(mapped), batch, nullcontext())


def jit(shape, *types, spec=("data",), mesh_is_set=False):
    def spread(step, batch):
        mesh = mesh_of(shape, *types)
        context = jax.set_mesh(mesh) if mesh_is_set else nullcontext()
        sharding = NamedSharding(mesh, P(*spec))
        # With both types of axis, JAX serializes no step that leaves its results' sharding open.
        options = {"out_shardings": sharding} if len(set(types)) > 1 else {}
        return Spread(jax.jit(step, **options), jax.device_put(batch, sharding), context)

    return spread


def in_shardings(step, batch):
    """Nothing tells the traced step that it is sharded."""
    sharding = NamedSharding(mesh_of((4, 2), AUTO, AUTO), P("data"))
    return Spread(jax.jit(step, in_shardings=(sharding, None)), batch, nullcontext())


def shard_map(shape, *types):
    """Only the first axis is manual."""

    def spread(step, batch):
        mesh = mesh_of(shape, *types)
        specs = {"in_specs": (P("data"), P()), "out_specs": P("data")}
        mapped = jax.shard_map(step, mesh=mesh, axis_names={"data"}, **specs)
        batch = jax.device_put(batch, NamedSharding(mesh, P("data")))
        return Spread(jax.jit(mapped), batch, nullcontext())

    return spread


WAYS = {
    "one device": Way(one_device, 1, 1, True),
    "pmap": Way(pmap, 8, 8, True),
    "Auto": Way(jit((8,), AUTO), 1, 8, False),
    "Explicit": Way(jit((8,), EXPLICIT), 1, 8, True),
    "in_shardings": Way(in_shardings, 1, 4, False),
    "replicated, Auto": Way(jit((8,), AUTO, spec=()), 1, 1, False),
    "replicated, Explicit": Way(jit((8,), EXPLICIT, spec=()), 1, 1, True),
    "data and model, Auto": Way(jit((4, 2), AUTO, AUTO, mesh_is_set=True), 1, 4, False),
    "data and model, Explicit": Way(jit((4, 2), EXPLICIT, EXPLICIT, mesh_is_set=True), 1, 4, True),
    "Explicit data and Auto model": Way(jit((4, 2), EXPLICIT, AUTO), 1, 4, False),
    "fully manual": Way(shard_map((8,), AUTO), 8, 8, True),
    "partly manual, Auto": Way(shard_map((4, 2), AUTO, AUTO), 4, 4, False),
    "partly manual, Explicit": Way(shard_map((4, 2), EXPLICIT, EXPLICIT), 4, 4, True),
}
