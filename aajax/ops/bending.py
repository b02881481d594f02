"""Boxes and keypoints under a map that is not affine."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from aajax.ops import visibility
from aajax.ops.annotations import trail_of
from aajax.ops.batch import TRAIL
from aajax.ops.sharding import on_auto_axes, varying_alike


def bent(
    entries: Mapping[str, Any],
    forward: Callable[[Any, jax.Array], jax.Array],
    moves: jax.Array,
    values: Any,
    points_a_side: int,
) -> dict[str, Any]:
    """Like `annotations.moved`.

    Args:
        entries: the batch's annotations.
        forward: takes an example's value and a point, and returns where that goes.
        moves: whether each example is changed.
        values: an array with an item for each example.
        points_a_side: a box becomes the box around this many moved points of each of its sides.
    """

    def for_each(function: Callable[..., jax.Array], items: jax.Array) -> jax.Array:
        def of_one(item: jax.Array, moves: jax.Array, value: Any) -> jax.Array:
            result = function(value, item.astype(jnp.float32)).astype(item.dtype)
            return jnp.where(moves, result, item)

        def run(items: jax.Array, *drawn: Any) -> jax.Array:
            # Inside shard_map, a loop's input must vary by device as its output does.
            flat, drawn = varying_alike((items.reshape(len(moves), -1, items.shape[-1]), drawn))
            return jax.vmap(jax.vmap(of_one, (0, None, None)))(flat, *drawn).reshape(items.shape)

        return on_auto_axes(run, like=items)(items, moves, values)

    def around_outline(value: Any, box: jax.Array) -> jax.Array:
        outline = box[None, :2] + _outline(points_a_side) * (box[2:] - box[:2])[None]
        points = jax.vmap(forward, (None, 0))(value, outline)
        return jnp.where(box.any(), jnp.concatenate([points.min(axis=0), points.max(axis=0)]), 0)

    results: dict[str, Any] = {}
    if (boxes := entries.get("boxes")) is not None and boxes.size:
        whole = for_each(around_outline, boxes)
        results["boxes"] = for_each(lambda _, box: _clipped(box), whole)
        if entries.get("box_visibility") is not None:
            results[TRAIL] = trail = visibility.stretched(trail_of(entries), boxes, whole)
            results["box_visibility"] = visibility.visibility(trail, results["boxes"])
    if (points := entries.get("keypoints")) is not None and points.size:
        results["keypoints"] = for_each(forward, points)
    return results


def _outline(points_a_side: int) -> np.ndarray:
    """Points around the unit square."""
    along, ones = np.arange(points_a_side) / points_a_side, np.ones(points_a_side)
    sides = (0 * ones, along), (along, ones), (ones, 1 - along), (1 - along, 0 * ones)
    return np.concatenate(sides, axis=1).T.astype(np.float32)


def _clipped(box: jax.Array) -> jax.Array:
    has_left = (box[:2] >= 1).any() | (box[2:] <= 0).any()
    return jnp.where(has_left, 0, jnp.clip(box, 0, 1))
