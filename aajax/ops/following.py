"""How annotations follow a policy: they move with its warps and slides, and with nothing else."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from aajax.ops.annotations import Motion, moved
from aajax.ops.choices import Choices, check_unpaired
from aajax.ops.indexing import take
from aajax.ops.other_entries import moves_pixels
from aajax.ops.sharding import on_auto_axes
from aajax.ops.steps import is_among, param_table, places, table_entries
from aajax.policy.operations import definition_of
from aajax.policy.operations.kinds import Cover, Filter, Mix, Slide, Warp
from aajax.policy.table import NO_OPERATION, Policy


def check_can_follow(policy: Policy, key: str) -> None:
    """Refuses a policy with an operation that the batch's entry `key` cannot follow."""
    check_unpaired(policy, f"which has no meaning for {key!r}")
    if policy.sampling.chains:
        raise ValueError(
            f"AugMix mixes copies of an image that moved differently, so {key!r} cannot follow it"
        )
    for operation in map(definition_of, policy.operations):
        if isinstance(operation, Filter) and operation.moves_pixels:
            raise ValueError(
                f"{operation.name} may move pixels, and {key!r} cannot follow it. "
                "If it moves none, create it with aajax.Operation(..., moves_pixels=False). "
                f"Otherwise use policy.without({operation.name!r})"
            )


def concerns_keypoints(policy: Policy) -> bool:
    """Whether the policy moves them, or must refuse them because it mixes images."""
    mixes = any(isinstance(definition_of(name), Mix) for name in policy.operations)
    return moves_pixels(policy) or mixes or bool(policy.sampling.chains)


def warps_only(policy: Policy) -> Policy:
    """Returns the same policy with Identity in place of every operation that moves no pixel."""
    names = tuple(
        name if isinstance(definition_of(name), Warp | Slide) else "Identity"
        for name in policy.operations
    )
    return replace(policy, operations=names, custom=())


def follow_policy(
    entries: Mapping[str, Any], policy: Policy, choices: Choices, pairs: Sequence[tuple[int, int]]
) -> dict[str, jax.Array]:
    """Returns the batch's boxes, their visibility and its keypoints after these choices."""
    values = entries.get("boxes", entries.get("keypoints"))
    if values is None or entries["image"].size == 0:
        return {}
    return moved(entries, _motion(policy, choices, values, *entries["image"].shape[-3:-1]), pairs)


@partial(jax.jit, static_argnames=("height", "width"))
def _motion(policy: Policy, choices: Choices, values: jax.Array, height: int, width: int) -> Motion:
    """The result is sharded over the examples as `values` are."""
    params, size = param_table(policy, height, width), np.array([[[height, width]]], np.float32)
    table = point_maps(params.affines.reshape(-1, 6), height, width)
    slides, covers = ([isinstance(x, kind) for x in params.operations] for kind in (Slide, Cover))

    def run(policy: Policy, choices: Choices) -> Motion:
        code, entry = table_entries(policy, choices)
        place = places(params, code, entry, choices, height, width)
        code = jnp.where(choices.fired.reshape(code.shape), code, NO_OPERATION)
        offsets = jnp.where(is_among(code, slides)[..., None], place.astype(jnp.float32) / size, 0)
        shifts = jnp.pad(offsets[..., None], [(0, 0), (0, 0), (0, 0), (2, 0)])
        maps = take(table.reshape(-1, 12), entry).reshape(*entry.shape, 2, 2, 3)
        warps = take((table[:, 0] != np.eye(2, 3)).any(axis=(1, 2)), entry) & (code != NO_OPERATION)
        side = take(params.values.astype(np.int32).ravel(), entry)[..., None]
        corner = place - side // 2
        square = jnp.concatenate([corner, corner + side], axis=-1).astype(jnp.float32)
        return Motion(
            forward=maps[:, :, 0] - shifts,
            backward=maps[:, :, 1] + shifts,
            moves=warps | offsets.any(axis=-1),
            hides=jnp.where(is_among(code, covers)[..., None], square / np.tile(size, 2), 0),
        )

    return on_auto_axes(run, like=values, leading=int(values.ndim > 2))(policy, choices)


def point_maps(affines: np.ndarray, height: int, width: int) -> np.ndarray:
    """For each of Pillow's affine coefficients, the map that moves a point and its inverse."""
    pixels = np.array([[0, width, 0], [height, 0, 0], [0, 0, 1]])  # as Pillow's (x, y, 1)
    matrices = np.hstack([affines, np.tile([0, 0, 1], (len(affines), 1))]).reshape(-1, 3, 3)
    back = np.linalg.solve(pixels[None], matrices @ pixels)
    return np.stack([np.linalg.inv(back), back], axis=1)[:, :, :2].astype(np.float32)
