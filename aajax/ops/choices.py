"""The random half of augmentation: what each image draws, before any pixel is touched."""

import math
from functools import partial
from numbers import Integral
from typing import NamedTuple

import jax
import jax.numpy as jnp

from aajax.ops.indexing import take
from aajax.ops.sharding import on_auto_axes
from aajax.policy.table import Policy


class Choices(NamedTuple):
    """What N images drew. D is the policy's `draws` and L its longest sub-policy.

    Attributes:
        sub_policy: (N, D) rows of the policy's table.
        fired: (N, D, L) whether each operation is applied.
        sign: (N, D, L) 1 or -1, the direction of operations that have one.
        centre: (N, D, L, 2) Cutout's centre, as fractions of the height and the width.
        partner: (N, D, L) a fraction that picks SamplePairing's partner: among n images, that of
            image i is (i + 1 + floor(partner * (n - 1))) mod n.
    """

    sub_policy: jax.Array
    fired: jax.Array
    sign: jax.Array
    centre: jax.Array
    partner: jax.Array


def draw(policy: Policy, rng: jax.Array, count: int) -> Choices:
    """The choices that `augment` makes for `count` images with this policy and key."""
    check_policy(policy)
    _check_key(rng)
    if not isinstance(count, Integral):
        raise TypeError(f"count must be a Python integer (static under jit), got {count!r}")
    if count < 0:
        raise ValueError(f"count must be 0 or more, got {count}")
    return _draw(policy, rng, count)


@partial(jax.jit, static_argnames="count")
def _draw(policy: Policy, rng: jax.Array, count: int) -> Choices:
    rows, length = policy.codes.shape
    # The generator is slow to compile: once for every call, and fourfold with a short last axis.
    shape = count, policy.draws, 1 + 5 * length
    uniform = jax.random.uniform(rng, (math.prod(shape),), jnp.float32).reshape(shape)
    sub_policy = pick(uniform[..., 0], rows)
    each = uniform[..., 1:].reshape(count, policy.draws, length, 5)
    rows_of = on_auto_axes(take, like=uniform)
    return Choices(
        sub_policy=sub_policy,
        fired=each[..., 0] < rows_of(policy.probabilities.astype(jnp.float32), sub_policy),
        sign=jnp.where(each[..., 1] < 0.5, -1, 1).astype(jnp.int32),
        centre=each[..., 2:4],
        partner=each[..., 4],
    )


def pick(fraction: jax.Array, options: int) -> jax.Array:
    """A uniform fraction in [0, 1) as a uniform index below `options`."""
    return jnp.minimum((fraction * options).astype(jnp.int32), max(options - 1, 0))


def check_policy(policy: object) -> None:
    if not isinstance(policy, Policy):
        raise TypeError(
            f"policy must be an aajax.Policy, such as aajax.load_policy('cifar10'); got {policy!r}"
        )
    if policy.codes.ndim != 2:
        raise ValueError(
            f"policy is a stack of policies, of shape {policy.codes.shape}; map over it with vmap"
        )


def check_unpaired(policy: Policy, reason: str) -> None:
    if "SamplePairing" in policy.operations:
        raise ValueError(
            f"SamplePairing mixes two images, which {reason}; use policy.without('SamplePairing')"
        )


def check_choices(choices: object, policy: Policy, count: int) -> None:
    if not isinstance(choices, Choices):
        raise TypeError(f"choices must come from aajax.draw, got {type(choices).__name__}")
    each = (count, policy.draws, policy.codes.shape[1])
    shapes = (each[:2], each, each, (*each, 2), each)
    for name, array, shape in zip(Choices._fields, choices, shapes, strict=True):
        if jnp.shape(array) != shape:
            raise ValueError(
                f"choices.{name} has shape {jnp.shape(array)}, and this batch and policy need "
                f"{shape}; use aajax.draw(policy, rng, {count})"
            )


def _check_key(rng: jax.Array) -> None:
    dtype = getattr(rng, "dtype", None)
    typed = dtype is not None and jnp.issubdtype(dtype, jax.dtypes.prng_key)
    if not typed and dtype != jnp.uint32:
        raise TypeError(f"rng must be a JAX key, such as jax.random.key(0); got {rng!r}")
    if rng.ndim != (0 if typed else 1):
        raise ValueError(
            f"rng must be one key for the whole batch, got shape {rng.shape}; "
            "every image draws its own choices from it"
        )
