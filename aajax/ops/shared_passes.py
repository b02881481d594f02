"""What the GPU and TPU backends share: every image goes through the same few passes, under vmap.

A step is one warp, one table lookup, one blend, and a pass for each other operation. At most one of
these changes the image. A pass is built only if one of the policy's operations needs it.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from aajax.ops.indexing import take
from aajax.ops.kernels import blend, color_channels, cutout, run_filter, with_color_channels
from aajax.ops.sharding import on_each_shard
from aajax.ops.steps import ParamTable, Steps, partner_indices
from aajax.policy.operations.kinds import (
    Blend,
    Cover,
    Curve,
    Definition,
    Filter,
    Indexing,
    Lookup,
    Mix,
    Reflection,
    Slide,
    Warp,
)
from aajax.policy.operations.tone import identity_table

Drawn = list[tuple[Definition, jax.Array]]  # each operation, and whether this step applies it
Partner = jax.Array | None  # None if the policy does not mix images

_UNROLLED = 4  # a policy with more steps than this for an image compiles to a loop


class Kernels(NamedTuple):
    """The kernels that differ between a GPU and a TPU."""

    warp: Callable[[jax.Array, Steps], jax.Array]
    slide: Callable[[jax.Array, jax.Array], jax.Array]
    histogram: Callable[[jax.Array], jax.Array]
    look_up: Callable[[jax.Array, jax.Array], jax.Array]


def run_shared_passes(
    images: jax.Array, steps: Steps, params: ParamTable, kernels: Kernels
) -> jax.Array:
    def run_step(image: jax.Array, inputs: tuple[Steps, Partner]) -> tuple[jax.Array, None]:
        step, partner = inputs
        drawn = [(operation, step.code == code) for code, operation in enumerate(params.operations)]
        return _all_passes(image, partner, step, drawn, kernels), None

    mixes = any(isinstance(operation, Mix) for operation in params.operations)
    partners = on_each_shard(_partners)(steps.pairing, images) if mixes else None
    return jax.vmap(partial(lax.scan, run_step, unroll=_UNROLLED))(images, (steps, partners))[0]


def loop_trips(steps: int) -> float:
    """Returns the ratio of the steps that run to the steps in the compiled program.

    The compiler's cost estimate counts a loop's body once, so multiply it by this.
    """
    return steps / min(steps, _UNROLLED + steps % _UNROLLED)


def _partners(fractions: jax.Array, images: jax.Array) -> jax.Array:
    if images.ndim > 4:  # the extra axes come from a caller's vmap
        return jax.vmap(_partners)(fractions, images)
    return take(images, partner_indices(fractions))


def _all_passes(
    image: jax.Array, partner: Partner, step: Steps, drawn: Drawn, kernels: Kernels
) -> jax.Array:
    def flags(*kinds: type) -> list[jax.Array]:
        return [is_drawn for operation, is_drawn in drawn if isinstance(operation, kinds)]

    warps = []
    for operation, is_drawn in drawn:
        if isinstance(operation, Reflection):
            image = jnp.where(is_drawn, operation.reflect(image), image)
        elif isinstance(operation, Slide):
            image = kernels.slide(image, jnp.where(is_drawn, step.place, 0))
        elif isinstance(operation, Warp):
            warps.append(is_drawn)
    if warps:
        image = jnp.where(jnp.any(jnp.stack(warps)), kernels.warp(image, step), image)
    result = color_channels(image)
    if flags(Curve, Lookup):
        result = _table_pass(result, step, drawn, kernels)
    if flags(Blend, Mix):
        partner = result if partner is None else color_channels(partner)
        result = _blend_pass(result, partner, step, drawn)
    for operation, is_drawn in drawn:
        if isinstance(operation, Cover):
            side = jnp.where(is_drawn, step.value, 0)
            result = cutout(result, side, step.place, color_channels(step.fill))
        elif isinstance(operation, Filter):
            result = jnp.where(is_drawn, run_filter(operation, result, step.value), result)
    return with_color_channels(image, result)


def _table_pass(image: jax.Array, step: Steps, drawn: Drawn, kernels: Kernels) -> jax.Array:
    table = identity = identity_table(image.shape[-1])
    indexing = Indexing(kernels.histogram, take)
    for operation, is_drawn in drawn:
        if isinstance(operation, Curve):
            table = jnp.where(is_drawn, operation.curve(identity, step.value), table)
        elif isinstance(operation, Lookup):
            table = jnp.where(is_drawn, operation.table(image, step.value, indexing), table)
    return kernels.look_up(image, table)


def _blend_pass(image: jax.Array, partner: jax.Array, step: Steps, drawn: Drawn) -> jax.Array:
    start = end = image  # blending an image with itself changes nothing, whatever the factor
    for operation, is_drawn in drawn:
        if isinstance(operation, Blend):
            start = jnp.where(is_drawn, operation.degenerate(image), start)
        elif isinstance(operation, Mix):
            end = jnp.where(is_drawn, partner, end)
    return blend(start, end, step.value)
