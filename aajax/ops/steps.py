"""From random choices to steps: the operations that each image gets, with physical arguments."""

from functools import lru_cache
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from aajax.ops.choices import Choices, pick
from aajax.ops.indexing import take
from aajax.ops.kernels import IDENTITY, fixed_point
from aajax.ops.shears import Extent, extent_of, is_three_shears, shears_of
from aajax.policy.operations import Operation, definition_of, physical_value
from aajax.policy.operations.kinds import Definition, Mix, NoOp, Reflection, Slide, Warp
from aajax.policy.table import NO_OPERATION, Policy


class Steps(NamedTuple):
    """Every field starts with the axes (images, steps of an image). A kernel gets one step."""

    code: jax.Array  # an index into the policy's operations, or NO_OPERATION
    value: jax.Array
    coefficients: jax.Array  # for `warp`
    shears: jax.Array  # the same warp, for `warp_by_shears`
    place: jax.Array  # the center for `cutout`, or the offsets for `slide_mirrored`
    fill: jax.Array
    pairing: jax.Array  # the fraction that picks SamplePairing's partner


class ParamTable(NamedTuple):
    """The arguments of a policy's operations at every bin and sign, for one image size.

    They are computed in float64 while tracing. The arrays are indexed by [operation, bin, sign],
    with the positive sign first.
    """

    operations: tuple[Definition, ...]
    values: np.ndarray
    warps: np.ndarray  # six fixed-point coefficients, then six numbers for the shears
    by_shears: tuple[bool, ...]  # whether `warp_by_shears` can do each operation
    extent: Extent


def param_table(policy: Policy, height: int, width: int) -> ParamTable:
    return _param_table(policy.operations, policy.custom, policy.scale, policy.bins, height, width)


@lru_cache(maxsize=256)
def _param_table(
    names: tuple[str, ...],
    custom: tuple[Operation, ...],  # only part of the cache's key, as in Policy
    scale: str,
    bins: int,
    height: int,
    width: int,
) -> ParamTable:
    operations = tuple(map(definition_of, names))
    values, warps, by_shears, sheared = [], [], [], []
    for operation in operations:
        own_values = [
            physical_value(operation, m, sign, scale=scale, bins=bins, height=height, width=width)
            for m in range(bins)
            for sign in (1, -1)
        ]
        affines = [
            operation.affine(value, height, width) if isinstance(operation, Warp) else IDENTITY
            for value in own_values
        ]
        if isinstance(operation, Reflection):  # it has its own kernel
            affines = [IDENTITY] * len(affines)
        by_shears.append(all(map(is_three_shears, affines)))
        for affine in affines:
            sheared.append(affine if by_shears[-1] else IDENTITY)
            warps.append((*fixed_point(affine), *shears_of(sheared[-1], height)))
        values += map(operation.magnitude.for_jax if operation.magnitude else float, own_values)
    return ParamTable(
        operations=operations,
        values=np.array(values, np.float32).reshape(-1, bins, 2),
        warps=np.array(warps, np.int32).reshape(-1, bins, 2, 12),
        by_shears=tuple(by_shears),
        extent=extent_of(sheared, height, width),
    )


def plan_steps(images: jax.Array, policy: Policy, choices: Choices, fill: jax.Array) -> Steps:
    count, height, width, channels = images.shape
    params = param_table(policy, height, width)
    code, entry = table_entries(policy, choices)
    center = choices.centre.reshape(*code.shape, 2)
    place = jnp.stack([pick(center[..., 0], height), pick(center[..., 1], width)], axis=-1)
    if any(slides := [isinstance(operation, Slide) for operation in params.operations]):
        is_slide = take(np.array(slides), code)[..., None]
        place = jnp.where(is_slide, slide_offsets(params, entry, choices), place)

    idle = (NoOp, Mix) if count == 1 else NoOp  # a single image has no partner
    acts = np.array([not isinstance(operation, idle) for operation in params.operations])
    fired = choices.fired.reshape(code.shape) & take(acts, code)

    warps = take(params.warps.reshape(-1, 12), entry)
    return Steps(
        code=jnp.where(fired, code, NO_OPERATION),
        value=take(params.values.ravel(), entry),
        coefficients=warps[..., :6],
        shears=warps[..., 6:],
        place=place,
        fill=jnp.broadcast_to(fill, (*code.shape, channels)),
        pairing=choices.partner.reshape(code.shape),
    )


def table_entries(policy: Policy, choices: Choices) -> tuple[jax.Array, jax.Array]:
    """Returns each step's operation, fired or not, and its index in a flattened `ParamTable`."""
    code = take(policy.codes, choices.sub_policy).reshape(len(choices.sub_policy), -1)
    drawn = choices.magnitude
    magnitude = take(policy.magnitudes, choices.sub_policy) if drawn is None else drawn
    magnitude = magnitude.reshape(code.shape)
    negative = (choices.sign < 0).astype(jnp.int32).reshape(code.shape)
    return code, (code * policy.bins + magnitude) * 2 + negative


def slide_offsets(params: ParamTable, entry: jax.Array, choices: Choices) -> jax.Array:
    """Returns each step's offsets in rows and columns, which are 0 unless it is a `Slide`."""
    is_slide = np.array([isinstance(operation, Slide) for operation in params.operations])
    reaches = (params.values * is_slide[:, None, None]).astype(np.int32)
    reach = take(reaches.ravel(), entry)[..., None]
    scaled = choices.centre.reshape(*entry.shape, 2) * (2 * reach + 1).astype(jnp.float32)
    return jnp.minimum(scaled.astype(jnp.int32), 2 * reach) - reach


def partner_indices(fractions: jax.Array) -> jax.Array:
    """Returns the index of SamplePairing's partner, which is any other image of the same batch.

    `fractions` has the shape (..., images, steps of an image).
    """
    count = fractions.shape[-2]
    own = lax.broadcasted_iota(jnp.int32, fractions.shape, fractions.ndim - 2)
    return (own + 1 + pick(fractions, count - 1)) % count
