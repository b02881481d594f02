"""From random choices to steps: the operations that each image gets, with physical arguments."""

from functools import lru_cache
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from aajax.errors import InputError
from aajax.ops.choices import Choices, pick
from aajax.ops.indexing import take
from aajax.ops.pixel_format import PixelFormat
from aajax.ops.shears import is_three_shears, shears_of
from aajax.ops.warps import (
    IDENTITY,
    Positions,
    Sampler,
    in_65536ths,
    mirrored,
    positions_of,
    precise_positions,
)
from aajax.policy.operations import Operation, definition_of, physical_value
from aajax.policy.operations.kinds import (
    Definition,
    Filter,
    Mix,
    NoOp,
    Reflection,
    Scaling,
    Slide,
    Warp,
)
from aajax.policy.table import NO_OPERATION, Policy


class Steps(NamedTuple):
    """Every field starts with the axes (images, steps of an image). A kernel gets one step."""

    code: jax.Array  # an index into the policy's operations, or NO_OPERATION
    arguments: jax.Array  # a row of `ParamTable.rows`, which the properties below read
    place: jax.Array  # the center for `cutout`, the offsets for `slide_mirrored`, or `seed`
    fill: jax.Array
    pairing: jax.Array  # the fraction that picks SamplePairing's partner

    @property
    def value(self) -> jax.Array:
        return lax.bitcast_convert_type(self.arguments[..., 0], jnp.float32)

    @property
    def seed(self) -> jax.Array:
        """The seed of a `Filter` that has a `draw`."""
        halves = self.place.astype(jnp.uint32)
        return halves[..., 0] << 16 | halves[..., 1]

    @property
    def coefficients(self) -> jax.Array:
        """A warp in 16.16 fixed point."""
        return self.arguments[..., 1:7]

    @property
    def shears(self) -> jax.Array:
        """The same warp, for `fetch_by_shears`."""
        return self.arguments[..., 7:13]

    @property
    def residues(self) -> jax.Array:
        """The fractions that were rounded off the coefficients. Only interpolation has them."""
        return lax.bitcast_convert_type(self.arguments[..., 13:], jnp.float32)


class ParamTable(NamedTuple):
    """What a backend knows while tracing. It is computed in float64, for one image size.

    The arrays are indexed by [operation, bin, sign], with the positive sign first.
    """

    operations: tuple[Definition, ...]
    values: np.ndarray
    affines: np.ndarray  # of a Warp, and the identity for other kinds
    rows: np.ndarray  # the values and the affines as `Steps.arguments`, in int32
    by_shears: tuple[bool, ...]  # whether `fetch_by_shears` can do each operation
    interpolation: str
    pixels: PixelFormat = PixelFormat()
    mirrors: bool = True  # whether a Slide or a Scaling shows mirror images, or the fill

    @property
    def sampler(self) -> Sampler:
        return Sampler(self.interpolation, self.pixels.value_range)


def step_positions(step: Steps, shape: tuple[int, ...], params: ParamTable) -> Positions:
    """Where one step's warp reads from."""
    height, width = shape[:2]
    if params.interpolation == "nearest":
        return positions_of(step.coefficients, height, width)
    return precise_positions(step.coefficients, step.residues, height, width)


def zoom_positions(step: Steps, shape: tuple[int, ...], params: ParamTable) -> Positions:
    """Like `step_positions` for a `Scaling`, whose sources may be in mirror images."""
    positions = step_positions(step, shape, params)
    return list(map(mirrored, positions, shape)) if params.mirrors else positions


def param_table(
    policy: Policy, height: int, width: int, interpolation: str = "nearest"
) -> ParamTable:
    static = policy.operations, policy.custom, policy.scale, policy.bins
    return _param_table(*static, height, width, interpolation)


