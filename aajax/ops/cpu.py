"""The CPU backend: a loop that branches, so it computes only the operations that an image drew.

The loop keeps one core busy. XLA would not run several such loops at once, because it gives their
temporary arrays the same memory. More cores need more devices, over which the batch is sharded.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from aajax.ops.cpu_kernels import INDEXING, Kernel, histogram, kernels_for
from aajax.ops.indexing import at, gather
from aajax.ops.kernels import look_up, table_of, table_positions
from aajax.ops.steps import ParamTable, Steps, is_among, partner_indices
from aajax.policy.operations import kinds
from aajax.policy.operations.tone import identity_table
from aajax.policy.table import NO_OPERATION

Visit = tuple[jax.Array, jax.Array]  # pixels, and the next turn


class _Queue(NamedTuple):
    """The steps that fired, in order. A *turn* is a place in this queue."""

    order: jax.Array  # each turn's index into `steps`; past the last turn, the number of steps
    steps: Steps  # with one axis for the steps of all images
    length: int  # the number of steps of one image

    @classmethod
    def of(cls, steps: Steps) -> "_Queue":
        flat, end = jax.tree.map(lambda field: lax.collapse(field, 0, 2), steps), steps.code.size
        # `nonzero` would do, but is slow to compile.
        order = jnp.where(flat.code != NO_OPERATION, lax.iota(jnp.int32, end), end)
        return cls(lax.sort(jnp.append(order, end), is_stable=False), flat, steps.code.shape[1])

    def has(self, turn: jax.Array) -> jax.Array:
        return at(self.order, turn) < len(self.steps.code)

    def owner(self, turn: jax.Array) -> jax.Array:
        return lax.div(at(self.order, turn), np.int32(self.length))

    def step(self, turn: jax.Array) -> Steps:
        index = at(self.order, turn)
        return jax.tree.map(lambda field: at(field, index), self.steps)

    def is_one_of(self, turn: jax.Array, flags: list[bool], owner: jax.Array) -> jax.Array:
        """Whether the turn applies one of the flagged operations to this image."""
        code = at(self.steps.code, at(self.order, turn))
        return (self.owner(turn) == owner) & is_among(code, flags)


def run_on_cpu(images: jax.Array, steps: Steps, params: ParamTable) -> jax.Array:
    """Runs the steps on one device's images. Each vmap around it has put an axis in front."""
    flatten = partial(lax.collapse, start_dimension=0, stop_dimension=images.ndim - 3)
    originals, count = flatten(images), images.shape[-4]
    # Under vmap there are several batches. This is where each image's own batch starts.
    first = np.arange(len(originals), dtype=np.int32) // count * count
    partners = first[:, None] + flatten(partner_indices(steps.pairing))
    steps = jax.tree.map(flatten, steps)._replace(pairing=partners)
    return _loop(originals, steps, params).reshape(images.shape)


def _loop(originals: jax.Array, steps: Steps, params: ParamTable) -> jax.Array:
    """Visits the steps that fired, and updates each one's image in place."""
    queue, kernel_of = _Queue.of(steps), kernels_for(params, originals)
    kernels = list(dict.fromkeys(kernel_of))

    def run(kernel: Kernel | None, image: jax.Array, turn: jax.Array, after: jax.Array) -> Visit:
        if kernel is None:
            return _run_tables(image, queue, turn, params)
        return kernel(image, queue.step(turn)), after

    branches, branch_of = [partial(run, each) for each in kernels], [*map(kernels.index, kernel_of)]
    if len(branches) == 1:  # XLA would inline the switch, so add a branch that no code reaches
        branches.append(partial(run, lambda image, _: image))
        branch_of.append(1)

    def visit(state: Visit) -> Visit:
        images, turn = state
        owner, code = queue.owner(turn), queue.step(turn).code
        branch = at(jnp.array(branch_of, jnp.int32), code)
        if None in kernels:  # a curve just before a look-up is merged into that one's table
            precedes = queue.is_one_of(turn + 1, [each is None for each in kernel_of], owner)
            is_free = precedes & is_among(code, _has_table(params))
            branch = jnp.where(is_free, kernels.index(None), branch)
        # Inside a branch, this slice would be fused into the kernels and slow them fourfold.
        image, turn = lax.switch(branch, branches, at(images, owner), turn, turn + 1)
        put = partial(lax.dynamic_update_index_in_dim, axis=0, allow_negative_indices=False)
        return put(images, image, owner), turn

    start = originals, jnp.zeros_like(queue.order[0])
    return lax.while_loop(lambda state: queue.has(state[1]), visit, start)[0]


def _has_table(params: ParamTable) -> list[bool]:
    return [isinstance(operation, kinds.Curve | kinds.Lookup) for operation in params.operations]


def _run_tables(image: jax.Array, queue: _Queue, first: jax.Array, params: ParamTable) -> Visit:
    """Consecutive look-ups and curves share one histogram and one pass over the pixels."""
    colors, owner = params.pixels.colors(image), queue.owner(first)
    counts = histogram(colors).ravel()

    def positions(table: jax.Array) -> jax.Array:
        return table_positions(table.T).T

    def compose(state: Visit) -> Visit:
        table, turn = state
        so_far = positions(table)
        moved = jnp.zeros_like(counts).at[so_far.ravel()].add(counts, mode="promise_in_bounds")
        new = _table(queue.step(turn), moved.reshape(table.shape), params)
        return gather(new.ravel(), so_far), turn + 1

    def has_next(state: Visit) -> jax.Array:
        return queue.is_one_of(state[1], _has_table(params), owner)

    identity = identity_table(colors.shape[-1]) + jnp.zeros_like(first, jnp.uint8)
    table, turn = lax.while_loop(has_next, compose, (identity, first))
    return params.pixels.with_colors(image, look_up(colors, table)), turn


def _table(step: Steps, counts: jax.Array, params: ParamTable) -> jax.Array:
    """Returns the step's look-up table. The curves are cheap, so they share a branch."""

    def of_curves() -> jax.Array:
        table = identity_table(len(counts)) + jnp.zeros_like(step.code, jnp.uint8)
        for code, operation in enumerate(params.operations):
            if isinstance(operation, kinds.Curve):
                own = table_of(operation, counts, step.value, INDEXING)
                table = jnp.where(step.code == code, own, table)
        return table

    branches, chosen = [of_curves], jnp.zeros_like(step.code)
    for code, operation in enumerate(params.operations):
        if isinstance(operation, kinds.Lookup):
            chosen = jnp.where(step.code == code, len(branches), chosen)
            branches.append(partial(table_of, operation, counts, step.value, INDEXING))
    return lax.switch(chosen, branches)
