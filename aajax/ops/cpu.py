"""The CPU backend: a loop with a real branch, so that an image costs only what it drew.

Some kernels treat an image as rows of bytes, of shape (height, width * channels), because a CPU
vectorizes along those. They take `fill` as a whole row too: repeating a color inside the kernel
would cost a division for every byte.
"""

from collections.abc import Callable
from functools import partial
from typing import assert_never

import jax
import jax.numpy as jnp
from jax import lax

from aajax.ops.indexing import take
from aajax.ops.kernels import (
    blend,
    color_channels,
    look_up,
    run_filter,
    slide_mirrored,
    warp,
    with_color_channels,
)
from aajax.ops.sharding import on_each_shard
from aajax.ops.steps import ParamTable, Steps, partner_indices
from aajax.policy.operations import REGISTRY, kinds
from aajax.policy.table import NO_OPERATION

_ROW_SLICES = lax.GatherDimensionNumbers((1,), collapsed_slice_dims=(), start_index_map=(0,))

# Warps differ only in their coefficients, so all of them share two kernels.
Branch = kinds.Definition | Callable[[jax.Array, Steps], jax.Array]


def run_on_cpu(images: jax.Array, steps: Steps, params: ParamTable) -> jax.Array:
    # Without `on_each_shard`, vmap would run every branch and sharding would gather the batch.
    return on_each_shard(partial(_loop, branch_of=_branches(params)))(images, steps)


def _branches(params: ParamTable) -> list[Branch]:
    """Returns the branch for each code. The last is for NO_OPERATION, which is -1."""
    a, d = params.warps[..., 0], params.warps[..., 3]
    keeps_rows = ((a == 65536) & (d == 0)).all(axis=(1, 2))
    branches = map(_branch, params.operations, keeps_rows)
    # NO_OPERATION is never visited. But XLA would inline a switch that has only one branch.
    return [*branches, REGISTRY["Identity"]]


def _branch(operation: kinds.Definition, keeps_rows: bool) -> Branch:
    match operation:
        case kinds.Reflection():
            return lambda image, _: operation.reflect(image)
        case kinds.Warp():
            return _shift_rows if keeps_rows else _warp
        case kinds.Slide():
            return lambda image, step: slide_mirrored(image, step.place)
    return operation


def _loop(images: jax.Array, steps: Steps, branch_of: list[Branch]) -> jax.Array:
    """Visits the steps that fired, in order, and updates each one's image in place."""
    batch_axes, length = images.ndim - 3, steps.code.shape[-1]
    count, originals = images.shape[-4], lax.collapse(images, 0, batch_axes)
    steps, partners = jax.tree.map(
        lambda field: lax.collapse(field, 0, batch_axes + 1),
        (steps, partner_indices(steps.pairing)),
    )
    fired = steps.code != NO_OPERATION
    # `nonzero` would do, but is slow to compile.
    queue = jnp.sort(jnp.where(fired, lax.iota(jnp.int32, len(fired)), len(fired)), stable=False)
    steps = steps._replace(fill=jnp.tile(steps.fill, images.shape[-2]))

    branches = list(dict.fromkeys(branch_of))
    chosen = jnp.array([branches.index(branch) for branch in branch_of])[steps.code]

    def run(branch: Branch, image: jax.Array, index: jax.Array) -> jax.Array:
        step, partner = jax.tree.map(lambda field: _at(field, index), steps), image
        if callable(branch):
            return branch(image, step)
        if isinstance(branch, kinds.Mix):
            first = index // (length * count) * count  # under vmap there are several batches
            partner = _unfused(lambda _: _at(originals, first + _at(partners, index)), image, step)
        return with_color_channels(image, _new_colors(branch, image, partner, step))

    def visit(turn: jax.Array, images: jax.Array) -> jax.Array:
        index = _at(queue, turn)
        owner = lax.div(index, jnp.int32(length))
        # Inside a branch, this slice would be fused into the kernels and slow them fourfold.
        image = _at(images, owner)
        image = lax.switch(_at(chosen, index), [partial(run, b) for b in branches], image, index)
        return lax.dynamic_update_index_in_dim(images, image, owner, 0)

    return lax.fori_loop(0, jnp.sum(fired), visit, originals).reshape(images.shape)


