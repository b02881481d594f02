"""The CPU backend: a loop with a real branch, so that an image costs only what it drew."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from aajax.ops import cpu_kernels
from aajax.ops.cpu_kernels import INDEXING, Kernel
from aajax.ops.indexing import at, gather
from aajax.ops.kernels import look_up, table_of, table_positions
from aajax.ops.lanes import in_lanes
from aajax.ops.sharding import on_each_shard
from aajax.ops.steps import ParamTable, Steps, is_among, partner_indices
from aajax.policy.operations import kinds
from aajax.policy.operations.tone import identity_table
from aajax.policy.table import NO_OPERATION

Visit = Callable[[jax.Array, jax.Array], tuple[jax.Array, jax.Array]]  # of an image and a turn


def run_on_cpu(images: jax.Array, steps: Steps, params: ParamTable) -> jax.Array:
    # Without `on_each_shard`, vmap would run every branch and sharding would gather the batch.
    return on_each_shard(partial(_on_one_device, params=params))(images, steps)


def _on_one_device(images: jax.Array, steps: Steps, params: ParamTable) -> jax.Array:
    flatten = partial(lax.collapse, start_dimension=0, stop_dimension=images.ndim - 3)
    originals, count = flatten(images), images.shape[-4]
    first = np.arange(len(originals), dtype=np.int32) // count * count  # vmap adds more batches
    partners = first[:, None] + flatten(partner_indices(steps.pairing))
    steps = jax.tree.map(flatten, steps)
    loop = partial(_loop, originals=originals, params=params)
    return in_lanes(loop, originals, (steps, partners)).reshape(images.shape)


def _loop(
    images: jax.Array, work: tuple[Steps, jax.Array], originals: jax.Array, params: ParamTable
) -> jax.Array:
    """Visits the steps that fired, in order, and updates each one's image in place."""
    length = work[1].shape[1]
    steps, partners = jax.tree.map(lambda field: lax.collapse(field, 0, 2), work)
    fired, end = steps.code != NO_OPERATION, len(steps.code)
    # `nonzero` would do, but is slow to compile. The turn after the last step finds `end`.
    order = lax.sort(
        jnp.append(jnp.where(fired, lax.iota(jnp.int32, end), end), end), is_stable=False
    )
    kernel_of = cpu_kernels.kernels_for(params, images.dtype)
    is_table = [isinstance(each, kinds.Curve | kinds.Lookup) for each in params.operations]
    is_lookup = [kernel is None for kernel in kernel_of]

    def step_at(turn: jax.Array) -> Steps:
        return jax.tree.map(lambda field: at(field, at(order, turn)), steps)

    def follows(turn: jax.Array, flags: list[bool]) -> jax.Array:
        """Whether a turn is one of these operations, on the image of the turn before."""
        owners = [lax.div(at(order, each), jnp.int32(length)) for each in (turn - 1, turn)]
        return (owners[0] == owners[1]) & is_among(step_at(turn).code, flags)

    def run(kernel: Kernel, image: jax.Array, turn: jax.Array) -> tuple[jax.Array, jax.Array]:
        return kernel(
            image, step_at(turn), lambda: at(originals, at(partners, at(order, turn)))
        ), turn + 1

    def run_tables(image: jax.Array, first: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Table operations in a row share one histogram and one look-up."""

        def compose(state: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
            turn, table, counts = state
            new = _table(step_at(turn), counts, params).ravel()
            moved = (
                jnp.zeros(counts.size, counts.dtype)
                .at[table_positions(new.reshape(-1, 256).T).T]
                .add(counts, mode="promise_in_bounds")
            )
            return turn + 1, gather(new, table_positions(table.T).T), moved.reshape(counts.shape)

        colors = params.pixels.colors(image)
        start = first, identity_table(colors.shape[-1]), cpu_kernels.histogram(colors)
        turn, table, _ = lax.while_loop(
            lambda state: (state[0] == first) | follows(state[0], is_table), compose, start
        )
        return params.pixels.with_colors(image, look_up(colors, table)), turn

    kernels = list(dict.fromkeys(kernel_of))
    branches: list[Visit] = [run_tables if each is None else partial(run, each) for each in kernels]
    if len(branches) == 1:  # XLA would inline the switch
        branches.append(lambda image, turn: (image, turn + 1))

    def visit(state: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        images, turn = state
        owner, code = lax.div(at(order, turn), jnp.int32(length)), step_at(turn).code
        branch = at(jnp.array(list(map(kernels.index, kernel_of)), jnp.int32), code)
        if None in kernels:
            leads = is_among(code, is_table) & follows(turn + 1, is_lookup)
            branch = jnp.where(leads, kernels.index(None), branch)
        # Inside a branch, this slice would be fused into the kernels and slow them fourfold.
        image, turn = lax.switch(branch, branches, at(images, owner), turn)
        return lax.dynamic_update_index_in_dim(
            images, image, owner, 0, allow_negative_indices=False
        ), turn

    first = jnp.zeros_like(order[0])
    return lax.while_loop(lambda state: at(order, state[1]) < end, visit, (images, first))[0]


def _table(step: Steps, counts: jax.Array, params: ParamTable) -> jax.Array:
    """Returns the step's table. The curves are cheap, so they share a branch."""

    def of_curves() -> jax.Array:
        table = identity_table(len(counts))
        for code, operation in enumerate(params.operations):
            if isinstance(operation, kinds.Curve):
                own = table_of(operation, counts, step.value, INDEXING)
                table = jnp.where(step.code == code, own, table)
        return table

    branches, chosen = [of_curves], jnp.zeros_like(step.code)
    for code, operation in enumerate(params.operations):
        if isinstance(operation, kinds.Lookup):
            chosen = jnp.where(step.code == code, len(branches), chosen)
            branches.append(lambda each=operation: table_of(each, counts, step.value, INDEXING))
    return lax.switch(chosen, branches)
