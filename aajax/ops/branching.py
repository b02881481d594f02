"""The CPU lowering: a loop with a real branch, so that an image pays only for what it drew."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax import lax

from aajax.ops.blending import BLENDS, blend
from aajax.ops.by_rows import move_rows, square_of, with_margins
from aajax.ops.channels import colours, with_colours
from aajax.ops.custom import run_custom
from aajax.ops.geometry import warp
from aajax.ops.pairing import partner_numbers
from aajax.ops.sharding import on_each_shard
from aajax.ops.steps import Repertoire, Steps
from aajax.ops.tone import CURVES, TABLES, histogram_by_planes, look_up
from aajax.policy.operations import Operation
from aajax.policy.table import NO_OPERATION

# Warps differ only in their coefficients, so one branch serves several.
_SHARED_BRANCH = {"TranslateX": "ShearX", "TranslateY": "ShearX", "ShearY": "Rotate"}


def run_branching(images: jax.Array, steps: Steps, repertoire: Repertoire) -> jax.Array:
    # Left to themselves, vmap would run every branch and sharding would gather the whole batch.
    return on_each_shard(partial(_loop, operations=repertoire.operations))(images, steps)


def _loop(images: jax.Array, steps: Steps, operations: tuple[str, ...]) -> jax.Array:
    """Visits the steps that fired, in order, and rewrites each one's image in place."""
    batch_axes, length = images.ndim - 3, steps.code.shape[-1]
    count, originals = images.shape[-4], lax.collapse(images, 0, batch_axes)
    steps, partners = jax.tree.map(
        lambda field: lax.collapse(field, 0, batch_axes + 1),
        (steps, partner_numbers(steps.pairing)),
    )
    fired = steps.code != NO_OPERATION
    # `nonzero` would do, but is slow to compile.
    queue = jnp.sort(jnp.where(fired, lax.iota(jnp.int32, len(fired)), len(fired)), stable=False)
    steps = steps._replace(fill=jnp.tile(steps.fill, images.shape[-2]))  # as by_rows.py takes it

    # NO_OPERATION is never visited, but its branch keeps XLA from dissolving a switch of one.
    kinds = [_SHARED_BRANCH.get(name, name) for name in (*operations, "Identity")]
    branches = list(dict.fromkeys(kinds))
    branch = jnp.array([branches.index(kind) for kind in kinds])[steps.code]

    def run(name: str, image: jax.Array, index: jax.Array) -> jax.Array:
        step, partner = jax.tree.map(lambda field: _at(field, index), steps), image
        if name == "SamplePairing":
            first = index // (length * count) * count  # of its batch, of which vmap makes several
            partner = _unfused(lambda _: _at(originals, first + _at(partners, index)), image, step)
        return _operate(name, image, partner, step)

    def visit(turn: jax.Array, images: jax.Array) -> jax.Array:
        index = _at(queue, turn)
        owner = lax.div(index, jnp.int32(length))
        # Sliced inside a branch, the image would be fused into the kernels and slow them fourfold.
        image = _at(images, owner)
        image = lax.switch(_at(branch, index), [partial(run, b) for b in branches], image, index)
        return lax.dynamic_update_index_in_dim(images, image, owner, 0)

    return lax.fori_loop(0, jnp.sum(fired), visit, originals).reshape(images.shape)


def _operate(name: str, image: jax.Array, partner: jax.Array, step: Steps) -> jax.Array:
    channels, rows, result = image.shape[-1], image.reshape(len(image), -1), colours(image)
    if name == "ShearX":
        # Fused, the margins would need AVX-512 to vectorise, and the reshape would make the inner
        # loop one over a pixel's channels.
        move = partial(move_rows, with_margins(rows), step.coefficients, step.fill, channels)
        return _unfused(lambda _: move(), rows, step).reshape(image.shape)
    if name == "Rotate":
        return warp(image, step.coefficients, step.fill[:channels])
    if name in CURVES:
        result = CURVES[name](result, step.value)
    elif name in TABLES:
        # Fused, the table's entry would be worked out again for every pixel.
        table = TABLES[name](result, histogram_by_planes)
        result = _unfused(partial(look_up, table=table), result, step)
    elif name in BLENDS:
        result = blend(*BLENDS[name](result, colours(partner)), step.value)
    elif name == "Cutout":
        down, across = square_of(rows, step.value, step.centre, channels)
        covered = _unfused(lambda rows: jnp.where(down & across, step.fill[None], rows), rows, step)
        result = colours(covered.reshape(image.shape))
    elif isinstance(name, Operation):
        result = run_custom(name, result, step.value)
    return with_colours(image, result)


def _unfused(kernel: Callable[[jax.Array], jax.Array], image: jax.Array, step: Steps) -> jax.Array:
    """The condition always holds, but XLA cannot fuse across it."""
    return lax.cond(step.code != NO_OPERATION, kernel, lambda image: image, image)


def _at(array: jax.Array, index: jax.Array) -> jax.Array:
    return lax.dynamic_index_in_dim(array, index, keepdims=False, allow_negative_indices=False)