def _new_colors(
    operation: kinds.Definition, image: jax.Array, partner: jax.Array, step: Steps
) -> jax.Array:
    colors = color_channels(image)
    match operation:
        case kinds.Curve():
            return operation.curve(colors, step.value)
        case kinds.Lookup():
            table = operation.table(colors, step.value, kinds.Indexing(_histogram, take))
            # If fused, the table's entry would be computed again for every pixel.
            return _unfused(partial(look_up, table=table), colors, step)
        case kinds.Blend():
            return blend(operation.degenerate(colors), colors, step.value)
        case kinds.Mix():
            return blend(colors, color_channels(partner), step.value)
        case kinds.Cover():
            return color_channels(_cutout(image, step))
        case kinds.Filter():
            return run_filter(operation, colors, step.value)
        case kinds.NoOp() | kinds.Warp() | kinds.Slide():  # the last two have their own branches
            return colors
    assert_never(operation)


def _warp(image: jax.Array, step: Steps) -> jax.Array:
    return warp(image, step.coefficients, step.fill[: image.shape[-1]])


def _shift_rows(image: jax.Array, step: Steps) -> jax.Array:
    """A faster `warp` for maps that keep each row's pixels together: ShearX and translations."""
    rows = image.reshape(len(image), -1)
    (height, length), channels = rows.shape, image.shape[-1]
    padded = jnp.pad(rows, ((1, 1), (0, 0)))  # keeps a shifted row inside the array

    def shift_all(_: jax.Array) -> jax.Array:
        _, b, c, _, e, f = step.coefficients
        y = jnp.arange(height, dtype=jnp.int32)[:, None]
        x = jnp.arange(length, dtype=jnp.int32)[None]
        row, shift = (e * y + f) >> 16, ((b * y + c) >> 16) * channels
        shift = jnp.where(_in_range(row, height), shift, length)  # this leaves only fill
        flat, starts = padded.ravel(), (row + 1) * length + shift
        source = lax.gather(flat, starts, _ROW_SLICES, (length,), mode="clip")
        return jnp.where(_in_range(x + shift, length), source, step.fill[None])

    # If fused, the padding would need AVX-512 to vectorize, and the reshape would make the inner
    # loop run over a pixel's channels.
    return _unfused(shift_all, rows, step).reshape(image.shape)


def _cutout(image: jax.Array, step: Steps) -> jax.Array:
    """A faster `cutout`, by rows."""
    rows, channels = image.reshape(len(image), -1), image.shape[-1]
    side = step.value.astype(jnp.int32)
    top, left = step.place - side // 2
    y, x = (jnp.arange(size, dtype=jnp.int32) for size in rows.shape)
    down = _in_range(y - top, side)[:, None]
    across = _in_range(x - left * channels, side * channels)[None]
    covered = _unfused(lambda rows: jnp.where(down & across, step.fill[None], rows), rows, step)
    return covered.reshape(image.shape)


def _histogram(image: jax.Array) -> jax.Array:
    """One scatter for each channel. XLA writes the indices to memory first, so they stay uint8."""
    pixels = image.reshape(-1, image.shape[-1])
    zeros, ones = jnp.zeros(256, jnp.uint32), jnp.ones(len(pixels), jnp.uint32)
    dimensions = lax.ScatterDimensionNumbers((), (0,), (0,))
    planes = jnp.split(pixels, pixels.shape[1], axis=1)
    return jnp.stack([lax.scatter_add(zeros, plane, ones, dimensions) for plane in planes])


def _unfused(kernel: Callable[[jax.Array], jax.Array], image: jax.Array, step: Steps) -> jax.Array:
    """Runs `kernel` under a condition that is always true, because XLA cannot fuse across one."""
    return lax.cond(step.code != NO_OPERATION, kernel, lambda image: image, image)


def _in_range(position: jax.Array, size: jax.Array | int) -> jax.Array:
    """`0 <= position < size`, in one comparison."""
    return position.astype(jnp.uint32) < jnp.uint32(size)


def _at(array: jax.Array, index: jax.Array) -> jax.Array:
    return lax.dynamic_index_in_dim(array, index, keepdims=False, allow_negative_indices=False)
