"""Sampling: the random choices for each image, which are made before any pixel is read."""

import math
from functools import partial
from numbers import Integral
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from aajax.errors import short_repr
from aajax.ops.indexing import take
from aajax.ops.sharding import on_auto_axes
from aajax.policy.operations import definition_of
from aajax.policy.operations.kinds import Mix
from aajax.policy.table import Policy


class _Arrays(NamedTuple):
    sub_policy: jax.Array
    fired: jax.Array
    sign: jax.Array
    centre: jax.Array
    partner: jax.Array


class _TableSize:
    """A policy's number of sub-policies, as static data of a pytree. None matches any number."""

    def __init__(self, rows: int | None) -> None:
        self.rows = rows

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _TableSize) and len({self.rows, other.rows} - {None}) <= 1

    def __hash__(self) -> int:
        return 0

    def __repr__(self) -> str:
        return f"{self.rows} sub-policies"


class Choices(_Arrays):
    """The random choices for N images, as `aajax.draw` returns them.

    D is the policy's `draws`, and L is the length of its longest sub-policy.

    Attributes:
        sub_policy: (N, D) the index of each sub-policy that was drawn.
        fired: (N, D, L) whether each operation is applied.
        sign: (N, D, L) 1 or -1, the direction of operations that have one.
        centre: (N, D, L, 2) the center of Cutout, as fractions of the height and the width. For a
            Shift of up to r pixels, the offsets are floor(centre * (2r + 1)) - r.
        partner: (N, D, L) a fraction that picks SamplePairing's partner. Among n images, the
            partner of image i is (i + 1 + floor(partner * (n - 1))) mod n.

    Example:
        >>> import jax, aajax
        >>> choices = aajax.draw(aajax.load_policy("cifar10"), jax.random.key(0), 4)
        >>> choices.sub_policy.shape, choices.fired.shape, choices.centre.shape
        ((4, 1), (4, 1, 2), (4, 1, 2, 2))
    """

    # What `draw` records, so that `apply` can refuse another policy. Choices that a user builds or
    # edits have neither. Only the first is kept through jit, because policies with different
    # probabilities must be able to share a compilation.
    _table_size = _TableSize(None)
    _probabilities: np.ndarray | None = None


def _flatten(choices: Choices) -> tuple[list[tuple[Any, jax.Array]], _TableSize]:
    keys = map(jax.tree_util.GetAttrKey, choices._fields)
    return list(zip(keys, choices, strict=True)), choices._table_size


def _unflatten(table_size: _TableSize, arrays: Any) -> Choices:
    choices = Choices(*arrays)
    choices._table_size = table_size
    return choices


jax.tree_util.register_pytree_with_keys(Choices, _flatten, _unflatten)


def draw(policy: Policy, rng: jax.Array, count: int) -> Choices:
    """Makes the same random choices as `augment`, without applying them.

    Args:
        policy: the policy to draw from.
        rng: one JAX key for the whole batch.
        count: the number of images. It must be static under jit.

    Returns:
        The `Choices`, which you can inspect, or pass to `aajax.apply` with the same policy.

    Example:
        >>> import jax, aajax
        >>> policy = aajax.Policy.from_sub_policies([[("Rotate", 1.0, 5), ("Invert", 0.0, 0)]])
        >>> aajax.draw(policy, jax.random.key(0), 2).fired.tolist()
        [[[True, False]], [[True, False]]]
    """
    check_policy(policy)
    _check_key(rng)
    if not isinstance(count, Integral):
        raise TypeError(
            f"`count` must be a Python integer (static under jit), got {short_repr(count)}"
        )
    if count < 0:
        raise ValueError(f"`count` must be 0 or more, got {count}")
    choices = _unflatten(_TableSize(len(policy.codes)), _draw(policy, rng, count))
    if isinstance(policy.probabilities, np.ndarray):
        choices._probabilities = policy.probabilities
    return choices


@partial(jax.jit, static_argnames="count")
def _draw(policy: Policy, rng: jax.Array, count: int) -> Choices:
    rows, length = policy.codes.shape
    # One flat call, because each call is slow to compile, and four times slower with a short axis.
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
    """Turns a uniform fraction in [0, 1) into a uniform index below `options`."""
    return jnp.minimum((fraction * options).astype(jnp.int32), max(options - 1, 0))


def check_policy(policy: object) -> None:
    if not isinstance(policy, Policy):
        raise TypeError(
            "`policy` must be an aajax.Policy, such as aajax.load_policy('cifar10'); "
            f"got {short_repr(policy)}"
        )
    if policy.codes.ndim != 2:
        raise ValueError(
            f"`policy` is a stack of policies, of shape {policy.codes.shape}; map over it with vmap"
        )


def check_unpaired(policy: Policy, reason: str) -> None:
    """Refuses a policy that mixes images. `reason` completes the error message."""
    for name in policy.operations:
        if isinstance(definition_of(name), Mix):
            raise ValueError(f"{name} mixes two images, {reason}; use policy.without({name!r})")


def check_choices(choices: object, policy: Policy, count: int) -> None:
    if not isinstance(choices, Choices):
        raise TypeError(f"`choices` must come from aajax.draw, got {type(choices).__name__}")
    each = (count, policy.draws, policy.codes.shape[1])
    shapes = (each[:2], each, each, (*each, 2), each)
    for name, array, shape in zip(Choices._fields, choices, shapes, strict=True):
        if jnp.shape(array) != shape:
            raise ValueError(
                f"choices.{name} has shape {jnp.shape(array)}, and this batch and policy need "
                f"{shape}; use aajax.draw(policy, rng, {count})"
            )
    if not _could_come_from(choices, policy):
        raise ValueError(
            f"`choices` were drawn from another policy; use aajax.draw(policy, rng, {count})"
        )


def _could_come_from(choices: Choices, policy: Policy) -> bool:
    """A draw depends only on the probabilities, so the same table on another scale passes."""
    rows, drawn_with = len(policy.codes), choices._probabilities
    if choices._table_size.rows is None:
        indices = choices.sub_policy
        is_outside = ((indices < 0) | (indices >= rows)).any()
        return isinstance(is_outside, jax.core.Tracer) or not is_outside
    if choices._table_size.rows != rows:
        return False
    if drawn_with is None or drawn_with is policy.probabilities:
        return True
    return isinstance(policy.probabilities, jax.core.Tracer) or np.array_equal(
        drawn_with.astype(np.float32), np.asarray(policy.probabilities, np.float32)
    )


def _check_key(rng: jax.Array) -> None:
    dtype = getattr(rng, "dtype", None)
    typed = dtype is not None and jnp.issubdtype(dtype, jax.dtypes.prng_key)
    if not typed and dtype != jnp.uint32:
        raise TypeError(
            f"`rng` must be a JAX key, such as jax.random.key(0); got {short_repr(rng)}"
        )
    if rng.ndim != (0 if typed else 1):
        raise ValueError(
            f"`rng` must be one key for the whole batch, got shape {rng.shape}; "
            "each image still gets its own random choices"
        )
