"""`Choices`: the random draw for each image, which is made before any pixel is read."""

import json
import math
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from aajax.checks import checked_count
from aajax.errors import short_repr
from aajax.ops.indexing import take
from aajax.ops.sharding import on_auto_axes
from aajax.ops.strength import Strength, checked_strength, neutral_bins, weakened
from aajax.policy.operations import definition_of
from aajax.policy.operations.kinds import Mix
from aajax.policy.sampling import Sampling
from aajax.policy.table import Policy

# These are folded into the key, for the draws that `Sampling` and `strength` add.
_ROWS, _BINS, _CHAINS, _STRENGTH = 1, 2, 3, 4


class _Fields(NamedTuple):
    sub_policy: jax.Array
    fired: jax.Array
    sign: jax.Array
    centre: jax.Array
    partner: jax.Array
    magnitude: jax.Array | None = None
    mixing: jax.Array | None = None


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


class Choices(_Fields):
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
        magnitude: (N, D, L) the bin of each operation, or None if those are the table's. They
            differ if the policy's `sampling` draws the bins, and with a `strength`.
        mixing: (N, chains + 1) for AugMix, the weight of each chain in their mix, and then the
            weight of that mix in the result. For other policies it is None.

    Example:
        >>> import jax, aajax
        >>> choices = aajax.draw(aajax.load_policy("cifar10"), jax.random.key(0), 4)
        >>> choices.sub_policy.shape, choices.fired.shape, choices.centre.shape
        ((4, 1), (4, 1, 2), (4, 1, 2, 2))
    """

    # `draw` records these two, so that `apply` can refuse another policy. Choices that a user
    # builds or edits lack them. Only the table's size is kept through jit, because policies with
    # different probabilities must be able to share a compilation.
    _table_size = _TableSize(None)
    _probabilities: np.ndarray | None = None


def _flatten(choices: Choices) -> tuple[list[tuple[Any, Any]], _TableSize]:
    fields = [(jax.tree_util.GetAttrKey(name), field) for name, field in choices._asdict().items()]
    return fields, choices._table_size


def _unflatten(table_size: _TableSize, fields: Any) -> Choices:
    choices = Choices(*fields)
    choices._table_size = table_size
    return choices


jax.tree_util.register_pytree_with_keys(Choices, _flatten, _unflatten)
jax.export.register_pytree_node_serialization(
    Choices,
    serialized_name="aajax.Choices",
    serialize_auxdata=lambda size: json.dumps(size.rows).encode(),
    deserialize_auxdata=lambda data: _TableSize(json.loads(data)),
)


def draw(policy: Policy, rng: jax.Array, count: int, *, strength: Strength = 1.0) -> Choices:
    """Makes the same random choices as `augment`, without applying them.

    Args:
        policy: the policy to draw from.
        rng: one JAX key for the whole batch.
        count: the number of images. It must be static under jit.
        strength: from 0, which changes nothing, to 1, as in `augment`. It may be traced.

    Returns:
        The `Choices`, which you can inspect, or pass to `aajax.apply` with the same policy.

    Example:
        >>> import jax, aajax
        >>> policy = aajax.Policy.from_sub_policies([[("Rotate", 1.0, 5), ("Invert", 0.0, 0)]])
        >>> aajax.draw(policy, jax.random.key(0), 2).fired.tolist()
        [[[True, False]], [[True, False]]]
    """
    check_policy(policy)
    check_key(rng)
    count, strength = checked_count("count", count, 0, 2**31 - 1), checked_strength(strength)
    is_full = isinstance(strength, float) and strength == 1
    choices = _draw(policy, rng, count, None if is_full else strength)
    choices._table_size = _TableSize(len(policy.codes))
    if isinstance(policy.probabilities, np.ndarray):
        choices._probabilities = policy.probabilities
    return choices


@partial(jax.jit, static_argnames="count")
def _draw(policy: Policy, rng: jax.Array, count: int, strength: Strength | None) -> Choices:
    rows, length = policy.codes.shape
    sampling = policy.sampling
    # One call gives all the random numbers, because each call is slow to compile.
    uniform = fractions(rng, count, policy.draws, 1 + 5 * length)
    sub_policy = pick(uniform[..., 0], rows)
    if sampling.weights:  # the top k of log weights plus Gumbel noise are a weighted sample
        noise = jax.random.gumbel(jax.random.fold_in(rng, _ROWS), (count, rows), jnp.float32)
        scores = noise + np.log([sampling.weights]).astype(np.float32)
        # `lax.top_k` is a custom call, for which the compiler gathers a sharded batch's scores.
        sub_policy = jnp.argsort(-scores)[:, : policy.draws].astype(jnp.int32)
    each = uniform[..., 1:].reshape(count, policy.draws, length, 5)

    def row_of(table: jax.Array | np.ndarray) -> jax.Array:
        return on_auto_axes(take, like=uniform)(table, sub_policy)

    choices = Choices(
        sub_policy=sub_policy,
        fired=each[..., 0] < row_of(policy.probabilities.astype(jnp.float32)),
        sign=jnp.where(each[..., 1] < 0.5, -1, 1).astype(jnp.int32),
        centre=each[..., 2:4],
        partner=each[..., 4],
    )
    if sampling.varies_magnitudes:
        bins = _vary(policy, row_of(policy.codes), row_of(policy.magnitudes), rng)
        choices = choices._replace(magnitude=bins)
    if sampling.chains:
        choices = _with_chains(choices, sampling, rng)
    if strength is None:
        return choices
    bins = row_of(policy.magnitudes) if choices.magnitude is None else choices.magnitude
    codes = jnp.maximum(row_of(policy.codes), 0)
    neutral = on_auto_axes(take, like=uniform)(neutral_bins(policy), codes)
    fraction = fractions(jax.random.fold_in(rng, _STRENGTH), *bins.shape)
    bins, is_applied = weakened(bins, neutral, fraction, jnp.float32(strength), policy.bins - 1)
    choices = choices._replace(magnitude=bins, fired=choices.fired & is_applied)
    return choices if choices.mixing is None else _unmixed_if_idle(choices, strength)


def _unmixed_if_idle(choices: Choices, strength: Strength) -> Choices:
    """AugMix rounds down, so even a mix of unchanged copies would darken an image a little."""
    is_mixed = choices.fired.any(axis=(1, 2)) | (strength == 1)
    weights, share = choices.mixing[:, :-1], choices.mixing[:, -1:]  # type: ignore[index]
    return choices._replace(mixing=jnp.hstack([weights, jnp.where(is_mixed[:, None], share, 0)]))


def _vary(policy: Policy, codes: jax.Array, bins: jax.Array, rng: jax.Array) -> jax.Array:
    sampling = policy.sampling
    std, top, uniform = sampling.magnitude_std, sampling.magnitude_max, sampling.uniform
    drawn = jax.random.uniform(jax.random.fold_in(rng, _BINS), (2, *bins.shape), jnp.float32)
    varied = bins.astype(jnp.float32)
    if std:
        varied += std * _as_normal(drawn[0])
    if uniform:
        is_uniform = sum(codes == policy.operations.index(name) for name in uniform)
        varied = jnp.where(is_uniform, jnp.minimum(varied, policy.bins - 1) * drawn[1], varied)
    return jnp.round(jnp.clip(varied, 0, policy.bins - 1 if top is None else top)).astype(jnp.int32)


def _with_chains(choices: Choices, sampling: Sampling, rng: jax.Array) -> Choices:
    (count, draws, _), chains, fired = choices.fired.shape, sampling.chains, choices.fired
    depth_key, mixing_key = jax.random.split(jax.random.fold_in(rng, _CHAINS))
    if sampling.random_depth:
        chain, place = np.divmod(np.arange(draws, dtype=np.int32), draws // chains)
        last = pick(jax.random.uniform(depth_key, (count, chains, 1), jnp.float32), draws // chains)
        is_in_chain = chain[None, None] == np.arange(chains)[None, :, None]
        fired &= jnp.any(is_in_chain & (place[None, None] <= last), axis=1)[..., None]
    logs = log_gamma(mixing_key, sampling.alpha, (count, chains + 2))
    weights, share = jax.nn.softmax(logs[:, :chains]), jax.nn.softmax(logs[:, chains:])[:, :1]
    return choices._replace(fired=fired, mixing=jnp.concatenate([weights, share], axis=1))


def log_gamma(key: jax.Array, alpha: float, shape: tuple[int, ...]) -> jax.Array:
    """Logarithms of Gamma(alpha) variates, whose softmax is a Dirichlet or Beta variate.

    This is Marsaglia and Tsang's (2000) method with six tries at once, which all fail less than
    once in 10**7 times. `jax.random.loggamma` loops, and takes seconds to compile.
    """
    uniform = jnp.maximum(jax.random.uniform(key, (13, *shape), jnp.float32), 1e-7)
    normal, d = _as_normal(uniform[:6]), alpha + 2 / 3  # for alpha + 1, which the last line undoes
    cube = jnp.maximum(1 + normal / math.sqrt(9 * d), 1e-6) ** 3
    accepted = jnp.log(uniform[6:12]) < normal**2 / 2 + d * (1 - cube + jnp.log(cube))
    first = jax.nn.one_hot(lax.argmax(accepted, 0, jnp.int32), 6, axis=0, dtype=cube.dtype)
    return jnp.log(d * jnp.sum(first * cube, axis=0)) + jnp.log(uniform[12]) / alpha


def fractions(key: jax.Array, *shape: int) -> jax.Array:
    """Uniform numbers from 0 to 1, drawn flat because a short last axis is slow on a CPU."""
    return jax.random.uniform(key, (math.prod(shape),), jnp.float32).reshape(shape)


def _as_normal(fraction: jax.Array) -> jax.Array:
    return math.sqrt(2) * lax.erf_inv(jnp.maximum(2 * fraction - 1, 2**-23 - 1))


def pick(fraction: jax.Array, options: int | jax.Array) -> jax.Array:
    """Turns a uniform fraction in [0, 1) into a uniform index below `options`."""
    last = max(options - 1, 0) if isinstance(options, int) else options - 1
    return jnp.minimum((fraction * jnp.float32(options)).astype(jnp.int32), last)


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
    for name, array, shape in zip(Choices._fields, choices[:5], shapes, strict=False):
        if jnp.shape(array) != shape:
            raise ValueError(
                f"choices.{name} has shape {jnp.shape(array)}, and this batch and policy need "
                f"{shape}; use aajax.draw(policy, rng, {count})"
            )
    chains, bins = policy.sampling.chains, choices.magnitude
    varies = policy.sampling.varies_magnitudes or bins is not None  # `strength` varies them too
    needed = [each if varies else None, (count, chains + 1) if chains else None]
    has = [None if array is None else jnp.shape(array) for array in (bins, choices.mixing)]
    if has != needed or _is_outside(bins, policy.bins) or not _could_come_from(choices, policy):
        raise ValueError(
            f"`choices` were drawn from another policy; use aajax.draw(policy, rng, {count})"
        )


def _is_outside(indices: jax.Array | None, size: int) -> bool:
    """Whether any index is outside 0 to `size - 1`. Traced indices cannot be checked, and pass."""
    if indices is None or isinstance(indices, jax.core.Tracer):
        return False
    with jax.ensure_compile_time_eval():
        return bool(((indices < 0) | (indices >= size)).any())


def _could_come_from(choices: Choices, policy: Policy) -> bool:
    """Compares only the probabilities, so the same table on another scale is accepted."""
    rows, drawn_with = len(policy.codes), choices._probabilities
    if choices._table_size.rows is None:
        return not _is_outside(choices.sub_policy, rows)
    if choices._table_size.rows != rows:
        return False
    if drawn_with is None or drawn_with is policy.probabilities:
        return True
    return isinstance(policy.probabilities, jax.core.Tracer) or np.array_equal(
        drawn_with.astype(np.float32), np.asarray(policy.probabilities, np.float32)
    )


def check_key(rng: jax.Array, name: str = "rng") -> None:
    dtype = getattr(rng, "dtype", None)
    typed = dtype is not None and jnp.issubdtype(dtype, jax.dtypes.prng_key)
    if not typed and dtype != jnp.uint32:
        raise TypeError(
            f"`{name}` must be a JAX key, such as jax.random.key(0); got {short_repr(rng)}"
        )
    if rng.ndim != (0 if typed else 1):
        raise ValueError(
            f"`{name}` must be one key for the whole batch, got shape {rng.shape}; "
            "each image still gets its own random choices"
        )
