"""The accelerator lowering: every image goes through the same few passes, vmapped.

A step is one warp, one table, one blend and one Cutout, of which at most one changes the image. A
pass that none of the policy's operations needs is not built.
"""

from functools import partial

import jax
import jax.numpy as jnp
from jax import lax

from aajax.ops.blending import BLENDS, blend
from aajax.ops.channels import colours, with_colours
from aajax.ops.cutout import cutout
from aajax.ops.geometry import WARPS, warp
from aajax.ops.steps import Steps
from aajax.ops.tone import CURVES, TABLES, identity_table, look_up

Drawn = dict[str, jax.Array]  # for each operation that the policy may use: is this step it?


def run_shared_passes(images: jax.Array, steps: Steps, operations: tuple[str, ...]) -> jax.Array:
    def run_image(image: jax.Array, steps: Steps) -> jax.Array:
        def run_step(image: jax.Array, step: Steps) -> tuple[jax.Array, None]:
            drawn = {name: step.code == code for code, name in enumerate(operations)}
            return _all_passes(image, step, drawn), None

        return lax.scan(run_step, image, steps, unroll=2)[0]

    return jax.vmap(run_image)(images, steps)


def _all_passes(image: jax.Array, step: Steps, drawn: Drawn) -> jax.Array:
    if warps := [drawn[name] for name in WARPS if name in drawn]:
        warped = warp(image, step.coefficients, step.fill)
        image = jnp.where(jnp.any(jnp.stack(warps)), warped, image)
    result = colours(image)
    if drawn.keys() & {*CURVES, *TABLES}:
        result = _table_pass(result, step, drawn)
    if drawn.keys() & BLENDS:
        result = _blend_pass(result, step, drawn)
    if "Cutout" in drawn:
        side = jnp.where(drawn["Cutout"], step.value, 0)
        result = cutout(result, side, step.centre, colours(step.fill))
    return with_colours(image, result)


def _table_pass(image: jax.Array, step: Steps, drawn: Drawn) -> jax.Array:
    table = identity = identity_table(image.shape[-1])
    for name, is_drawn in drawn.items():
        if name in CURVES:
            table = jnp.where(is_drawn, CURVES[name](identity, step.value), table)
        elif name in TABLES:
            table = jnp.where(is_drawn, TABLES[name](image), table)
    return look_up(image, table)


def _blend_pass(image: jax.Array, step: Steps, drawn: Drawn) -> jax.Array:
    partner = image if step.partner is None else colours(step.partner)
    ends = image, image  # a blend of an image with itself is that image, whatever the factor
    for name, is_drawn in drawn.items():
        if name in BLENDS:
            ends = jax.tree.map(partial(jnp.where, is_drawn), BLENDS[name](image, partner), ends)
    return blend(*ends, step.value)
