"""Choices made concrete: for each image, the operations it meets and their physical arguments."""

from functools import cache
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from aajax.ops.choices import Choices, pick
from aajax.ops.geometry import IDENTITY, WARPS, fixed_point
from aajax.ops.sharding import on_each_shard
from aajax.policy.scales import physical_value
from aajax.policy.table import NO_OPERATION, Policy


class Steps(NamedTuple):
    """Every field leads with (images, steps an image); a lowering slices those two axes away."""

    code: jax.Array  # into the policy's operations, or NO_OPERATION
    value: jax.Array
    coefficients: jax.Array  # of `warp`
    centre: jax.Array  # of `cutout`
    fill: jax.Array
    partner: jax.Array | None  # whole images, and only if the policy can pair them


def plan_steps(images: jax.Array, policy: Policy, choices: Choices, fill: jax.Array) -> Steps:
    count, height, width, channels = images.shape
    code = jnp.asarray(policy.codes)[choices.sub_policy].reshape(count, -1)
    magnitude = jnp.asarray(policy.magnitudes)[choices.sub_policy].reshape(code.shape)
    negative = (choices.sign < 0).astype(jnp.int32).reshape(code.shape)
    centre = choices.centre.reshape(*code.shape, 2)

    idle = {"Identity", "SamplePairing"} if count == 1 else {"Identity"}
    acts = np.array([name not in idle for name in policy.operations])
    fired = choices.fired.reshape(code.shape) & jnp.asarray(acts)[code]

    values, coefficients = _arguments(policy.operations, policy.scale, policy.bins, height, width)
    partner = None
    if "SamplePairing" in policy.operations:
        partner = on_each_shard(_partners)(choices.partner.reshape(code.shape), images)
    return Steps(
        code=jnp.where(fired, code, NO_OPERATION),
        value=jnp.asarray(values)[code, magnitude, negative],
        coefficients=jnp.asarray(coefficients)[code, magnitude, negative],
        centre=jnp.stack([pick(centre[..., 0], height), pick(centre[..., 1], width)], axis=-1),
        fill=jnp.broadcast_to(fill, (*code.shape, channels)),
        partner=partner,
    )


@cache
def _arguments(
    operations: tuple[str, ...], scale: str, bins: int, height: int, width: int
) -> tuple[np.ndarray, np.ndarray]:
    """Values and warp coefficients by [operation, bin, negative], worked out in float64."""
    values = np.zeros((len(operations), bins, 2), np.float32)
    coefficients = np.zeros((*values.shape, 6), np.int32)
    for index in np.ndindex(values.shape):
        name, magnitude, sign = operations[index[0]], index[1], 1 - 2 * index[2]
        value = physical_value(
            name, magnitude, sign, scale=scale, bins=bins, height=height, width=width
        )
        values[index] = value
        affine = WARPS[name](value, height, width) if name in WARPS else IDENTITY
        coefficients[index] = fixed_point(affine)
    return values, coefficients


def _partners(fractions: jax.Array, images: jax.Array) -> jax.Array:
    """For every step, another image of the same batch. Axes before the batch's come from vmap."""
    if images.ndim > 4:
        return jax.vmap(_partners)(fractions, images)
    count = len(images)
    own = jnp.arange(count, dtype=jnp.int32)[:, None]
    return images[(own + 1 + pick(fractions, count - 1)) % count]
