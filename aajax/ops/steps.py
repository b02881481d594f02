"""Choices made concrete: for each image, the operations it meets and their physical arguments."""

from functools import cache
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from aajax.ops.choices import Choices, pick
from aajax.ops.geometry import IDENTITY, WARPS, fixed_point
from aajax.ops.indexing import take
from aajax.ops.shears import Extent, extent_of, shears_of
from aajax.policy.scales import physical_value
from aajax.policy.table import NO_OPERATION, Policy


class Steps(NamedTuple):
    """Every field leads with (images, steps an image); a lowering slices those two axes away."""

    code: jax.Array  # into the policy's operations, or NO_OPERATION
    value: jax.Array
    coefficients: jax.Array  # of `warp`
    shears: jax.Array  # the same warp, for `warp_by_shears`
    centre: jax.Array  # of `cutout`
    fill: jax.Array
    pairing: jax.Array  # the fraction that picks a partner


class Repertoire(NamedTuple):
    """All that a policy can do to images of one size, worked out in float64 while tracing.

    The arrays are indexed by [operation, bin, negative].
    """

    operations: tuple[str, ...]
    values: np.ndarray
    warps: np.ndarray  # six coefficients, then six for the shears
    extent: Extent


def plan_steps(images: jax.Array, policy: Policy, choices: Choices, fill: jax.Array) -> Steps:
    count, height, width, channels = images.shape
    code, entry = entries_of(policy, choices)
    centre = choices.centre.reshape(*code.shape, 2)

    idle = {"Identity", "SamplePairing"} if count == 1 else {"Identity"}
    acts = np.array([name not in idle for name in policy.operations])
    fired = choices.fired.reshape(code.shape) & take(acts, code)

    repertoire = repertoire_of(policy, height, width)
    warps = take(repertoire.warps.reshape(-1, 12), entry)
    return Steps(
        code=jnp.where(fired, code, NO_OPERATION),
        value=take(repertoire.values.ravel(), entry),
        coefficients=warps[..., :6],
        shears=warps[..., 6:],
        centre=jnp.stack([pick(centre[..., 0], height), pick(centre[..., 1], width)], axis=-1),
        fill=jnp.broadcast_to(fill, (*code.shape, channels)),
        pairing=choices.partner.reshape(code.shape),
    )


def entries_of(policy: Policy, choices: Choices) -> tuple[jax.Array, jax.Array]:
    """Each step's operation, and its place in a flattened `Repertoire`, fired or not."""
    code = take(policy.codes, choices.sub_policy).reshape(len(choices.sub_policy), -1)
    magnitude = take(policy.magnitudes, choices.sub_policy).reshape(code.shape)
    negative = (choices.sign < 0).astype(jnp.int32).reshape(code.shape)
    return code, (code * policy.bins + magnitude) * 2 + negative


def repertoire_of(policy: Policy, height: int, width: int) -> Repertoire:
    return _repertoire(policy.operations, policy.scale, policy.bins, height, width)


@cache
def _repertoire(
    operations: tuple[str, ...], scale: str, bins: int, height: int, width: int
) -> Repertoire:
    values = np.zeros((len(operations), bins, 2), np.float32)
    warps, affines = np.zeros((*values.shape, 12), np.int32), []
    for index in np.ndindex(values.shape):
        name, magnitude, sign = operations[index[0]], index[1], 1 - 2 * index[2]
        value = physical_value(
            name, magnitude, sign, scale=scale, bins=bins, height=height, width=width
        )
        values[index] = value
        affine = WARPS[name](value, height, width) if name in WARPS else IDENTITY
        warps[index] = *fixed_point(affine), *shears_of(affine, height)
        affines.append(affine)
    return Repertoire(operations, values, warps, extent_of(affines, height, width))