@lru_cache(maxsize=256)
def _param_table(
    names: tuple[str, ...],
    custom: tuple[Operation, ...],  # only part of the cache's key, as in Policy
    scale: str,
    bins: int,
    height: int,
    width: int,
    interpolation: str,
) -> ParamTable:
    operations = tuple(map(definition_of, names))
    values = np.zeros((len(names), 2 * bins))
    affines = np.tile(np.array(IDENTITY, float), (*values.shape, 1))
    shears = np.tile(shears_of(IDENTITY, height), (*values.shape, 1))
    by_shears = [True] * len(names)
    for code, operation in enumerate(operations):
        own = [
            physical_value(operation, m, sign, scale=scale, bins=bins, height=height, width=width)
            for m in range(bins)
            for sign in (1, -1)
        ]
        values[code] = list(map(operation.magnitude.for_jax, own)) if operation.magnitude else 0
        if isinstance(operation, Warp):
            affines[code] = maps = [operation.affine(value, height, width) for value in own]
            if not isinstance(operation, Reflection | Scaling):  # which have their own kernels
                by_shears[code] = all(map(is_three_shears, maps))
                shears[code] = [shears_of(each, height) for each in maps] if by_shears[code] else 0
    precise: np.ndarray = np.stack(in_65536ths(tuple(np.moveaxis(affines, -1, 0))), axis=-1)
    corners = np.array([[0, 0, 1], [width, 0, 1], [0, height, 1], [width, height, 1]])
    can_overflow = [not isinstance(operation, Scaling) for operation in operations]
    if np.abs(precise[can_overflow].reshape(-1, 3) @ corners.T).max(initial=0) >= 2**31:
        raise InputError(f"the policy's warps are too strong for images of {height}x{width}")
    fixed = np.floor(precise + 0.5)
    columns = [_bits(values[..., None]), fixed.astype(np.int32), shears.astype(np.int32)]
    columns += [_bits(precise - fixed)] * (interpolation != "nearest")
    return ParamTable(
        operations=operations,
        values=values.astype(np.float32).reshape(-1, bins, 2),
        affines=affines.reshape(-1, bins, 2, 6),
        rows=np.concatenate(columns, axis=-1).reshape(len(names), bins, 2, -1),
        by_shears=tuple(by_shears),
        interpolation=interpolation,
    )


def _bits(values: np.ndarray) -> np.ndarray:
    return values.astype(np.float32).view(np.int32)


def plan_steps(
    shape: tuple[int, ...], policy: Policy, choices: Choices, fill: jax.Array, params: ParamTable
) -> Steps:
    count, height, width, channels = shape
    code, entry = table_entries(policy, choices)
    fired = choices.fired.reshape(code.shape)
    idle = (NoOp, Mix) if count == 1 else NoOp  # a single image has no partner
    if any(is_idle := [isinstance(operation, idle) for operation in params.operations]):
        fired &= ~is_among(code, is_idle)
    return Steps(
        code=jnp.where(fired, code, NO_OPERATION),
        arguments=take(params.rows.reshape(-1, params.rows.shape[-1]), entry),
        place=places(params, code, entry, choices, height, width),
        fill=jnp.broadcast_to(fill, (*code.shape, channels)),
        pairing=choices.partner.reshape(code.shape),
    )


def is_among(code: jax.Array, flags: list[bool]) -> jax.Array:
    """`flags[code]`, which is false for NO_OPERATION."""
    result = jnp.zeros_like(code, bool)
    for index in np.flatnonzero(flags).tolist():
        result |= code == index
    return result


def table_entries(policy: Policy, choices: Choices) -> tuple[jax.Array, jax.Array]:
    """Returns each step's operation, fired or not, and its index in a flattened `ParamTable`."""
    both = take(jnp.stack([policy.codes, policy.magnitudes], axis=-1), choices.sub_policy)
    code, negative = both[..., 0], (choices.sign < 0).astype(both.dtype)
    magnitude = both[..., 1] if choices.magnitude is None else choices.magnitude
    entry = (jnp.maximum(code, 0) * policy.bins + magnitude) * 2 + negative
    return code.reshape(len(code), -1), entry.reshape(len(code), -1)


def places(
    params: ParamTable, code: jax.Array, entry: jax.Array, choices: Choices, height: int, width: int
) -> jax.Array:
    """Returns the offsets for a `Slide`, a seed's halves for a random `Filter`, or a center."""
    fractions = choices.centre.reshape(*code.shape, 2)
    place = jnp.stack([pick(fractions[..., 0], height), pick(fractions[..., 1], width)], axis=-1)
    is_random = [isinstance(each, Filter) and bool(each.draw) for each in params.operations]
    if any(is_random):
        place = jnp.where(is_among(code, is_random)[..., None], pick(fractions, 2**16), place)
    if not any(is_slide := [isinstance(operation, Slide) for operation in params.operations]):
        return place
    reach = take(params.values.astype(np.int32).ravel(), entry)[..., None]
    scaled = fractions * (2 * reach + 1).astype(jnp.float32)
    offsets = jnp.minimum(scaled.astype(jnp.int32), 2 * reach) - reach
    return jnp.where(is_among(code, is_slide)[..., None], offsets, place)


def partner_indices(fractions: jax.Array) -> jax.Array:
    """Returns the index of SamplePairing's partner, which is any other image of the same batch.

    `fractions` has the shape (..., images, steps of an image).
    """
    count = fractions.shape[-2]
    own = lax.broadcasted_iota(jnp.int32, fractions.shape, fractions.ndim - 2)
    return (own + 1 + pick(fractions, count - 1)) % count
