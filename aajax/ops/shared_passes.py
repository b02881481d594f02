"""The accelerator lowering: every image goes through the same few passes, vmapped.

A step is one warp, one table, one blend, one Cutout and each of the user's own operations, of which
at most one changes the image. A pass that none of the policy's operations needs is not built. A GPU
gathers pixels quickly and a TPU does not, so the two have their own kernels for the warp, the
histogram and the table.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from aajax.ops.blending import BLENDS, blend
from aajax.ops.channels import colours, with_colours
from aajax.ops.custom import run_custom
from aajax.ops.cutout import cutout
from aajax.ops.geometry import WARPS, warp
from aajax.ops.indexing import histogram_by_products, look_up_by_selects
from aajax.ops.pairing import partners_of
from aajax.ops.sharding import on_each_shard
from aajax.ops.shears import warp_by_shears
from aajax.ops.steps import Repertoire, Steps
from aajax.ops.tone import CURVES, TABLES, histogram, identity_table, look_up
from aajax.policy.operations import Operation

Drawn = dict[str, jax.Array]  # for each operation that the policy may use: is this step it?
Partner = jax.Array | None  # an image, if the policy can pair them

_UNROLLED = 4  # steps of an image; only a policy with more compiles to a loop


class _Kernels(NamedTuple):
    warp: Callable[[jax.Array, Steps], jax.Array]
    histogram: Callable[[jax.Array], jax.Array]
    look_up: Callable[[jax.Array, jax.Array], jax.Array]


def run_shared_passes(images: jax.Array, steps: Steps, repertoire: Repertoire) -> jax.Array:
    def gather(image: jax.Array, step: Steps) -> jax.Array:
        return warp(image, step.coefficients, step.fill)

    return _run(images, steps, repertoire.operations, _Kernels(gather, histogram, look_up))


def run_without_gathers(images: jax.Array, steps: Steps, repertoire: Repertoire) -> jax.Array:
    def shear(image: jax.Array, step: Steps) -> jax.Array:
        return warp_by_shears(image, step.coefficients, step.shears, step.fill, repertoire.extent)

    kernels = _Kernels(shear, histogram_by_products, look_up_by_selects)
    return _run(images, steps, repertoire.operations, kernels)


def loop_trips(steps: int) -> float:
    """An image's steps, over those that are compiled: one trip of the loop, and the remainder."""
    return steps / min(steps, _UNROLLED + steps % _UNROLLED)


def _run(
    images: jax.Array, steps: Steps, operations: tuple[str, ...], kernels: _Kernels
) -> jax.Array:
    def run_step(image: jax.Array, inputs: tuple[Steps, Partner]) -> tuple[jax.Array, None]:
        step, partner = inputs
        drawn = {name: step.code == code for code, name in enumerate(operations)}
        return _all_passes(image, partner, step, drawn, kernels), None

    pairs = "SamplePairing" in operations
    partners = on_each_shard(partners_of)(steps.pairing, images) if pairs else None
    return jax.vmap(partial(lax.scan, run_step, unroll=_UNROLLED))(images, (steps, partners))[0]


def _all_passes(
    image: jax.Array, partner: Partner, step: Steps, drawn: Drawn, kernels: _Kernels
) -> jax.Array:
    if warps := [drawn[name] for name in WARPS if name in drawn]:
        image = jnp.where(jnp.any(jnp.stack(warps)), kernels.warp(image, step), image)
    result = colours(image)
    if drawn.keys() & {*CURVES, *TABLES}:
        result = _table_pass(result, step, drawn, kernels)
    if drawn.keys() & BLENDS:
        result = _blend_pass(result, result if partner is None else colours(partner), step, drawn)
    if "Cutout" in drawn:
        side = jnp.where(drawn["Cutout"], step.value, 0)
        result = cutout(result, side, step.centre, colours(step.fill))
    for name, is_drawn in drawn.items():
        if isinstance(name, Operation):
            result = jnp.where(is_drawn, run_custom(name, result, step.value), result)
    return with_colours(image, result)


def _table_pass(image: jax.Array, step: Steps, drawn: Drawn, kernels: _Kernels) -> jax.Array:
    table = identity = identity_table(image.shape[-1])
    for name, is_drawn in drawn.items():
        if name in CURVES:
            table = jnp.where(is_drawn, CURVES[name](identity, step.value), table)
        elif name in TABLES:
            table = jnp.where(is_drawn, TABLES[name](image, kernels.histogram), table)
    return kernels.look_up(image, table)


def _blend_pass(image: jax.Array, partner: jax.Array, step: Steps, drawn: Drawn) -> jax.Array:
    ends = image, image  # a blend of an image with itself is that image, whatever the factor
    for name, is_drawn in drawn.items():
        if name in BLENDS:
            ends = jax.tree.map(partial(jnp.where, is_drawn), BLENDS[name](image, partner), ends)
    return blend(*ends, step.value)
